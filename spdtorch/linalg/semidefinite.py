"""Factors of matrices that may be singular, and the rotation that aligns two factors."""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg.autograd import of_gram
from spdtorch.linalg.backends.batching import map_lapack
from spdtorch.linalg.functions import sqrtm
from spdtorch.linalg.gram_eigenvalues import gram_eigenvalues
from spdtorch.linalg.interop.tracing import opaque, operator, surely, tracked
from spdtorch.linalg.pairs import Estimate, Operand, first_accurate
from spdtorch.linalg.products import cholesky, identity, invert_lower, matmul, squared_norm, try_factorise
from spdtorch.linalg.square import invert
from spdtorch.linalg.validation import EPS, singular, validated

_SINGULAR_FACTOR = 1e7  # a factor of a larger condition is treated as singular


class Root(NamedTuple):
    factor: Tensor  # float64, with factor @ factor.mT = x: Cholesky's, or a singular matrix's square root
    singular: Tensor | None  # (..., 1, 1); None if it is known that none is


@operator("(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape[:-2], dtype=torch.bool))
def _is_singular(x: Tensor) -> Tensor:
    if (valid := try_factorise(x).valid) is None:
        return x.new_zeros(x.shape[:-2], dtype=torch.bool)
    return (~valid).masked_scatter(~valid, singular(x[~valid]))


def _root(x: Tensor, check: bool) -> Root:
    """Factorise positive semi-definite matrices."""
    can_read = (check or x.is_cpu) and not opaque(x)
    if can_read:
        factor, valid = try_factorise(x.detach())
        if valid is None or valid.all():
            return Root(cholesky(x, False) if tracked(x) else factor, None)
    x, eye = validated(x, x) if check else x, identity(x)
    flags = _is_singular(x.detach())[..., None, None]
    factor = cholesky(eye.where(flags, x), False)
    if can_read and not flags.any():
        return Root(factor, None)
    return Root(sqrtm(x.where(flags, eye).double(), check=check).where(flags, factor), flags)


@operator(
    "(Tensor m, Tensor needed) -> (Tensor, Tensor, Tensor)",
    lambda m, _: (m.new_empty(m.shape), m.new_empty(m.shape[:-1]), m.new_empty(m.shape)),
)
def _svd(m: Tensor, needed: Tensor) -> tuple[Tensor, ...]:
    """Decompose the ``needed`` matrices; the others give zeros."""
    results = m.new_zeros(m.shape), m.new_zeros(m.shape[:-1]), m.new_zeros(m.shape)
    chosen = m[needed].nan_to_num_(0, 0, 0)
    for result, part in zip(results, map_lapack(torch.linalg.svd, chosen), strict=True):
        result[needed] = part
    return results


def _polar_rotation(m: Tensor, needed: Tensor) -> Tensor:
    """Return, where ``needed`` ``(..., 1, 1)``, an orthogonal ``Q`` that maximises ``tr(Q^T m)``, at any rank.

    Its first derivative is right, and so the second of whatever ``Q`` optimises. It is zero within a null space.
    """
    u, values, vt = _svd(m.detach(), needed[..., 0, 0].expand(m.shape[:-2]))
    if not tracked(m):
        return matmul(u, vt)
    change = matmul(matmul(u.mT, m - m.detach()), vt.mT)
    sums = values[..., :, None] + values[..., None, :]
    null = sums <= 4 * m.shape[-1] * EPS[m.dtype] * sums[..., :1, :1]
    turn = (change - change.mT) / sums.masked_fill(null, torch.inf)
    return matmul(matmul(u, identity(m) + turn + matmul(turn, turn) / 2), vt)


def _invertible(factor: Tensor, flags: Tensor | None) -> Tensor:
    """Put the identity in place of singular factors, so that a formula that is not used gives no NaN."""
    return factor if flags is None else identity(factor).where(flags, factor)


def semidefinite_factor(x: Tensor, check: bool) -> Tensor:
    """Return ``A`` with ``A A^T = x``, in float64."""
    return _root(x, check).factor


def semidefinite_terms(x: Tensor, check: bool) -> SimpleNamespace:
    """Return what `procrustes_gap` and `squared_procrustes_distance` need of each matrix."""
    factor, flags = _root(x, check)
    terms = {"factor": factor, "inverse_factor": invert_lower(_invertible(factor, flags))}
    return SimpleNamespace(
        **terms, trace=squared_norm(factor), **({} if flags is None else {"singular": flags})
    )


def factor_terms(factor: Tensor) -> SimpleNamespace:
    """Return what `procrustes_gap` needs of any square factor."""
    inverse = invert(factor)
    regular = squared_norm(factor.detach()) * squared_norm(inverse.detach()) < _SINGULAR_FACTOR**2
    if surely(regular):
        return SimpleNamespace(factor=factor, inverse_factor=inverse)
    flags = ~regular[..., None, None]
    return SimpleNamespace(factor=factor, inverse_factor=invert(_invertible(factor, flags)), singular=flags)


def procrustes_gap(a: SimpleNamespace | Operand, other: Tensor) -> Tensor:
    """Return ``B Q - A`` for the best orthogonal ``Q``. For an invertible ``A``, ``B Q`` is ``A^-T (A^T b A)^1/2``."""
    factor, flags = a.factor, getattr(a, "singular", None)
    aligned = matmul(a.inverse_factor.mT, of_gram("sqrt", matmul(_invertible(factor, flags).mT, other)))
    if flags is not None:
        aligned = matmul(other, _polar_rotation(matmul(other.mT, factor), flags)).where(flags, aligned)
    return aligned - factor


def _by_singular_values(with_inverse: bool, a: Operand, b: Operand) -> Estimate:
    with_inverse &= "singular" not in a.terms and "singular" not in b.terms
    inverse = matmul(b.inverse_factor, a.inverse_factor.mT) if with_inverse else None
    eigenvalues, errors = gram_eigenvalues(matmul(a.factor.mT, b.factor), inverse)
    roots, traces = eigenvalues.sqrt(), a.trace + b.trace
    return Estimate(traces - 2 * roots.sum(-1), (roots * errors).amax(-1) + 2 * traces)


def squared_procrustes_distance(a: Operand, b: Operand) -> Tensor:
    """Return the least ``|B Q - A|_F^2``: the traces, less twice the sum of the singular values of ``A^T B``."""
    estimates = [partial(_by_singular_values, with_inverse) for with_inverse in (False, True)]
    if tracked(a.terms["factor"], b.terms["factor"]):
        estimates = []
    return first_accurate(estimates, lambda a, b: squared_norm(procrustes_gap(a, b.factor)), a, b)
