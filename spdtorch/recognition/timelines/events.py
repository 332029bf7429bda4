"""The events that a recogniser finds in takes, and their tables."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spdtorch.io import Clip
from spdtorch.io.names import folded
from spdtorch.recognition.detector import BACKGROUND
from spdtorch.runtime.files import write_text

_HIT = 0.3


class Event(NamedTuple):
    """A labelled stretch of a take, from ``start`` to ``end`` seconds after the take's first frame."""

    start: float
    end: float
    label: str
    probability: float = 1.0

    def record(self) -> dict[str, str | float]:
        """Return the event as the commands write it."""
        start, end, probability = round(self.start, 3), round(self.end, 3), round(self.probability, 6)
        return {"start": start, "end": end, "predicted": self.label, "probability": probability}


def true_events(take: Clip, duration: float) -> list[Event]:
    """Return the labelled stretches of a take from ``Dataset.uncut``, which lasts ``duration`` seconds."""
    clips = [clip for clip in take.events or [take] if clip.label not in ("", BACKGROUND)]
    return [Event(clip.start or 0.0, clip.end or duration, clip.label) for clip in clips]


def overlaps(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each of ``spans`` with each of ``others``.

    >>> overlaps(np.array([[0, 4]]), np.array([[2, 6], [5, 6]])).round(2).tolist()
    [[0.33, 0.0]]
    """
    (first, stop), (other_first, other_stop) = spans.T[:2, :, None], others.T[:2]
    shared = np.minimum(stop, other_stop) - np.maximum(first, other_first)
    return shared.clip(0) / (np.maximum(stop, other_stop) - np.minimum(first, other_first))


def match(found: Sequence[Event], true: Sequence[Event]) -> np.ndarray:
    """Return the index of the true event that each found one hits, or -1.

    A hit has the right label and an intersection over union of 0.3 or more. Each true event is hit once at
    most, by the most probable.

    >>> match([Event(0, 2, "kick", 0.6), Event(2, 4, "kick", 0.9), Event(5, 6, "kick")], [Event(0, 4, "Kick")])
    array([-1,  0, -1])
    """
    spans = np.array([event[:2] for event in true], float).reshape(-1, 2)
    labels = np.array([folded(event.label) for event in true], str)
    hits, is_free = np.full(len(found), -1), np.ones(len(true), bool)
    for i in sorted(range(len(found)), key=lambda i: -found[i].probability):
        shares = overlaps(np.array([found[i][:2]]), spans)[0] * (is_free & (labels == folded(found[i].label)))
        if shares.max(initial=0) >= _HIT:
            hits[i] = shares.argmax()
            is_free[hits[i]] = False
    return hits


@dataclass(frozen=True)
class Timeline:
    """One take's ``events``, in order of time, and what they rest on.

    ``probabilities`` is ``(windows, labels)``, for windows at ``times``. ``reasons`` says why any was declined.
    A timeline of windows alone, in which no events were ``sought``, has none. Markers that the take lacks were
    ``estimated``.
    """

    take: Clip
    labels: list[str]
    events: list[Event]
    times: np.ndarray
    probabilities: np.ndarray
    reasons: list[str]
    sought: bool = True
    estimated: Sequence[str] = ()

    @property
    def duration(self) -> float:
        """The seconds that were searched."""
        return float(np.ptp(self.times))

    @property
    def true(self) -> list[Event]:
        """The take's own labelled stretches."""
        return true_events(self.take, float(self.times.max()))

    def true_labels(self) -> list[str]:
        """Return the true label at each window's middle. In a take with events, all else is background."""
        if not self.take.events:
            return [self.take.label] * len(self.times)
        known, middles = set(map(folded, self.labels)), self.times.mean(1)
        labels = np.full(len(middles), BACKGROUND, object)
        for start, end, label, _ in self.true:
            if folded(label) in known:
                labels[(start <= middles) & (middles < end)] = label
        return labels.tolist()

    def write_elan(self, path: str | os.PathLike[str]) -> None:
        """Write tab-separated text for ELAN's import, with a tier of the found events and one of any true ones."""
        tiers = {"predicted": self.events, "true": self.true}
        rows = [("Tier", "Begin Time", "End Time", "Annotation")]
        for tier, events in tiers.items():
            rows += [(tier, _clock(start), _clock(end), _cell(label)) for start, end, label, _ in events]
        write_text(Path(path), "".join("\t".join(row) + "\n" for row in rows))


def _clock(seconds: float) -> str:
    """Write a time as hh:mm:ss.mmm, which ELAN cannot take for milliseconds or frames."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _cell(label: str) -> str:
    """Keep a label in one cell, and as text if a spreadsheet opens the file."""
    return re.sub(r"^(?=[-=+@](?![\d.]+$))", "'", " ".join(label.split()))


def event_table(timelines: Sequence[Timeline]) -> tuple[list[str], list[list[str | float]]]:
    """Return the header, and a row for each event."""
    rows = [[one.take.name, *event.record().values()] for one in timelines for event in one.events]
    return ["clip", "start", "end", "predicted", "probability"], rows


def write_elan_tables(timelines: Sequence[Timeline], folder: Path) -> None:
    """Write a table for each take, since an ELAN document holds one recording."""
    used: set[str] = set()
    for timeline in timelines:
        name = re.sub(r"[^\w.-]+", "_", timeline.take.name).strip(".")[-100:]
        while name.casefold() in used:
            name += "_"
        used.add(name.casefold())
        timeline.write_elan(folder / f"{name}.txt")
