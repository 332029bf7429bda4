"""Scoring the events that are found in whole takes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
# Each measure's title, its format and its greatest value.
_MEASURES = {
    "f1": ("event F1", "{:.3f}", 1),
    "precision": ("precision", "{:.3f}", 1),
    "recall": ("recall", "{:.3f}", 1),
    "false_alarms_per_minute": ("false alarms a minute", "{:.2f}", np.inf),
    "onset_error": ("mean onset error", "{:.2f} s", np.inf),
}


def _tally(**counts: float) -> np.ndarray:
    return np.array([counts.get(name, 0) for name in _TALLIES], float)


def _measure(name: str, tallies: np.ndarray) -> np.ndarray:
    """Return a measure of each row of tallies, which is NaN if there is nothing to measure."""
    true, found, hits, minutes, onset_seconds = tallies.T
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "f1": 2 * hits / (true + found),
            "precision": hits / found,
            "recall": hits / true,
            "false_alarms_per_minute": (found - hits) / minutes,
            "onset_error": onset_seconds / hits,
        }[name]


def _value(name: str, tally: np.ndarray) -> float | None:
    value = float(_measure(name, tally))
    return None if np.isnan(value) else value


@dataclass(frozen=True)
class EventScores:
    """How the events of ``timelines`` compare with the true ones of their takes. ``match`` says what a hit is."""

    timelines: Sequence[Timeline]

    @cached_property
    def _tallies(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The sums for each subject, and for each label."""
        subjects, labels = defaultdict[str, np.ndarray](_tally), defaultdict[str, np.ndarray](_tally)
        for timeline in self.timelines:
            true, found = timeline.true, timeline.events
            spelling = {folded(label): label for label in timeline.labels}
            rows = [(spelling.get(folded(event.label), event.label), _tally(true=1)) for event in true]
            for event, hit in zip(found, match(found, true), strict=True):
                onset = abs(event.start - true[hit].start) if hit >= 0 else 0
                rows.append((event.label, _tally(found=1, hits=hit >= 0, onset_seconds=onset)))
            subjects[timeline.take.subject] += _tally(minutes=timeline.duration / 60)
            for label, row in rows:
                subjects[timeline.take.subject] += row
                labels[label] += row
        return dict(sorted(subjects.items())), dict(sorted(labels.items()))

    def measure(self, name: str) -> tuple[float | None, tuple[float, float] | None]:
        """Return a measure, such as ``f1``, with its 95% interval over subjects. Either is None if undefined."""
        by_subject, (_, _, most) = np.array(list(self._tallies[0].values())), _MEASURES[name]
        spread = interval(by_subject, partial(_measure, name), (0, most))
        return _value(name, by_subject.sum(0)), spread if spread and not np.isnan(spread).any() else None

    @property
    def f1(self) -> float:
        return self.measure("f1")[0] or 0.0

    def headlines(self) -> Iterator[tuple[str, str, str]]:
        """Yield each measure's title, value and interval, as text."""
        for name, (title, form, _) in _MEASURES.items():
            value, spread = self.measure(name)
            yield (
                title,
                "-" if value is None else form.format(value),
                " to ".join(map(form.format, spread or ())),
            )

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
            for title, value, spread in self.headlines()
        ]
        return "\n".join([format_table(self.by_label), "", *lines])

    def results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for name in _MEASURES:
            results[name], results[f"{name}_interval"] = self.measure(name)
        subjects, labels = self._tallies
        results["labels"] = list(labels)
        results["per_class"] = {
            label: {name: _value(name, own) for name in ("precision", "recall", "f1")}
            | {"events": int(own[0])}
            for label, own in labels.items()
        }
        results["subjects"] = [
            {"name": name, "f1": _value("f1", own)} | dict(zip(_TALLIES, own.tolist(), strict=True))
            for name, own in subjects.items()
        ]
        return results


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
        heading = f"{self.model.name}, {self.protocol.title}: {about}"
        return "\n".join([heading, "", super().__str__(), *self.caveats])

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
        scores = {"events": True, **self.results(), "caveats": self.caveats}
        write_results(folder, {**scores, **record, **(extra or {})})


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
