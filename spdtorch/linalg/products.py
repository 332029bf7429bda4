"""Matrix products in full precision, differentiable, and on a backend's kernel when no gradient is needed."""

from torch import Tensor

from spdtorch.linalg.batching import map_tiles
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.torch_products import torch_matmul
from spdtorch.linalg.tracing import public, tracked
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


def _multiply(a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
    """Return ``a @ b``. Of a product that is ``known_symmetric``, a kernel computes only one triangle."""
    return (torch_matmul if tracked(a, b) else backend_for(b).multiply)(a, b, known_symmetric)


def matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b`` or, with ``symmetric``, its symmetric part ``(a @ b + (a @ b).mT) / 2``."""
    product = _multiply(a, b, False)
    return symmetrise(product) if symmetric else product


def symmetric_product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, which must be symmetric but for rounding, exactly so. A kernel computes one triangle."""
    return _multiply(a, b, True)


def sandwich(a: Tensor, x: Tensor) -> Tensor:
    """Return ``a @ x @ a.mT`` for a symmetric ``x``, unchecked."""
    return (TORCH if tracked(x, a) else backend_for(x)).congruence(x, a)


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
