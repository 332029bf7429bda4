"""Scores of predicted ratings. Like confusion matrices, their sums add up over subjects."""

import math
from collections.abc import Sequence

import numpy as np

from spdtorch.evaluation.scores import interval
from spdtorch.io.tables import format_table


def rating_sums(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the ``(groups, ratings, 7)`` sums that the scores need, given ``(clips, ratings)`` numbers."""
    # About one of the ratings, their squares keep their digits however far from zero the scale lies.
    x, y = truth - truth[0], predicted - truth[0]
    terms = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y, np.abs(x - y)], -1)
    sums = np.zeros((groups.max() + 1, *terms.shape[1:]))
    np.add.at(sums, groups, terms)
    return sums


def correlation(sums: np.ndarray) -> np.ndarray:
    """Return Pearson's r for each rating; 0 where the ratings or the predictions do not vary.

    >>> sums = rating_sums(np.array([[1.0], [2], [3]]), np.array([[1.0], [3], [2]]), np.zeros(3, int))
    >>> correlation(sums).round(2).tolist(), mean_absolute_error(sums).round(2).tolist()
    ([[0.5]], [[0.67]])
    """
    _, x, y, xx, yy, xy, _ = np.moveaxis(sums / sums[..., :1], -1, 0)
    true, predicted = xx - x * x, yy - y * y
    both_vary = (true > 1e-12 * xx) & (predicted > 1e-12 * yy)
    spread = np.sqrt(np.where(both_vary, true * predicted, np.inf))
    return ((xy - x * y) / spread).clip(-1, 1)


def mean_correlation(sums: np.ndarray) -> np.ndarray:
    return correlation(sums).mean(-1)


def correlation_interval(by_subject: np.ndarray) -> tuple[float, float] | None:
    """Return the ``interval`` of the ratings' mean r. It is found for Fisher's z, which is nearer to normal."""
    found = interval(
        by_subject, lambda sums: np.arctanh(mean_correlation(sums) * (1 - 1e-12)), (-np.inf, np.inf)
    )
    return None if found is None else (math.tanh(found[0]), math.tanh(found[1]))


def mean_absolute_error(sums: np.ndarray) -> np.ndarray:
    return sums[..., -1] / sums[..., 0]


def format_ratings(names: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> str:
    """Lay out the r and the error of ``(clips, names)`` predictions. A true rating that is NaN is not scored."""
    rows = [["rating", "clips", "r", "mean absolute error"]]
    for name, true, own in zip(names, truth.T, predicted.T, strict=True):
        if count := int((known := np.isfinite(true)).sum()):
            sums = rating_sums(true[known, None], own[known, None], np.zeros(count, int))[0, 0]
            rows.append([name, f"{count:,}", f"{correlation(sums):.2f}", f"{mean_absolute_error(sums):.3g}"])
    return format_table(rows)
