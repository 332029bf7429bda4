"""Cholesky factors, and what follows from them."""

import torch
from torch import Tensor

from spdtorch.linalg.batching import map_batch, map_matrices
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import loaded
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.tracing import tracked
from spdtorch.linalg.validation import validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def factorise(x: Tensor) -> Tensor:
    """Return the lower Cholesky factor of the symmetric part of ``x``, or NaN where there is none."""
    if (kernels := loaded(x)) and not tracked(x):
        return map_batch(lambda part: [calls.cholesky(kernels, part)], x.shape[:-2], x)[0]
    factor, failed = torch.linalg.cholesky_ex(symmetrise(x))
    return factor.masked_fill((failed > 0)[..., None, None], torch.nan)


def cholesky(x: Tensor, check: bool) -> Tensor:
    """Return the factor of a user's matrices, in float64: products of factors square the condition."""
    (factor,) = map_matrices(lambda part: [factorise(part.double())], x)
    return validated(factor, x, factor) if check else factor


def invert_lower(factor: Tensor) -> Tensor:
    return map_matrices(lambda x: [torch.linalg.solve_triangular(x, identity(x), upper=False)], factor)[0]


def log_determinant(factor: Tensor) -> Tensor:
    """Return log det ``factor @ factor.mT`` for a triangular factor."""
    return 2 * factor.diagonal(0, -2, -1).log().sum(-1)


def log_determinants_of_sums(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    """Return ``log det(a[rows] + b[columns])`` for symmetric matrices, and its rounding error in units of eps."""
    if (kernels := loaded(a)) and not tracked(a, b):
        return calls.log_determinants(kernels, a, rows, b, columns).unbind(1)
    sums = a.index_select(0, rows) + b.index_select(0, columns)
    factor = factorise(sums)
    return log_determinant(factor), (sums.diagonal(0, -2, -1) / factor.diagonal(0, -2, -1).square()).sum(-1)
