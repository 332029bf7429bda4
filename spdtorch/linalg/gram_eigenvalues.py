"""Eigenvalues of ``factor @ factor.mT``, on which the curved distances rest.

An eigensolver is accurate relative to the largest eigenvalue, and forming that product squares the factor's condition.
Where this would show, the small eigenvalues come from the factor's inverse, or from `gram_eigen`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.autograd import apply, gram_evaluation
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.factors import of_factor, sorted_ratio
from spdtorch.linalg.implicit import tied_to
from spdtorch.linalg.interop.tracing import opaque, tracked
from spdtorch.linalg.pairs import Operand
from spdtorch.linalg.products import diagonal, gram, in_like_units, invert_lower, matmul
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral.deflation import gram_eigen
from spdtorch.linalg.spectral.dispatch import eigenvalues
from spdtorch.linalg.validation import EPS

_LARGEST_ERROR = 1e8  # of an eigenvalue that is kept, relative and in units of eps
_TIED = 1e-8  # eigenvalues this close would leave a difference quotient too few digits


def relative_factor(a: Operand, b: Operand) -> Tensor:
    """Return a lower triangular factor of each ``b`` after whitening by its ``a``: `factors.ratio` for pairs."""
    lower = matmul(a.inverse_factor, b.factor)
    if in_like_units(diagonal(lower), a.check):
        return lower
    return tied_to(sorted_ratio(b.matrix, a.matrix).lower, lower.detach())


def gram_eigenvalues(factor: Tensor) -> Tensor:
    """Return the eigenvalues for ordinary factors ``(B, n, m)``, each to within eps of the largest."""
    n = factor.shape[-2]
    product = gram(factor.squeeze(0)).view(-1, n, n)  # of a lone table, only half is computed
    return backend_for(factor.mT).decompose(product, False, False).values


def _from_both_ends(lower: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, the small ones from the inverse, and their relative errors in units of eps."""
    w, reciprocals = (gram_eigenvalues(factor).sort().values for factor in (lower, invert_lower(lower)))
    errors, other_errors = (w[:, -1:] / w).abs(), (reciprocals[:, -1:] / reciprocals).abs().flip(-1)
    return w.where(errors < other_errors, 1 / reciprocals.flip(-1)), errors.minimum(other_errors)


def _accurate_eigen(lower: Tensor, check: bool, vectors: bool) -> Eigen:
    """Decompose ``lower @ lower.mT`` for ordinary triangular factors ``(B, n, n)``, whatever their condition."""
    if not (check or lower.is_cpu):
        return gram_eigen(lower, check)
    w, v = backend_for(lower).decompose(gram(lower), False, vectors)
    low, high = w.aminmax() if w.numel() else (1, 0)  # the whole batch's extremes usually settle it
    if low * _LARGEST_ERROR > high:
        return Eigen(w, v)
    doubtful = ~(w.amin(-1) * _LARGEST_ERROR > w.amax(-1))
    if not vectors and doubtful.any():  # two decompositions without vectors are much the quicker cure
        w[doubtful], errors = _from_both_ends(lower[doubtful])
        doubtful = doubtful.masked_scatter(doubtful, ~(errors.amax(-1) < _LARGEST_ERROR))
    if doubtful.any():
        w[doubtful], finer = gram_eigen(lower[doubtful])
        if vectors:
            v[doubtful] = finer
    return Eigen(w, v)


def _by_matrix_function(name: str, factor: Tensor, check: bool) -> Tensor:
    value = of_factor(name, factor, check)
    return value.square().sum((-2, -1)) if name == "log" else diagonal(value).sum(-1)


def _slopes(name: str, w: Tensor) -> tuple[Tensor, Tensor]:
    """Return twice the derivative of ``log^2`` or ``sqrt`` at ``w``, and rough divided differences of that."""
    if name == "log":
        slopes, curvatures = 4 * w.log() / w, 4 * (1 - w.log()) / w.square()
    else:  # at zero the slope is infinite, within a null space that no change of equal rank enters
        slopes = w.rsqrt().nan_to_num_(torch.nan, 0)
        curvatures = slopes**3 / -2
    gaps = w[..., None] - w[..., None, :]
    differences = (slopes[..., None] - slopes[..., None, :]).div_(gaps)
    return slopes, differences.where(gaps.abs_() > _TIED * w[..., None], curvatures[..., None])


class _Trace(Function):
    """The sum of ``f(w)``, for the eigenvalues of ``g = factor @ factor.mT``. Its gradient is ``2 f'(g) factor``."""

    @staticmethod
    def forward(ctx: Any, name: str, factor: Tensor, check: bool) -> Tensor:
        if name == "log":
            w, v = _accurate_eigen(factor, check, vectors=True)
        else:
            _, w, v = gram_evaluation(name, factor, True, check)
        ctx.name, ctx.check = name, check
        ctx.save_for_backward(factor, w, v)
        return (w.log().square() if name == "log" else w.sqrt()).sum(-1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor, None]:
        (factor, w, v), (grad,) = ctx.saved_tensors, grads
        if torch.is_grad_enabled():  # for higher derivatives, which eigenvectors lack at repeated eigenvalues
            value = _by_matrix_function(ctx.name, factor, ctx.check)
            return None, torch.autograd.grad(value, factor, grad, create_graph=True)[0], None
        # In the eigenbasis g is diagonal but for the eigensolver's error, which a first-order term makes good.
        rows = matmul(v, factor)
        error, (slopes, differences) = gram(rows), _slopes(ctx.name, w)
        diagonal(error).sub_(w)
        diagonal(error.mul_(differences)).add_(slopes)
        return None, matmul(v.mT, matmul(error, rows)) * grad[..., None, None], None


def squared_log_norm(lower: Tensor, check: bool) -> Tensor:
    """Return ``|log(lower @ lower.mT)|_F^2`` for lower triangular factors ``(B, n, n)``."""
    if not tracked(lower):
        return _accurate_eigen(lower, check, vectors=False).values.log().square().sum(-1)
    return _by_matrix_function("log", lower, check) if opaque(lower) else _Trace.apply("log", lower, check)


def nuclear_norm(m: Tensor, check: bool) -> Tensor:
    """Return the sum of the singular values of ``(B, n, n)``, differentiably."""
    return _by_matrix_function("sqrt", m, check) if opaque(m) else _Trace.apply("sqrt", m, check)


def _largest(x: Tensor, w: Tensor) -> Tensor:
    top = w.amax(-1, keepdim=True)
    # With a floor between the top eigenvalues and the rest, only they move the trace of the rectified matrix.
    size = w.abs().amax(-1, keepdim=True)
    tied = w >= top - 64 * EPS[x.dtype] * size
    below = w.where(~tied, top - size - 1).amax(-1, keepdim=True)
    floor = (below + w.where(tied, top).amin(-1, keepdim=True))[..., 0] / 2
    trace = apply(Call("rectify"), x, floor).diagonal(0, -2, -1).sum(-1, keepdim=True)
    return (top + (trace - trace.detach()) / tied.sum(-1, keepdim=True))[..., None]


def extreme_eigenvalues(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the smallest and largest eigenvalues ``(..., 1, 1)``. At a tie, the derivative is their mean's."""
    w = eigenvalues(x.detach())
    if not tracked(x):
        return w.amin(-1)[..., None, None], w.amax(-1)[..., None, None]
    return -_largest(-x, -w), _largest(x, w)


def extreme_logs(lower: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    """Return the `extreme_eigenvalues` of ``log(lower @ lower.mT)``, for lower triangular factors."""
    if tracked(lower):
        return extreme_eigenvalues(of_factor("log", lower, check))
    n, shape = lower.shape[-1], (*lower.shape[:-2], 1, 1)
    w = _accurate_eigen(lower.reshape(-1, n, n), check, vectors=False).values
    return w.amin(-1).log().view(shape), w.amax(-1).log().view(shape)
