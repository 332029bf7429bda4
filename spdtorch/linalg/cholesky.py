"""Cholesky factors, and what follows from them."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends.interface import Factorisation, torch_cholesky
from spdtorch.linalg.constants import constant
from spdtorch.linalg.interop.tracing import only_backward, tracked
from spdtorch.linalg.products import gram, matmul, row_sums, sandwich, symmetrise
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.validation import examine_rest, validated


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def try_factorise(x: Tensor) -> Factorisation:
    """Return the float64 factors of ordinary tensors, and which are clearly symmetric and definite."""
    return backend_for(x).cholesky(x, torch.float64, True)


@constant
def _lower_weights(dtype: torch.dtype, device: torch.device, n: int, below: float, on: float) -> Tensor:
    eye = torch.eye(n, dtype=dtype, device=device)
    return torch.full_like(eye, below).tril_(-1).add_(eye, alpha=on)


def weigh_lower(x: Tensor, below: float, on: float) -> Tensor:
    """Return the lower triangle, times one number ``below`` the diagonal and another ``on`` it."""
    return x * _lower_weights(x, x.shape[-1], below, on)


class _Factorise(Function):
    """`factorise` with both passes on the CPU's kernels. Torch's take the matrices one at a time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, check: bool, dtype: torch.dtype | None) -> Tensor:
        ctx.save_for_backward(factor := factorise(x, check, dtype))
        return factor

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (factor,) = ctx.saved_tensors
        whitened = symmetrise(weigh_lower(matmul(factor.mT, grads[0]), 1, 0.5))
        return sandwich(invert_lower(factor).mT, whitened), None, None


class _InvertLower(Function):
    """`invert_lower` likewise."""

    @staticmethod
    def forward(ctx: Any, factor: Tensor) -> Tensor:
        ctx.save_for_backward(inverse := invert_lower(factor))
        return inverse

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        transposed = ctx.saved_tensors[0].mT
        return weigh_lower(matmul(matmul(transposed, grads[0]), transposed), -1, -1)


def factorise(x: Tensor, check: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    """Return the lower Cholesky factor, in ``dtype``, of the symmetric part of ``x``; NaN where there is none."""
    if not tracked(x):
        factor, valid = backend_for(x).cholesky(x, dtype or x.dtype, check)
        if check and valid is not None:
            examine_rest(x, valid, positive=True)
        return factor
    if x.is_cpu and only_backward(x):
        return _Factorise.apply(x, check, dtype)
    factor = torch_cholesky(x.to(dtype or x.dtype))
    return validated(factor, x, factor) if check else factor


def cholesky(x: Tensor, check: bool) -> Tensor:
    """Return the factor of a user's matrices, in float64: products of factors square the condition."""
    return factorise(x, check, torch.float64)


def invert_lower(factor: Tensor) -> Tensor:
    if not tracked(factor):
        return backend_for(factor).invert_lower(factor)
    if factor.is_cpu and only_backward(factor):
        return _InvertLower.apply(factor)
    return TORCH.invert_lower(factor)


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
