"""Functions of ``factor @ factor.mT`` with derivatives as accurate as the factor, and the ratio of two matrices.

The slopes at small eigenvalues are large, and would magnify the rounding of that product. So derivatives are taken
of the factor in the basis of the eigenvectors, where each row is rounded at its own scale.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.autograd import apply, divided_differences, gram_evaluation
from spdtorch.linalg.functions import per_matrix, power
from spdtorch.linalg.implicit import tied_to
from spdtorch.linalg.interop.tracing import differentiated, opaque, surely
from spdtorch.linalg.products import (
    cholesky,
    diagonal,
    factorise,
    gram,
    identity,
    in_like_units,
    inverse,
    invert_lower,
    matmul,
    sandwich,
    symmetrise,
)
from spdtorch.linalg.routes import Call, backend_for

Formula = Callable[[Tensor, Tensor], Tensor]


def _in_eigenbasis(call: Call, factor: Tensor, p: Tensor | None) -> Tensor:
    """`of_factor` by operations that have derivatives of any order, in either mode."""
    v = gram_evaluation("log", factor.detach(), True, call.check)[2]
    rows = matmul(v, factor)
    x, rows = gram(rows), rows.detach()
    return sandwich(v.mT, apply(call, x, factor=rows) if p is None else power(call, x, p, rows))


class _OfFactor(Function):
    """`of_factor` for a plain backward pass, from one decomposition."""

    @staticmethod
    def forward(ctx: Any, call: Call, factor: Tensor, p: Tensor | None) -> Tensor:
        value, w, v = gram_evaluation(call.name, factor, True, call.check, p)
        ctx.call = call
        ctx.save_for_backward(factor, p, w, v)
        return value

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor, None]:
        factor, p, w, v = ctx.saved_tensors
        if torch.is_grad_enabled():
            value = _in_eigenbasis(ctx.call, factor, p)
            return None, torch.autograd.grad(value, factor, grads, create_graph=True)[0], None
        by_product = sandwich(v, grads[0] + grads[0].mT) * divided_differences(ctx.call.name, w, p)
        return None, matmul(v.mT, matmul(by_product, matmul(v, factor))), None


def of_factor(name: str, factor: Tensor, check: bool, p: float | Tensor | None = None) -> Tensor:
    """Return the function of this name of ``factor @ factor.mT``, however ill-conditioned that product is.

    ``p`` is the exponent of a power. ``check`` gives leave to wait for a GPU, which saves it work.
    """
    call = Call(name, check=check)
    exponent = None
    if p is not None:
        factor, spread = torch.broadcast_tensors(factor, per_matrix(p, factor))
        exponent = spread[..., 0, 0]
        if differentiated(exponent):
            return _in_eigenbasis(call, factor, exponent)
    if not differentiated(factor):
        return gram_evaluation(name, factor, False, call.check, exponent)[0]
    run = _in_eigenbasis if opaque(factor) else _OfFactor.apply
    return run(call, factor, exponent)


def scaling_in_eigenbasis(v: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the map ``h -> v^T (scales * (v h v^T)) v`` of ordinary symmetric matrices, for an iteration."""
    if v.is_cpu:
        return lambda h: backend_for(v).differential(h, v, scales)
    # An iteration needs no exact symmetry, which would cost a GPU two more launches.
    return lambda h: matmul(matmul(v.mT, matmul(matmul(v, h), v.mT).mul_(scales)), v)


def sorted_cholesky(x: Tensor, order: Tensor) -> Tensor:
    """Return the float64 factor of ``x`` with its rows and columns in this ``order`` ``(..., n)``."""
    x = x.expand(*order.shape, -1)
    return cholesky(x.take_along_dim(order[..., None], -2).take_along_dim(order[..., None, :], -1), False)


def unsorted(lower: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Return a factor of the matrix that `sorted_cholesky` was given, and that factor's inverse."""
    back, inverse_lower = order.argsort(), invert_lower(lower)
    return lower.take_along_dim(back[..., None], -2), inverse_lower.take_along_dim(back[..., None, :], -1)


class Ratio(NamedTuple):
    """Two matrices as ``base = factor factor^T`` and ``x = factor lower lower^T factor^T``."""

    factor: Tensor
    inverse_factor: Tensor
    lower: Tensor  # triangular


def _relative_sizes(x: Tensor, base: Tensor) -> Tensor:
    return (diagonal(x).detach().double() / diagonal(base).detach()).abs().sqrt()


def evaluate_pair(formula: Formula, swapped: Formula, x: Tensor, base: Tensor, check: bool) -> Tensor:
    """Return ``formula(x, base)``, which inverts a factor of ``base``. ``swapped`` equals it, and inverts the other.

    In unlike units a derivative by the inverted matrix loses its digits, so that by ``base`` comes from ``swapped``.
    """
    value = formula(x, base)
    if not differentiated(base) or in_like_units(_relative_sizes(x, base), check):
        return value
    correction = swapped(x.detach(), base) - formula(x.detach(), base)
    return value + (correction - correction.detach())


def sorted_ratio(x: Tensor, base: Tensor) -> Ratio:
    """`ratio` of matrices in unlike units. No entry of ``lower`` then adds small terms to much larger ones."""
    order = _relative_sizes(x, base).argsort()
    lower = sorted_cholesky(base, order)
    return Ratio(*unsorted(lower, order), matmul(invert_lower(lower), sorted_cholesky(x, order)))


def whitener(x: Tensor, base: Tensor, check: bool) -> Tensor:
    """Return the ``inverse_factor`` of `ratio` for an ``x`` that may be indefinite."""
    factor, sizes = cholesky(base, check), _relative_sizes(x, base)
    if in_like_units(sizes, check):
        return invert_lower(factor)
    order = sizes.argsort(stable=True)  # which keeps the two rows of a complex one together
    return tied_to(unsorted(sorted_cholesky(base, order), order)[1], factor.detach())


def ratio(x: Tensor, base: Tensor, check: bool) -> Ratio:
    """Return a user's matrices ``x`` as they are after whitening by ``base``."""
    factor = cholesky(base, check)
    inverse_factor = invert_lower(factor)
    lower = matmul(inverse_factor, cholesky(x, check))
    if in_like_units(diagonal(lower), check):
        return Ratio(factor, inverse_factor, lower)
    result = sorted_ratio(x, base)
    return result._replace(lower=tied_to(result.lower, lower.detach()))


def invert_symmetric(x: Tensor) -> Tensor:
    """Return the inverse, in float64, of symmetric matrices that may be indefinite."""
    x = x.double()
    definite = diagonal(factorise(x.detach())).isfinite().all(-1)[..., None, None]
    if surely(definite):
        return inverse(x, False)
    eye = identity(x)
    rest = eye.where(definite, symmetrise(x))
    inverse_size = of_factor("invsqrt", rest, False)  # of the eigenvalues' absolute values
    return inverse(x.where(definite, eye), False).where(definite, sandwich(inverse_size, rest))
