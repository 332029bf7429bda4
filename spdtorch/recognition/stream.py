"""A timeline that is made while the frames come, in constant memory."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.io import Clip
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.preparation.live import LiveTake, Start
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.windows import breaks_within, in_frames, is_full
from spdtorch.runtime.errors import DataError

_CLIP = Clip("live")
_AT_ONCE = 16  # windows that are labelled together, when one push completes many


class _Window(NamedTuple):
    """Clean frames, and the numbers in the take of the first and of the one after the last."""

    frames: np.ndarray
    breaks: np.ndarray
    span: tuple[int, int]


class _Batch:
    """Windows, presented as clips."""

    def __init__(self, windows: tuple[_Window, ...], take: LiveTake) -> None:
        self._windows, self.layout, self.clips = windows, take.layout, [_CLIP] * len(windows)
        self.lengths = np.array([len(window.frames) for window in windows])
        self.rates = np.full(len(windows), take.rate)

    def frames(self, index: int) -> np.ndarray:
        return self._windows[index].frames

    def breaks(self, index: int) -> np.ndarray:
        return self._windows[index].breaks

    def key(self, index: int) -> str:
        return hashlib.sha256(self.frames(index).tobytes() + self.breaks(index).tobytes()).hexdigest()


class Stream:
    """Labels the windows of a take as its frames are pushed. ``Recogniser.stream`` makes one.

    Each window is cleaned from a fixed stretch of frames around it, so how they were pushed does not matter.

    >>> from spdtorch.models import Prototype, Recogniser
    >>> from spdtorch.motion import prepare
    >>> from spdtorch.motion.descriptor import Descriptor
    >>> from spdtorch.synthetic import Walkers
    >>> recogniser = Recogniser.fit(prepare(Walkers(5)), Descriptor(), Prototype())
    >>> take = Walkers(1).load(0)
    >>> stream = recogniser.stream(take.markers, take.rate, window=2, hop=1)
    >>> stream.push(take.positions[:400]).times.tolist()
    [[0.0, 2.0], [1.0, 3.0]]
    """

    def __init__(
        self,
        take: LiveTake,
        window: float,
        hop: float | None,
        label: Callable[[Clips], Prediction],
        nothing: Prediction,
    ) -> None:
        self._take, self._label, self._nothing = take, label, nothing
        self._size, self._step = in_frames(window, hop, take.rate, "the stream")
        self._reset()

    def _reset(self) -> None:
        # Frames are numbered from the first that was pushed. Those from _first up to _count are held.
        self._held: list[np.ndarray] = []
        self._first = self._count = 0
        self._next = 0  # the first frame of the next window
        self._done = -1  # and of the last
        self._span: tuple[int, int] | None = None  # the last window that was labelled
        self._start: Start | None = None
        self._fault = ""  # why the take has not started yet

    def push(self, frames: ArrayLike) -> Prediction:
        """Take ``(frames, markers, 3)`` positions or one frame, NaN at gaps. Return the windows they complete."""
        return self._predict(self._feed(self._take.positions(frames)))

    def flush(self) -> Prediction:
        """End the take, and return its remaining windows. The next push begins a new take."""
        try:
            if self._count and (self._start or self._begin()):
                return self._predict(self._remaining())
            if self._count:
                raise DataError(f"the stream's {self._count:,} frames gave no window: {self._fault}")
            return self._nothing
        finally:
            self._reset()

    def _feed(self, positions: np.ndarray) -> Iterator[_Window]:
        while len(positions):
            wanted = self._next + self._size + self._take.ahead - self._count
            part, positions = positions[:wanted], positions[wanted:]
            self._held.append(part.copy())  # the caller may reuse its buffer
            self._count += len(part)
            if len(part) < wanted or not (self._start or self._begin()):
                continue
            if self._count == self._next + self._size + self._take.ahead:
                yield from self._window(self._next, self._size)
                self._forget(self._next - self._take.past)
                self._next += self._step

    def _frames(self) -> np.ndarray:
        if len(self._held) > 1:
            self._held = [np.concatenate(self._held)]
        return self._held[0]

    def _forget(self, before: int) -> None:
        self._held = [self._frames()[max(0, before - self._first) :]]
        self._first = max(self._first, before)

    def _begin(self) -> bool:
        """Put the first window at the first usable frame. If there is none yet, wait for more."""
        try:
            self._start = self._take.start(self._frames())
        except DataError as error:
            self._fault, self._next = str(error), max(0, self._count - self._take.ahead - 1)
            self._forget(self._next)
            return False
        self._forget(self._first + self._start.plan.survey.first)
        self._next = self._first + self._start.plan.stretches[0][0]
        return True

    def _remaining(self) -> Iterator[_Window]:
        """Yield the windows that lack only their look-ahead, and the one that ends with the take."""
        assert self._start
        if not (stretches := self._take.plan(self._frames(), self._start).stretches):
            return
        end = self._first + stretches[-1][1]
        size = self._size if self._done >= 0 else min(self._size, end - self._next)
        for at in [*range(self._next, end - size, self._step), end - size]:
            if at > self._done:
                yield from self._window(at, size)

    def _window(self, at: int, size: int) -> Iterator[_Window]:
        """Yield the window that begins at frame ``at``, unless long gaps spoil it or make it repeat the last."""
        assert self._start
        self._done, first = at, max(self._first, at - self._take.past)
        positions = self._frames()[first - self._first :]
        if not (plan := self._take.plan(positions, self._start)).stretches:
            return
        numbers = plan.rows() + first
        start, stop = numbers.searchsorted([at, at + size]).tolist()
        if is_full(stop - start, size) and (span := (numbers[start], numbers[stop - 1] + 1)) != self._span:
            self._span = span
            frames = plan.convert(plan.mend(positions, self._take.cleaning.lowpass)[start:stop])
            yield _Window(frames, breaks_within(plan.breaks(), start, stop), span)

    def _predict(self, windows: Iterator[_Window]) -> Prediction:
        parts, spans = [], []
        while batch := tuple(islice(windows, _AT_ONCE)):
            parts.append(self._label(_Batch(batch, self._take)))
            spans += [window.span for window in batch]
        if not parts:
            return self._nothing
        return replace(
            self._nothing,
            clips=[_CLIP] * len(spans),
            scores=np.concatenate([part.scores for part in parts]),
            times=np.array(spans) / self._take.rate,
            reasons=[reason for part in parts for reason in part.reasons],
        )
