"""Eigenvalues of ``factor @ factor.mT``, on which the curved distances rest.

An eigensolver is accurate relative to the largest eigenvalue, and forming that product squares the factor's condition.
Where this would show, the small eigenvalues come from the factor's inverse, or from its singular values.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.autograd import apply
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.factors import diagonal, in_like_units, of_factor, sorted_ratio
from spdtorch.linalg.implicit import tied_to
from spdtorch.linalg.interop.tracing import opaque, tracked
from spdtorch.linalg.pairs import Operand
from spdtorch.linalg.products import gram, invert_lower, matmul
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral.dispatch import eigenvalues
from spdtorch.linalg.validation import EPS

_LARGEST_ERROR = 1e8  # of an eigenvalue that is kept, relative and in units of eps


def relative_factor(a: Operand, b: Operand) -> Tensor:
    """Return a lower triangular factor of each ``b`` after whitening by its ``a``: `factors.ratio` for pairs."""
    lower = matmul(a.inverse_factor, b.factor)
    if in_like_units(diagonal(lower), a.check):
        return lower
    return tied_to(sorted_ratio(b.matrix, a.matrix).lower, lower.detach())


def _errors(w: Tensor) -> Tensor:
    return (w.amax(-1, keepdim=True) / w).abs_()


def gram_eigenvalues(factor: Tensor, inverse: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues for ordinary factors ``(B, n, n)``, and their relative errors in units of eps."""
    backend = backend_for(factor)
    if (
        inverse is None and factor.shape[-1] <= backend.svd_order
    ):  # its error is relative to the largest singular value
        w = backend.gram_eigen(factor).values
        return w, 4 * _errors(w).sqrt_()
    w = backend.decompose(gram(factor), False, False).values
    if inverse is None:
        return w, _errors(w)
    w, reciprocals = w.sort().values, backend.decompose(gram(inverse), False, False).values
    reciprocals = reciprocals.sort(descending=True).values
    errors, other_errors = _errors(w), _errors(reciprocals)
    return w.where(errors < other_errors, 1 / reciprocals), errors.minimum(other_errors)


def _accurate_eigen(lower: Tensor, check: bool, vectors: bool) -> Eigen:
    """Decompose ``lower @ lower.mT`` for ordinary triangular factors ``(B, n, n)``, whatever their condition."""
    backend = backend_for(lower)
    if lower.shape[-1] <= backend.svd_order or not (check or lower.is_cpu):
        return backend.gram_eigen(lower)
    w, v = backend.decompose(gram(lower), False, vectors)
    doubtful = ~(w.amin(-1) * _LARGEST_ERROR > w.amax(-1))
    if not doubtful.any():
        return Eigen(w, v)
    if vectors:
        w[doubtful], v[doubtful] = backend.gram_eigen(lower[doubtful])
        return Eigen(w, v)
    lower = lower[doubtful]
    redone, errors = gram_eigenvalues(lower, invert_lower(lower))
    unresolved = ~(errors.amax(-1) < _LARGEST_ERROR)
    if unresolved.any():
        redone[unresolved] = backend.gram_eigen(lower[unresolved]).values
    w[doubtful] = redone
    return Eigen(w, v)


def _by_matrix_logarithm(lower: Tensor) -> Tensor:
    return of_factor("log", lower, False).square().sum((-2, -1))


class _SquaredLogNorm(Function):
    """The gradient is ``4 U diag(log w / w) U^T lower``, for the eigenvalues ``w`` and eigenvectors ``U``."""

    @staticmethod
    def forward(ctx: Any, lower: Tensor, check: bool) -> Tensor:
        w, v = _accurate_eigen(lower, check, vectors=True)
        ctx.save_for_backward(lower, w, v)
        return w.log().square().sum(-1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        (lower, w, v), (grad,) = ctx.saved_tensors, grads
        if torch.is_grad_enabled():  # for higher derivatives, which eigenvectors lack at repeated eigenvalues
            return torch.autograd.grad(_by_matrix_logarithm(lower), lower, grad, create_graph=True)[0], None
        # The factor is rotated first, or the large slopes of small eigenvalues would magnify its rounding.
        slopes = 4 * grad[..., None] * w.log() / w
        return matmul(v.mT, slopes[..., None] * matmul(v, lower)), None


def squared_log_norm(lower: Tensor, check: bool) -> Tensor:
    """Return ``|log(lower @ lower.mT)|_F^2`` for lower triangular factors ``(B, n, n)``."""
    if not tracked(lower):
        return _accurate_eigen(lower, check, vectors=False).values.log().square().sum(-1)
    return _by_matrix_logarithm(lower) if opaque(lower) else _SquaredLogNorm.apply(lower, check)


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
