"""Scores of a confusion matrix, whose rows are the true labels and whose columns are the predicted ones."""

from collections.abc import Sequence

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


def balanced_accuracy_of(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Like ``balanced_accuracy``, from each clip's true and predicted class."""
    clips, hits = np.bincount(truth), np.bincount(truth, truth == predicted)
    return float(np.mean(hits[clips > 0] / clips[clips > 0]))


def jackknife_error(left_out: np.ndarray) -> float:
    """Return a score's standard error, from its values with each subject left out in turn."""
    return float(np.sqrt((len(left_out) - 1) * left_out.var()))


def interval(by_subject: np.ndarray, balanced: bool = True) -> tuple[float, float] | None:
    """Return a 95% interval for the pooled score of ``(subjects, classes, classes)`` confusion matrices.

    One person's clips are not independent, so the unit is the subject: a jackknife over subjects with
    Student's t, because a bootstrap is too narrow for the handful that studies have. None for one subject.
    """
    count, score = len(by_subject), balanced_accuracy if balanced else accuracy
    if count < 2:
        return None
    pooled = by_subject.sum(0)
    half = stdtrit(count - 1, 0.975) * jackknife_error(score(pooled - by_subject))
    low, high = np.clip(score(pooled) + np.array([-half, half]), 0, 1)
    return float(low), float(high)


def format_confusion(confusion: np.ndarray, labels: Sequence[str]) -> str:
    """Lay out the counts, with each class's recall."""
    rows = [
        [label, *map(str, counts), "-" if np.isnan(share) else f"{share:.1%}"]
        for label, counts, share in zip(labels, confusion, recall(confusion), strict=True)
    ]
    return format_table([["true \\ predicted", *labels, "recall"], *rows])
