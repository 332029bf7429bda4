from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import spdtorch
from spdtorch.linalg import rectify
from spdtorch.linalg.products import factorise, invert_lower, matmul, sandwich
from tests.matrices import (
    array,
    precise,
    precise_function,
    relative,
    rotated,
    rounded,
    spd,
    sym,
    symmetric,
    tensor,
)

FUNCTIONS = {
    "logm": (spdtorch.logm, mpmath.log),
    "expm": (spdtorch.expm, mpmath.exp),
    "sqrtm": (spdtorch.sqrtm, mpmath.sqrt),
    "invsqrtm": (spdtorch.invsqrtm, lambda w: w**-0.5),
    "square": (partial(spdtorch.powm, p=2), lambda w: w**2),
    "power": (partial(spdtorch.powm, p=-1.3), lambda w: w**-1.3),
    "rectify": (partial(rectify, floor=1.5), lambda w: max(w, mpmath.mpf(1.5))),
}
SPECTRA = {
    "identity": [1, 1, 1],
    "tie": [1, 1, 3],
    "near tie": [2, 2 + 1e-9, 0.5],
    "spread": [1e-10, 1e-5, 20],
}
BOTH_MODES = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}


def directional(function, x, directions):
    if not directions:
        return function(x)
    return jvp(lambda x: directional(function, x, directions[1:]), (x,), (directions[0],))[1]


def precise_directional(function, x, directions):
    if not directions:
        return precise_function(x, function)
    step = precise(directions[0]) * mpmath.mpf(10) ** -30
    ahead, behind = (precise_directional(function, x + sign * step, directions[1:]) for sign in (1, -1))
    return (ahead - behind) * mpmath.mpf(10) ** 30 / 2


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_three_orders_agree_with_high_precision(name, spectrum, device):
    function, scalar = FUNCTIONS[name]
    # A rotation's own rounding would move the smallest of the spread eigenvalues.
    x = np.diag(SPECTRA[spectrum]) if spectrum == "spread" else rotated(SPECTRA[spectrum])[0]
    for order in (1, 2, 3):
        directions = list(symmetric(3, order))
        with mpmath.workdps(160):
            expected = rounded(precise_directional(scalar, precise(x), directions))
        result = directional(function, tensor(x, device), [tensor(h, device) for h in directions])
        scale = np.abs(expected).max() + 1e-1 / min(SPECTRA[spectrum]) ** max(0, order - 2)
        assert np.abs(array(result) - expected).max() < 1e-11 * scale


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradcheck_at_ties(name, backend, device):
    x = tensor(rotated([[1, 1, 1], [1, 2, 2]], 2), device).requires_grad_()

    def function(x):
        return FUNCTIONS[name][0](sym(x))

    assert gradcheck(function, x, fast_mode=True, **BOTH_MODES)
    assert gradgradcheck(function, x, fast_mode=True, check_fwd_over_rev=True, check_batched_grad=True)


def test_gradcheck_through_products(device):
    x = tensor(rotated([1, 1, 4], 2), device).requires_grad_()
    assert gradcheck(lambda x: spdtorch.logm(sym(x), method="matmul"), x, fast_mode=True, **BOTH_MODES)


@pytest.mark.parametrize("exponent", [0.0, 1.0, -0.7])
def test_the_exponent_has_derivatives(exponent, device):
    x = tensor(rotated([1, 1, 3], 2), device).requires_grad_()
    p = tensor([exponent, 2.0], device).requires_grad_()
    assert gradcheck(lambda x, p: spdtorch.powm(sym(x), p), (x, p), fast_mode=True, **BOTH_MODES)
    assert gradgradcheck(
        lambda x, p: spdtorch.powm(sym(x), p), (x, p), fast_mode=True, check_fwd_over_rev=True
    )


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_every_nesting_gives_the_hessian(outer, inner, backend, bare_device):
    def curve(t):
        return sym(tensor(np.eye(3), bare_device) + (t[:, None, None] ** 2 * basis).sum(0) + t[0] * basis[1])

    basis, t = tensor(0.1 * symmetric(3, 2), bare_device), tensor([0.0, 0.0], bare_device)
    result = outer(inner(lambda t: spdtorch.logm(curve(t)).trace()))(t)
    torch.testing.assert_close(result, jacrev(jacrev(lambda t: curve(t).logdet()))(t))


def test_third_derivatives_in_mixed_modes(bare_device):
    x = tensor(2 * np.eye(2), bare_device)
    expected = jacrev(jacrev(jacrev(lambda x: sym(x).logdet())))(x)
    for modes in ((jacfwd, jacfwd, jacrev), (jacrev, jacfwd, jacfwd), (jacrev, jacrev, jacrev)):
        result = modes[0](modes[1](modes[2](lambda x: spdtorch.logm(sym(x)).trace())))(x)
        torch.testing.assert_close(result, expected)


def test_vmap_matches_a_loop(backend, bare_device):
    x = tensor(np.r_[spd(4, 2), np.eye(4)[None]], bare_device)

    def loss(x):
        return spdtorch.logm(x).square().sum()

    for function in (spdtorch.sqrtm, grad(loss), hessian(loss)):
        torch.testing.assert_close(
            vmap(function, 1)(x.transpose(0, 1)), torch.stack([function(m) for m in x])
        )
    powers = tensor([0.5, 2.0], bare_device)
    torch.testing.assert_close(vmap(partial(spdtorch.powm, x))(powers), spdtorch.powm(x, powers[:, None]))


def test_gradient_of_the_log_at_the_identity(backend, dtype, device):
    x = torch.eye(5, dtype=dtype, device=device, requires_grad=True)
    spdtorch.logm(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))


@pytest.mark.parametrize("spectrum", [(1, 1e-6), (100, 100.0001)])
@pytest.mark.parametrize("name", ["logm", "sqrtm", "invsqrtm", "power"])
def test_float32_gradients_are_accurate_entry_by_entry(name, spectrum, backend, device):
    function, scalar = FUNCTIONS[name]
    x = tensor(np.diag(spectrum), device, torch.float32).requires_grad_()
    function(x).sum().backward()
    with mpmath.workdps(80):
        expected = rounded(precise_directional(scalar, precise(array(x)), [np.ones((2, 2))]))
    np.testing.assert_allclose(array(x.grad), expected, rtol=3e-6)


def test_large_batches_get_the_plain_path_s_gradient(backend):
    x, weights = tensor(spd(37, 70, 1e4)).requires_grad_(), tensor(symmetric(37, 70))
    (result,) = torch.autograd.grad(spdtorch.logm(x), x, weights)
    w, v = torch.linalg.eigh(x)  # no ties, so torch's own derivative is an oracle
    assert relative(result, torch.autograd.grad(v * w.log()[:, None] @ v.mT, x, weights)[0]) < 1e-9


def test_results_may_be_changed_in_place():
    x = torch.eye(3, requires_grad=True)
    spdtorch.logm(x).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, torch.full((3, 3), 2.0))


@pytest.mark.parametrize(("count", "n"), [(2, 3), (150, 8), (5, 45)])
def test_the_kernels_backward_passes_agree_with_torch_s_to_second_order(count, n):
    x, direction = (tensor(spd(n, count, 1e4)) * scale for scale in (1, 0.5))
    weight = torch.randn(n, n, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def ours(x):
        return sandwich(matmul(weight, invert_lower(factorise(x, check=True))), x @ x)

    def theirs(x):
        half = weight @ torch.linalg.inv(torch.linalg.cholesky((x + x.mT) / 2))
        return half @ x @ x @ half.mT

    def derivatives(function):
        leaf = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(function((leaf + leaf.mT) / 2).square().sum(), leaf, create_graph=True)
        return first.detach(), *torch.autograd.grad(first, leaf, direction.flip(0))

    for found, expected in zip(derivatives(ours), derivatives(theirs), strict=True):
        assert relative(found, expected) < 1e-9
