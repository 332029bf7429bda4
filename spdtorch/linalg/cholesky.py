"""Cholesky factors, and what follows from them."""

import math

import torch
from torch import Tensor

from spdtorch.linalg.backend import Factorisation, torch_cholesky
from spdtorch.linalg.batching import map_batch, map_matrices, work
from spdtorch.linalg.products import gram
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.tracing import tracked
from spdtorch.linalg.validation import examine_rest, validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def try_factorise(x: Tensor, check: bool, dtype: torch.dtype) -> Factorisation:
    """Return the factors of ordinary tensors and, with ``check``, which are clearly symmetric and definite."""
    backend, batch = backend_for(x), x.shape[:-2]
    cost = work(math.prod(batch), x.shape[-1]) // 10
    return Factorisation(
        *map_batch(lambda part: backend.cholesky(part, dtype, check), batch, x, cost=cost, least=1)
    )


def factorise(x: Tensor, check: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    """Return the lower Cholesky factor, in ``dtype``, of the symmetric part of ``x``; NaN where there is none."""
    if tracked(x):
        factor = torch_cholesky(x.to(dtype or x.dtype))
        return validated(factor, x, factor) if check else factor
    factor, valid = try_factorise(x, check, dtype or x.dtype)
    if check:
        examine_rest(x, valid, positive=True)
    return factor


def cholesky(x: Tensor, check: bool) -> Tensor:
    """Return the factor of a user's matrices, in float64: products of factors square the condition."""
    return factorise(x, check, torch.float64)


def invert_lower(factor: Tensor) -> Tensor:
    return map_matrices(lambda x: [torch.linalg.solve_triangular(x, identity(x), upper=False)], factor)[0]


def inverse(x: Tensor, check: bool) -> Tensor:
    """Return the inverse of SPD matrices, in float64."""
    return gram(invert_lower(cholesky(x, check)).mT)


def log_determinant(factor: Tensor) -> Tensor:
    """Return log det ``factor @ factor.mT`` for a triangular factor."""
    return 2 * factor.diagonal(0, -2, -1).log().sum(-1)


def log_determinants_of_sums(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    """Return ``log det(a[rows] + b[columns])`` for symmetric matrices, and its rounding error in units of eps."""
    if not tracked(a, b) and (fused := backend_for(a).fused_log_determinants(a)):
        return fused(a, rows, b, columns).unbind(1)
    sums = a.index_select(0, rows) + b.index_select(0, columns)
    factor = factorise(sums)
    return log_determinant(factor), (sums.diagonal(0, -2, -1) / factor.diagonal(0, -2, -1).square()).sum(-1)
