"""Threads and forks."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import current_thread, main_thread

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import spdtorch
from spdtorch.runtime.memory import get_budget
from spdtorch.runtime.threads import thread_count, thread_map
from tests.linalg.test_backends import run_python
from tests.matrices import relative, spd, tensor


@pytest.fixture
def threads():
    with ExitStack() as limits:  # after torch.set_num_threads, torch's batched LU is wrong for large matrices
        torch.get_num_threads()
        yield lambda count: limits.enter_context(threadpool_limits(count, "openmp"))


def test_the_thread_count_is_honoured_and_left_as_found(threads, backend):
    threads(1)
    assert thread_map(lambda _: current_thread(), range(8)) == [main_thread()] * 8
    threads(3)
    pools = threadpool_info()
    workers = thread_map(lambda _: (current_thread(), torch.get_num_threads()), range(50))
    spdtorch.logm(tensor(spd(20, 200)))
    assert len({thread for thread, _ in workers}) <= 3
    assert {count for _, count in workers} == {1}
    assert torch.get_num_threads() == 3
    assert threadpool_info() == pools


def test_workers_share_the_caller_s_budget_and_inference_mode(threads):
    threads(2)
    x = tensor(spd(20, 200))
    with spdtorch.memory_budget(10**6), torch.inference_mode():
        assert thread_map(lambda _: get_budget(), range(4)) == [10**6] * 4
        assert spdtorch.logm(x).is_inference()


def test_calls_from_several_threads(backend):
    inputs = [tensor(spd(n, 90)) for n in (5, 20, 33)] * 3
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(spdtorch.logm, inputs), strict=True):
            assert relative(result, spdtorch.logm(x, method="eigh")) < 1e-13


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_a_forked_data_loader(threads):
    threads(2)
    x = tensor(spd(20, 200))
    expected = spdtorch.logm(x)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader([x, x], None, collate_fn=spdtorch.logm, **options)
    assert [torch.equal(result, expected) for result in loader] == [True, True]


def test_a_matrix_s_result_does_not_depend_on_its_batch(dtype):
    for n in (7, 30):
        x = tensor(spd(n, 40), dtype=dtype)
        assert torch.equal(spdtorch.sqrtm(x)[35], spdtorch.sqrtm(x[35]))


@pytest.mark.parametrize(("count", "n"), [(9000, 3), (301, 22), (7, 150)])
def test_results_are_the_same_on_any_number_of_threads(count, n, threads):
    x = tensor(spd(n, count))
    skewed = x.clone()
    skewed[-1, 0, 1] += 1

    def results():
        with pytest.raises(spdtorch.MatrixError, match=f"matrix {count - 1} is not symmetric"):
            spdtorch.congruence(skewed, x[0])
        return [spdtorch.logm(x), spdtorch.log_map(x, x[0], "riemann"), spdtorch.norm(x, x[0], "logchol")]

    threads(1)
    alone = results()
    threads(3)
    assert all(map(torch.equal, results(), alone))


def gradient(x):
    x = torch.from_numpy(x).requires_grad_()
    return torch.autograd.grad(spdtorch.logm(x).square().sum(), x)[0].numpy()


CALLS = {
    "kernels": (spdtorch.logm, 12, 600),
    "chunks": (spdtorch.logm, 24, 2000),
    "LAPACK": (partial(spdtorch.logm, method="eigh"), 24, 100),
    "one large matrix": (spdtorch.logm, 520, 1),
    "a mean": (partial(spdtorch.mean, metric="riemann"), 24, 100),
    "a table": (spdtorch.pairwise_distance, 24, 500),
    "a gradient": (gradient, 24, 300),
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", CALLS)
def test_a_forked_child_repeats_its_parent_s_call_on_as_many_threads(name, threads):
    threads(2)
    function, n, count = CALLS[name]
    x = np.asarray(spd(n, count))
    expected = function(x)
    torch.ones(10**6).exp()  # the user's own work starts torch's threads too
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert relative(pool.apply_async(function, [x]).get(60), expected) < 1e-12
        assert pool.apply_async(thread_count).get(60) == 2
    assert relative(function(x), expected) < 1e-12


def test_a_thread_may_outlive_the_main_one():
    code = """
import threading
x = spdtorch.covariance(torch.randn(4000, 30, 12))
expected = spdtorch.logm(x)
def late():
    threading.main_thread().join()
    print(torch.equal(spdtorch.logm(x), expected))
threading.Thread(target=late).start()
"""
    assert run_python(code, OMP_NUM_THREADS="2").stdout == "True\n"


def test_the_first_item_s_error_is_raised_and_the_threads_are_restored(threads):
    def fail(item):
        time.sleep(0.05 if item == 1 else 0)
        if item:
            raise IndexError(item)

    threads(2)
    with pytest.raises(IndexError, match="1"):
        thread_map(fail, range(9))
    assert torch.get_num_threads() == thread_count() == 2


@pytest.mark.parametrize("shape", [(4, 5), (2, 30), (1200, 24), (1, 520)])
def test_inputs_and_results_can_still_be_resized(shape):
    x = tensor(spd(*shape[::-1])).clone()
    results = [
        spdtorch.logm(x),
        spdtorch.congruence(x, x),
        spdtorch.covariance(x),
        spdtorch.mean(x, "riemann"),
    ]
    for result in (x, *results):
        assert result.resize_(10**6).shape == (10**6,)
