"""The one score by which runs are tuned, tested against chance and ranked: for labels, ratings and events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.evaluation.ratings import correlation_interval, mean_correlation, rating_sums
from spdtorch.evaluation.scores import balanced_accuracy, confusions, interval


@dataclass(frozen=True)
class Score:
    """A score's key in ``results.json``, its title, and the format that it is shown in."""

    key: str
    title: str
    format: str

    def show(self, value: float | None) -> str:
        return "-" if value is None else format(value, self.format)

    def show_range(self, interval: Sequence[float] | None) -> str:
        return " to ".join(map(self.show, interval)) if interval else "-"


@dataclass(frozen=True)
class Measure(Score):
    """A run's main score. ``of`` takes it from a ``tally``, and a ``second`` score stands beside it."""

    of: Callable[[np.ndarray], np.ndarray]
    second: Score

    def interval(self, by_subject: np.ndarray) -> tuple[float, float] | None:
        """Return its 95% interval, given each subject's tally."""
        return correlation_interval(by_subject) if self is CORRELATION else interval(by_subject, self.of)

    def chance(self, labels: int) -> float:
        """Return the score of guessing, among so many labels or for any number of ratings."""
        return 0 if self is CORRELATION else 1 / labels


def _event_f1(counts: np.ndarray) -> np.ndarray:
    true, found, hits = np.moveaxis(counts, -1, 0)
    return 2 * hits / (true + found).clip(1)


BALANCED_ACCURACY = Measure(
    "balanced_accuracy", "balanced accuracy", ".1%", balanced_accuracy, Score("accuracy", "accuracy", ".1%")
)
CORRELATION = Measure("r", "r", ".2f", mean_correlation, Score("mae", "mean absolute error", ".3g"))
EVENT_F1 = Measure(
    "f1", "event F1", ".3f", _event_f1, Score("false_alarms_per_minute", "false alarms a minute", ".2f")
)
MEASURES = BALANCED_ACCURACY, CORRELATION, EVENT_F1


def measure_of(targets: Targets) -> Measure:
    return CORRELATION if isinstance(targets, Ratings) else BALANCED_ACCURACY


def tally(targets: Targets, clips: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group of the ``clips``, its confusion matrix or the sums of its ratings."""
    if isinstance(targets, Ratings):
        return rating_sums(targets.truth[clips], predicted, groups)
    return confusions(targets.truth[clips], predicted, groups, len(targets.names))


def score_of(targets: Targets, clips: np.ndarray, predicted: np.ndarray) -> float:
    """Return the score of what was ``predicted`` for the ``clips``."""
    return float(measure_of(targets).of(tally(targets, clips, predicted, np.zeros(len(clips), int))[0]))
