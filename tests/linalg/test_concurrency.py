"""Threads and forks."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from threading import current_thread, main_thread

import pytest
import torch
from threadpoolctl import threadpool_info

import spdtorch
from spdtorch.runtime.memory import get_budget
from spdtorch.runtime.threads import thread_map
from tests.matrices import relative, spd, tensor


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_thread_count_is_honoured_and_left_as_found(threads, backend):
    threads(1)
    assert thread_map(lambda _: current_thread(), range(8)) == [main_thread()] * 8
    threads(3)
    pools = threadpool_info()
    workers = thread_map(lambda _: (current_thread(), torch.get_num_threads()), range(50))
    spdtorch.logm(tensor(spd(20, 200)))
    assert len({thread for thread, _ in workers}) <= 3
    assert {count for _, count in workers} == {1}
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3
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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parent_s_threads(threads):
    threads(2)
    x = tensor(spd(12, 600))
    expected = spdtorch.logm(x).numpy()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(spdtorch.logm, [x.numpy()]).get(20) == expected).all()
