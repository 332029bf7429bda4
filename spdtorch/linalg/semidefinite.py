"""Factors of matrices that may be singular, and the rotation that aligns two factors."""

from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import map_lapack
from spdtorch.linalg.cholesky import cholesky, identity, try_factorise
from spdtorch.linalg.functions import sqrtm
from spdtorch.linalg.interop.tracing import differentiated, operator, readable, tracked
from spdtorch.linalg.products import matmul
from spdtorch.linalg.validation import EPS, singular, validated


class Root(NamedTuple):
    factor: Tensor  # float64, with factor @ factor.mT = x: Cholesky's, or a singular matrix's square root
    singular: Tensor | None  # (..., 1, 1); None if it is known that none is


@operator("(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape[:-2], dtype=torch.bool))
def _is_singular(x: Tensor) -> Tensor:
    if (valid := try_factorise(x).valid) is None:
        return x.new_zeros(x.shape[:-2], dtype=torch.bool)
    return (~valid).masked_scatter(~valid, singular(x[~valid]))


def semidefinite_root(x: Tensor, check: bool) -> Root:
    """Factorise positive semi-definite matrices."""
    can_read = readable(check, x)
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


def polar_rotation(m: Tensor, needed: Tensor) -> Tensor:
    """Return, where ``needed`` ``(..., 1, 1)``, an orthogonal ``Q`` that maximises ``tr(Q^T m)``, at any rank.

    Its first derivative is right, and so the second of whatever ``Q`` optimises. It is zero within a null space.
    """
    u, values, vt = _svd(m.detach(), needed[..., 0, 0].expand(m.shape[:-2]))
    if not differentiated(m):
        return matmul(u, vt)
    change = matmul(matmul(u.mT, m - m.detach()), vt.mT)
    sums = values[..., :, None] + values[..., None, :]
    null = sums <= 4 * m.shape[-1] * EPS[m.dtype] * sums[..., :1, :1]
    turn = (change - change.mT) / sums.masked_fill(null, torch.inf)
    return matmul(matmul(u, identity(m) + turn + matmul(turn, turn) / 2), vt)
