"""One labelling of the clips under a protocol's folds, each of which chooses its own candidate."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.fold import Fold, inner_groups
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.scores import balanced_accuracy_of
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.progress import progress

_INNER_FOLDS = 5


class Trial:
    """Scores the folds under each candidate offered. A fold keeps the best on its own training clips.

    Args:
        tuning: Whether there will be several candidates.
        calibrate: Without tuning, also keep each fold's temperature in ``temperatures``, by the fold's index.
    """

    def __init__(self, targets: Targets, tuning: bool, calibrate: bool = False) -> None:
        self.targets, self.tuning, self.calibrate = targets, tuning, calibrate
        self.temperatures: dict[int, float] = {}
        self._predicted = np.full(len(targets), -1, np.int32)
        self._best: dict[int, float] = {}

    @property
    def balanced_accuracy(self) -> float:
        tested = self._predicted >= 0
        return balanced_accuracy_of(self.targets.classes[tested], self._predicted[tested])

    def offer(self, candidate: Candidate, folds: Sequence[Fold]) -> dict[int, np.ndarray]:
        """Return the ``(test clips, classes)`` scores of each fold that takes the candidate, by its index."""
        taken = {}
        for i, (scores, merit) in enumerate(progress(self._judge(candidate, folds), "folds", len(folds))):
            if merit > self._best.get(i, -1) + 1e-12:  # the earlier candidate wins a tie
                self._best[i], taken[i] = merit, scores
                self._predicted[folds[i].test] = scores.argmax(1)
        return taken

    def _judge(self, candidate: Candidate, folds: Sequence[Fold]) -> Iterable[tuple[np.ndarray, float]]:
        """Return each fold's test scores and, when tuning, its balanced accuracy on left-out training clips."""
        if not self.tuning:
            return ((scores, 0.0) for scores in self._scores(candidate, folds))
        if isinstance(candidate.model, Ridge) and all(map(self._can_learn, folds)):
            return self._judge_in_closed_form(candidate, folds)
        return self._judge_by_refitting(candidate, folds)

    def _judge_in_closed_form(
        self, candidate: Candidate, folds: Sequence[Fold]
    ) -> Iterator[tuple[np.ndarray, float]]:
        results = candidate.model.cross_validate(candidate.rows, self.targets, folds)
        for fold, (scores, held_out) in zip(folds, results, strict=True):
            if held_out is None:  # a subclass that learns in its own way
                yield from self._judge_by_refitting(candidate, [fold])
                continue
            wide = self._widen(held_out, fold)
            scored = ~np.isnan(wide).any(1)
            truth = self.targets.classes[fold.train[scored]]
            yield self._widen(scores, fold), balanced_accuracy_of(truth, wide[scored].argmax(1))

    def _judge_by_refitting(
        self, candidate: Candidate, folds: Sequence[Fold]
    ) -> Iterator[tuple[np.ndarray, float]]:
        inner = [inner_folds(fold, self.targets, candidate.rows.takes) for fold in folds]
        # In one call, so that the model shares its table of distances among them all.
        results = self._scores(
            candidate, [each for fold, own in zip(folds, inner, strict=True) for each in (fold, *own)]
        )
        for own in inner:
            scores = next(results)
            predicted = np.concatenate([next(results).argmax(1) for _ in own])
            left_out = np.concatenate([fold.test for fold in own])
            yield scores, balanced_accuracy_of(self.targets.classes[left_out], predicted)

    def _scores(self, candidate: Candidate, folds: Sequence[Fold]) -> Iterator[np.ndarray]:
        model, job = candidate.model, (candidate.rows, self.targets)
        if self.calibrate and not self.tuning:
            for i, (scores, self.temperatures[i]) in enumerate(model.cross_calibrated(*job, folds)):
                yield self._widen(scores, folds[i])
            return
        # Shuffled labels or an inner fold may leave one class to train on, which is then always predicted.
        learns = list(map(self._can_learn, folds))
        results = iter(model.cross_validate(*job, list(compress(folds, learns))) if any(learns) else ())
        for fold, fitted in zip(folds, learns, strict=True):
            yield self._widen(next(results).scores if fitted else torch.zeros(len(fold.test), 1), fold)

    def _can_learn(self, fold: Fold) -> bool:
        return bool(np.ptp(self.targets.classes[fold.train]))

    def _widen(self, scores: Tensor, fold: Fold) -> np.ndarray:
        """Add a column of minus infinity for each class that the fold does not train on."""
        wide = np.full((len(scores), len(self.targets.names)), -np.inf)
        wide[:, self.targets.columns(fold.train)] = scores.numpy(force=True)
        return wide


def inner_folds(fold: Fold, targets: Targets, takes: np.ndarray) -> list[Fold]:
    """Split a fold's training clips by whole subjects, or by whole takes where no class has two subjects."""
    train = fold.train
    parts = inner_groups(targets.classes[train], targets.subjects[train], takes[train]) % _INNER_FOLDS
    if not parts.any():
        raise DataError(f"tuning leaves out whole takes, but fold {fold.name!r} trains on one: add takes")
    return [Fold(fold.name, train[parts != part], train[parts == part]) for part in np.unique(parts)]
