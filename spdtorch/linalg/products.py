"""Matrix products in full precision, on the fastest kernel at hand."""

import torch
from torch import Tensor

from spdtorch.linalg.batching import broadcast_matrices, map_tiles, split, worth_threads
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import LARGEST_ORDER, loaded
from spdtorch.linalg.torch_private import autocast_enabled
from spdtorch.linalg.tracing import public, tracked
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.threads import thread_map


def symmetrise(x: Tensor) -> Tensor:
    """Return ``(x + x.mT) / 2``, exactly symmetric and without overflow."""
    half = x * 0.5
    return half + half.mT


def _loses_precision(x: Tensor) -> bool:
    if x.dtype != torch.float32:
        return False
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("none", "ieee") or autocast_enabled()


def torch_matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """`matmul` without the CPU kernel."""
    # TF32 and autocast leave float64 alone, in the backward pass too, and no global flag has to change.
    multiply = torch.bmm if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] else torch.matmul
    product = multiply(a.double(), b.double()).float() if _loses_precision(a) else multiply(a, b)
    return symmetrise(product) if symmetric else product


def matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b``. ``symmetric`` promises a symmetric product, and makes it exactly so."""
    kernels = loaded(b)
    fits = a.shape[-1] == b.shape[-2] > 0 and b.shape[-1] and a.dtype == b.dtype and a.is_cpu
    if not kernels or not fits or not 1 < a.shape[-2] <= LARGEST_ORDER or tracked(a, b):
        return torch_matmul(a, b, symmetric)
    if a.ndim != 3 or a.shape[:-2] != b.shape[:-2]:
        a, b = broadcast_matrices(a, b)
        product = matmul(a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:]), symmetric)
        return product.view(*a.shape[:-1], b.shape[-1])
    count, cost = a.shape[0], a.numel() * (b.shape[2] + 40) // 6
    if not worth_threads(count, cost):
        return calls.multiply(kernels, a, b, symmetric)
    out = allocate((count, a.shape[1], b.shape[2]), a.dtype, a.device)
    thread_map(
        lambda part: calls.multiply(kernels, a[part], b[part], symmetric, out=out[part]),
        split(count, 1, cost),
    )
    return out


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
    if min(u.ndim, other.ndim) < 2 or u.shape[-1] != other.shape[-1] or u.dtype != other.dtype:
        raise OptionError(
            f"expected rows of one length and dtype, not {tuple(u.shape)} and {tuple(other.shape)}"
        )
    if u.ndim > 2 or other.ndim > 2 or not loaded(other.mT[:, :1]) or tracked(u, other):
        return matmul(u, other.mT, symmetric=v is None)

    def tile(rows: slice, columns: slice) -> Tensor:
        return matmul(u[rows], other[columns].mT, symmetric=v is None and rows == columns)

    return map_tiles(tile, u, v)
