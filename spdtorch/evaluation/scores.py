"""Scores of a confusion matrix, whose rows are the true labels and whose columns are the predicted ones."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtrit

from spdtorch.io.tables import format_table


def recall(confusion: np.ndarray) -> np.ndarray:
    """Return the share of each class that was recognised; NaN for a class that was never tested."""
    with np.errstate(invalid="ignore"):
        return np.diagonal(confusion, 0, -2, -1) / confusion.sum(-1)


def per_class(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Return each class's precision, recall and F1. Each is NaN where it would divide by zero."""
    with np.errstate(invalid="ignore"):
        f1 = 2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1))
    return {"precision": recall(confusion.T), "recall": recall(confusion), "f1": f1}


def accuracy(confusion: np.ndarray) -> np.ndarray:
    """Return the share of all clips that were recognised, for each ``(..., classes, classes)`` matrix."""
    return np.trace(confusion, 0, -2, -1) / confusion.sum((-2, -1))


def balanced_accuracy(confusion: np.ndarray) -> np.ndarray:
    """Return the mean recall of the classes that were tested: Daoudi et al.'s "average accuracy".

    >>> float(balanced_accuracy(np.array([[9, 1], [1, 1]])))
    0.7
    """
    return np.nanmean(recall(confusion), -1)


def confusions(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix of each group of clips."""
    shape = groups.max() + 1, classes, classes
    cells = np.ravel_multi_index((groups, truth, predicted), shape)
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


def jackknife_error(left_out: np.ndarray) -> np.ndarray:
    """Return a score's standard error, from its values with each subject left out in turn."""
    return np.sqrt((len(left_out) - 1) * left_out.var(0))


def half_width(left_out: np.ndarray) -> np.ndarray:
    """Return half the width of its 95% interval, by Student's t."""
    return stdtrit(len(left_out) - 1, 0.975) * jackknife_error(left_out)


def interval(
    by_subject: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray] = balanced_accuracy,
    bounds: tuple[float, float] = (0, 1),
) -> tuple[float, float] | None:
    """Return a 95% interval for the ``score`` of the subjects' confusion matrices, or other sums, added up.

    One person's clips are not independent, so the unit is the subject: a jackknife over subjects with
    Student's t, because a bootstrap is too narrow for the handful that studies have. None for one subject.
    """
    if len(by_subject) < 2:
        return None
    pooled = by_subject.sum(0)
    half = half_width(score(pooled - by_subject))
    low, high = np.clip(score(pooled) + np.array([-half, half]), *bounds)
    return float(low), float(high)


def format_confusion(
    confusion: np.ndarray, labels: Sequence[str], intervals: Sequence[tuple[float, float] | None] = ()
) -> str:
    """Lay out the counts, with each class's recall and any ``intervals`` of it."""
    rows = [["true \\ predicted", *labels, "recall"]] + [
        [label, *map(str, counts), "-" if np.isnan(share) else f"{share:.1%}"]
        for label, counts, share in zip(labels, confusion, recall(confusion), strict=True)
    ]
    if any(intervals):
        cells = ["95% interval", *("{:.0%} to {:.0%}".format(*own) if own else "-" for own in intervals)]
        rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    return format_table(rows)
