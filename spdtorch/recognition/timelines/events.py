"""The events that a recogniser finds in takes, and their tables."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spdtorch.io import Clip
from spdtorch.recognition.detector import BACKGROUND
from spdtorch.runtime.files import write_text


class Event(NamedTuple):
    """A labelled stretch of a take, from ``start`` to ``end`` seconds after the take's first frame."""

    start: float
    end: float
    label: str
    probability: float = 1.0


def true_events(take: Clip, duration: float) -> list[Event]:
    """Return the labelled stretches of a take from ``Dataset.uncut``, which lasts ``duration`` seconds."""
    clips = [clip for clip in take.events or [take] if clip.label not in ("", BACKGROUND)]
    return [Event(clip.start or 0.0, clip.end or duration, clip.label) for clip in clips]


@dataclass(frozen=True)
class Timeline:
    """One take's ``events``, in order of time, and what they rest on.

    ``probabilities`` is ``(windows, labels)``, for windows at ``times``. ``reasons`` says why any was declined.
    """

    take: Clip
    labels: list[str]
    events: list[Event]
    times: np.ndarray
    probabilities: np.ndarray
    reasons: list[str]

    def write_elan(self, path: str | os.PathLike[str]) -> None:
        """Write tab-separated text for ELAN's import, with a tier of the found events and one of any true ones."""
        tiers = {"predicted": self.events, "true": true_events(self.take, self.times.max(initial=0))}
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
    rows: list[list[str | float]] = [
        [timeline.take.name, round(start, 3), round(end, 3), label, round(probability, 6)]
        for timeline in timelines
        for start, end, label, probability in timeline.events
    ]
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
