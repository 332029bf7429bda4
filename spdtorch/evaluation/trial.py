"""One labelling of the clips under a protocol's folds, each of which chooses its own candidate."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np
from torch import Tensor

from spdtorch.estimators.fold import Fold, inner_groups
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation.candidates import Candidate
from spdtorch.evaluation.measures import score_of
from spdtorch.recognition.folds import Judged
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.progress import progress

_INNER_FOLDS = 5


class Trial:
    """Scores the folds under each candidate offered. A fold keeps the best on its own training clips.

    Args:
        tuning: Whether there will be several candidates.
        calibrate: Without tuning, also keep each fold's calibration and declined clips in ``judged``, by its index.
    """

    def __init__(self, targets: Targets, tuning: bool, calibrate: bool = False) -> None:
        self.targets, self.tuning, self.calibrate = targets, tuning, calibrate
        self.judged: dict[int, Judged] = {}
        self._predicted, self._tested = np.zeros_like(targets.truth), np.zeros(len(targets), bool)
        self._best: dict[int, float] = {}

    @property
    def score(self) -> float:
        return score_of(self.targets, np.flatnonzero(self._tested), self._predicted[self._tested])

    def offer(self, candidate: Candidate, folds: Sequence[Fold]) -> dict[int, np.ndarray]:
        """Return the ``(test clips, names)`` scores of each fold that takes the candidate, by its index."""
        taken = {}
        for i, (scores, merit) in enumerate(progress(self._judge(candidate, folds), "folds", len(folds))):
            if merit > self._best.get(i, -np.inf) + 1e-12:  # the earlier candidate wins a tie
                self._best[i], taken[i] = merit, scores
                self._predicted[folds[i].test] = self.targets.decide(scores)
                self._tested[folds[i].test] = True
        return taken

    def _judge(self, candidate: Candidate, folds: Sequence[Fold]) -> Iterable[tuple[np.ndarray, float]]:
        """Return each fold's test scores and, when tuning, its score on left-out training clips."""
        if not self.tuning:
            return ((scores, 0.0) for scores in self._scores(candidate, folds))
        if isinstance(candidate.model, Ridge) and all(self.targets.can_teach(fold.train) for fold in folds):
            return self._judge_in_closed_form(candidate, folds)
        return self._judge_by_refitting(candidate, folds)

    def _merit(self, clips: np.ndarray, scores: np.ndarray) -> float:
        scored = ~np.isnan(scores).any(1)
        return score_of(self.targets, clips[scored], self.targets.decide(scores[scored]))

    def _judge_in_closed_form(
        self, candidate: Candidate, folds: Sequence[Fold]
    ) -> Iterator[tuple[np.ndarray, float]]:
        results = candidate.cross_validate(self.targets, folds)
        for fold, (scores, held_out) in zip(folds, results, strict=True):
            if held_out is None:  # a subclass that learns in its own way
                yield from self._judge_by_refitting(candidate, [fold])
            else:
                yield self._widen(scores, fold), self._merit(fold.train, self._widen(held_out, fold))

    def _judge_by_refitting(
        self, candidate: Candidate, folds: Sequence[Fold]
    ) -> Iterator[tuple[np.ndarray, float]]:
        inner = [inner_folds(fold, self.targets, candidate.rows.takes) for fold in folds]
        # In one call, so that the model shares its table of distances among them all.
        results = self._scores(
            candidate, [each for fold, own in zip(folds, inner, strict=True) for each in (fold, *own)]
        )
        for own in inner:
            scores, held_out = next(results), np.concatenate([next(results) for _ in own])
            yield scores, self._merit(np.concatenate([fold.test for fold in own]), held_out)

    def _scores(self, candidate: Candidate, folds: Sequence[Fold]) -> Iterator[np.ndarray]:
        if self.calibrate and not self.tuning:
            for i, judged in enumerate(candidate.cross_judge(self.targets, folds)):
                self.judged[i] = judged
                yield self._widen(judged.scores, folds[i])
            return
        # Shuffled labels or an inner fold may leave one class, or one rating, which is then always predicted.
        learns = [self.targets.can_teach(fold.train) for fold in folds]
        fitted_folds = list(compress(folds, learns))
        results = candidate.cross_validate(self.targets, fitted_folds) if fitted_folds else iter(())
        for fold, fitted in zip(folds, learns, strict=True):
            if fitted:
                yield self._widen(next(results).scores, fold)
            else:
                yield self.targets.values[fold.train[:1]].repeat(len(fold.test), 0)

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
