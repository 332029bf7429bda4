"""What a GPU needs, checked on whichever device is under test."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.linalg import routes
from spdtorch.linalg.backends import eigensolver, thresholds, tuning
from spdtorch.linalg.backends.torch_products import compose
from spdtorch.linalg.spectral import dispatch
from spdtorch.runtime.devices import run_chunked
from tests.matrices import array, relative, rotated, spd, symmetric, tensor

POSITIVE = [spdtorch.logm, spdtorch.sqrtm, spdtorch.invsqrtm]


@pytest.mark.parametrize("function", POSITIVE)
@pytest.mark.parametrize("condition", [2.0, 1e2, 1e6, 1e10])
def test_products_with_bounds_hold_the_error_bound(function, condition, device):
    x = tensor(rotated(np.geomspace(1 / condition, 1, 30), 3), device)
    result = function(x, method="matmul", bounds=(1 / condition, 1), check=False)
    assert relative(result, function(x, method="eigh")) < 1e-14 + 1e-16 * condition


@pytest.mark.parametrize("function", POSITIVE)
def test_wrong_bounds_raise_or_do_no_harm(function, device):
    x = tensor(rotated(np.geomspace(1e-6, 1, 12)), device)
    expected, outcomes = function(x, method="eigh"), set()
    for factor in np.geomspace(1, 1e5, 24):
        for bounds in ((1e-6 * factor, 1), (1e-6, 1 / factor)):
            result = function(x, method="matmul", bounds=bounds, check=False)
            outcomes.add(failed := bool(result.isnan().all()))
            if failed:
                with pytest.raises(spdtorch.MatrixError, match=r"eigenvalues from 1e-06 to 1.*bounds"):
                    function(x, method="matmul", bounds=bounds)
            else:
                assert relative(result, expected) < 1e-9
    assert outcomes == {True, False}


def test_exp_checks_its_bounds(device):
    x = tensor(8 * symmetric(6, 2) * (1 - np.eye(6)), device)
    assert relative(spdtorch.expm(x, method="matmul", bounds=(-60, 60)), torch.matrix_exp(x)) < 1e-13
    with pytest.raises(spdtorch.MatrixError, match="bounds"):
        spdtorch.expm(x, method="matmul", bounds=(-1, 1))


def test_only_the_failed_matrix_turns_to_nan(device):
    x = tensor(rotated([[1, 0.5, 0.1], [1, 0.5, -0.1], [1, 0.5, 1e-9]], 3), device)
    result = spdtorch.logm(x, method="matmul", bounds=(0.05, 1), check=False)
    assert result.isnan().sum((1, 2)).tolist() == [0, 9, 9]


@pytest.mark.parametrize("name", ["log", "exp", "sqrt", "invsqrt"])
def test_products_with_bounds_never_read_a_value(name):
    """A meta tensor has no values, so whatever would synchronise a GPU raises."""
    call, x = routes.Call(name, "matmul", False, (1e-4, 9.0)), torch.empty(5, 7, 7, device="meta")
    assert dispatch.compute(call, x, None, None, False).value.shape == x.shape


def test_products_can_be_captured_in_a_cuda_graph(device):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    x, other = (tensor(spd(40, 8, seed=seed), device) for seed in (0, 1))
    options = {"method": "matmul", "bounds": (1e-3, 2.0), "check": False}
    spdtorch.logm(x, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = spdtorch.logm(x, **options)
    if not torch.backends.cuda.is_built():
        pytest.skip("the capture did not synchronise, but only a real card can replay it")
    x.copy_(other)
    graph.replay()
    assert relative(result, spdtorch.logm(other, method="eigh")) < 1e-12


@pytest.fixture
def race(monkeypatch, tmp_path):
    """Take a GPU's routes, slow one of them down, and list the calls."""
    monkeypatch.setattr(routes, "CPU", routes.GPU)
    monkeypatch.setattr(tuning, "_winners", {})
    monkeypatch.setenv("SPDTORCH_CACHE", str(tmp_path))
    monkeypatch.setattr(thresholds, "WORTH_TIMING", 10**5)
    calls = []

    def handicap(loser):
        def route(name, real, *args):
            calls.append(name)
            time.sleep(0.3 * (name == loser))
            return real(*args)

        for name in ("backend", "products"):
            monkeypatch.setattr(
                dispatch, f"_by_{name}", partial(route, name, getattr(dispatch, f"_by_{name}"))
            )
        return calls

    return handicap


@pytest.mark.parametrize(("loser", "winner"), [("backend", "products"), ("products", "backend")])
def test_auto_remembers_the_faster_route(loser, winner, race, device):
    x = tensor(spd(9, 20), device)
    expected, calls = spdtorch.logm(x, method="eigh"), race(loser)
    spdtorch.logm(x)
    calls.clear()
    assert relative(spdtorch.logm(x), expected) < 1e-13
    assert calls == [winner]


def test_a_race_takes_a_small_sample_and_its_verdict_outlasts_the_process(race, device):
    x, lengths = tensor(spd(9, 300), device), []

    def candidate(delay):
        return lambda call, sample, *_: (lengths.append(len(sample)), time.sleep(delay))

    first, call = [candidate(0.05), candidate(0)], routes.Call("log", check=True)
    assert tuning.fastest(first, x, call) is first[1]
    assert 0 < sum(lengths) < len(x) / 3
    tuning._winners.clear()
    assert tuning.fastest(first[::-1], x, call) is first[0]


def test_auto_redoes_what_products_cannot_take(race, device):
    x = tensor(spd(9, 20), device)
    race("backend")
    spdtorch.logm(x)
    assert relative(spdtorch.logm(x, bounds=(0.9, 1.0)), spdtorch.logm(x, method="eigh")) < 1e-13


def test_small_calls_and_deterministic_mode_skip_the_timing(race, device):
    calls = race(None)
    spdtorch.logm(tensor(spd(9, 2), device))
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        spdtorch.logm(tensor(spd(9, 20), device))
    finally:
        torch.use_deterministic_algorithms(False)
    assert calls == ["backend", "backend"]


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7, 16, 32])
def test_jacobi_converges(n, device):
    rng, count = np.random.default_rng(0), 4000 // n**2
    spectra = np.r_[10 ** rng.uniform(-14, 0, (count, n)), 1 + 1e-8 * rng.integers(0, 3, (count, n))]
    x = np.r_[rotated(spectra, 2 * count), symmetric(n, count), np.zeros((1, n, n))]
    w, v = eigensolver.jacobi(tensor(x, device))
    assert np.abs(array(compose(w, v)) - x).max() < 1e-14 + 2e-15 * n
    assert np.abs(array(v @ v.mT) - np.eye(n)).max() < 1e-14 + 1e-15 * n
    if n < 8:
        assert torch.equal(eigensolver.jacobi(tensor(x, device), False).values, w)


def test_out_of_memory_halves_the_chunk(device):
    def work(chunk, most=3):
        if chunk.stop - chunk.start > most:
            raise torch.OutOfMemoryError
        return list(range(chunk.start, chunk.stop))

    assert list(run_chunked(work, 10, 1, device)) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    with pytest.raises(torch.OutOfMemoryError):
        list(run_chunked(lambda chunk: work(chunk, 0), 10, 1, device))


def test_the_manual_s_graph_is_captured(bare_device):
    if bare_device.type != "cuda":
        pytest.skip("needs --device cuda")
    page = (Path(__file__).parents[2] / "docs/library/cuda.md").read_text(encoding="utf-8")
    exec(page.split("## CUDA graphs")[1].split("```")[1].removeprefix("python"), names := {})
    if torch.backends.cuda.is_built():  # a simulated card runs the step as it captures it
        names["graph"].replay()
    assert relative(names["gradient"], names["step"]()) < 1e-3
