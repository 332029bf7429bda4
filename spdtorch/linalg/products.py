"""Products and Cholesky factors in full precision: differentiable, and on a backend's kernel where that pays."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import map_tiles
from spdtorch.linalg.backends.interface import Factorisation, torch_cholesky
from spdtorch.linalg.backends.torch_products import symmetrise as symmetrise
from spdtorch.linalg.backends.torch_products import torch_matmul as torch_matmul
from spdtorch.linalg.interop.hermitian import hermitian
from spdtorch.linalg.interop.tracing import constant, opaque, public, tracked
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.validation import as_floats, examine_rest, validated
from spdtorch.runtime.errors import OptionError

_LIKE_UNITS = 1e4  # a factor's rows may differ in scale by this much, at a cost of as many eps


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def in_like_units(scales: Tensor, check: bool) -> bool:
    """Whether no row of ``scales`` ``(..., n)`` spans much. A GPU that may not be waited for takes it on trust."""
    if opaque(scales):
        return False
    if not (check or scales.is_cpu) or scales.numel() == 0:
        return True
    low, high = scales.aminmax()  # this usually settles it, and torch is slow to reduce short rows
    return not high > _LIKE_UNITS * low or not (scales.amax(-1) > _LIKE_UNITS * scales.amin(-1)).any()


def symmetric_part(x: Tensor, check: bool, beside: Tensor | None = None, wide: bool = False) -> Tensor:
    """Return the symmetric part of a user's matrices, in float64 if ``wide``. It may be ``x``: never write to it.

    ``check`` and ``beside`` are as for `validated`.
    """
    if not opaque(x) and backend_for(x).exactly_symmetric(x.detach()):
        if not tracked(x):  # else the gradient still has to be made symmetric
            return x.double() if wide else x
        check = False
    x = validated(x, x, beside=beside) if check else x
    return symmetrise(x.double() if wide else x)


def frobenius(u: Tensor, v: Tensor) -> Tensor:
    """Return ``tr(u^T v)`` in float64, where the squares of float32 cannot underflow."""
    return squared_norm(u.double()) if u is v else (u.double() * v.double()).sum((-2, -1))


def squared_norm(x: Tensor) -> Tensor:
    """Return ``|x|_F^2``."""
    if tracked(x):  # the norm itself has a corner at zero
        return x.square().sum((-2, -1))
    return torch.linalg.vector_norm(x, dim=(-2, -1)).square_()  # which makes no copy of x


class _Multiply(Function):
    """`_multiply` with both passes on the CPU's kernels."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
        needs_a, needs_b, _ = ctx.needs_input_grad
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None)
        ctx.known_symmetric = known_symmetric
        return _multiply(a, b, known_symmetric)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (a, b), (needs_a, needs_b, _) = ctx.saved_tensors, ctx.needs_input_grad
        grad = symmetrise(grads[0]) if ctx.known_symmetric else grads[0]
        return matmul(grad, b.mT) if needs_a else None, matmul(a.mT, grad) if needs_b else None, None


def _worth_a_function(a: Tensor, b: Tensor) -> bool:
    """`_Multiply` gives a shared matrix one gradient for each of the batch, so that matrix must not be large."""
    if max(a.ndim, b.ndim) == 2 or max(a.numel(), b.numel()) < thresholds.PRODUCT_FUNCTION_ENTRIES:
        return False
    shared, batch = (a, b) if a.ndim == 2 else (b, a)
    return (
        shared.ndim > 2
        or shared.numel() <= thresholds.PRODUCT_SHARED_RATIO * batch.shape[-2] * batch.shape[-1]
    )


def _multiply(a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
    """Return ``a @ b``. Of a product that is ``known_symmetric``, a kernel computes only one triangle."""
    if not tracked(a, b):
        return backend_for(b).multiply(a, b, known_symmetric)
    if b.is_cpu and not opaque(a, b) and _worth_a_function(a, b):  # a compiler must not see sizes compared
        return _Multiply.apply(a, b, known_symmetric)
    return torch_matmul(a, b, known_symmetric)


def matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b`` or, with ``symmetric``, its symmetric part ``(a @ b + (a @ b).mT) / 2``."""
    product = _multiply(a, b, False)
    return symmetrise(product) if symmetric else product


def symmetric_product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, which must be symmetric but for rounding, exactly so. A kernel computes one triangle."""
    return _multiply(a, b, True)


def sandwich(a: Tensor, x: Tensor) -> Tensor:
    """Return ``a @ x @ a.mT`` for a symmetric ``x``, unchecked."""
    if tracked(x, a):
        return symmetric_product(matmul(a, x), a.mT)
    return backend_for(x).congruence(x, a)


@public
@hermitian("u", "v")
def gram(u: Tensor, v: Tensor | None = None) -> Tensor:
    """Return the inner products ``u @ v.mH`` of rows, untouched by TF32 and autocast.

    ``u`` is ``(..., N, K)`` and ``v``, which defaults to ``u``, is ``(..., M, K)``.

    >>> gram(torch.tensor([[1.0, 2.0], [0.0, 1.0]]))
    tensor([[5., 2.],
            [2., 1.]])
    """
    u = as_floats(u)
    other = u if v is None else as_floats(v)
    first, second = u.shape, other.shape
    if len(first) < 2 or len(second) < 2 or first[-1] != second[-1] or u.dtype is not other.dtype:
        raise OptionError(f"expected rows of one length and dtype, not {tuple(first)} and {tuple(second)}")
    one_table = u.ndim == 2 and other.ndim == 2 and u.is_cpu and not tracked(u, other)
    if not (one_table and first[0] * second[0] * (first[1] + 100) > thresholds.TILED_PRODUCT):
        return _multiply(u, other.mT, known_symmetric=v is None)

    def tile(rows: slice, columns: slice) -> Tensor:
        return _multiply(u[rows], other[columns].mT, known_symmetric=v is None and rows == columns)

    return map_tiles(tile, u, None if v is None else other)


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
    if x.is_cpu and not opaque(x):
        return _Factorise.apply(x, check, dtype)
    factor = torch_cholesky(x.to(dtype or x.dtype))
    return validated(factor, x, factor) if check else factor


def cholesky(x: Tensor, check: bool) -> Tensor:
    """Return the factor of a user's matrices, in float64: products of factors square the condition."""
    return factorise(x, check, torch.float64)


def invert_lower(factor: Tensor) -> Tensor:
    if not tracked(factor):
        return backend_for(factor).invert_lower(factor)
    if factor.is_cpu and not opaque(factor):
        return _InvertLower.apply(factor)
    return TORCH.invert_lower(factor)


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
