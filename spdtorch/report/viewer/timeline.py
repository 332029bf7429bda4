"""A page of timelines: the probabilities over time, the events, and the body at the chosen moment."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.evaluation.events import EventScores
from spdtorch.motion import Prepared
from spdtorch.recognition.timelines.events import Timeline, match
from spdtorch.recognition.timelines.windows import numbers_of
from spdtorch.report.rendering import render
from spdtorch.report.viewer.bones import bones
from spdtorch.report.viewer.scene import encode, stage
from spdtorch.runtime.files import write_text

# These limits keep a page under 30 MB. Takes play at about the higher rate, and those that do not fit at the lower
# one do not play.
_MOST_SAMPLES, _MOST_CELLS, _RATES = 2**21, 2**21, (5, 30)
_FINEST = 0.05  # seconds between two values of a curve


def write_timelines(
    takes: Prepared,
    timelines: Sequence[Timeline],
    path: str | os.PathLike[str],
    motion: bool = True,
    caveats: Sequence[str] = (),
) -> Path:
    """Write one page for the ``timelines`` of some of the ``takes``. Without ``motion``, it holds no movement."""
    takes, seconds = takes.untrimmed(), sum(timeline.duration for timeline in timelines)
    places = {id(clip): index for index, clip in enumerate(takes.clips)}
    labels = {label: None for timeline in timelines for label in timeline.labels}
    lanes = list(labels | {event.label: None for timeline in timelines for event in timeline.true})
    step = max(_FINEST, seconds * len(lanes) / _MOST_CELLS)
    rate = float(np.clip(_MOST_SAMPLES / len(takes.layout.markers) / seconds, *_RATES))
    room, shown = 1.01 * _MOST_SAMPLES / len(takes.layout.markers) / rate if motion else 0, []
    for timeline in timelines:
        shown.append(_lanes(timeline, lanes, step))
        if timeline.duration <= room:
            room -= timeline.duration
            index = places.get(id(timeline.take))
            shown[-1] |= _movement(takes, takes.clips.index(timeline.take) if index is None else index, rate)
    annotated = [timeline for timeline in timelines if timeline.take.events and timeline.sought]
    page = render(
        "timeline.html",
        data={"lanes": lanes, "step": step, "takes": shown},
        scores=EventScores(annotated) if annotated else None,
        caveats=caveats,
        notes=takes.notes,
    )
    write_text(path, page)
    return Path(path)


def _lanes(timeline: Timeline, lanes: list[str], step: float) -> dict[str, Any]:
    """Return a take's events, and each label's curve: the highest percentage among the windows centred there."""
    first, end = timeline.times.min(), timeline.times.max()
    curves = np.zeros((math.ceil((end - first) / step) + 1, len(timeline.labels)))
    lengths, middles = np.diff(timeline.times)[:, 0], timeline.times.mean(1)
    # A window stands for the time up to the middle of the next of its length, or a quarter of its own.
    reach = np.maximum(lengths / 8, np.median(np.diff(middles)) / 2 if len(middles) > 1 else lengths / 2)
    cells = np.rint((np.column_stack([middles - reach, middles + reach]) - first) / step).astype(int).clip(0)
    for (start, stop), probabilities in zip(cells, timeline.probabilities, strict=True):
        own = curves[start : max(stop, start + 1)]
        np.maximum(own, probabilities, out=own)
    true, percents = timeline.true, np.rint(100 * curves).astype(int).T.tolist()
    hits = match(timeline.events, true).tolist()
    return {
        "name": timeline.take.name,
        "subject": timeline.take.subject,
        "first": first,
        "end": end,
        "curves": dict(zip(map(lanes.index, timeline.labels), percents, strict=True)),
        "found": [
            [round(start, 2), round(stop, 2), lanes.index(label), round(probability, 3), hit >= 0]
            for (start, stop, label, probability), hit in zip(timeline.events, hits, strict=True)
        ],
        "true": [
            [event.start, event.end, lanes.index(event.label), i in hits] for i, event in enumerate(true)
        ],
        "scored": bool(timeline.take.events and timeline.sought),
    }


def _movement(takes: Prepared, index: int, rate: float) -> dict[str, Any]:
    own_rate = float(takes.rates[index])
    every = max(1, math.ceil(own_rate / rate - 0.01))
    points = stage(takes.convert(index, takes.mended(index)[::every]), takes.layout)
    times = numbers_of(takes, index)[::every] / own_rate
    return {
        "clip": encode(points, own_rate / every),
        "times": times.round(3).tolist(),
        "bones": bones(takes, index, points),
    }
