"""Choosing the device, and staying inside its memory."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch

from spdtorch.runtime.errors import OptionError, ResourceError
from spdtorch.runtime.memory import get_budget

R = TypeVar("R")


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Turn ``auto``, ``cpu``, ``cuda`` or ``cuda:N`` into a device; ``auto`` is CUDA when there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise OptionError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ResourceError(f"{name} was asked for, but torch sees {torch.cuda.device_count()} GPUs: use cpu")
    return torch.device(name)


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Like ``torch.empty``. NumPy asks for huge pages, which are several times quicker to touch first."""
    if device.type == "cpu" and math.prod(shape) * dtype.itemsize >= 2**22:
        return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))
    return torch.empty(shape, dtype=dtype, device=device)


def run_chunked(
    function: Callable[[slice], R], count: int, bytes_each: int, device: torch.device, most: int | None = None
) -> Iterator[R]:
    """Yield ``function(chunk)`` for slices that cover ``range(count)`` in order.

    A chunk fits the budget and half the device's free memory. When memory runs out all the same,
    the chunk is halved and the work goes on.
    """
    step = min(get_budget() // max(bytes_each, 1), most or count)
    if device.type == "cuda" and count * bytes_each > 2**24 and not torch.cuda.is_current_stream_capturing():
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        step = min(step, (torch.cuda.mem_get_info(device)[0] + cached) // (2 * bytes_each))
    start = 0
    while start < count:
        step = max(1, min(step, count - start))
        try:
            result = function(slice(start, start + step))
        except torch.OutOfMemoryError:
            if step == 1:
                raise
            step //= 2
        else:
            start += step
            yield result
