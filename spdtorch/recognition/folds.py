"""Each fold's scores as a saved model would give them: weighing re-centring, and declining unknown movements."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from spdtorch.estimators.base import Model, Tested
from spdtorch.estimators.calibration import fit_calibration, held_out_scores
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.recognition.balance import Balance
from spdtorch.recognition.familiarity import Familiarity, Sample, Verdicts, judge


class Judged(NamedTuple):
    """A fold's test scores; its temperature or margins; and flags of the test clips whose movement is unknown."""

    scores: torch.Tensor
    calibration: float | np.ndarray
    unknown: np.ndarray


def cross_validate(
    model: Model, rows: Rows, plain: Rows | None, targets: Targets, folds: Sequence[Fold]
) -> Iterator[Tested]:
    """Like ``model.cross_validate``. If the rows are re-centred, ``plain`` has them as they were."""
    if plain is None or isinstance(targets, Ratings):
        return model.cross_validate(rows, targets, folds)
    return (tested for tested, _ in _balanced(model, rows, plain, targets, folds))


def cross_judge(
    model: Model, rows: Rows, plain: Rows | None, targets: Targets, folds: Sequence[Fold]
) -> Iterator[Judged]:
    """Like ``cross_validate``, with what each fold's training clips alone say of its scores."""
    results: Iterator[tuple[Tested, np.ndarray]]
    if plain is None or isinstance(targets, Ratings):
        results = (
            (fit.tested, fit.judge(fit.fold.test).unknown) for fit in _fits(model, rows, targets, folds)
        )
    else:
        results = _balanced(model, rows, plain, targets, folds)
    for fold, ((scores, held_out), unknown) in zip(folds, results, strict=True):
        assert held_out is not None
        yield Judged(scores, fit_calibration(held_out, targets[fold.train]), unknown)


class _Fit(NamedTuple):
    """One fold's result. ``scores`` has those of every clip: held out, tested, or else NaN."""

    fold: Fold
    tested: Tested
    scores: np.ndarray
    judge: Callable[[np.ndarray], Verdicts]


def _fits(model: Model, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[_Fit]:
    sample, known = Sample.of(model, rows), dict[int, Familiarity | None]()
    refitted = held_out_scores(model, rows, targets, folds)  # which does nothing until it is asked
    for fold, (own, held_out) in zip(folds, model.cross_validate(rows, targets, folds), strict=True):
        held_out = next(refitted) if held_out is None else held_out
        scores = np.full((len(rows), own.shape[1]), np.nan)
        scores[fold.train], scores[fold.test] = held_out.numpy(force=True), own.numpy(force=True)
        # The folds of a team have the same held-out scores.
        team = hash(fold.train[np.isfinite(scores[fold.train, 0])].tobytes())
        if sample and team not in known:
            train = fold.train
            known[team] = Familiarity.fit(sample, train, targets[train], rows.takes[train], scores[train])
        yield _Fit(fold, Tested(own, held_out), scores, partial(judge, scores, sample, known.get(team)))


def _balanced(
    model: Model, rows: Rows, plain_rows: Rows, targets: Targets, folds: Sequence[Fold]
) -> Iterator[tuple[Tested, np.ndarray]]:
    fits = (_fits(model, own, targets, folds) for own in (rows, plain_rows))
    for centred, plain in zip(*fits, strict=True):
        _, train, test = centred.fold
        if not (balance := Balance.fit(centred.scores[train], plain.scores[train], targets[train])):
            yield centred.tested, centred.judge(test).unknown
            continue
        shares, scored = np.empty(len(test)), np.isfinite(centred.scores + plain.scores).all(1)
        for subject in np.unique(targets.subjects[test]):
            # Where a subject is also trained on, those clips were part of their mean too.
            own = np.flatnonzero((targets.subjects == subject) & scored)
            share = balance.share(centred.scores[own], plain.judge(own), len(own))
            shares[targets.subjects[test] == subject] = share
        scores, unknown, _ = balance.blend(centred.judge(test), plain.judge(test), shares)
        yield centred.tested._replace(scores=torch.from_numpy(scores)), unknown
