"""What calls hold on to, and how large their temporaries are."""

import weakref

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from spdtorch.linalg import gram
from spdtorch.linalg.interop.tracing import constant


@pytest.mark.parametrize("swapped", [False, True])
def test_a_shared_matrix_does_not_get_a_gradient_for_each_of_the_batch(swapped):
    batch, shared = torch.ones(40, 2, 100, requires_grad=True), torch.ones(200, 100, requires_grad=True)
    total = (gram(shared, batch) if swapped else gram(batch, shared)).sum()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as record:
        total.backward()
    assert 0 < max(event.cpu_memory_usage for event in record.events()) < 4 * shared.nbytes
    assert (shared.grad == 80).all()


def test_a_product_does_not_keep_a_factor_that_no_gradient_needs():
    x = torch.ones(100, 10, 10, requires_grad=True)
    u = x * 2
    product = gram(u, torch.ones(100, 10, 10))
    u.zero_()
    product.sum().backward()
    assert (x.grad == 20).all()


def test_of_large_constants_only_the_latest_is_kept():
    eye, like = constant(lambda dtype, device, n: torch.eye(n)), torch.empty(0)
    tables = [weakref.ref(eye(like, n)) for n in (3, 4, 300, 301)]
    assert [table() is not None for table in tables] == [True, True, False, True]
