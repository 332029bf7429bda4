"""From the scores of a take's windows to its events.

A finder is given the windows by ``add``, in the order in which they fall due. ``settle(now)`` returns the new events
that are certain once all those due by then have come. It decides on each a fixed time after its end: the longest
window, less ``spare``. So it finds the same events in a whole take as a frame at a time. Times are frame numbers.
"""

from typing import NamedTuple

import numpy as np

from spdtorch.recognition.detector import BACKGROUND, Detector
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.timelines.events import overlaps

# Two events may share this much of the shorter one's window.
_SHARED = 0.15
# In shares of the longest window: how long a window waits for rivals, and how far its end may be moved back.
_PATIENCE, _RETREAT = 0.6, 0.1
# Windows that have this intersection over union with an event's own vote on its start and end.
_VOTING_OVERLAP = 0.3
# A segment shorter than this share of a window is a flicker between two others.
_SHORTEST_SEGMENT = 0.25


class Found(NamedTuple):
    first: float
    stop: float
    label: str
    probability: float
    lead: float = np.nan


class Peaks:
    """For a model of events: keeps each window whose label leads by more than in the windows that overlap it."""

    def __init__(self, detector: Detector, rate: float) -> None:
        self._detector, self._rate, self._labels = detector, rate, list(detector.ranges)
        self._longest = detector.lengths[-1] * rate
        self.spare = (1 - _PATIENCE - _RETREAT) * self._longest
        self._spans, self._leads = np.empty((0, 3), int), np.empty((0, len(self._labels)))
        self._won = np.empty(0, bool)  # for the windows that have been judged, which come first
        self._temperature, self._end = np.inf, -np.inf

    def add(self, spans: np.ndarray, prediction: Prediction) -> None:
        scores, ranked = prediction.scores, np.sort(prediction.scores, 1)
        leads = scores - np.where(scores == ranked[:, -1:], ranked[:, -2:-1], ranked[:, -1:])
        leads = leads[:, [prediction.labels.index(label) for label in self._labels]]
        shortest, longest = np.array(list(self._detector.ranges.values())).T
        seconds = (spans[:, 1:2] - spans[:, :1]) / self._rate
        declined = np.array(prediction.reasons, bool)[:, None]
        leads[(seconds < shortest) | (seconds > longest) | declined] = -np.inf
        self._spans, self._leads = np.vstack([self._spans, spans]), np.vstack([self._leads, leads])
        self._temperature = prediction.temperature or np.inf

    def settle(self, now: float) -> list[Found]:
        first, _, due = np.ascontiguousarray(self._spans.T)
        best, patience = self._leads.max(1), _PATIENCE * self._longest
        judged, ready = len(self._won), int(due.searchsorted(now - patience, "right"))
        self._won = np.append(self._won, np.zeros(ready - judged, bool))
        likely = np.isfinite(best) & (self._detector.probability(best) >= self._detector.threshold)
        found = []
        for i in (judged + np.flatnonzero(likely[judged:ready])).tolist():
            near = np.arange(*due.searchsorted([first[i], int(due[i] + patience)], "right"))
            earlier = near[near < i]
            rivals = np.concatenate([earlier[self._won[earlier]], near[near > i]])
            rivals = rivals[np.argsort(-best[rivals], kind="stable")]
            self._won[i] = self._survives(i, rivals[best[rivals] >= best[i]])
            if self._won[i] and (event := self._event(i, near)):
                found.append(event)
        old = int(due.searchsorted(now - patience - self._longest - 1))
        self._spans, self._leads, self._won = self._spans[old:], self._leads[old:], self._won[old:]
        return found

    def _survives(self, index: int, rivals: np.ndarray) -> bool:
        """Non-maximum suppression, given the stronger windows from the strongest. Earlier ones have won already."""

        def clash(one: list[int], other: list[int]) -> bool:
            shared = min(one[1], other[1]) - max(one[0], other[0])
            return shared > _SHARED * min(one[1] - one[0], other[1] - other[0])

        own, kept = self._spans[index].tolist(), list[list[int]]()
        for rival, span in zip(rivals, self._spans[rivals].tolist(), strict=True):
            if rival < index or not any(clash(span, other) for other in kept):
                if clash(span, own):
                    return False
                kept.append(span)
        return True

    def _event(self, index: int, near: np.ndarray) -> Found | None:
        """Place a winner between the grid's lines: like windows vote on its ends, by their odds of its label."""
        span, label = self._spans[index], int(self._leads[index].argmax())
        lead, leads = self._leads[index, label], self._leads[near, label]
        votes = (overlaps(span[None], self._spans[near])[0] > _VOTING_OVERLAP) & np.isfinite(leads)
        odds = np.exp((leads[votes] - lead).clip(max=0) / self._temperature)
        first, stop = odds @ self._spans[near[votes], :2] / odds.sum()
        first, stop = max(first, self._end), max(stop, span[1] - _RETREAT * self._longest)
        if stop - first < (span[1] - span[0]) * _VOTING_OVERLAP:
            return None  # it lies within the last event
        self._end = stop
        return Found(first, stop, self._labels[label], float(self._detector.probability(lead)), lead)


class Segments:
    """For a model of clips: each frame takes the label that the windows around it make most probable.

    A window counts most for its middle. One that was declined counts for the background, which ends a segment.
    """

    spare = 0.0

    def __init__(self, labels: list[str], size: int) -> None:
        self._labels, self._size = [*labels, BACKGROUND], size
        self._first = 0  # the first frame that is still open to votes
        self._votes = np.empty((0, len(self._labels)))
        # The segment so far, with the sum of its frames' probabilities.
        self._run = Found(0, 0, BACKGROUND, 0)
        self._found: list[Found] = []

    def add(self, spans: np.ndarray, prediction: Prediction) -> None:
        votes = np.column_stack([prediction.shares, np.array(prediction.reasons, bool)])
        for (first, stop, _), vote in zip(spans.tolist(), votes, strict=True):
            self._close(first)
            self._votes = np.pad(self._votes, [(0, max(0, stop - first - len(self._votes))), (0, 0)])
            self._votes[: stop - first] += np.hanning(stop - first + 2)[1:-1, None] * vote

    def settle(self, now: float) -> list[Found]:
        self._close(int(min(now - self._size + 1, self._first + len(self._votes) + 1)))
        found, self._found = self._found, []
        return found

    def _close(self, until: int) -> None:
        """Label the frames before ``until``."""
        if until <= self._first:
            return
        closed, self._votes = np.split(self._votes, [until - self._first])
        edges = np.flatnonzero(np.diff(closed.argmax(1), prepend=-1))
        for start, votes in zip(edges.tolist(), np.split(closed, edges)[1:], strict=True):
            label = votes[0].argmax()
            shares = votes[:, label] / votes.sum(1)
            self._extend(self._labels[label], self._first + start, len(votes), shares.sum())
        if self._first + len(closed) < until:  # no window covers the rest
            self._extend(BACKGROUND, until, 0, 0)
        self._first = until

    def _extend(self, label: str, first: int, count: int, total: float) -> None:
        run = self._run
        if label == run.label:
            self._run = Found(run.first, first + count, label, run.probability + total)
            return
        if run.label != BACKGROUND and run.stop - run.first >= _SHORTEST_SEGMENT * self._size:
            self._found.append(run._replace(probability=run.probability / (run.stop - run.first)))
        self._run = Found(first, first + count, label, total)
