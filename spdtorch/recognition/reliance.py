"""Whether a model's labels can be trusted when markers that a take lacks are estimated from the others.

Each marker in turn is estimated in a few training clips, to see how far that shifts the scores. A shift is
tolerable if it would change few of the labels that left-out training subjects get.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from spdtorch.estimators.fold import evenly
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.descriptor.parts import Parts
from spdtorch.motion.mend.estimates import errors, estimating, marker_covariance
from spdtorch.runtime.errors import DataError

# The share of labels that may change.
_CHANGED = 0.1
# A rating may shift by this share of its typical error.
_SHARE_OF_ERROR = 1 / 3
# What a fit spends on it: so many descriptors in all, of so many seconds; and so many clips' poses.
_DESCRIPTORS, _LEAST_CLIPS, _SECONDS = 320, 2, 5
_POSED_CLIPS, _POSES = 200, 16


@dataclass(frozen=True)
class Reliance:
    """The markers' ``covariance``, and the shift of the scores without each, in units of the tolerable one."""

    covariance: np.ndarray
    shifts: np.ndarray

    @classmethod
    def fit(
        cls, clips: Clips, targets: Targets, held_out: np.ndarray, score: Callable[[Clips], np.ndarray]
    ) -> Self:
        """Measure a model that gives ``score``, and gave the training ``clips`` these ``held_out`` scores."""
        posed = (clips.frames(i) for i in evenly(len(targets), _POSED_CLIPS).tolist())
        covariance = marker_covariance(frames[evenly(len(frames), _POSES)] for frames in posed)
        scored = np.isfinite(held_out).all(1)
        markers, held_out = len(covariance), held_out[scored]
        if not len(held_out):
            return cls(covariance, np.full(markers, np.inf))
        by_label = np.argsort(targets.classes, kind="stable")
        index = by_label[evenly(len(by_label), max(_DESCRIPTORS // markers, _LEAST_CLIPS))].tolist()
        maps = [np.eye(markers)] + [_without(covariance, marker) for marker in range(markers)]
        whole, *others = score(_Estimated(clips, index, maps)).reshape(len(maps), len(index), -1)
        if isinstance(targets, Ratings):
            usual = np.sqrt(np.mean((held_out - targets.values[scored]) ** 2, 0)) + 1e-12
            shifts = np.sqrt(np.mean((others - whole) ** 2, 1)) / (_SHARE_OF_ERROR * usual)
            return cls(covariance, shifts.max(1))
        best = whole.argmax(1)
        changes = np.array([_leads(scores, best) for scores in others]) - _leads(whole, best)
        tolerable = _tolerance(_leads(held_out, held_out.argmax(1)))
        return cls(covariance, np.sqrt(np.mean(changes**2, 1)) / tolerable)

    def trusts(self, missing: Sequence[int]) -> bool:
        """Say whether a take without the markers at these indices can be labelled."""
        everyone = np.arange(len(self.shifts))
        # A marker is estimated worse, and so shifts the scores further, if its neighbours are missing too.
        together = errors(self.covariance, np.delete(everyone, missing))
        alone = [errors(self.covariance, np.delete(everyone, marker))[marker] for marker in missing]
        return bool(np.sum(self.shifts[list(missing)] * together[list(missing)] / alone) <= 1)

    def check(self, markers: int) -> None:
        shapes = self.covariance.shape, self.shifts.shape
        if shapes != ((markers, markers), (markers,)) or not (np.abs(self.covariance) <= markers).all():
            raise DataError("its estimates of missing markers do not suit its markers")


def _without(covariance: np.ndarray, marker: int) -> np.ndarray:
    """Return the square matrix that replaces one marker by its estimate."""
    return np.insert(estimating(covariance, np.delete(range(len(covariance)), marker)), marker, 0, axis=1)


def _leads(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return how far each row's score for its label is ahead of its others."""
    own = np.arange(scores.shape[1]) == labels[:, None]
    return scores[own] - np.where(own, -np.inf, scores).max(1)


def _tolerance(leads: np.ndarray) -> float:
    """Return the size of normal shifts that would undo the tolerated share of these leads."""
    sizes = np.geomspace(1e-3, 1, 100)
    return float(np.interp(_CHANGED, ndtr(-leads[:, None] / sizes).mean(0), sizes))


class _Estimated(Parts):
    """The first seconds of the clips at ``index``, under each of some ``maps`` of their markers."""

    def __init__(self, clips: Clips, index: list[int], maps: list[np.ndarray]) -> None:
        spans = [(i, 0, min(clips.lengths[i], max(2, round(_SECONDS * clips.rates[i])))) for i in index]
        super().__init__(clips, spans * len(maps))
        self._frames, self._maps = [Parts.frames(self, place) for place in range(len(index))], maps

    def frames(self, index: int) -> np.ndarray:
        which, place = divmod(index, len(self._frames))
        return self._maps[which] @ self._frames[place]
