"""Telling a movement of a kind that was never trained on from a new person's way of making a known one.

There are two signs of it. A ridge gives a known movement the score 1 for its label and 0 for the others, and an
unknown one misses that ideal. It is also far from the mean of the label that it would get. Both are judged against
training subjects who were left out.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from spdtorch.estimators.base import Model
from spdtorch.estimators.fold import evenly, inner_groups
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.recognition.mirroring import sampled_parts
from spdtorch.runtime.errors import DataError

# Distances need only a sample: so many features of each view, and clips in all and of each label.
_COLUMNS, _CLIPS, _CLIPS_A_LABEL = 384, 600, 30
_INNER_FOLDS = 8
# The weights of the two signs. The distance counts less, because a new person's own style adds to it.
_WEIGHTS = np.array([2, 1]) / 3
# The share of left-out subjects' clips that keep their label.
_KEPT = 0.935
# Few clips give a poor limit, so it is raised by this many over their number.
_CAUTION = 10
# What is usual for a label is drawn towards what is usual for all, as if by this many more clips.
_PRIOR_CLIPS = 12
# At this many standard deviations, the distance alone makes a movement unknown.
_FAR = 2.75
# Scores that miss the ideal by less than this, in their sum of squares, are all about as good.
_LEAST_MISS = 0.05
# Clips that are all alike, such as generated ones, must not make a tenth's difference look large.
_LEAST_SPREAD = 0.1


class Sample(NamedTuple):
    """Some features of each clip, which mirroring does not change; each one's view; and each view's weight."""

    values: np.ndarray
    views: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, model: Model, rows: Rows) -> Self | None:
        """Sample the rows, if the model is a ridge. Other models' scores say too little of an unknown movement."""
        if not isinstance(model, Ridge):
            return None
        views = model.views(rows.width)
        values, owners = sampled_parts(rows, views, _COLUMNS)
        odd = values[:, len(owners) :]
        np.abs(odd, out=odd)
        weights = np.array([view.weights[0] for view in views])
        return cls(values, np.tile(owners, 2), weights)


class Verdicts(NamedTuple):
    """Clips' scores; flags of those whose movement is unknown; and how far each is out of its label's reach."""

    scores: np.ndarray
    unknown: np.ndarray
    beyond: np.ndarray


@dataclass(frozen=True)
class Familiarity:
    """The labels' means, and the limits for a known movement. A model of ratings has one label.

    Attributes:
        scales, means: Each feature's factor, and the ``(labels, features)`` means after it.
        usual, spreads: The ``(labels, 2)`` means and the two standard deviations of left-out subjects' signs.
        limit, reach: The most for the weighted z-scores of both signs, and for the distance alone.
    """

    scales: np.ndarray
    means: np.ndarray
    usual: np.ndarray
    spreads: np.ndarray
    limit: float
    reach: float

    @classmethod
    def fit(
        cls, sample: Sample, train: np.ndarray, targets: Targets, takes: np.ndarray, held_out: np.ndarray
    ) -> Self | None:
        """Fit to the clips at ``train``, which have these targets, takes and scores. None if none was left out."""
        count = 1 if isinstance(targets, Ratings) else len(targets.names)
        scored = np.flatnonzero(np.isfinite(held_out).all(1))
        if len(scored) < 2:
            return None
        scored = scored[evenly(len(scored), max(_CLIPS, _CLIPS_A_LABEL * count))]
        values, classes, scores = sample.values[train[scored]], targets.classes[scored], held_out[scored]
        variances = np.bincount(sample.views, values.var(0), len(sample.weights))
        scales = np.sqrt(sample.weights / np.where(variances > 1e-12, variances, np.inf))[sample.views]
        values, members = values * scales, np.eye(count)[classes]
        groups = inner_groups(classes, targets.subjects[scored], takes[scored]) % _INNER_FOLDS

        def means(members: np.ndarray) -> np.ndarray:
            """A label without clips gets the mean of all."""
            shares = members + 1e-9 * members.any(1, keepdims=True)
            return shares.T @ values / shares.sum(0).clip(1e-12)[:, None]

        signs = np.empty((len(scored), 2))
        for own in (groups == group for group in np.unique(groups)):
            signs[own] = _signs(values[own], means(members * ~own[:, None]), scores[own])
        chosen = np.eye(count)[_labels(scores, count)]
        usual = (chosen.T @ signs + _PRIOR_CLIPS * signs.mean(0)) / (chosen.sum(0)[:, None] + _PRIOR_CLIPS)
        excesses, distances = signs - chosen @ usual, signs[:, 1]
        spreads = excesses.std(0).clip(_LEAST_SPREAD)
        limit = max(1, np.quantile(excesses / spreads @ _WEIGHTS, _KEPT)) * (1 + _CAUTION / len(scored))
        reach = distances.mean() + _FAR * max(distances.std(), _LEAST_SPREAD)
        return cls(scales, means(members), usual, spreads, float(limit), float(reach))

    def check(self, labels: int, width: int) -> None:
        shapes = [np.shape(value) for value in vars(self).values()]
        if shapes != [(width,), (labels, width), (labels, 2), (2,), (), ()] or not (self.spreads > 0).all():
            raise DataError("its limits for unknown movements do not suit its labels")


def judge(
    scores: np.ndarray, sample: Sample | None, familiarity: Familiarity | None, index: np.ndarray | slice
) -> Verdicts:
    """Judge the clips at ``index``. To a model without ``familiarity``, every movement is known."""
    scores = scores[index]
    if not (sample and familiarity):
        return Verdicts(scores, np.zeros(len(scores), bool), np.zeros(len(scores)))
    signs = _signs(sample.values[index] * familiarity.scales, familiarity.means, scores)
    excesses = signs - familiarity.usual[_labels(scores, len(familiarity.means))]
    is_unusual = excesses / familiarity.spreads @ _WEIGHTS > familiarity.limit
    beyond = signs[:, 1] - familiarity.reach
    return Verdicts(scores, is_unusual | (beyond > 0), beyond)


def _labels(scores: np.ndarray, count: int) -> np.ndarray:
    return scores.argmax(1) if count > 1 else np.zeros(len(scores), int)


def _signs(values: np.ndarray, means: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return ``(clips, 2)`` logs of squared distances: of the scores from the ideal, and of the clip from the mean."""
    labels = _labels(scores, len(means))
    misses = scores - np.eye(len(means))[labels] if len(means) > 1 else np.zeros_like(scores)
    squares = [np.einsum("ij,ij->i", offsets, offsets) for offsets in (misses, values - means[labels])]
    return np.log(np.column_stack(squares) + np.array([_LEAST_MISS, 1e-9]))
