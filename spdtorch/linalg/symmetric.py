"""Symmetric parts and Frobenius products: one pass over the matrices where a backend has a kernel for it."""

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import only_backward, tracked
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.routes import TORCH, backend_for
from spdtorch.linalg.validation import validated


def symmetric_part(x: Tensor, check: bool, beside: Tensor | None = None, wide: bool = False) -> Tensor:
    """Return the symmetric part of a user's matrices, in float64 if ``wide``. It may be ``x``: never write to it.

    ``check`` and ``beside`` are as for `validated`.
    """
    if not tracked(x):
        if (part := backend_for(x).if_well_formed(x, wide)) is not None:
            return part
    elif check and only_backward(x):
        check = backend_for(x).if_well_formed(x.detach(), False) is None
    x = validated(x, x, beside=beside) if check else x
    return symmetrise(x.double() if wide else x)


def frobenius(u: Tensor, v: Tensor) -> Tensor:
    """Return ``tr(u^T v)`` in float64, where the squares of float32 cannot underflow."""
    return (TORCH if tracked(u, v) else backend_for(u)).frobenius(u, v, False)


def squared_gap(a: Tensor, b: Tensor) -> Tensor:
    """Return ``|a - b|_F^2`` in float64."""
    return (TORCH if tracked(a, b) else backend_for(a)).frobenius(a, b, True)


def squared_norm(x: Tensor) -> Tensor:
    """Return ``|x|_F^2``."""
    return frobenius(x, x) if x.dtype is torch.float64 else x.square().sum((-2, -1))
