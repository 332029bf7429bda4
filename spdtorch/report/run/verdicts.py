"""How the report sorts and judges the tested clips, whether they have labels or ratings."""

from typing import NamedTuple

import numpy as np

from spdtorch.estimators.targets import Ratings
from spdtorch.evaluation.results import Evaluation


class Verdicts(NamedTuple):
    """Clips are sorted into classes: their labels, or else the thirds of their first rating.

    Attributes:
        classes: Of every clip of the data set, as places in ``names``. The rest are for the tested clips.
        predicted, rivals: The class that won, and the one that it beat: the true one, or else the runner-up.
        mistakes: The misclassified clips, or for ratings all, the worst first.
        leads: ``(clips, 2)`` columns of the scores. A decision is explained by the first less the second, where
            -1 stands for a score of zero. For ratings the first is the one that was missed by most.
    """

    names: list[str]
    classes: np.ndarray
    predicted: np.ndarray
    rivals: np.ndarray
    mistakes: np.ndarray
    leads: np.ndarray


def verdicts(run: Evaluation) -> Verdicts:
    return _of_ratings(run) if isinstance(run.targets, Ratings) else _of_labels(run)


def _of_labels(run: Evaluation) -> Verdicts:
    truth, winners, clips = run.outcome.true, run.outcome.decided, np.arange(len(run.clips))
    others = run.scores.copy()
    others[clips, winners] = -np.inf
    rivals = np.where(np.isfinite(others[clips, truth]), truth, others.argmax(1))
    wrong = np.flatnonzero(truth != winners)
    behind = run.probabilities[wrong, truth[wrong]] - run.probabilities[wrong].max(1)
    mistakes = wrong[np.argsort(behind, kind="stable")]
    return Verdicts(run.labels, run.targets.classes, winners, rivals, mistakes, np.c_[winners, rivals])


def _of_ratings(run: Evaluation) -> Verdicts:
    values = run.targets.values
    # Each edge lies between two ratings, so that a scale of few points has a class on both sides of it.
    points = np.unique(values[:, 0])
    between = (points[:-1] + points[1:]) / 2
    below = np.sort(values[:, 0]).searchsorted(between) / len(values)
    edges = np.unique([between[np.abs(below - share).argmin()] for share in (1 / 3, 2 / 3)])
    words = ("low", "middle", "high") if len(edges) > 1 else ("low", "high")
    names = [f"{word} {run.labels[0]}" for word in words]
    classes, predicted = edges.searchsorted(values[:, 0]), edges.searchsorted(run.scores[:, 0])
    errors = np.abs(run.scores - run.truth) / values.std(0)
    leads = np.c_[errors.argmax(1), np.full(len(errors), -1)]
    return Verdicts(names, classes, predicted, predicted, np.argsort(-errors.max(1), kind="stable"), leads)
