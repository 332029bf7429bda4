"""What docs/library/numerics.md promises of every function, tried on each of `spdtorch.linalg`."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.func import grad, hessian, jvp, vmap

from spdtorch import MatrixError, linalg
from tests.matrices import relative, rotated, spd, sym, symmetric, tensor


def first(function):
    """A function of two matrices, as one of a batch against its first."""
    return lambda x, **options: function(x.flip(-3), x[..., :1, :, :], **options)


def at_scale(function, share):
    return lambda x, **options: function(x, share * x.detach()[..., 0, 0].abs().nan_to_num(1, 1), **options)


# The function, and the power of the matrix's unit that the result is in; None if it has no such power.
SPECTRAL = {
    "logm": (linalg.logm, None),
    "expm": (linalg.expm, None),
    "sqrtm": (linalg.sqrtm, 0.5),
    "invsqrtm": (linalg.invsqrtm, -0.5),
    "powm": (partial(linalg.powm, p=0.3), 0.3),
    "rtol": (partial(linalg.powm, p=-0.5, rtol=1e-3), -0.5),
    "funm": (partial(linalg.funm, f=torch.sqrt), 0.5),
    "rectify": (at_scale(linalg.rectify, 0.5), 1),
    "rectified_log": (partial(linalg.rectified_log, floor=0.15), None),
    "eigh": (lambda x, **options: linalg.eigh(x, **options)[0].sum(-1)[..., None, None], 1),
    "whiten": (first(linalg.whiten), 0),
    "congruence": (
        lambda x, **options: linalg.congruence(x, x.new_ones(2, x.shape[-1]).tril(), **options),
        1,
    ),
}
OTHERS = {
    "covariance": (partial(linalg.covariance, shrinkage="ledoit_wolf"), 2),
    "gram": (linalg.gram, 2),
    "pack": (linalg.pack, 1),
    "unpack": (lambda x: linalg.unpack(linalg.pack(x)), 1),
}
EVERY = SPECTRAL | OTHERS


def test_every_function_is_tried():
    assert {*EVERY, "load_kernels"} == {*linalg.__all__, "rtol"}


def with_gradient(function, x):
    y = function(leaf := x.clone().requires_grad_())
    weights = torch.arange(y.numel(), dtype=y.dtype, device=y.device).cos().view(y.shape)
    return y.detach(), *torch.autograd.grad(y, leaf, weights)


@pytest.mark.parametrize("name", [name for name in EVERY if EVERY[name][1] is not None])
def test_no_result_depends_on_the_unit(name, dtype, device):
    (function, power), x = EVERY[name], tensor(spd(5, 3, 10), device, dtype)
    value, gradient = with_gradient(function, x)
    for exponent in (-200, 200) if dtype is torch.float64 else (-40, 40):
        scaled = with_gradient(function, x * 2.0**exponent)
        assert relative(scaled[0].double() / 2.0 ** (exponent * power), value) < 100 * torch.finfo(dtype).eps
        unit = 2.0 ** (exponent * (power - 1))
        assert relative(scaled[1].double() / unit, gradient) < 300 * torch.finfo(dtype).eps


@pytest.mark.parametrize("name", EVERY)
def test_autocast_and_tf32_reach_nothing(name, backend, device):
    function, x = EVERY[name][0], tensor(spd(40, 2, 10), device, torch.float32)
    expected = with_gradient(function, x)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type):
            results = with_gradient(function, x)
            assert function(x.bfloat16()).dtype == torch.float32
    finally:
        torch.set_float32_matmul_precision("highest")
    for result, plain in zip(results, expected, strict=True):
        assert result.dtype == torch.float32
        assert relative(result, plain) < 1e-4


@pytest.mark.parametrize("name", SPECTRAL)
@pytest.mark.parametrize(("entry", "cause"), [(np.nan, "finite"), (np.inf, "finite"), (0.5, "symmetric")])
def test_an_invalid_matrix_is_refused_or_unchecked_spoils_no_other(name, entry, cause, backend, device):
    function, x = SPECTRAL[name][0], tensor(spd(4, 3, 10), device)
    expected = function(x)
    x[1, 0, 3] += entry
    with pytest.raises(MatrixError, match=f"matrix 1 is not {cause}"):
        function(x)
    for given in (x, x.clone().requires_grad_()):
        assert relative(function(given, check=False)[::2], expected[::2]) < 1e-13


@pytest.mark.parametrize("name", SPECTRAL)
def test_a_gradient_is_symmetric(name, backend, device):
    gradient = with_gradient(SPECTRAL[name][0], tensor(spd(4, 3, 10), device))[1]
    assert relative(gradient, gradient.mT) < 1e-15


@pytest.mark.parametrize("name", EVERY)
def test_every_transform_agrees_with_plain_autograd_at_ties(name, bare_device):
    def loss(x):
        return EVERY[name][0](sym(x)).sin().sum()

    x, h = tensor(rotated([1, 1, 0.1], 2), bare_device), tensor(symmetric(3, 2), bare_device)
    gradient = with_gradient(loss, x)[1]
    torch.testing.assert_close(vmap(grad(loss))(x.expand(2, -1, -1, -1))[1], gradient)
    torch.testing.assert_close(jvp(loss, (x,), (h,))[1], (gradient * h).sum())
    torch.testing.assert_close(hessian(loss)(x), torch.autograd.functional.hessian(loss, x))
    compiled = torch.compile(loss, fullgraph=name != "funm", backend="aot_eager")
    torch.compiler.reset()
    torch.testing.assert_close(with_gradient(compiled, x)[1], gradient)
