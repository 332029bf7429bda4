"""Matrix products in full precision, on the fastest kernel at hand."""

import torch
from torch import Tensor

from spdtorch.linalg.tracing import public


def symmetrise(x: Tensor) -> Tensor:
    """Return ``(x + x.mT) / 2``, exactly symmetric and without overflow."""
    half = x * 0.5
    return half + half.mT


def _loses_precision(x: Tensor) -> bool:
    if x.dtype != torch.float32:
        return False
    backend = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("none", "ieee") or torch._C._is_any_autocast_enabled()


def matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b``. ``symmetric`` promises a symmetric product, and makes it exactly so."""
    # TF32 and autocast leave float64 alone, in the backward pass too, and no global flag has to change.
    product = (a.double() @ b.double()).float() if _loses_precision(a) else a @ b
    return symmetrise(product) if symmetric else product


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
    return matmul(u, (u if v is None else v).mT, symmetric=v is None)
