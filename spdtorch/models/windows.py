"""Overlapping stretches of long recordings, presented as clips of their own."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import require_number
from spdtorch.runtime.errors import OptionError


class Windows:
    """Windows of ``window`` seconds, ``hop`` apart, with the last flush with the end of its clip.

    A clip shorter than the window is one window, and none spans a gap that was too long to fill.
    """

    def __init__(self, prepared: Prepared, window: float, hop: float | None = None) -> None:
        require_number("window", window, positive=True)
        hop = window / 2 if hop is None else hop
        require_number("hop", hop, positive=True)
        self._prepared, self.layout = prepared, prepared.layout
        self._spans: list[tuple[int, int, int]] = []
        self.clips, self.times = [], []
        for i, (clip, rate) in enumerate(zip(prepared.clips, prepared.rates, strict=True)):
            size, step, times = round(window * rate), max(1, round(hop * rate)), prepared.times(i)
            if size < 3:
                raise OptionError(f"{clip.name}: a window of {window} s is under 3 frames: lengthen it")
            edges = [0, *prepared.breaks(i).tolist(), len(times)]
            for first, end in pairwise(edges):
                last = max(first, end - size)
                for start in [*range(first, last, step), last]:
                    stop = min(start + size, end)
                    self._spans.append((i, start, stop))
                    self.clips.append(clip)
                    self.times.append((times[start], times[stop - 1] + 1 / rate))
        source, starts, stops = np.array(self._spans).T
        self.lengths, self.rates = stops - starts, prepared.rates[source]
        self._whole = lru_cache(4)(prepared.frames)

    def frames(self, index: int) -> np.ndarray:
        clip, start, stop = self._spans[index]
        return self._whole(clip)[start:stop]

    def breaks(self, index: int) -> np.ndarray:
        return np.empty(0, int)

    def key(self, index: int) -> str:
        clip, start, stop = self._spans[index]
        return f"{self._prepared.key(clip)}[{start}:{stop}]"
