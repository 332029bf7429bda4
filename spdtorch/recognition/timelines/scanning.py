"""Labelling all the windows of recorded takes, in memory that does not grow with their length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from spdtorch.motion import Layout, Prepared
from spdtorch.recognition.prediction import Prediction
from spdtorch.recognition.saved import Saved
from spdtorch.recognition.timelines.events import Event, Timeline
from spdtorch.recognition.timelines.finders import Found, Peaks, Segments
from spdtorch.recognition.timelines.windows import Frames, Grid, Windows, cut_takes, spans_of
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.progress import progress

Label = Callable[[Windows], Prediction]

# The default model's rows are a quarter of a megabyte each. Fewer at once would leave threads idle.
_AT_ONCE = 128


def in_batches(windows: Iterable[Frames], layout: Layout) -> Iterator[Windows]:
    remaining = iter(windows)
    while batch := list(islice(remaining, _AT_ONCE)):
        yield Windows(batch, layout)


def labelled(windows: Iterable[Frames], layout: Layout, label: Label) -> Iterator[Prediction]:
    return (replace(label(batch), times=batch.times) for batch in in_batches(windows, layout))


def joined(parts: Sequence[Prediction]) -> Prediction:
    """Return the rows of one model's predictions for windows, end to end."""
    return replace(
        parts[0],
        clips=[clip for part in parts for clip in part.clips],
        scores=np.concatenate([part.scores for part in parts]),
        times=np.concatenate([part.times for part in parts if part.times is not None]),
        reasons=[reason for part in parts for reason in part.reasons],
        estimated=[names for part in parts for names in part.estimated],
    )


def scan(takes: Prepared, grid: Grid, label: Label) -> tuple[list[np.ndarray], Prediction]:
    """Return the spans of each take's windows, and the prediction for them all."""
    takes = takes.untrimmed()
    spans = [spans_of(takes, index, grid) for index in range(len(takes))]
    windows = progress(cut_takes(takes, spans), "windows", sum(map(len, spans)))
    return spans, joined(list(labelled(windows, takes.layout, label)))


def _by_take(prediction: Prediction) -> Iterator[Prediction]:
    for _, rows in groupby(range(len(prediction)), lambda row: id(prediction.clips[row])):
        yield prediction.rows(np.fromiter(rows, int))


def _timeline(windows: Prediction, labels: list[str], events: list[Event], sought: bool) -> Timeline:
    assert windows.times is not None
    about = windows.times, shares_of(windows, labels), windows.reasons
    return Timeline(windows.clips[0], labels, events, *about, sought, windows.estimated[0])


def window_timelines(prediction: Prediction) -> list[Timeline]:
    """Return each take's part of a prediction for windows, as a timeline without events."""
    return [_timeline(own, own.labels, [], sought=False) for own in _by_take(prediction)]


def usual_window(saved: Saved) -> float:
    """Return the seconds that a model's usual training clip lasts."""
    if not (seconds := getattr(saved.novelty, "usual_duration", None)):
        raise OptionError("the model does not say how long its training clips were: give a window")
    return float(seconds)


class Search:
    """How a model looks for events: by its detector or, with none, by smoothing windows of one length."""

    def __init__(self, saved: Saved, window: float | None = None, hop: float | None = None) -> None:
        self._detector = detector = saved.events
        if saved.model.margins_ is not None:
            raise OptionError("a model of ratings finds no events: give a window, for the ratings over time")
        if detector and (window, hop) != (None, None):
            raise OptionError(
                "a model of events has its own windows: drop window and hop, or add events=false"
            )
        if detector:
            self.labels, self.grid = list(detector.ranges), Grid.fine(detector.lengths)
        else:
            window = usual_window(saved) if window is None else window
            given = Grid.of(window, hop)
            self.labels, self.grid = saved.model.classes_.tolist(), given if hop else Grid.fine([window])

    def finder(self, rate: float) -> Peaks | Segments:
        if self._detector:
            return Peaks(self._detector, rate)
        return Segments(self.labels, round(self.grid.lengths[0] * rate))

    def timeline(self, spans: np.ndarray, prediction: Prediction, rate: float) -> Timeline:
        """Return the timeline of one take, from all its windows."""
        finder = self.finder(rate)
        finder.add(spans, prediction)
        return _timeline(prediction, self.labels, in_seconds(finder.settle(np.inf), rate), sought=True)

    def timelines(self, takes: Prepared, label: Label) -> list[Timeline]:
        spans, prediction = scan(takes, self.grid, label)
        return list(map(self.timeline, spans, _by_take(prediction), takes.rates.tolist()))


def shares_of(prediction: Prediction, labels: list[str]) -> np.ndarray:
    return prediction.shares[:, [prediction.labels.index(label) for label in labels]]


def in_seconds(found: Iterable[Found], rate: float) -> list[Event]:
    return [
        Event(float(one.first / rate), float(one.stop / rate), one.label, float(one.probability))
        for one in found
    ]
