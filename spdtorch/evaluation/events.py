"""Scoring the events that are found in whole takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch

from spdtorch.estimators.base import Model
from spdtorch.evaluation.protocols import LeaveOneSubjectOut, Protocol
from spdtorch.evaluation.records import design_caveats, provenance, write_results
from spdtorch.evaluation.scores import interval
from spdtorch.io.names import folded
from spdtorch.io.tables import format_table, write_table
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.timelines.events import Timeline, event_table, match
from spdtorch.recognition.timelines.training import train_and_search
from spdtorch.runtime.cache import key

_TALLIES = ("true", "found", "hits", "minutes", "onset_seconds")
# Each measure's numerator and denominator, as weights of the tallies; its title, its format and its greatest value.
_MEASURES = {
    "f1": ((0, 0, 2, 0, 0), (1, 1, 0, 0, 0), "event F1", "{:.3f}", 1),
    "precision": ((0, 0, 1, 0, 0), (0, 1, 0, 0, 0), "precision", "{:.3f}", 1),
    "recall": ((0, 0, 1, 0, 0), (1, 0, 0, 0, 0), "recall", "{:.3f}", 1),
    "false_alarms_per_minute": ((0, 1, -1, 0, 0), (0, 0, 0, 1, 0), "false alarms a minute", "{:.2f}", np.inf),
    "onset_error": ((0, 0, 0, 0, 1), (0, 0, 1, 0, 0), "mean onset error", "{:.2f} s", np.inf),
}


def _measure(name: str, tallies: np.ndarray) -> np.ndarray:
    """Return a measure of ``(..., 5)`` tallies, which is NaN if there is nothing to measure."""
    above, below, *_ = _MEASURES[name]
    with np.errstate(invalid="ignore"):
        return (tallies @ above) / (tallies @ below)


def _plain(value: np.ndarray | float) -> float | None:
    return None if np.isnan(value) else float(value)


@dataclass(frozen=True)
class EventScores:
    """How the events of ``timelines`` compare with the true ones of their takes. ``match`` says what a hit is."""

    timelines: Sequence[Timeline]

    @cached_property
    def _tallies(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The sums for each subject, and for each label."""
        subjects: dict[str, np.ndarray] = {}
        labels: dict[str, np.ndarray] = {}
        for timeline in self.timelines:
            true, found = timeline.true, timeline.events
            spelling = {folded(label): label for label in timeline.labels}
            rows = [(spelling.get(folded(event.label), event.label), (1, 0, 0, 0, 0)) for event in true]
            for event, hit in zip(found, match(found, true), strict=True):
                onset = abs(event.start - true[hit].start) if hit >= 0 else 0
                rows.append((event.label, (0, 1, hit >= 0, 0, onset)))
            own = subjects.setdefault(timeline.take.subject, np.zeros(len(_TALLIES)))
            own[_TALLIES.index("minutes")] += timeline.duration / 60
            for label, row in rows:
                own += row
                labels[label] = labels.get(label, 0) + np.array(row, float)
        return dict(sorted(subjects.items())), dict(sorted(labels.items()))

    def measure(self, name: str) -> tuple[float | None, tuple[float, float] | None]:
        """Return a measure, such as ``f1``, with its 95% interval over subjects. Either is None if undefined."""
        by_subject = np.array(list(self._tallies[0].values()))
        spread = interval(by_subject, lambda tallies: _measure(name, tallies), (0, _MEASURES[name][-1]))
        return _plain(_measure(name, by_subject.sum(0))), None if np.isnan(spread or np.nan).any() else spread

    @property
    def f1(self) -> float:
        return self.measure("f1")[0] or 0.0

    @property
    def headlines(self) -> list[tuple[str, str, str]]:
        """Each measure's title, value and interval, as text."""
        lines = []
        for name, (*_, title, form, _) in _MEASURES.items():
            value, spread = self.measure(name)
            lines.append(
                (
                    title,
                    "-" if value is None else form.format(value),
                    " to ".join(map(form.format, spread or ())),
                )
            )
        return lines

    @property
    def by_label(self) -> list[list[str]]:
        """A table of text, with its header."""
        rows = [["label", "true", "found", "hits", "F1"]]
        for label, own in self._tallies[1].items():
            rows.append([label, *(f"{count:.0f}" for count in own[:3]), f"{_measure('f1', own):.2f}"])
        return rows

    def __str__(self) -> str:
        lines = [
            f"{title:<23}{value}" + (f" (95% interval over subjects: {spread})" if spread else "")
            for title, value, spread in self.headlines
        ]
        return "\n".join([format_table(self.by_label), "", *lines])

    def results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name in _MEASURES:
            results[name], results[f"{name}_interval"] = self.measure(name)
        subjects, labels = self._tallies
        return results | {
            "labels": list(labels),
            "per_class": {
                label: {name: _plain(_measure(name, own)) for name in ("precision", "recall", "f1")}
                | {"events": int(own[0])}
                for label, own in labels.items()
            },
            "subjects": [
                {
                    "name": name,
                    "f1": _plain(_measure("f1", own)),
                    **dict(zip(_TALLIES, own.tolist(), strict=True)),
                }
                for name, own in subjects.items()
            ],
        }


@dataclass(frozen=True)
class EventEvaluation(EventScores):
    """The scores of the ``takes`` that a protocol tested, each searched by a model that was not trained on it."""

    takes: Prepared
    descriptor: Descriptor
    model: Model
    protocol: Protocol

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the score is shown."""
        return design_caveats(self.takes, self.protocol)

    def __str__(self) -> str:
        minutes = sum(timeline.duration for timeline in self.timelines) / 60
        about = f"{len(self.timelines):,} whole takes of {len(self._tallies[0]):,} subjects, {minutes:,.1f} minutes"
        return "\n".join(
            [f"{self.model.name}, {self.protocol.title}: {about}", "", super().__str__(), *self.caveats]
        )

    def write(self, folder: str | os.PathLike[str], extra: Mapping[str, Any] | None = None) -> None:
        """Write ``predictions.csv`` and then ``results.json``, with the ``extra`` fields, in ``folder``."""
        header, rows = event_table(self.timelines)
        hits = (
            (one.take.subject, int(hit >= 0)) for one in self.timelines for hit in match(one.events, one.true)
        )
        rows = [[*row, *hit] for row, hit in zip(rows, hits, strict=True)]
        write_table(Path(folder, "predictions.csv"), [*header, "subject", "hit"], rows)
        record = provenance(self.takes, self.descriptor, self.model, self.protocol)
        record["fingerprint"] = key(record["fingerprint"], [timeline.true for timeline in self.timelines])
        write_results(
            folder, {"events": True, **self.results(), "caveats": self.caveats, **record, **(extra or {})}
        )


def evaluate_events(
    takes: Prepared,
    descriptor: Descriptor,
    model: Model,
    protocol: Protocol | None = None,
    *,
    device: str | torch.device = "auto",
    seed: int = 0,
) -> EventEvaluation:
    """Find the events in whole ``takes``, prepared from ``Dataset.uncut``, with models trained on the others.

    The protocol divides takes, and leaves one subject out unless given.
    """
    protocol = protocol or LeaveOneSubjectOut()
    subjects = np.array([clip.subject for clip in takes.clips])
    labels = np.array([mode([event.label for event in clip.events] or [""]) for clip in takes.clips])
    folds = protocol.split(labels, subjects, seed)
    found = [one for _, own in train_and_search(takes, descriptor, model, folds, device, seed) for one in own]
    order = np.concatenate([np.sort(fold.test) for fold in folds]).argsort()
    return EventEvaluation([found[i] for i in order], takes, descriptor, model, protocol)
