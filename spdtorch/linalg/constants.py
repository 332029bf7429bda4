"""Keeping small tables of indices and weights, which cost more to make than to use."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.tracing import opaque
from spdtorch.runtime.devices import capturing

R = TypeVar("R")


def constant(make: Callable[..., R]) -> Callable[..., R]:
    """Turn ``make(dtype, device, *sizes)`` into ``get(like, *sizes)``. Never write to what that returns."""

    @lru_cache(32)
    def kept(*key: Any) -> R:
        with torch.inference_mode(False):  # a later call may be differentiated
            return make(*key)

    def get(like: Tensor, *sizes: float) -> R:
        unreal = opaque(like) or (not like.is_cpu and capturing(like.device))  # it would hold no values yet
        return (make if unreal else kept)(like.dtype, like.device, *sizes)

    return get
