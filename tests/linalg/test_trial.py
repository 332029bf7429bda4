"""A kernel is used only after it has proved itself. Stand-ins play kernels that are right, wrong or slow."""

import pytest
import torch

from spdtorch.linalg import routes
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Backend, GpuBackend
from spdtorch.linalg.cuda import trial, triton_backend
from tests.matrices import relative, spd, tensor


class Inaccurate(GpuBackend):
    def function(self, *args):
        result = super().function(*args)
        return result._replace(value=result.value.float().double())


class Careless(GpuBackend):
    def decompose(self, x, check, vectors=True):
        return super().decompose(x, False, vectors)


class Transposed(GpuBackend):
    function = staticmethod(GpuBackend().function)

    def decompose(self, x, check, vectors=True):
        w, v = super().decompose(x, check, vectors)
        return Eigen(w, v.mT)


class Failing(GpuBackend):
    def __init__(self, error):
        self.error = error

    def function(self, *args):
        raise self.error


@pytest.fixture
def times(monkeypatch):
    """The clock's next readings: three for the kernel, then three for torch."""
    readings = [9, 1, 1, 2, 2, 2]
    monkeypatch.setattr(trial, "seconds", lambda work, device: work() and readings.pop(0))
    return readings


@pytest.fixture
def chooser(monkeypatch, times, tmp_path):
    monkeypatch.setenv("SPDTORCH_CACHE", str(tmp_path))
    monkeypatch.setattr(triton_backend, "_installed", lambda: True)
    chooser = triton_backend.TritonBackend()
    chooser.kernel = GpuBackend()
    return chooser


@pytest.fixture
def x(device):
    return tensor(spd(6, 5), device)


def test_short_and_long_batches_each_get_one_trial(chooser, times, x):
    state = torch.get_rng_state()
    assert chooser.choose(x) is chooser.choose(x[:2]) is chooser.kernel
    assert torch.equal(state, torch.get_rng_state())
    times.extend([3, 3, 3, 2, 2, 2])
    assert chooser.choose(x.repeat(100, 1, 1)) is chooser.plain
    assert chooser.choose(x) is chooser.kernel


def test_a_later_run_keeps_the_verdict_whatever_its_clock_says(chooser, times, x):
    assert chooser.choose(x) is chooser.kernel
    times.extend([3, 3, 3, 2, 2, 2])
    chooser.verdicts.clear()
    assert chooser.choose(x) is chooser.kernel


def test_an_unchecked_call_takes_a_sound_kernel_even_if_it_is_slower(chooser, times, x):
    times[:] = [3, 3, 3, 2, 2, 2]
    assert (chooser.choose(x), chooser.choose(x, check=False)) == (chooser.plain, chooser.kernel)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (Inaccurate(), "its log differs"),
        (Transposed(), "its decomposition differs"),
        (Careless(), "invalid matrices"),
        (Failing(RuntimeError("Failed to find C compiler")), "C compiler"),
    ],
)
def test_a_faulty_kernel_is_dropped_with_a_warning(kernel, cause, chooser, x):
    chooser.kernel = kernel
    with pytest.warns(RuntimeWarning, match=cause):
        y = chooser.function("log", x, None, True, False).value
    assert relative(y, Backend().function("log", x, None, True, False).value) < 1e-13
    assert list(chooser.verdicts.values()) == [False]


def test_a_full_card_postpones_the_trial(chooser, x):
    working, chooser.kernel = chooser.kernel, Failing(torch.OutOfMemoryError())
    assert chooser.choose(x) is chooser.plain
    chooser.kernel = working
    assert chooser.choose(x) is working


def test_a_capture_holds_no_trial_but_uses_an_earlier_verdict(chooser, x, monkeypatch):
    def choice(capturing):
        monkeypatch.setattr(triton_backend, "capturing", lambda device: capturing)
        return chooser.choose(x, check=False)

    assert [choice(True), choice(False), choice(True)] == [chooser.plain, chooser.kernel, chooser.kernel]


def test_deterministic_mode_rests_on_no_timing(chooser, x):
    assert chooser.choose(x) is chooser.kernel
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert chooser.choose(x) is chooser.plain
    finally:
        torch.use_deterministic_algorithms(False)


def test_small_matrices_on_a_card_are_offered_to_the_kernel(device):
    small, large = (routes.backend_for(torch.empty(1, n, n, device=device)) for n in (32, 33))
    assert (small is routes.TRITON, large is routes.TRITON) == (device.type == "cuda", False)
