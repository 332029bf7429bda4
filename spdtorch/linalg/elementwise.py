"""The user's own function of a matrix, with derivatives that are right at repeated eigenvalues."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from spdtorch.linalg.autograd import remainder
from spdtorch.linalg.interop.hermitian import hermitian
from spdtorch.linalg.interop.tracing import differentiated, opaque, public
from spdtorch.linalg.products import sandwich, symmetric_product, symmetrise
from spdtorch.linalg.spectral.dispatch import eigenpairs
from spdtorch.linalg.validation import EPS, as_matrices, without_overflow
from spdtorch.runtime.errors import OptionError

Elementwise = Callable[[Tensor], Tensor]


def _derivative(f: Elementwise, w: Tensor) -> Tensor:
    """Return ``f'(w)``, differentiably by whatever ``f`` holds."""
    if opaque(w):
        return torch.func.grad(lambda w: f(w).sum())(w)
    with torch.enable_grad():
        w = w if w.requires_grad else w.detach().requires_grad_()
        total = f(w).sum()
    if not total.requires_grad:  # as for a step function
        return torch.zeros_like(w)
    return torch.autograd.grad(total, w, create_graph=True, materialize_grads=True)[0]


def _divided_differences(w: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    """Return ``(f(wi) - f(wj)) / (wi - wj)``, or the mean of the two slopes where rounding cannot tell them apart."""
    eps, gaps = EPS[w.dtype], w[..., :, None] - w[..., None, :]
    rises = values[..., :, None] - values[..., None, :]
    mean = (slopes[..., :, None] + slopes[..., None, :]) / 2
    size = (values.abs() + (w * slopes).abs()).detach().nan_to_num(0, 0)
    # Inside f, a small value may be the difference of large ones. Where f is straight, allow for that too.
    straight = (slopes[..., :, None] - mean).abs() <= eps ** (1 / 3) * mean.abs()
    size = size.amax(-1)[..., None, None].where(straight, size[..., :, None].maximum(size[..., None, :]))
    close = (gaps == 0) | ((mean * gaps - rises).abs() <= 4 * eps * size)
    return mean.where(close, rises / gaps.masked_fill(close, 1))


def function_of(x: Tensor, f: Elementwise, check: bool, rtol: float | None = None) -> Tensor:
    """`funm` for a matrix whose shape and dtype are already checked. With ``rtol`` it must be semi-definite."""
    w, v = eigenpairs(x.detach(), check, rtol)
    values = f(w.clone())
    if not isinstance(values, Tensor) or values.shape != w.shape or values.is_complex():
        raise OptionError(
            "f must map a tensor of eigenvalues to a real tensor of the same shape, entry by entry"
        )
    values = values.to(w.dtype)
    if not differentiated(x):
        return symmetric_product(v.mT, values[..., None] * v)
    # Taylor's series around x, in a change that is zero but has the derivative of x.
    slopes = _divided_differences(w, values, _derivative(f, w).to(w.dtype))
    change = sandwich(v, symmetrise(x - x.detach()))
    curvatures = _derivative(partial(_derivative, f), w).to(w.dtype)
    first_terms = sandwich(v.mT, values.diag_embed() + slopes.nan_to_num(0, 0, 0) * change)
    return first_terms + remainder(x, w, v, slopes.detach(), curvatures.detach())


@public
@hermitian("x")
def funm(x: Tensor, f: Elementwise, check: bool = True) -> Tensor:
    """Return ``V diag(f(w)) V^T`` for symmetric matrices ``x = V diag(w) V^T`` ``(..., n, n)``.

    ``f`` is a torch function that maps real eigenvalues to real numbers, entry by entry. Its own parameters get
    gradients. ``check`` is as for `expm`. The first two derivatives are right at repeated eigenvalues too, and a third
    raises. An infinite slope, as a root has at zero, is given as zero.

    >>> funm(torch.tensor([[1.5, 2.5], [2.5, 1.5]]), torch.abs)
    tensor([[2.5000, 1.5000],
            [1.5000, 2.5000]])
    """
    if not callable(f):
        raise OptionError(f"f must be a function of a tensor, such as torch.tanh, not {f!r}")
    result = function_of(as_matrices(x)[0], f, check)
    return without_overflow(result, "has an eigenvalue at which f is not finite") if check else result
