"""What a model of events learns from: the labelled stretches of takes, and windows of their background.

Takes are chosen by flags of their quarters, so that even one take can be split. Nothing that is chosen for some
quarters depends on the others.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from spdtorch.estimators.inputs import refuse_ratings
from spdtorch.estimators.targets import number
from spdtorch.motion import Prepared
from spdtorch.recognition.detector import BACKGROUND, Detector
from spdtorch.recognition.timelines.events import overlaps, true_events
from spdtorch.recognition.timelines.windows import (
    LEAST_FRAMES,
    Grid,
    Windows,
    cut_takes,
    numbers_of,
    spans_of,
)
from spdtorch.runtime.errors import DataError

QUARTERS = 4
# Windows last a power of this, in seconds. Those between two such lengths overlap one of them well.
_RATIO = 1.5
# A window is background if its intersection over union with every event is below this.
_APART = 0.25
# Background is far more varied than any label, so it gets this many windows, or as many as there are events.
_BACKGROUND_WINDOWS = 1000
_NO_WINDOWS = np.empty((0, 3), int)


class Examples:
    """The ``events`` of ``takes``, by take, and the number of each take's subject."""

    def __init__(self, takes: Prepared, seed: int) -> None:
        _check(takes)
        self.takes, self._seed = takes.untrimmed(), seed
        self.subjects = number([clip.subject for clip in takes.clips])
        self._ends, self.events = [], []
        rows, labels = [], []
        for take, (clip, rate) in enumerate(zip(takes.clips, takes.rates, strict=True)):
            numbers = numbers_of(self.takes, take)
            self._ends.append(numbers[-1] + 1)
            self.events.append(true_events(clip, self._ends[-1] / rate))
            for start, end, label, _ in self.events[-1]:
                if start >= self._ends[-1] / rate + 0.5:
                    raise DataError(
                        f"{clip.name}: its {label} starts at {start:g} s, after its end: give seconds"
                    )
                first, stop = numbers.searchsorted(np.rint([start * rate, end * rate]))
                # Like a window, an event that is mostly a gap shows too little.
                if stop - first >= max(LEAST_FRAMES, (end - start) * rate / 2):
                    rows.append((take, numbers[first], numbers[stop - 1] + 1))
                    labels.append(label)
        if not rows:
            raise DataError(
                "every event is under 3 frames long, or mostly a gap: give each a start and a later end"
            )
        self._labels, self._rows = np.array(labels), np.array(rows)
        refuse_ratings(self._labels)
        self._quarters = np.array([self.quarters(take, np.array([span]))[0] for take, *span in rows])
        self._seconds = np.diff(self._rows[:, 1:])[:, 0] / takes.rates[self._rows[:, 0]]
        self._spans, self._background = cache(self._find_spans), cache(self._find_background)

    def quarters(self, take: int, spans: np.ndarray) -> np.ndarray:
        """Return the number of the quarter in which the middle of each of a take's spans lies."""
        return QUARTERS * take + (QUARTERS * spans[:, :2].mean(1) / self._ends[take]).astype(int)

    def count_events(self, flags: np.ndarray) -> int:
        return int(flags[self._quarters].sum())

    def can_teach(self, flags: np.ndarray) -> bool:
        kinds = len(set(self._labels[flags[self._quarters]]))
        return kinds > 1 or (kinds == 1 and len(self.sample_background(flags)) > 0)

    def detector(self, flags: np.ndarray) -> Detector:
        """Return the windows that suit the events in some quarters, with nothing calibrated."""
        labels, seconds = self._labels[flags[self._quarters]], self._seconds[flags[self._quarters]]
        usual = {
            str(label): np.quantile(seconds[labels == label], [0.1, 0.5, 0.9]) for label in np.unique(labels)
        }
        # Most events, and even a rare label's usual one, must be near the length of some window.
        medians = [median for _, median, _ in usual.values()]
        shortest = min(np.quantile(seconds, 0.1), min(medians) * _RATIO**0.5)
        longest = max(np.quantile(seconds, 0.9), max(medians) / _RATIO**0.5)
        low, high, least = np.log([shortest, longest, LEAST_FRAMES / self.takes.rates.min()]) / np.log(_RATIO)
        powers = np.arange(round(min(low, high)), round(max(low, high)) + 1).clip(np.ceil(least))
        lengths = (_RATIO ** np.unique(powers)).tolist()
        # Part of a long event may look just like the whole, so each label is sought only in windows of its length.
        ranges = {
            label: [float(min(short, lengths[-1]) / _RATIO), float(max(long, lengths[0]) * _RATIO)]
            for label, (short, _, long) in usual.items()
        }
        return Detector(lengths, ranges)

    def _find_spans(self, take: int, length: float) -> np.ndarray:
        return spans_of(self.takes, take, Grid.fine([length]))

    def grid(self, take: int, lengths: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the spans of a take's windows, in the order of a search, and the length and quarter of each."""
        parts = [self._spans(take, length) for length in lengths]
        spans = np.concatenate(parts)
        order = np.argsort(spans[:, 2], kind="stable")
        return (
            spans[order],
            np.repeat(lengths, list(map(len, parts)))[order],
            self.quarters(take, spans[order]),
        )

    def is_background(self, take: int, spans: np.ndarray) -> np.ndarray:
        flags = np.ones(len(spans), bool)
        for event in self.events[take]:
            flags &= overlaps(np.array([event[:2]]) * self.takes.rates[take], spans)[0] < _APART
        return flags

    def _find_background(self, length: float) -> np.ndarray:
        """Return a row for each window of background: its take, first frame, stop, quarter, and a random rank."""
        rows = []
        for take in range(len(self.takes)):
            spans = self._spans(take, length)[:, :2]
            spans = spans[self.is_background(take, spans)]
            rng = np.random.default_rng([self._seed, take, round(1000 * length)])
            about = self.quarters(take, spans), rng.integers(2**31, size=len(spans))
            rows.append(np.column_stack([np.full(len(spans), take), spans, *about]))
        return np.concatenate(rows)

    def sample_background(self, flags: np.ndarray, hardest: np.ndarray = _NO_WINDOWS) -> np.ndarray:
        """Return the take, first frame and stop of some windows. Up to half are the first of ``hardest``.

        The rest are a random sample, which similar sets of quarters mostly share.
        """
        rows = np.concatenate([self._background(length) for length in self.detector(flags).lengths])
        rows, count = rows[flags[rows[:, 3]]], max(_BACKGROUND_WINDOWS, self.count_events(flags))
        windows = np.concatenate([hardest[: count // 2], rows[np.argsort(rows[:, 4])[:count], :3]])
        return windows[np.sort(np.unique(windows, axis=0, return_index=True)[1])[:count]]

    def cut(
        self, sets: Sequence[np.ndarray], samples: Sequence[np.ndarray]
    ) -> tuple[Windows, np.ndarray, np.ndarray, list[np.ndarray]]:
        """Cut out the events of some sets of quarters, and each set's sample of background.

        Return the windows, each one's label and take, and each set's indices among them.
        """
        background, places = np.unique(np.concatenate(samples), axis=0, return_inverse=True)
        rows = np.concatenate([self._rows, background])
        labels = np.concatenate([self._labels, [BACKGROUND] * len(background)])
        order = np.argsort(rows[:, 0], kind="stable")  # so that each take is loaded once
        rows, labels, moved = rows[order], labels[order], np.argsort(order)
        sampled = np.split(len(self._rows) + places.ravel(), np.cumsum(list(map(len, samples)))[:-1])
        chosen = [
            np.sort(moved[np.r_[np.flatnonzero(flags[self._quarters]), own]])
            for flags, own in zip(sets, sampled, strict=True)
        ]
        by_take = np.split(rows[:, 1:], rows[:, 0].searchsorted(np.arange(1, len(self.takes))))
        return Windows(list(cut_takes(self.takes, by_take)), self.takes.layout), labels, rows[:, 0], chosen


def _check(takes: Prepared) -> None:
    if not isinstance(takes, Prepared) or not any(clip.events for clip in takes.clips):
        raise DataError(
            "training for events takes prepare(dataset.uncut()), of a data set with labelled stretches"
        )
    if not any(event.start or event.end for clip in takes.clips for event in clip.events):
        raise DataError(
            "events are learned against the rest of their takes, but every clip is a whole take: give a manifest "
            "with start and end, or train without events=true, which can still find segments"
        )
    takes.check_leaks()
    seen: dict[str, str] = {}
    for index, clip in enumerate(takes.clips):
        if (digest := takes.plan(index).survey.digest) and seen.setdefault(digest, clip.name) != clip.name:
            raise DataError(f"{clip.name} is a copy of {seen[digest]}: list each take once")
