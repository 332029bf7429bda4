"""Each figure with the table of numbers behind it, which pages lay out and CSV files hold."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from spdtorch.evaluation.scores import accuracy, recall
from spdtorch.io import Clip
from spdtorch.io.tables import write_table
from spdtorch.report import figures
from spdtorch.report.plotting import save, styled


class Chart(NamedTuple):
    """A table of numbers, and how to ``draw`` it unless it is only a table."""

    draw: Callable[[], Figure] | None
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def confusions(self, most: int = 8) -> list[tuple[int, str, str, int]]:
        """Return a confusion matrix's fullest wrong cells: each one's count, row, column and row's total."""
        cells = (
            (count, label, column, sum(counts))
            for label, *counts, _ in self.rows
            for column, count in zip(self.header[1:-1], counts, strict=True)
            if count and column != label
        )
        return heapq.nlargest(most, cells, key=itemgetter(0))


def publish(charts: dict[str, Chart], folder: Path, synthetic: bool) -> dict[str, dict[str, bytes]]:
    """Write each chart in ``folder/figures`` as PDF, SVG and CSV. Returns those files' content."""
    files = {}
    with styled():
        for name, (draw, header, rows) in charts.items():
            kinds = ("pdf", "svg", "csv") if draw else ("csv",)
            paths = {kind: folder / "figures" / f"{name}.{kind}" for kind in kinds}
            if draw:
                save(draw(), paths["pdf"], paths["svg"], synthetic=synthetic)
            write_table(paths["csv"], header, rows)
            files[name] = {kind: path.read_bytes() for kind, path in paths.items()}
    return files


def confusion(counts: np.ndarray, labels: Sequence[str], columns: Sequence[str], title: str) -> Chart:
    recalls = [None if np.isnan(share) else share for share in recall(counts).tolist()]
    rows = [[label, *row, share] for label, row, share in zip(labels, counts.tolist(), recalls, strict=True)]
    draw = partial(figures.confusion, counts, labels, columns, title)
    return Chart(draw, ["true label", *columns, "recall"], rows)


def subjects(names: Sequence[str], confusions: np.ndarray) -> Chart:
    scores, overall = accuracy(confusions), float(accuracy(confusions.sum(0)))
    rows = list(zip(names, confusions.sum((1, 2)).tolist(), scores.tolist(), strict=True))
    draw = partial(figures.subjects, names, scores, overall, 1 / confusions.shape[1])
    return Chart(draw, ["subject", "clips", "accuracy"], rows)


def ratings(
    clips: Sequence[Clip], names: Sequence[str], truth: np.ndarray, predicted: np.ndarray, margins: np.ndarray
) -> Chart:
    """Each rating's predictions against its true values. The arrays are ``(clips, names)``."""
    numbers = np.stack([truth, predicted, predicted - margins, predicted + margins], -1).tolist()
    rows = [
        (clip.name, name, *own)
        for clip, each in zip(clips, numbers, strict=True)
        for name, own in zip(names, each, strict=True)
    ]
    draw = partial(figures.ratings, names, truth, predicted, margins.mean(0))
    return Chart(draw, ["clip", "rating", "true", "predicted", "low", "high"], rows)


def calibration(clips: np.ndarray, confidence: np.ndarray, accuracies: np.ndarray) -> Chart:
    """A reliability diagram: in each bin of the predicted label's probability, how often it was right."""
    rows = list(zip(clips.tolist(), confidence.tolist(), accuracies.tolist(), strict=True))
    draw = partial(figures.calibration, clips, confidence, accuracies)
    return Chart(draw, ["clips", "probability", "accuracy"], rows)


def clip_map(
    points: np.ndarray, shares: np.ndarray, clips: Sequence[Clip], truth: np.ndarray, predicted: np.ndarray
) -> Chart:
    labels, classes = np.unique(truth, return_inverse=True)
    rows = [
        (clip.name, clip.subject, label, guess, *point)
        for clip, label, guess, point in zip(
            clips, truth.tolist(), predicted.tolist(), points.round(4).tolist(), strict=True
        )
    ]
    draw = partial(figures.clip_map, points, shares, classes, truth == predicted, labels.tolist())
    return Chart(draw, ["clip", "subject", "label", "predicted", "first", "second"], rows)


def markers(effects: np.ndarray, labels: Sequence[str], names: Sequence[str]) -> Chart:
    """``effects`` is (labels, markers). The strongest markers come first."""
    order = np.argsort(-effects.mean(0), kind="stable")
    effects, names = effects[:, order], [names[i] for i in order]
    rows = [[name, *row] for name, row in zip(names, effects.T.round(4).tolist(), strict=True)]
    return Chart(partial(figures.markers, effects, labels, names), ["marker", *labels], rows)
