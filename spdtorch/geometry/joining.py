"""Taking two small operands through a step together, where a step costs more than its arithmetic."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import tracked
from spdtorch.runtime.errors import MatrixError

R = TypeVar("R")

_FEW_ENTRIES = 2**13


def on_both(step: Callable[[Tensor], R], a: Tensor, b: Tensor) -> R | None:
    """Return ``step`` of one batch with the matrices of ``a`` and then those of ``b``, if that is worth it."""
    few = a.is_cpu and b.is_cpu and a.numel() + b.numel() <= _FEW_ENTRIES
    if few and a.ndim <= 3 and b.ndim <= 3 and not tracked(a, b):
        with suppress(MatrixError):  # the caller's own steps then name the matrix by its own position
            if a.ndim == b.ndim:
                return step(torch.cat((a, b)) if a.ndim == 3 else torch.stack((a, b)))
            return step(torch.cat([x if x.ndim == 3 else x.unsqueeze(0) for x in (a, b)]))
    return None


def on_each(step: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``step(a), step(b)``, for a step that treats each matrix alone."""
    if (both := on_both(step, a, b)) is None:
        return step(a), step(b)
    count = a.shape[0] if a.ndim == 3 else 1
    return both[:count] if a.ndim == 3 else both[0], both[count:] if b.ndim == 3 else both[count]
