"""Running a kernel on as many threads as its work repays. The result does not depend on how many.

Torch's team of OpenMP threads starts in a microsecond, where the Python pool takes a hundred, and would compete with
that team for the cores. But a team that has been idle for some milliseconds is asleep, and as slow to wake as the pool,
so short kernels use it only when they come in a burst. It also waits for every member, which takes milliseconds if
another process holds a core. After such a stall it is left alone for a while, and the pool serves the long kernels.
"""

import ctypes
import math
import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from spdtorch.runtime.threads import native, thread_map

_SECONDS = 2e-11  # of one thread, for a unit of `product_cost`
_WORTH_SHARING, _WORTH_WAKING, _STALL, _AWAKE = 15e-6, 3e-4, 1e-3, 3e-3  # seconds
_PAUSE = 10  # times the length of a stall, so that stalls take a tenth of the time at most
_LANES = 32  # the most matrices that a kernel takes at once


def product_cost(rows: int, depth: int, columns: int) -> int:
    """The cost of one matrix product, which is the unit in which a kernel's caller states its work."""
    return rows * depth * (columns + 20)


class Team:
    def __init__(self) -> None:
        start = native("GOMP_parallel")  # which Windows lacks
        self.address = ctypes.cast(start, ctypes.c_void_p).value if start else 0
        self.paused_until = -math.inf if start else math.inf
        self.started, self.burst, self.burst_end = False, 0.0, -math.inf

    def disband(self) -> None:
        """A forked child has none of the team's threads. It would wait for them for ever, in torch's operations too."""
        self.paused_until = math.inf
        if self.started:
            torch.set_num_threads(1)

    def run(self, entry: Callable[..., bool], count: int, cost: int, *arguments: Any) -> bool:
        """Run a `splitting.entry_point` on a batch of ``count`` items of this ``cost`` each."""
        expected = count * cost * _SECONDS
        if expected < _WORTH_SHARING or count < 2 or (threads := torch.get_num_threads()) < 2:
            return entry(0, 0, count, count, arguments)
        length = -(-count // threads)
        length += -length % _LANES if length > 4 * _LANES else 0
        began = perf_counter()
        self.burst = expected + (self.burst if began < self.burst_end else 0)
        on_team = self.burst > _WORTH_WAKING and began > self.paused_until
        self.started |= on_team
        if on_team or expected < _WORTH_WAKING:
            passed = entry(self.address if on_team else 0, 0, count, length, arguments)
        else:
            parts = [(start, min(start + length, count)) for start in range(0, count, length)]
            passed = all(thread_map(lambda part: entry(0, *part, length, arguments), parts))
        ended = perf_counter()
        self.burst_end = ended + _AWAKE
        if on_team and (stall := ended - began - 4 * expected) > _STALL:
            self.paused_until = ended + _PAUSE * min(stall, 20 * _STALL)
        return passed


TEAM = Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=TEAM.disband)
