"""A timeline that is made while the frames come, in constant memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.io import Clip
from spdtorch.motion.preparation.live import FrameClock, LiveTake, Start
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.timelines.events import Event
from spdtorch.recognition.timelines.scanning import Label, Search, in_seconds, joined, labelled
from spdtorch.recognition.timelines.windows import Cutter, Frames, Grid
from spdtorch.runtime.errors import DataError

Result = TypeVar("Result")
# The frame by which the windows so far were due, the new ones' spans, and their frames.
_Cut = tuple[float, np.ndarray, list[Frames]]

_CLIP = Clip("live")
# Seconds between searches for events, besides what the finder can spare. A few windows cost little more than one.
_SEARCH_EVERY = 0.15
_CUTS_AT_ONCE = 32  # when one push completes many


class Stream(Generic[Result]):
    """Labels a take as its frames are pushed. ``Recogniser.stream`` and ``Recogniser.stream_events`` make one.

    Each window is cleaned from a fixed stretch of frames around it, so how they were pushed does not matter.
    Markers that the model needs and the stream lacks are ``estimated``. While it waits for a first usable window,
    ``fault`` says why.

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
        self, take: LiveTake, grid: Grid, answer: Callable[[Iterator[_Cut]], Result], every: float = 0
    ) -> None:
        self._take, self._answer = take, answer
        self.estimated = [take.layout.markers[index] for index in take.missing]
        self._sizes, self._steps = grid.in_frames(take.rate, "the stream")
        self._longest, self._least_step = int(self._sizes.max()), max(1, int(every * take.rate))
        self._reset()

    def _reset(self) -> None:
        # Frames are numbered from the first that was pushed. Those from _first up to _count are held.
        self._held: list[np.ndarray] = []
        self._first = self._count = 0
        self._until = self._longest  # the next cut takes the windows that end by this frame
        self._begun: tuple[Start, Cutter] | None = None
        self.fault = ""
        self.clock = FrameClock(self._take.rate)

    def push(self, frames: ArrayLike, times: ArrayLike | None = None) -> Result:
        """Take ``(frames, markers, 3)`` positions or one frame, NaN at gaps, and return what they complete.

        With the frames' ``times`` in seconds, one that is missing or comes too late is a gap.
        """
        return self._answer(self._feed_timed(self._take.positions(frames), times))

    def flush(self) -> Result:
        """End the take, and return the rest. The next push begins a new take."""
        try:
            if self._count and not (self._begun or self._begin()):
                raise DataError(f"the stream's {self._count:,} frames gave no window: {self.fault}")
            return self._answer(iter([self._cut(is_end=True)] if self._count else []))
        finally:
            self._reset()

    def _feed_timed(self, positions: np.ndarray, times: ArrayLike | None) -> Iterator[_Cut]:
        if times is None:
            yield from self._feed(positions)
            return
        for number, frame in self.clock.place(positions, times, self._count):
            if gap := number - self._count:
                # By then the frames before the gap play no more part, and so the rest of it need not be held.
                fed = min(gap, 3 * self._longest + self._take.past + self._take.ahead)
                yield from self._feed(np.broadcast_to(np.float32(np.nan), (fed, *frame.shape)))
                self._skip(gap - fed)
            yield from self._feed(frame[None])

    def _skip(self, count: int) -> None:
        self._first, self._count, self._until = self._first + count, self._count + count, self._until + count
        if self._begun and count:
            self._begun[1].skip(self._count - self._take.ahead)

    def _feed(self, positions: np.ndarray) -> Iterator[_Cut]:
        while len(positions):
            wanted = self._until + self._take.ahead - self._count
            part, positions = positions[:wanted], positions[wanted:]
            self._held.append(part.copy())  # the caller may reuse its buffer
            self._count += len(part)
            if len(part) == wanted and not self._begun:
                self._begin()
            if self._begun and self._count == self._until + self._take.ahead:
                yield self._cut()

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
            start = self._take.start(self._frames())
        except DataError as error:
            self.fault = str(error)
            self._forget(self._count - self._take.ahead - 1)
            self._until = self._first + self._longest
            return False
        self.fault = ""
        self._forget(self._first + start.plan.survey.first)
        origin = self._first + start.plan.stretches[0][0]
        self._begun, self._until = (start, Cutter(self._sizes, self._steps, origin)), origin + self._longest
        return True

    def _cut(self, is_end: bool = False) -> _Cut:
        """Clean the frames that are held, and cut the windows that are due."""
        assert self._begun
        (start, cutter), until, positions = self._begun, self._until, self._frames()
        spans, windows = np.empty((0, 3), int), []
        if (plan := self._take.plan(positions, start)).stretches:
            numbers = plan.rows() + self._first
            spans = cutter.cut(numbers, numbers[-1] + 1 if is_end else until, is_end)
            take = Frames(_CLIP, plan, plan.mend(positions, self._take.cleaning.lowpass), numbers)
            windows = [take.between(first, stop) for first, stop, _ in spans]
        cutter.skip(until)
        self._forget(until - self._longest - self._take.past)
        self._until += min(max(cutter.due - until, self._least_step), self._longest)
        return np.inf if is_end else until, spans, windows


def window_stream(take: LiveTake, grid: Grid, label: Label, nothing: Prediction) -> Stream[Prediction]:
    """Return a stream that answers with the prediction for the new windows, which is ``nothing`` for none."""
    nothing = replace(nothing, times=np.empty((0, 2)))

    def answer(cuts: Iterator[_Cut]) -> Prediction:
        parts = list(labelled((window for _, _, windows in cuts for window in windows), take.layout, label))
        return joined(parts) if parts else nothing

    return Stream(take, grid, answer)


def event_stream(take: LiveTake, search: Search, label: Label) -> Stream[list[Event]]:
    """Return a stream that answers with the new events."""
    finder = search.finder(take.rate)

    def answer(cuts: Iterator[_Cut]) -> list[Event]:
        nonlocal finder
        found = []
        while some := list(islice(cuts, _CUTS_AT_ONCE)):
            if windows := [window for _, _, own in some for window in own]:
                spans = np.concatenate([spans for _, spans, _ in some])
                finder.add(spans, joined(list(labelled(windows, take.layout, label))))
            now = some[-1][0]
            found += finder.settle(now)
            if now == np.inf:
                finder = search.finder(take.rate)
        return in_seconds(found, take.rate)

    return Stream(take, search.grid, answer, _SEARCH_EVERY + finder.spare / take.rate)
