"""The labels, scores and probabilities that a recogniser gives to clips or windows."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from spdtorch.estimators.calibration import probabilities
from spdtorch.io import Clip
from spdtorch.io.tables import write_table
from spdtorch.runtime.wording import listed


@dataclass(frozen=True)
class Prediction:
    """One row for each clip, or for each window with its ``times``: ``(rows, 2)`` seconds into the take.

    ``reasons`` says why a row gets no label, and is "" for one that does. With a model that calibrates to the
    person, ``references`` names, by subject, the clips that the rows were compared with, and ``recentred``
    the weight that re-centring got. ``estimated`` has, for each row, the markers that its take lacks.

    With a model of ratings, ``labels`` are their names and ``scores`` their predicted values. Each one's 95%
    prediction interval reaches its ``margins`` to either side.
    """

    clips: Sequence[Clip]
    labels: list[str]
    scores: np.ndarray
    times: np.ndarray | None = None
    temperature: float | None = None
    reasons: list[str] = field(default_factory=list)
    references: Mapping[str, list[str]] = field(default_factory=dict)
    margins: np.ndarray | None = None
    estimated: list[list[str]] = field(default_factory=list)
    recentred: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reasons", self.reasons or [""] * len(self.scores))
        object.__setattr__(self, "estimated", self.estimated or [[] for _ in self.scores])

    def __len__(self) -> int:
        return len(self.scores)

    def rows(self, index: np.ndarray) -> "Prediction":
        """Return the rows at ``index``."""
        times = None if self.times is None else self.times[index]
        clips, reasons = [self.clips[i] for i in index], [self.reasons[i] for i in index]
        scores, estimated = self.scores[index], [self.estimated[i] for i in index]
        return replace(self, clips=clips, scores=scores, times=times, reasons=reasons, estimated=estimated)

    @property
    def probabilities(self) -> np.ndarray:
        """``(rows, labels)``, given that a row shows one of the labels. NaN if the model has no temperature."""
        if self.temperature is None:
            return np.full(self.scores.shape, np.nan)
        return probabilities(self.scores, self.temperature)

    @property
    def shares(self) -> np.ndarray:
        """Like ``probabilities``, but 0 in a row that was declined, and without a temperature 1 for the best label."""
        certain = np.eye(len(self.labels))[self.scores.argmax(1)]
        shares = certain if self.temperature is None else self.probabilities
        return np.where(np.array(self.reasons, bool)[:, None], 0, shares)

    @property
    def most_probable(self) -> list[str]:
        """Each row's best label, however unfamiliar the row is."""
        return [self.labels[best] for best in self.scores.argmax(1)]

    @property
    def predicted(self) -> list[str]:
        """Each row's label, or "" if it is unlike the training clips."""
        return ["" if reason else best for best, reason in zip(self.most_probable, self.reasons, strict=True)]

    @property
    def ratings(self) -> np.ndarray:
        """``(rows, ratings)`` from a model of ratings, and NaN where a row is unlike the training clips."""
        return np.where(np.array(self.reasons, bool)[:, None], np.nan, self.scores)

    def table(self) -> tuple[list[str], list[list[str | float]]]:
        """Return the header and rows: clip, any times, what was predicted, reason and references."""
        columns = self._columns()
        return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV, a row at a time."""
        columns = self._columns()
        write_table(path, list(columns), zip(*columns.values(), strict=True))

    def _columns(self) -> dict[str, Iterable[str | float]]:
        columns: dict[str, Iterable[str | float]] = {"clip": (clip.name for clip in self.clips)}

        def add(kind: str, values: np.ndarray, cell: Callable[[float], str | float] = float) -> None:
            for label, column in zip(self.labels, values.T, strict=True):
                columns[f"{kind}_{label}"] = map(cell, column)

        if self.times is not None:
            columns["start"], columns["end"] = (map(float, times) for times in self.times.round(6).T)
        if self.margins is None:
            columns["predicted"] = self.predicted
            add("score", self.scores)
        else:
            for kind, offset in (("predicted", 0), ("low", -self.margins), ("high", self.margins)):
                add(kind, self.ratings + offset, lambda value: "" if math.isnan(value) else float(value))
        if self.temperature is not None:
            add("probability", self.probabilities)
        if self.temperature is not None or self.margins is not None:
            columns["reason"] = self.reasons
        if any(self.estimated):
            columns["estimated_markers"] = map(" ".join, self.estimated)
        if self.references:
            names = {subject: listed(own) for subject, own in self.references.items()}
            columns["compared_with"] = (names[clip.subject] for clip in self.clips)
        return columns
