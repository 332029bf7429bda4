"""The one score by which runs are tuned, tested against chance and ranked: for labels, ratings and events."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.evaluation.ratings import mean_correlation, rating_sums
from spdtorch.evaluation.scores import balanced_accuracy, confusions


class Measure(NamedTuple):
    """``score`` reads a ``tally``. It lies between ``least`` and 1, and is shown in the ``format`` given."""

    key: str
    title: str
    score: Callable[[np.ndarray], np.ndarray]
    least: float
    format: str

    def show(self, value: float) -> str:
        return format(value, self.format)

    def show_range(self, interval: tuple[float, float] | None) -> str:
        return " to ".join(map(self.show, interval)) if interval else "-"


BALANCED_ACCURACY = Measure("balanced_accuracy", "balanced accuracy", balanced_accuracy, 0, ".1%")
CORRELATION = Measure("r", "r", mean_correlation, -1, ".2f")
# Its tally is the numbers of true events, of those found, and of hits.
EVENT_F1 = Measure("f1", "event F1", lambda sums: 2 * sums[..., 2] / sums[..., :2].sum(-1).clip(1), 0, ".3f")


def measure_of(targets: Targets) -> Measure:
    return CORRELATION if isinstance(targets, Ratings) else BALANCED_ACCURACY


def tally(targets: Targets, clips: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group of the ``clips``, its confusion matrix or the sums of its ratings."""
    if isinstance(targets, Ratings):
        return rating_sums(targets.truth[clips], predicted, groups)
    return confusions(targets.truth[clips], predicted, groups, len(targets.names))


def score_of(targets: Targets, clips: np.ndarray, predicted: np.ndarray) -> float:
    """Return the score of what was ``predicted`` for the ``clips``."""
    return float(measure_of(targets).score(tally(targets, clips, predicted, np.zeros(len(clips), int))[0]))
