"""Overlapping stretches of long recordings, presented as clips of their own."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.motion import Prepared
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number


def in_frames(window: float, hop: float | None, rate: float, name: str) -> tuple[int, int]:
    """Return the frames in a window of the take ``name``, and between two: half a window unless given."""
    seconds = Number("a duration")
    seconds.check("window", window)
    hop = window / 2 if hop is None else hop
    seconds.check("hop", hop)
    if round(window * rate) < 3:
        raise OptionError(f"{name}: a window of {window} s is under 3 frames: lengthen it")
    return round(window * rate), max(1, round(hop * rate))


def is_full(lengths: ArrayLike, size: int) -> np.ndarray:
    """Say whether windows of so many rows have lost at most half of their ``size`` to long gaps."""
    return np.asarray(lengths) >= size / 2


def breaks_within(breaks: np.ndarray, start: int, stop: int) -> np.ndarray:
    return breaks[(start < breaks) & (breaks < stop)] - start


def _spans(numbers: np.ndarray, size: int, step: int) -> list[list[int]]:
    """Return each window's first and stop row, given the rows' frame numbers, which start at 0."""
    size = min(size, numbers[-1] + 1)
    last = numbers[-1] + 1 - size
    spans = np.unique(numbers.searchsorted([(at, at + size) for at in [*range(0, last, step), last]]), axis=0)
    lengths = spans[:, 1] - spans[:, 0]
    full = is_full(lengths, size)
    return spans[full if full.any() else [lengths.argmax()]].tolist()


class Windows:
    """Windows of ``window`` seconds, ``hop`` apart, with the last flush with the end of its clip.

    A clip shorter than the window is one window. Like a clip, a window steps over gaps that were too long to
    fill. It is left out if they take more than half of it, unless it is the fullest of its clip.
    """

    def __init__(self, prepared: Prepared, window: float, hop: float | None = None) -> None:
        self._prepared, self.layout = prepared, prepared.layout
        self._spans: list[tuple[int, int, int]] = []  # each window's clip, first row and stop
        self.clips, self.times = [], []
        for i, (clip, rate) in enumerate(zip(prepared.clips, prepared.rates, strict=True)):
            (size, step), times = in_frames(window, hop, rate, clip.name), prepared.times(i)
            for start, stop in _spans(np.rint((times - times[0]) * rate).astype(int), size, step):
                self._spans.append((i, start, stop))
                self.clips.append(clip)
                self.times.append((times[start], times[stop - 1] + 1 / rate))
        source, starts, stops = np.array(self._spans).T
        self.lengths, self.rates = stops - starts, prepared.rates[source]
        self._whole, self._breaks = lru_cache(4)(prepared.mended), lru_cache(4)(prepared.breaks)

    def frames(self, index: int) -> np.ndarray:
        clip, start, stop = self._spans[index]
        # The common skeleton judges the body's size in each window, as it must in a live stream.
        return self._prepared.convert(clip, self._whole(clip)[start:stop])

    def breaks(self, index: int) -> np.ndarray:
        clip, start, stop = self._spans[index]
        return breaks_within(self._breaks(clip), start, stop)

    def key(self, index: int) -> str:
        clip, start, stop = self._spans[index]
        return f"{self._prepared.key(clip)}[{start}:{stop}]"
