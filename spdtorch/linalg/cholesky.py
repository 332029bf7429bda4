"""Cholesky factors, and what follows from them."""

import torch
from torch import Tensor

from spdtorch.linalg.batching import map_matrices
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.validation import validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def factorise(x: Tensor) -> Tensor:
    """Return the lower Cholesky factor of the symmetric part of ``x``, or NaN where there is none."""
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
