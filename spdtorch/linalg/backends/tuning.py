"""Choosing between algorithms by timing them on the device in use: which wins depends on the card."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.backends import batching, thresholds
from spdtorch.linalg.routes import Call
from spdtorch.linalg.spectral import newton_schulz
from spdtorch.runtime.devices import capturing, chunk_length, kept_verdict, seconds

F = TypeVar("F", bound=Callable[..., object])

_winners: dict[Hashable, bool] = {}


def _seconds(candidate: Callable[..., object], call: Call, sample: Tensor) -> float:
    try:
        candidate(call, sample, None, False)  # pays for set-up
        return seconds(lambda: candidate(call, sample, None, False), sample.device)
    except torch.OutOfMemoryError:
        return math.inf


def fastest(candidates: Sequence[F], x: Tensor, call: Call) -> F:
    """Return the faster of ``[eigensolver, products]`` for this call on batches like ``x``, timed on a sample."""
    (count, n, _), (eigensolver, products) = x.shape, candidates
    if torch.are_deterministic_algorithms_enabled() or batching.work(count, n) < thresholds.WORTH_TIMING:
        return eigensolver
    # A card's speed depends on the batch's length, so those within a factor of four share a verdict.
    conditions = str(x.dtype), n, call.name, count.bit_length() // 2

    def products_win() -> bool:
        length = chunk_length(count // thresholds.TIMED_SHARE, newton_schulz.COPIES * x[0].nbytes, x.device)
        return _seconds(products, call, x[:length]) < _seconds(eigensolver, call, x[:length])

    key = x.device, *conditions
    if key not in _winners and not capturing(x.device):  # timing would synchronise
        _winners[key] = kept_verdict(products_win, x.device, "products", *conditions)
    return products if _winners.get(key) else eigensolver
