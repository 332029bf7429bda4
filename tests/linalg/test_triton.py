"""The Triton kernel: on the card with ``--device cuda``, and otherwise in Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import spdtorch
from spdtorch.linalg import rectify, routes
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.cuda import trial
from spdtorch.linalg.cuda.triton_backend import KernelBackend
from spdtorch.linalg.spectral import dispatch
from spdtorch.runtime.threads import serial_torch
from tests.linalg.test_values import log_bound, structured
from tests.matrices import (
    EPS,
    array,
    precise,
    precise_function,
    relative,
    rotated,
    rounded,
    spd,
    symmetric,
    tensor,
)

jacobi_kernel = pytest.importorskip("spdtorch.linalg.cuda.jacobi_kernel")
KERNEL = KernelBackend()
# The interpreter computes with NumPy, also in the padding, whose results the kernel discards.
pytestmark = pytest.mark.filterwarnings("ignore:.*(encountered|All-NaN).*:RuntimeWarning")


@pytest.fixture
def card(request):
    """Where the kernel runs. A simulated card cannot run it, so these tests do not depend on `bare_device`."""
    return torch.device("cpu" if os.environ.get("TRITON_INTERPRET") else request.config.getoption("--device"))


@pytest.fixture
def kernel(card, monkeypatch):
    """Send every call to the kernel, and return its device. The interpreter is quickest with one large tile."""
    monkeypatch.setattr(routes, "CPU" if card.type == "cpu" else "TRITON", KERNEL)
    if card.type == "cpu":
        monkeypatch.setattr(jacobi_kernel, "TILES", dict.fromkeys(jacobi_kernel.TILES, (32, 4)))
    with serial_torch(1):  # the interpreter is not thread-safe
        yield card


def by_eigh(x, function):
    w, v = np.linalg.eigh(x)
    return v * function(w)[..., None, :] @ v.mT


@pytest.mark.parametrize("n", [2, 3, 4, 7, 16, 22, 32])
def test_log_meets_its_error_bound(n, dtype, kernel):
    """Conditions, ties, graded rows and extreme units, unchecked, so that no matrix is redone."""
    wide = dtype == torch.float64
    conditions = [1, 1.001, 1e2, 1e5, *([1e8, 1e12] if wide else [])]
    spread = rotated([np.geomspace(1, 1 / condition, n) for condition in conditions], len(conditions))
    unit = 1e290 if wide else 1e30
    x = tensor(np.r_[spread, structured(n), spread[:4] * unit, spread[:4] / unit], kernel, dtype)
    y, exact = spdtorch.logm(x, check=False), array(x)
    if wide and n <= 7:
        with mpmath.workdps(40):
            expected = np.stack([rounded(precise_function(precise(m), mpmath.log)) for m in exact])
    else:  # LAPACK's own error then counts against the kernel
        size = np.abs(exact).max((1, 2), keepdims=True)
        expected = by_eigh(exact / size, np.log) + np.log(size) * np.eye(n)
    assert torch.equal(y, y.mT)
    assert (np.linalg.norm(array(y) - expected, axis=(1, 2)) <= log_bound(exact, expected, dtype)).all()


def test_graded_matrices_keep_their_small_eigenvalues_in_any_order(dtype, kernel):
    grades = np.geomspace(1, 1e-20 if dtype == torch.float64 else 1e-5, 7)
    orders = [grades, grades[::-1], *np.random.default_rng(0).permuted(np.tile(grades, (4, 1)), axis=1)]
    x = tensor([spd(7, 1, 10)[0] * np.outer(order, order) for order in orders], kernel, dtype)
    with mpmath.workdps(80):
        expected = [rounded(mpmath.eigsy(precise(m), eigvals_only=True))[:, 0] for m in array(x)]
    found = array(KERNEL.decompose(x, True, False).values.sort().values)
    np.testing.assert_allclose(found, expected, rtol=30 * EPS[dtype])


@pytest.mark.parametrize("n", [1, 2, 5, 13])
def test_singular_and_indefinite_matrices_are_decomposed(n, dtype, kernel):
    ranks = rotated([np.arange(n) < rank for rank in (1, n // 2, n - 1)], 3)
    hollow, swap = symmetric(n, 2) * (1 - np.eye(n)), np.eye(n)[::-1]
    x = tensor([*ranks, *symmetric(n, 3), *hollow, swap, np.ones((n, n)), np.zeros((n, n))], kernel, dtype)
    w, v = map(array, KERNEL.decompose(x, True))
    bound = 2 * n * EPS[dtype]
    assert np.abs(v @ v.mT - np.eye(n)).max() <= bound
    assert (np.abs(v.mT * w[:, None] @ v - array(x)).max((1, 2)) <= bound * np.abs(w).max(1)).all()


def test_each_function_agrees_with_the_eigensolver(dtype, kernel):
    x, indefinite = tensor(spd(5, 4, 30), kernel, dtype), tensor(3 * symmetric(5, 4), kernel, dtype)
    p = tensor([-1.7, 0, 0.3, 2], kernel, dtype)
    huge = x * (1e140 if dtype == torch.float64 else 1e15)
    for found, given, function in [
        (spdtorch.sqrtm(x), x, np.sqrt),
        (spdtorch.invsqrtm(x), x, lambda w: w**-0.5),
        (spdtorch.powm(x, p), x, lambda w: w ** array(p)[:, None]),
        (spdtorch.powm(huge, p), huge, lambda w: w ** array(p)[:, None]),
        (spdtorch.expm(indefinite), indefinite, np.exp),
        (rectify(indefinite, 0.5), indefinite, lambda w: w.clip(0.5)),
    ]:
        expected = by_eigh(array(given), function)
        size = np.abs(expected).max((1, 2), keepdims=True)
        assert (np.abs(array(found) - expected) < 60 * EPS[dtype] * size).all()


def test_roots_and_floors_take_singular_matrices(dtype, kernel):
    x = tensor([np.diag([4, 0, -1e-20])] * 2, kernel, dtype)
    for name, p, expected in [
        ("sqrt", None, [[2, 0, 0]] * 2),
        ("power", [1.5, 0], [[8, 0, 0], [1, 1, 1]]),
        ("rectified_log", [0.5, 5], np.log([[4, 0.5, 0.5], [5, 5, 5]])),
    ]:
        y = KERNEL.function(name, x, p and tensor(p, kernel, dtype), True, False).value
        assert relative(y, np.array(expected)[:, None] * np.eye(3)) < 4 * EPS[dtype]


def test_invalid_matrices_are_marked_and_leave_the_others_alone(dtype, kernel):
    x = tensor(spd(5, 6), kernel, dtype)
    clean = KERNEL.function("log", x, None, True, False).value
    x[0, 1, 2], x[1, 4, 4], x[2, 0, 0] = torch.nan, torch.inf, -torch.inf
    x[3, 0, 4] += 0.01
    y, w, _ = KERNEL.function("log", x, None, True, False)
    assert w.isnan().sum(1).tolist() == [5, 5, 5, 5, 0, 0]
    assert y[:4].isnan().all() and torch.equal(y[4:], clean[4:])
    unchecked = KERNEL.function("log", x[3:4], None, False, False).value
    assert relative(unchecked, by_eigh(array(x[3:4] + x[3:4].mT) / 2, np.log)) < 1000 * EPS[dtype]
    singular = tensor(rotated([1, 1, 0]), kernel, dtype)
    for bad, problem in [
        (x, "not finite"),
        (x[3:], "not symmetric"),
        (-x[4:], "definite"),
        (singular, "definite"),
    ]:
        with pytest.raises(spdtorch.MatrixError, match=problem):
            spdtorch.logm(bad)


def test_gradients_distances_and_means_use_the_kernel(kernel, monkeypatch):
    def results(device):
        x = tensor(np.r_[spd(3, 4), np.eye(3)[None]], device).requires_grad_()
        (gradient,) = torch.autograd.grad(spdtorch.logm(x.mT)[:, 0].sum(), x)
        return gradient, spdtorch.distance(x.detach()[1:], x.detach()[0]), spdtorch.mean(x.detach())

    found = results(kernel)
    monkeypatch.setattr(routes, "CPU", routes.TORCH)
    assert all(relative(a, b) < 1e-8 for a, b in zip(found, results("cpu"), strict=True))


class Operators(TorchDispatchMode):
    """Lists the torch operators that would launch a kernel on a card."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view and not any(word in str(operator) for word in ("empty", "_local_scalar")):
            self.names.append(str(operator))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("n", [3, 4])
def test_a_checked_log_takes_at_most_ten_launches(n, kernel, monkeypatch):
    x, run = tensor(spd(n, 20), kernel), jacobi_kernel.spectral_kernel.run

    def one_launch(*args, **kwargs):
        before = list(operators.names)
        run(*args, **kwargs)
        operators.names = [*before, "triton"]  # without the interpreter's own copies

    monkeypatch.setattr(jacobi_kernel.spectral_kernel, "run", one_launch)
    with Operators() as operators:
        dispatch.compute(routes.Call("log", check=True), x, None, None, False)
    assert operators.names.count("triton") == 1
    assert len(operators.names) <= 10


@pytest.mark.parametrize(("n", "count"), [(1, 9), (3, 11), (5, 4)])
def test_the_kernel_passes_its_trial_in_its_real_tiles(n, count, dtype, card):
    x = trial.sample(count, n).to(card, dtype)
    trial.require_agreement(KERNEL, x)
    assert relative(KERNEL.function("sqrt", x, None, True, False).value, by_eigh(array(x), np.sqrt)) < 1e-4


@pytest.mark.parametrize("architecture", [80, 89, 90])
def test_the_kernel_compiles(architecture):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), str(architecture)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reports = json.loads(done.stdout)
    assert len(reports) == 8 and max(jacobi_kernel.TILES) == thresholds.TRITON_ORDER
    for name, report in reports.items():
        assert report["spilled"] == 0, name
        assert report["shared"] <= 48 * 1024, name
        assert report["approximations"] == [], name
