"""Matrix products in full precision, on the fastest kernel at hand."""

import torch
from torch import Tensor

from spdtorch.linalg.batching import broadcast_matrices, map_batch, map_tiles
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import LARGEST_ORDER, loaded
from spdtorch.linalg.tracing import public, tracked


def symmetrise(x: Tensor) -> Tensor:
    """Return ``(x + x.mT) / 2``, exactly symmetric and without overflow."""
    half = x * 0.5
    return half + half.mT


def _loses_precision(x: Tensor) -> bool:
    if x.dtype != torch.float32:
        return False
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("none", "ieee") or torch._C._is_any_autocast_enabled()


def torch_matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """`matmul` without the CPU kernel."""
    # TF32 and autocast leave float64 alone, in the backward pass too, and no global flag has to change.
    multiply = torch.bmm if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] else torch.matmul
    product = multiply(a.double(), b.double()).float() if _loses_precision(a) else multiply(a, b)
    return symmetrise(product) if symmetric else product


def matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b``. ``symmetric`` promises a symmetric product, and makes it exactly so."""
    kernels = loaded(b)
    if not kernels or not 1 < a.shape[-2] <= LARGEST_ORDER or 0 in b.shape[-2:] or tracked(a, b):
        return torch_matmul(a, b, symmetric)
    if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] <= 16 and b.numel() < 2**12:  # no need to chunk
        return calls.multiply(kernels, a, b, symmetric)
    a, b = broadcast_matrices(a, b)
    return map_batch(lambda a, b: [calls.multiply(kernels, a, b, symmetric)], a.shape[:-2], a, b, least=1)[0]


def congruence(a: Tensor, x: Tensor) -> Tensor:
    """Return ``a @ x @ a.mT`` for a symmetric ``x``."""
    return matmul(matmul(a, x), a.mT, symmetric=True)


@public
def gram(u: Tensor, v: Tensor | None = None) -> Tensor:
    """Return the inner products ``u @ v.mT`` of rows, untouched by TF32 and autocast.

    ``u`` is ``(..., N, K)`` and ``v``, which defaults to ``u``, is ``(..., M, K)``.

    >>> gram(torch.tensor([[1.0, 2.0], [0.0, 1.0]]))
    tensor([[5., 2.],
            [2., 1.]])
    """
    other = u if v is None else v
    if u.ndim > 2 or other.ndim > 2 or not loaded(other.mT[:, :1]) or tracked(u, other):
        return matmul(u, other.mT, symmetric=v is None)

    def tile(rows: slice, columns: slice) -> Tensor:
        return matmul(u[rows], other[columns].mT, symmetric=v is None and rows == columns)

    return map_tiles(tile, u, v)
