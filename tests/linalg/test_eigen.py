"""`eigh`, `funm` and ``rtol=``."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, vmap

import spdtorch
from spdtorch import MatrixError, OptionError, eigh, funm
from tests.matrices import EPS, array, relative, rotated, spd, sym, symmetric, tensor

BOTH_MODES = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}


@pytest.mark.parametrize("n", [1, 2, 7, 33])
def test_eigh_agrees_with_scipy(n, backend, dtype, device):
    x, base = tensor(symmetric(n, 6), device, dtype).view(2, 3, n, n), tensor(spd(n, 3, 10), device, dtype)
    for given in (None, base):
        w, v = eigh(x, given)
        assert (w.dtype, v.dtype, v.shape) == (dtype, dtype, x.shape)
        metric = np.eye(n) if given is None else array(base[2])
        values, vectors = scipy.linalg.eigh(array(x[1, 2]), metric)
        vectors *= np.sign(vectors[np.abs(vectors).argmax(0), np.arange(n)])
        assert relative(w[1, 2], values) < 50 * EPS[dtype]
        assert relative(v[1, 2], vectors) < 1e3 * EPS[dtype]
    assert [part.shape for part in eigh(x[:0])] == [(0, 3, n), (0, 3, n, n)]


def test_eigh_has_derivatives_in_every_mode(bare_device):
    x, base = (tensor(a, bare_device).requires_grad_() for a in (symmetric(3, 2), spd(3, 1, 5)))
    assert gradcheck(lambda x: eigh(sym(x)), x, **BOTH_MODES)
    assert gradcheck(lambda x, base: eigh(sym(x), sym(base)), (x, base), **BOTH_MODES)
    assert gradgradcheck(lambda x, base: eigh(sym(x), sym(base)), (x, base), fast_mode=True)
    ours, theirs = (lambda x, f=f: f(sym(x))[1].pow(4).sum() for f in (eigh, torch.linalg.eigh))
    torch.testing.assert_close(vmap(jacfwd(jacfwd(ours)))(x), vmap(hessian(theirs))(x))


def test_ties_among_other_eigenvalues_leave_a_vector_s_gradient_finite(bare_device):
    def loss(x):
        return eigh(x)[1][0, -1]

    x = tensor(np.diag([0, 0, 2.0]), bare_device).requires_grad_()
    for gradient in (torch.autograd.grad(loss(x), x)[0], jacrev(loss)(x)):
        np.testing.assert_allclose(array(gradient), [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]])


SPECTRA = [[1, 1, 1, 1], [1, 1, 3, 0.2], [2, 2 + 1e-9, 2 + 1e-5, 2.001], [1e-9, 2e-9, 1, 5]]


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("name", ["log", "exp", "sqrt"])
def test_funm_has_the_derivatives_of_the_built_in_functions(name, spectrum, bare_device):
    x, weights = tensor(rotated(spectrum)[0], bare_device), tensor(symmetric(4)[0], bare_device)
    losses = [
        lambda x, f=f: (f(sym(x)) * weights).sum()
        for f in (partial(funm, f=getattr(torch, name)), getattr(spdtorch, name + "m"))
    ]
    assert relative(*(jacrev(loss)(x) for loss in losses)) < 1e-10
    expected = hessian(losses[1])(x)
    assert relative(jacfwd(jacfwd(losses[0]))(x), expected) < 1e-5
    assert relative(torch.autograd.functional.hessian(losses[0], x), expected) < 1e-5


@pytest.mark.parametrize("f", [torch.cos, torch.relu, lambda w: w.exp() - 1, lambda w: (w > 0.5).double()])
def test_funm_where_values_or_slopes_coincide(f, device):
    spectrum = [-2, 2, 2, 1] if f is torch.relu else [-2, 2, 0, 0]
    x = tensor(rotated(spectrum), device).requires_grad_()
    assert gradcheck(lambda x: funm(sym(x), f), x, fast_mode=True)


def test_the_parameters_of_f_get_derivatives(bare_device):
    x, gain = (
        tensor(rotated([1, 1, -2], 2), bare_device).requires_grad_(),
        tensor(0.7, bare_device).requires_grad_(),
    )

    def function(x, gain):
        return funm(sym(x), lambda w: torch.tanh(gain * w))

    assert gradcheck(function, (x, gain), **BOTH_MODES)
    assert gradgradcheck(function, (x, gain), fast_mode=True)
    assert gradcheck(partial(function, x.detach()), gain, fast_mode=True)
    with pytest.raises(OptionError, match="up to the second"):
        jacrev(hessian(lambda x: function(x, gain).sum()))(x[0])


def test_rtol_gives_powers_of_the_pseudo_inverse(backend, dtype, device):
    frames = tensor(np.random.default_rng(0).normal(size=(3, 8, 4)) * [[[1e-4]], [[1]], [[0]]], device, dtype)
    x = frames @ frames.mT
    expected = np.linalg.pinv(array(x), rtol=1e-5)
    root = spdtorch.invsqrtm(x, rtol=1e-5)
    assert relative(root @ root, expected) < 300 * EPS[dtype]
    powers = spdtorch.powm(x, tensor([[-1], [0]], device, dtype), rtol=1e-5)
    assert relative(powers[0, 1], expected[1]) < 300 * EPS[dtype]
    assert relative(powers[1], expected @ array(x)) < 300 * EPS[dtype]


def test_rtol_has_derivatives_at_a_singular_matrix(bare_device):
    x = tensor(rotated([[0, 0, 1, 1], [0, 1e-4, 1, 2]], 2), bare_device).requires_grad_()
    p = tensor(-0.25, bare_device).requires_grad_()
    assert gradcheck(lambda x, p: spdtorch.powm(sym(x), p, rtol=1e-2), (x, p), **BOTH_MODES)
    assert gradgradcheck(lambda x, p: spdtorch.powm(sym(x), p, rtol=1e-2), (x, p), fast_mode=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: eigh(x + np.eye(2, k=1)), MatrixError, "matrix 0 is not symmetric"),
        (lambda x: eigh(x, x), MatrixError, "matrix 1 is not positive definite"),
        (lambda x: funm(x, torch.log), MatrixError, "matrix 1 has an eigenvalue at which f is not finite"),
        (lambda x: funm(x, torch.sum), OptionError, "same shape"),
        (lambda x: funm(x, "log"), OptionError, "must be a function"),
        (lambda x: spdtorch.invsqrtm(x, rtol=1e-3), MatrixError, "matrix 1 is not positive semi-definite"),
        (lambda x: spdtorch.powm(x, -1, rtol=-1), OptionError, "rtol must be"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(np.array([np.eye(2), np.diag([1, -0.5])]))
