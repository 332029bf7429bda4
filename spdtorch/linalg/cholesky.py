"""Cholesky factors, and what follows from them."""

import torch
from torch import Tensor

from spdtorch.linalg.backend import Factorisation, torch_cholesky
from spdtorch.linalg.products import gram, row_sums
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.tracing import tracked
from spdtorch.linalg.validation import examine_rest, validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def try_factorise(x: Tensor) -> Factorisation:
    """Return the float64 factors of ordinary tensors, and which are clearly symmetric and definite."""
    return backend_for(x).cholesky(x, torch.float64, True)


def factorise(x: Tensor, check: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    """Return the lower Cholesky factor, in ``dtype``, of the symmetric part of ``x``; NaN where there is none."""
    if tracked(x):
        factor = torch_cholesky(x.to(dtype or x.dtype))
        return validated(factor, x, factor) if check else factor
    factor, valid = backend_for(x).cholesky(x, dtype or x.dtype, check)
    if check and valid is not None:
        examine_rest(x, valid, positive=True)
    return factor


def cholesky(x: Tensor, check: bool) -> Tensor:
    """Return the factor of a user's matrices, in float64: products of factors square the condition."""
    return factorise(x, check, torch.float64)


def invert_lower(factor: Tensor) -> Tensor:
    return (TORCH if tracked(factor) else backend_for(factor)).invert_lower(factor)


def inverse(x: Tensor, check: bool) -> Tensor:
    """Return the inverse of SPD matrices, in float64."""
    return gram(invert_lower(cholesky(x, check)).mT)


def log_determinant(factor: Tensor) -> Tensor:
    """Return log det ``factor @ factor.mT`` for a triangular factor."""
    return 2 * row_sums(factor.diagonal(0, -2, -1).log())


def log_determinants_of_sums(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    """Return ``log det(a[rows] + b[columns])`` for symmetric matrices, and its rounding error in units of eps."""
    if not tracked(a, b) and (fused := backend_for(a).fused_log_determinants(a)):
        return fused(a, rows, b, columns).unbind(1)
    sums = a.index_select(0, rows) + b.index_select(0, columns)
    factor = factorise(sums)
    return log_determinant(factor), (sums.diagonal(0, -2, -1) / factor.diagonal(0, -2, -1).square()).sum(-1)
