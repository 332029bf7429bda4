"""From scores to probabilities, by temperature scaling (Guo et al., 2017) on left-out training subjects.

The probabilities are ``softmax(scores / temperature)``. One number is all that a few subjects can support, and it
never changes which label wins. A rating gets a prediction interval from the same left-out subjects.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import softmax, stdtrit
from torch import Tensor

from spdtorch.estimators.fold import Fold, evenly, inner_groups
from spdtorch.estimators.learner import Learner
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings, Targets

# A model that must be refitted leaves out this many parts of its training clips in turn.
_PARTS = 3
# One number needs few clips: at most this many are scored in a part, and this many in all are used.
_SCORED, _USED = 128, 1024
# The range of the temperature, in units of the scores' spread.
_COLDEST, _HOTTEST = 1e-3, 1e2
_BINS = 10
COVERAGE = 0.95


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return the probabilities of ``(clips, classes)`` scores. A score of minus infinity gets 0.

    Under an infinite temperature the classes are all but equally likely, and still in the scores' order.

    >>> probabilities(np.log([[1.0, 9.0]]), temperature=2).round(2).tolist()
    [[0.25, 0.75]]
    """
    behind = scores - scores.max(1, keepdims=True).astype(np.float64)
    if np.isfinite(temperature):
        return softmax(behind / temperature, 1)
    spread = -behind.min(1, keepdims=True, where=np.isfinite(behind), initial=0)
    return softmax(behind / (_HOTTEST * np.where(spread > 0, spread, 1)), 1)


def fit_temperature(held_out: Tensor, targets: Targets) -> float:
    """Return the temperature at which the winners of held-out scores are as probable as they are often right.

    Unlike maximum likelihood, this is not swayed by a few clips that are badly wrong. Clips without a finite
    score for their true class are ignored. If none is left, the temperature is infinite.
    """
    given, classes = held_out.numpy(force=True), targets.classes
    usable = np.flatnonzero(np.isfinite(given[np.arange(len(classes)), classes]))
    usable = usable[evenly(len(usable), _USED)]
    scores = np.where(np.isfinite(given[usable]), given[usable], -np.inf).astype(np.float64)
    behind = scores - scores.max(1, keepdims=True)
    gaps = -behind[np.isfinite(behind) & (behind < 0)]
    if not len(gaps):
        return np.inf
    # Laplace's rule of succession: a few clips that are all labelled right must not lead to certainty.
    right = (scores.argmax(1) == classes[usable]).sum()
    accuracy = (right + 1) / (len(usable) + scores.shape[1])

    def excess(log_temperature: float) -> float:
        """The winners' mean probability, which falls as the temperature rises, less the accuracy."""
        return float(np.mean(1 / np.exp(behind / np.exp(log_temperature)).sum(1)) - accuracy)

    low, high = np.log(gaps.mean() * np.array([_COLDEST, _HOTTEST]))
    if excess(low) <= 0:
        return float(np.exp(low))
    return float(np.exp(high if excess(high) >= 0 else brentq(excess, low, high, xtol=1e-10)))


def fit_margins(held_out: Tensor, ratings: Targets) -> np.ndarray:
    """Return the half-width of each rating's prediction interval: a conformal quantile of the held-out errors.

    Too few errors for that quantile are taken to be normal. With none, the ratings' own spread stands in.
    """
    errors = np.abs(held_out.numpy(force=True) - ratings.values)
    errors = errors[np.isfinite(errors).all(1)]
    if not len(errors):
        errors = ratings.values - ratings.values.mean(0)
    if (rank := math.ceil(COVERAGE * (len(errors) + 1))) <= len(errors):
        return np.sort(np.abs(errors), 0)[rank - 1]
    # A subject's errors are alike, so their spread is known only as well as there are subjects.
    freedom = ratings.subjects.max() + 1 if ratings.subjects.any() else len(errors)
    return stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(np.square(errors).mean(0))


def fit_calibration(held_out: Tensor, targets: Targets) -> float | np.ndarray:
    """Return the temperature of labels, or the margins of ratings."""
    fit = fit_margins if isinstance(targets, Ratings) else fit_temperature
    return fit(held_out, targets)


class Temperature:
    """A temperature, or the work that will find it when first asked, so that only who wants probabilities waits.

    Until then the work holds the training rows. Pickling does it, so a pickle never carries them.
    """

    def __init__(self, source: float | Callable[[], float] | None) -> None:
        self._source = source

    def get(self) -> float | None:
        source = self._source
        self._source = value = source() if callable(source) else source
        return value

    def __reduce__(self) -> tuple[type, tuple[float | None]]:
        return Temperature, (self.get(),)


def reliability(probabilities: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort clips into equal bins of their top probability. Return each used bin's clips, mean of it and accuracy."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == classes
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    _, bins, clips = np.unique(bins, return_inverse=True, return_counts=True)
    return clips, np.bincount(bins, confidence) / clips, np.bincount(bins, right) / clips


def calibration_error(probabilities: np.ndarray, classes: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy in those bins.

    >>> round(calibration_error(np.array([[0.9, 0.1], [0.9, 0.1]]), np.array([0, 1])), 2)
    0.4
    """
    clips, confidence, accuracy = reliability(probabilities, classes)
    return float(np.average(np.abs(accuracy - confidence), weights=clips))


def _inner_splits(
    fold: Fold, targets: Targets, takes: np.ndarray, shared: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the clips to refit on and the clips to score, all from the fold's training clips."""
    train, classes, subjects = fold.train, targets.classes, targets.subjects
    groups = inner_groups(classes[train], subjects[train], takes[train])
    parts, teams = groups % _PARTS, subjects % (_PARTS + 1)
    by_subject = np.array_equal(groups, np.unique(subjects[train], return_inverse=True)[1])
    if shared and by_subject and len(tested := np.unique(teams[fold.test])) == 1:
        # With the test subject's whole team set aside, every refit is on two teams of four. So six refits
        # serve a leave-one-subject-out run of any size.
        others = train[teams[train] != tested]
        if len(np.unique(teams[others])) > 1:
            train, parts = others, teams[others]
    for part in np.unique(parts):
        rest, own = train[parts != part], train[parts == part]
        if targets.can_teach(rest):
            yield rest, own[evenly(len(own), _SCORED)]


def held_out_scores(model: Learner, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tensor]:
    """Yield each fold's ``(training clips, classes)`` scores from refits that left the clips' subjects out.

    No refit that a fold uses sees its test clips. Clips that are not scored, and classes that a refit lacks,
    get NaN.
    """
    refits: dict[bytes, Fold] = {}
    needs: list[list[tuple[bytes, np.ndarray]]] = [[] for _ in folds]
    for fold, needed in zip(folds, needs, strict=True):
        for train, scored in _inner_splits(fold, targets, rows.takes, shared=len(folds) > 2):
            key = train.tobytes()
            also_scored = refits[key].test if key in refits else scored
            refits[key] = Fold("inner", train, np.union1d(scored, also_scored))
            needed.append((key, scored))
    results = _refit(model, rows, targets, refits, max(len(fold.train) for fold in folds)) if refits else {}
    for fold, needed in zip(folds, needs, strict=True):
        table = np.full((len(rows), len(targets.names)), np.nan)
        for key, scored in needed:
            _, train, test = refits[key]
            table[np.ix_(scored, targets.columns(train))] = results[key][test.searchsorted(scored)]
        yield torch.from_numpy(table[np.ix_(fold.train, targets.columns(fold.train))])


def _refit(
    model: Learner, rows: Rows, targets: Targets, refits: dict[bytes, Fold], whole: int
) -> dict[bytes, np.ndarray]:
    """Return the scores of each of the ``refits``, which stand in for a fit to ``whole`` clips."""
    fewest = min(len(fold.train) for fold in refits.values())
    try:
        tested = model.for_part(fewest, whole).cross_validate(rows, targets, list(refits.values()))
        return {key: scores.numpy(force=True) for key, (scores, _) in zip(refits, tested, strict=True)}
    except Exception as error:
        error.add_note(f"The model was being fitted again, to as few as {fewest} clips, to calibrate it.")
        raise
