"""Overlapping windows of a take, which a model reads as clips of their own."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from spdtorch.estimators.fold import evenly
from spdtorch.io import Clip, Dataset
from spdtorch.motion import Layout, Prepared
from spdtorch.motion.preparation.plan import Plan
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number

LEAST_FRAMES = 3
_SAMPLE = 500


def whole_takes(dataset: Dataset) -> Dataset:
    """Return the takes that annotated clips were cut from or, if none was, the data set itself."""
    is_cut = any(clip.annotated and (clip.start or clip.end) for clip in dataset.clips)
    return dataset.uncut() if is_cut else dataset


class Frames(NamedTuple):
    """Usable frames of a clip, mended, and the number of each in its take. Long gaps are left out."""

    clip: Clip
    plan: Plan
    positions: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, prepared: Prepared, index: int) -> Self:
        return cls(
            prepared.clips[index], prepared.plan(index), prepared.mended(index), numbers_of(prepared, index)
        )

    @property
    def rate(self) -> float:
        return self.plan.survey.rate

    def between(self, first: int, stop: int) -> "Frames":
        """Return those that are numbered from ``first`` up to ``stop``."""
        rows = slice(*self.numbers.searchsorted([first, stop]))
        return Frames(self.clip, self.plan, self.positions[rows], self.numbers[rows])


def numbers_of(prepared: Prepared, index: int) -> np.ndarray:
    """Return the number of each of a clip's frames, counted from the start of its take."""
    rate, start = prepared.rates[index], prepared.clips[index].start or 0
    return np.rint(prepared.times(index) * rate).astype(int) + round(start * rate)


@dataclass(frozen=True)
class Grid:
    """The ``lengths`` of windows, and the ``hops`` between two of each length, in seconds."""

    lengths: Sequence[float]
    hops: Sequence[float]

    @classmethod
    def of(cls, window: float, hop: float | None = None) -> Self:
        """Return the grid of one length, with a hop of half of it unless given."""
        seconds = Number("a duration")
        seconds.check("window", window)
        hop = window / 2 if hop is None else hop
        seconds.check("hop", hop)
        return cls([window], [hop])

    @classmethod
    def fine(cls, lengths: Sequence[float]) -> Self:
        """Return the grid for finding events, on which no event is far from a window of its length."""
        return cls(lengths, [length / 4 for length in lengths])

    def in_frames(self, rate: float, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the lengths and hops in frames of the take ``name``."""
        # No take has as many frames as the upper limit, which keeps the numbers within 64 bits.
        sizes, steps = np.rint(np.multiply([self.lengths, self.hops], rate)).clip(1, 2**48).astype(int)
        if sizes.max() < LEAST_FRAMES:
            raise OptionError(f"{name}: a window of {max(self.lengths):g} s is under 3 frames: lengthen it")
        return sizes[sizes >= LEAST_FRAMES], steps[sizes >= LEAST_FRAMES]


class Cutter:
    """Lays a grid over a take from frame ``origin``, as far as the frames are known, giving each window once.

    A span is the number of a window's first frame, of the one after its last, and of the one at which it was
    due. The first two step over long gaps. A window is left out if those take more than half of it.
    """

    def __init__(self, sizes: np.ndarray, steps: np.ndarray, origin: int) -> None:
        self._sizes, self._steps, self._origin = sizes, steps, origin
        self._due = origin + sizes  # when the next window of each size ends
        self._last: list[tuple[int, int] | None] = [None] * len(sizes)

    @property
    def due(self) -> int:
        return int(self._due.min())

    def skip(self, until: int) -> None:
        """Pass over the windows that end by frame ``until``."""
        self._due += self._steps * ((until - self._due) // self._steps + 1).clip(0)

    def cut(self, numbers: np.ndarray, until: int, is_end: bool = False) -> np.ndarray:
        """Return the spans that end by frame ``until``, in that order, given the usable frames' ``numbers``.

        At the take's end, one more of each size ends with it. That one is shorter if the take is.
        """
        spans = []
        for i, (size, step) in enumerate(zip(self._sizes, self._steps, strict=True)):
            due = np.arange(self._due[i], until + 1, step)
            if is_end and (self._last[i] is None or until > self._due[i] - step):
                due, size = np.append(due, until), min(size, until - self._origin)
            starts, stops = numbers.searchsorted([due - size, due])
            full = stops - starts >= max(size / 2, 2)
            for first, last, when in np.column_stack(
                [numbers[starts[full]], numbers[stops[full] - 1], due[full]]
            ).tolist():
                if (first, last) != self._last[i]:
                    self._last[i] = first, last
                    spans.append((first, last + 1, when))
        self.skip(until)
        return np.array(sorted(spans, key=lambda span: span[2]), int).reshape(-1, 3)


def spans_of(prepared: Prepared, index: int, grid: Grid) -> np.ndarray:
    """Return the spans of a whole clip's windows. If gaps spoil them all, its longest unbroken stretch gives one."""
    numbers = numbers_of(prepared, index)
    sizes, steps = grid.in_frames(prepared.rates[index], prepared.clips[index].name)
    spans = Cutter(sizes, steps, numbers[0]).cut(numbers, numbers[-1] + 1, is_end=True)
    if len(spans):
        return spans
    longest = max(np.split(numbers, prepared.breaks(index)), key=len)[: sizes.max()]
    return np.array([[longest[0], longest[-1] + 1, longest[-1] + 1]])


def cut_takes(prepared: Prepared, spans: Sequence[np.ndarray]) -> Iterator[Frames]:
    """Yield the frames of each clip's ``spans``, loading one clip at a time."""
    for index, own in enumerate(spans):
        if len(own):
            take = Frames.of(prepared, index)
            # A view would keep the whole take in memory, which is the smaller cost only where windows overlap.
            is_sparse = (own[:, 1] - own[:, 0]).sum() < len(take.numbers)
            for first, stop in own[:, :2]:
                window = take.between(first, stop)
                yield window._replace(positions=window.positions.copy()) if is_sparse else window


class Windows:
    """Windows that are held in memory, presented as clips. ``times`` are in seconds of their takes."""

    def __init__(self, windows: Sequence[Frames], layout: Layout) -> None:
        self._windows, self.layout = windows, layout
        self.clips = [window.clip for window in windows]
        self.lengths = np.array([len(window.numbers) for window in windows])
        self.rates = np.array([window.rate for window in windows])
        self.times = np.array([(w.numbers[0], w.numbers[-1] + 1) for w in windows]) / self.rates[:, None]

    @classmethod
    def of(cls, prepared: Prepared, grid: Grid) -> Self:
        """Return the windows of the clips: all or, of a long clip, enough to show how its person moves."""
        whole = prepared.untrimmed()
        every = (spans_of(whole, index, grid) for index in range(len(whole)))
        return cls(
            list(cut_takes(whole, [spans[evenly(len(spans), _SAMPLE)] for spans in every])), whole.layout
        )

    def plan(self, index: int) -> Plan:
        """Return the plan of the window's take."""
        return self._windows[index].plan

    def frames(self, index: int) -> np.ndarray:
        # The common skeleton judges the body's size in each window, as it must in a live stream.
        return self.plan(index).convert(self._windows[index].positions)

    def breaks(self, index: int) -> np.ndarray:
        return np.flatnonzero(np.diff(self._windows[index].numbers) > 1) + 1

    def key(self, index: int) -> str:
        return hashlib.sha256(self.frames(index).tobytes() + self.breaks(index).tobytes()).hexdigest()
