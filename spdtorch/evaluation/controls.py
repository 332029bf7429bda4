"""What each nuisance scores alone: a property of the recordings that could give the labels away."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from spdtorch.estimators.fold import Fold
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.evaluation.measures import measure_of, tally
from spdtorch.evaluation.permutation import Parts
from spdtorch.evaluation.ratings import correlation, rating_sums
from spdtorch.motion import Prepared

TITLES = {
    "length": "clip length",
    "rate": "frame rate",
    "filled": "the share of filled samples",
    "size": "body size",
}
_BINS = 32
_FALSE_ALARMS = 0.01  # how often a nuisance that tells nothing is said to beat chance
# Posture changes the torso's size by a few percent, and is no nuisance. So sizes are rounded to steps of this ratio.
_SIZE_STEP = 1.05


class Control(NamedTuple):
    """A nuisance's value for each clip, and its score under the run's folds.

    ``text`` shows that score or, of several ratings, that of the one which the nuisance tells most of.
    """

    values: np.ndarray
    score: float
    beats_chance: bool
    text: str


def controls(
    prepared: Prepared, sizes: np.ndarray, targets: Targets, folds: Sequence[Fold], parts: Parts
) -> dict[str, Control]:
    """Score each nuisance of the clips, given the sizes of their bodies."""
    plans = map(prepared.plan, range(len(prepared)))
    filled = [np.diff(plan.fills[:, 1:]).sum() / (plan.survey.length * len(plan.indices)) for plan in plans]
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.log(sizes / np.median(sizes)) / np.log(_SIZE_STEP)
    # Labels may follow the length of the movement or, where still ends were dropped, that of the recording.
    lengths = [prepared.lengths] + ([] if prepared.cleaning.seconds else [prepared.untrimmed().lengths])
    forms = {
        "length": [frames / prepared.rates for frames in lengths],
        "rate": [prepared.rates.round(1)],
        "filled": [np.array(filled)],
        "size": [np.nan_to_num(steps, posinf=0, neginf=0).round()],
    }
    strength = attrgetter("beats_chance", "score")
    return {
        name: max((control(values, targets, folds, parts) for values in own), key=strength)
        for name, own in forms.items()
    }


def control(values: np.ndarray, targets: Targets, folds: Sequence[Fold], parts: Parts) -> Control:
    """Score a kernel regression from one nuisance to the targets."""
    tested, measure = np.concatenate([fold.test for fold in folds]), measure_of(targets)
    present = np.unique(targets.classes[tested])
    chance = measure.chance(len(present))
    if np.ptp(values) == 0:
        return Control(values, chance, False, measure.show(chance))
    predicted, together = targets.decide(_cross_predict(values, targets, folds)), np.zeros_like(tested)
    pooled = tally(targets, tested, predicted, together)[0]
    score = float(measure.of(pooled))
    text = measure.show(score)
    # The clips of a part count as one, since they are not independent.
    counts = np.bincount(targets.classes[parts.first[np.unique(parts.of_clip[tested])]])[present]
    if isinstance(targets, Ratings):
        # Folds differ in their mean rating, as those within subjects do, and that is not the nuisance's doing.
        means = _cross_predict(np.zeros_like(values), targets, folds)
        own = correlation(rating_sums(targets.values[tested] - means, predicted - means, together)[0])
        lead, error, tests = own.max(), 1 / np.sqrt(counts.sum()), len(own)
        if len(own) > 1:
            text = f"{measure.show(correlation(pooled)[own.argmax()])} for {targets.names[own.argmax()]}"
    else:
        lead, tests = score - chance, 1
        error = np.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
    return Control(values, score, bool(lead > error * ndtri(1 - _FALSE_ALARMS / tests)), text)


def _cross_predict(values: np.ndarray, targets: Targets, folds: Sequence[Fold]) -> np.ndarray:
    """Return the folds' test scores, end to end: class-balanced means of the training clips of like rank.

    Ranks need no scale and mind no outlier. They are binned, so that the time is linear in the clips.
    """
    ordered = np.sort(values)
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(values))
    bins, centres = (ranks * _BINS).astype(int), np.arange(_BINS) / _BINS
    table, scores = np.c_[targets.values, np.ones(len(values))], []
    for _, train, test in folds:
        classes, sums = targets.classes[train], np.zeros((_BINS, table.shape[1]))
        np.add.at(sums, bins[train], table[train] / np.bincount(classes)[classes, None])
        width = 0.3 * len(train) ** -0.2  # Silverman's rule, for values that are spread evenly
        smooth = (np.exp(-(((centres - centres[:, None]) / width) ** 2) / 2) + 1e-12) @ sums
        scores.append(smooth[bins[test], :-1] / smooth[bins[test], -1:])
    return np.concatenate(scores)
