"""Keeping small tables of indices and weights, which cost more to make than to use."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import opaque
from spdtorch.runtime.devices import capturing

R = TypeVar("R")

_SMALL = 256  # a table for matrices of this order takes up to 1 MB. Of larger ones, only the latest is kept.


def constant(make: Callable[..., R]) -> Callable[..., R]:
    """Turn ``make(dtype, device, *sizes)`` into ``get(like, *sizes)``. Never write to what that returns."""

    def lasting(*key: Any) -> R:
        with torch.inference_mode(False):  # a later call may be differentiated
            return make(*key)

    small, large = lru_cache(32)(lasting), lru_cache(1)(lasting)

    def get(like: Tensor, *sizes: float) -> R:
        if opaque(like) or (not like.is_cpu and capturing(like.device)):  # it would hold no values yet
            return make(like.dtype, like.device, *sizes)
        return (small if max(sizes) <= _SMALL else large)(like.dtype, like.device, *sizes)

    return get
