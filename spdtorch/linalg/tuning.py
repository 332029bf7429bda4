"""Choosing between algorithms by timing them on the device in use: which wins depends on the card."""

import math
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.batching import work
from spdtorch.linalg.newton_schulz import COPIES
from spdtorch.linalg.routes import Call
from spdtorch.runtime.memory import get_budget

F = TypeVar("F", bound=Callable[..., object])

_WORTH_TIMING = 10**8  # smaller calls, under about 20 ms of a CPU's time, take the first candidate
_SAMPLE_BYTES = 2**24
_winners: dict[Hashable, int] = {}


def _seconds(candidate: Callable[..., object], call: Call, x: Tensor) -> float:
    device = torch.get_device_module(x.device)
    times = []
    for _ in range(2):  # the first run pays for set-up
        device.synchronize(x.device)
        start = perf_counter()
        try:
            candidate(call, x, None, False)
        except torch.OutOfMemoryError:
            return math.inf
        device.synchronize(x.device)
        times.append(perf_counter() - start)
    return min(times)


def fastest(candidates: Sequence[F], x: Tensor, call: Call) -> F:
    """Return the candidate that is fastest for this call on matrices like ``x``."""
    count, n, _ = x.shape
    if torch.are_deterministic_algorithms_enabled() or work(count, n) < _WORTH_TIMING:
        return candidates[0]
    sample = x[: max(1, min(_SAMPLE_BYTES, get_budget() // COPIES) // (n * n * x.element_size()))]
    key = x.device, x.dtype, n, call.name, len(sample).bit_length() // 2
    if key not in _winners:
        times = [_seconds(candidate, call, sample) for candidate in candidates]
        _winners[key] = times.index(min(times))
    return candidates[_winners[key]]
