"""Cholesky factors, and what follows from them."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spdtorch.linalg.backend import Factorisation, torch_cholesky
from spdtorch.linalg.batching import Tensors, is_small, map_batch, work
from spdtorch.linalg.products import gram, row_sums
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.tracing import tracked
from spdtorch.linalg.validation import examine_rest, validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _in_chunks(function: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> Tensors:
    batch, n = x.shape[:-2], x.shape[-1]
    cost = work(math.prod(batch), n) // 20
    return map_batch(function, batch, x, cost=cost, least=1)


def try_factorise(x: Tensor, check: bool, dtype: torch.dtype) -> Factorisation:
    """Return the factors of ordinary tensors and, with ``check``, which are clearly symmetric and definite."""
    backend = backend_for(x)
    if is_small(x):
        return backend.cholesky(x, dtype, check)
    return Factorisation(*_in_chunks(lambda part: backend.cholesky(part, dtype, check), x))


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
    if tracked(factor):
        return TORCH.invert_lower(factor)
    invert = backend_for(factor).invert_lower
    return invert(factor) if is_small(factor) else _in_chunks(lambda part: [invert(part)], factor)[0]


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
