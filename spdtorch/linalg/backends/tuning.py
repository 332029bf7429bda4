"""Choosing between algorithms by timing them on the device in use: which wins depends on the card."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.backends import batching, thresholds
from spdtorch.linalg.routes import Call
from spdtorch.linalg.spectral import newton_schulz
from spdtorch.runtime.devices import capturing, chunk_length, seconds

F = TypeVar("F", bound=Callable[..., object])

_WARM_UP_BYTES = 2**24
_winners: dict[Hashable, int] = {}


def _seconds_a_matrix(candidate: Callable[..., object], call: Call, chunk: Tensor) -> float:
    try:
        candidate(call, chunk[: 1 + _WARM_UP_BYTES // chunk[0].nbytes], None, False)  # pays for set-up
        return seconds(lambda: candidate(call, chunk, None, False), chunk.device) / len(chunk)
    except torch.OutOfMemoryError:
        return math.inf


def fastest(candidates: Sequence[F], x: Tensor, call: Call) -> F:
    """Return the faster of ``[eigensolver, products]`` for this call on matrices like ``x``.

    Each is timed on a chunk as long as those that it would run, since a card's speed depends on that length.
    """
    count, n, _ = x.shape
    if torch.are_deterministic_algorithms_enabled() or batching.work(count, n) < thresholds.WORTH_TIMING:
        return candidates[0]
    lengths = [
        chunk_length(count, copies * x[0].nbytes, x.device)
        for copies in (batching.COPIES, newton_schulz.COPIES)
    ]
    key = x.device, x.dtype, n, call.name, lengths[0].bit_length() // 2
    if key not in _winners:
        if capturing(x.device):  # timing would synchronise
            return candidates[0]
        pairs = zip(candidates, lengths, strict=True)
        times = [_seconds_a_matrix(candidate, call, x[:length]) for candidate, length in pairs]
        _winners[key] = times.index(min(times))
    return candidates[_winners[key]]
