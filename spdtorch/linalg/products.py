"""Matrix products in full precision, differentiable, and on a backend's kernel where that pays."""

from typing import Any

from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends.batching import map_tiles
from spdtorch.linalg.backends.torch_products import torch_matmul
from spdtorch.linalg.interop.tracing import only_backward, public, tracked
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.validation import as_floats
from spdtorch.runtime.errors import OptionError

__all__ = [
    "gram",
    "matmul",
    "row_maxima",
    "row_sums",
    "sandwich",
    "symmetric_product",
    "symmetrise",
    "torch_matmul",
]

_WORTH_A_FUNCTION = 2**13  # entries; for fewer, a backward pass in Python costs more than the kernels save
_LARGEST_SHARED = 4  # times the size of each matrix that it multiplies
_WORTH_TILES = 2**25  # multiplications; a smaller product is done before the pool's threads wake


def symmetrise(x: Tensor) -> Tensor:
    """Return ``(x + x.mT) / 2``, exactly symmetric and without overflow."""
    return (TORCH if tracked(x) else backend_for(x)).symmetrise(x)


def row_sums(x: Tensor) -> Tensor:
    """Return ``x.sum(-1)``, which torch is slow to take over short rows."""
    return (TORCH if tracked(x) else backend_for(x)).reduce_rows(x, False)


def row_maxima(x: Tensor) -> Tensor:
    """Return ``x.amax(-1)`` likewise."""
    return (TORCH if tracked(x) else backend_for(x)).reduce_rows(x, True)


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
    if max(a.ndim, b.ndim) == 2 or max(a.numel(), b.numel()) < _WORTH_A_FUNCTION:
        return False
    shared, batch = (a, b) if a.ndim == 2 else (b, a)
    return shared.ndim > 2 or shared.numel() <= _LARGEST_SHARED * batch.shape[-2] * batch.shape[-1]


def _multiply(a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
    """Return ``a @ b``. Of a product that is ``known_symmetric``, a kernel computes only one triangle."""
    if not tracked(a, b):
        return backend_for(b).multiply(a, b, known_symmetric)
    if _worth_a_function(a, b) and b.is_cpu and only_backward(a, b):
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
def gram(u: Tensor, v: Tensor | None = None) -> Tensor:
    """Return the inner products ``u @ v.mT`` of rows, untouched by TF32 and autocast.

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
    one_large_table = (
        len(first) == len(second) == 2 and first[0] * second[0] * (first[1] + 100) > _WORTH_TILES
    )
    if not one_large_table or not u.is_cpu or tracked(u, other):
        return _multiply(u, other.mT, known_symmetric=v is None)

    def tile(rows: slice, columns: slice) -> Tensor:
        return _multiply(u[rows], other[columns].mT, known_symmetric=v is None and rows == columns)

    return map_tiles(tile, u, None if v is None else other)
