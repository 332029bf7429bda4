"""Labelling all the windows of recorded takes, in memory that does not grow with their length."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise

import numpy as np

from spdtorch.motion import Layout, Prepared
from spdtorch.recognition.model_file import Saved
from spdtorch.recognition.prediction import Prediction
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


def by_take(spans: Sequence[np.ndarray], prediction: Prediction) -> Iterator[Prediction]:
    """Split the prediction for the windows of several takes."""
    return (prediction.rows(np.arange(*edges)) for edges in pairwise(np.cumsum([0, *map(len, spans)])))


def window_timelines(prediction: Prediction) -> list[Timeline]:
    """Return each take's part of a prediction for windows, as a timeline without events."""
    assert prediction.times is not None
    timelines, start = [], 0
    probabilities = prediction.shares
    for _, clips in groupby(prediction.clips, id):
        own = slice(start, start := start + len(list(clips)))
        about = prediction.times[own], probabilities[own], prediction.reasons[own]
        timelines.append(Timeline(prediction.clips[own.start], prediction.labels, [], *about, sought=False))
    return timelines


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
        if detector and (window is not None or hop is not None):
            raise OptionError(
                "a model of events has its own windows: drop window and hop, or add events=false"
            )
        if detector:
            self.labels, self.grid = list(detector.ranges), Grid.fine(detector.lengths)
            return
        window = usual_window(saved) if window is None else window
        self.labels, self.grid = saved.model.classes_.tolist(), Grid.of(window, hop)
        if hop is None:
            self.grid = Grid.fine([window])

    def finder(self, rate: float) -> Peaks | Segments:
        if self._detector:
            return Peaks(self._detector, rate)
        return Segments(self.labels, round(self.grid.lengths[0] * rate))

    def timeline(self, spans: np.ndarray, prediction: Prediction, rate: float) -> Timeline:
        """Return the timeline of one take, from all its windows."""
        finder = self.finder(rate)
        finder.add(spans, prediction)
        events = in_seconds(finder.settle(np.inf), rate)
        about_windows = spans[:, :2] / rate, shares_of(prediction, self.labels), prediction.reasons
        return Timeline(
            prediction.clips[0], self.labels, events, *about_windows, estimated=prediction.estimated[0]
        )

    def timelines(self, takes: Prepared, label: Label) -> list[Timeline]:
        spans, prediction = scan(takes, self.grid, label)
        return list(map(self.timeline, spans, by_take(spans, prediction), takes.rates.tolist()))


def shares_of(prediction: Prediction, labels: list[str]) -> np.ndarray:
    return prediction.shares[:, [prediction.labels.index(label) for label in labels]]


def in_seconds(found: Iterable[Found], rate: float) -> list[Event]:
    return [
        Event(float(one.first / rate), float(one.stop / rate), one.label, float(one.probability))
        for one in found
    ]
