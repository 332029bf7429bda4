"""Functions of matrices too large for the cache, and powers without eigenvectors."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.interface import Backend
from spdtorch.linalg.cpu import quadrature
from spdtorch.linalg.cpu.numba_backend import LargeBackend
from tests.matrices import EPS, array, relative, rotated, tensor

FUNCTIONS = {
    "log": (spdtorch.logm, np.log),
    "sqrt": (spdtorch.sqrtm, np.sqrt),
    "invsqrt": (spdtorch.invsqrtm, lambda w: w**-0.5),
    "exp": (spdtorch.expm, np.exp),
    "power": (lambda x: spdtorch.powm(x, -0.25), lambda w: w**-0.25),
}


def by_eigh(x, function):
    w, v = np.linalg.eigh(array(x))
    return v * function(w)[..., None, :] @ v.mT


@pytest.fixture
def blocked(monkeypatch):
    """Small matrices take the route of the largest."""
    for name in ("KERNEL", "BLOCKED", "TRIDIAGONAL_POWER"):
        monkeypatch.setattr(thresholds, f"{name}_ORDER", 16)
    monkeypatch.setattr(thresholds, "REFLECTOR_BLOCK", 16)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n", [33, 34, 48, 65])
def test_blocks_of_reflectors_at_every_remainder(name, n, dtype, blocked, monkeypatch):
    monkeypatch.setattr(LargeBackend, "decompose", None)
    function, scalar = FUNCTIONS[name]
    x = tensor(rotated([np.geomspace(9, low, n) for low in (8, 0.5, 0.1)], 3), dtype=dtype)
    y = function(x)
    assert torch.equal(y, y.mT)
    assert relative(y, by_eigh(x, scalar)) < 100 * EPS[dtype]


def test_a_large_matrix_that_needs_eigenvectors_gets_them(blocked):
    spectra = [np.geomspace(1, 0.1, 40), np.arange(40) % 2, np.ones(40)]
    x = tensor([*rotated(spectra, 3), np.diag(np.arange(1.0, 41))])
    root = spdtorch.sqrtm(x)
    assert relative(root @ root, x) < 1e-13
    with pytest.raises(spdtorch.MatrixError, match="matrix 1 is not positive definite"):
        spdtorch.logm(x)
    x[2, 0, 1] += 1
    with pytest.raises(spdtorch.MatrixError, match="matrix 2 is not symmetric"):
        spdtorch.sqrtm(x)


def test_eigenvectors_and_gradients_of_large_matrices(dtype, blocked):
    x = tensor(rotated([np.linspace(-1, 2, 37), np.geomspace(0.1, 9, 37)], 2), dtype=dtype)
    w, v = spdtorch.eigh(x)
    assert relative(w, np.linalg.eigvalsh(array(x))) < 50 * EPS[dtype]
    assert relative(v * w[:, None] @ v.mT, x) < 50 * EPS[dtype]
    y = spdtorch.logm(positive := x[1].requires_grad_())
    assert relative(y, by_eigh(positive, np.log)) < 100 * EPS[dtype]
    (gradient,) = torch.autograd.grad(y.trace(), positive)
    assert relative(gradient, np.linalg.inv(array(positive))) < 200 * EPS[dtype]
    x = x.detach()
    assert spdtorch.logm(x, check=False).isnan().any((1, 2)).tolist() == [True, False]


@pytest.mark.parametrize("factoriser", [Backend(), LargeBackend()], ids=["torch", "kernels"])
def test_large_factors_beside_invalid_matrices(factoriser, dtype):
    x = tensor(rotated([np.linspace(low, 9, 21) for low in (1, -1, 1, 1)], 4), dtype=dtype)
    x[0, 0, 20] += 8 * EPS[dtype]
    x[2, 0, 20] += 0.1
    x[3, 20, 0] = torch.inf
    factor, valid = factoriser.cholesky(x, torch.float64, True)
    assert valid.tolist() == [True, False, False, False]
    assert relative(factor[0], np.linalg.cholesky(array(x[0]) / 2 + array(x[0]).T / 2)) < 1e-14
    assert factor[1].isnan().all()


@pytest.mark.parametrize("count", [1, 3])
def test_just_past_the_cache(count):
    x = tensor(rotated([np.geomspace(1e5, 1, thresholds.KERNEL_ORDER + 1)] * count, count))
    assert relative(spdtorch.logm(x), by_eigh(x, np.log)) < 1e-11


@pytest.mark.parametrize("power", [0, -0.9, -0.5, -0.25, -0.1, 0.1, 0.3, 0.5, 0.6])
def test_the_rational_rules_lose_less_than_rounding_the_matrix_would(power):
    assert power == 0 or quadrature.approximates(power)
    for level, (_, constant, *rest) in enumerate(quadrature.table(power, 2.0**-52), 1):
        w, (shifts, weights) = np.geomspace(2.0**-level, 2.0**level, 200), np.reshape(rest, (2, -1))
        exact = w**power if power else np.log(w)
        error = (
            np.abs(constant + (weights / (w[:, None] + shifts)).sum(1) - exact).max() / np.abs(exact).max()
        )
        assert error < 2.0**-52 * (150 + 4.0 ** (level * (1 - max(power, 0))))


def test_each_matrix_keeps_its_own_exponent(blocked):
    x, p = tensor(rotated([np.geomspace(1, 0.01, 30)] * 2, 2)), np.array([0.3, -0.25])
    assert relative(spdtorch.powm(x, tensor(p)), by_eigh(x, lambda w: w ** p[:, None])) < 1e-13
