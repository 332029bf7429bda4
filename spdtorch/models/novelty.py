"""Which takes are unlike anything trained on, and so get no label.

The tests read the frames, not a model's features, so they are the same for every model. Lengths are relative
to the body's size, and nothing depends on the lab's origin, axes or units.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from spdtorch.models.fold import Fold, evenly
from spdtorch.models.outliers import Spread
from spdtorch.motion.clean.torso import degenerate
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.runtime.errors import DataError

SHORT = "far shorter than the training clips"
NOISE = "noise, not movement"
STILL = "hardly moves"
MISSHAPEN = "the markers do not form the body that was trained on"

# How much of a clip, and of the training set, is looked at. This bounds the time and the saved model.
_FRAMES, _POSES, _PAIRS, _CLIPS = 64, 6, 1024, 2000
# Movement is what two frames this many seconds apart have in common; a sensor's noise they do not share.
_LAG = 1 / 15
# Movement must exceed what noise would show by chance by this many standard errors.
_SIGNIFICANCE = 4
# A take is too short, too still or too noisy at these fractions of a low quantile of the training clips.
_QUANTILE, _FRACTIONS = 0.02, (0.4, 0.4, 0.6)
# Less movement than this, in body sizes, is rounding.
_ROUNDING = 1e-6
# Markers that stray this far, in body sizes, hold no pose: they move or, if not coherently, are noise.
_LOUD = 0.04
# Distances between markers differ by about this fraction between people, however alike those trained on are.
_BUILD = 0.1
# The z-score beyond which a shape is an outlier, and the least distance at which it can be one.
_OUTLIER, _LEAST_LIMIT = 3.0, 2.0
_INNER_FOLDS = 4
# Seconds: a take this short shows too little, even beside a person's references of the same length.
_GLIMPSE = 0.6


@cache
def _pairs(markers: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all pairs of markers or, if too many, those closest in the list, which tend to be neighbours."""
    first, second = np.triu_indices(markers, 1)
    kept = np.argsort(second - first, kind="stable")[: max(_PAIRS, markers)]
    return first[kept], second[kept]


def _profile(frames: np.ndarray, rate: float) -> tuple[float, float, np.ndarray]:
    """Return one clip's movement, scatter and shape. See ``Profiles``."""
    lag = min(max(1, round(_LAG * rate)), len(frames) - 1)
    index, markers = evenly(len(frames) - lag, _FRAMES), frames.shape[1]
    poses = frames[np.stack([index, index + lag])].astype(np.float64, copy=False)
    if markers > 1:
        poses -= np.full((1, markers), 1 / markers) @ poses
    some = poses[0, evenly(len(index), _POSES)]
    inner = some @ some.mT
    squares, (first, second) = np.einsum("fii->fi", inner), _pairs(markers)
    size = np.sqrt(squares.mean()) or 1.0
    distances = np.sqrt(np.abs(squares[:, first] + squares[:, second] - 2 * inner[:, first, second]))
    shape = np.log(distances.mean(0) / size + _BUILD)

    poses = poses.reshape(2, len(index), -1)
    now, later = (poses - poses.mean(1, keepdims=True)) / size
    products = now * later
    shared = products.sum() - _SIGNIFICANCE * np.linalg.norm(products)
    samples = len(index) * markers
    return np.sqrt(max(shared, 0) / samples), np.linalg.norm(now) / np.sqrt(samples), shape


class Profiles(NamedTuple):
    """What the tests need to know of each clip.

    Attributes:
        durations: In seconds.
        scatters: The markers' RMS distance from their mean places about the body's centre, in body sizes.
        movements: The part of that which is not noise: the root of the positions' autocovariance.
        shapes: ``(clips, pairs)`` logs of the mean distances between markers, in body sizes.
        collapsed: Whether the torso starts as a point or a line, which gives no body frame.
    """

    durations: np.ndarray
    movements: np.ndarray
    scatters: np.ndarray
    shapes: np.ndarray
    collapsed: np.ndarray

    @classmethod
    def of(cls, clips: Clips, index: np.ndarray | None = None) -> Self:
        """Measure the clips at ``index``, or all."""
        index = np.arange(len(clips.clips)) if index is None else index
        movements, scatters = np.empty((2, len(index)))
        shapes = np.empty((len(index), len(_pairs(len(clips.layout.markers))[0])), np.float32)
        torso = list(clips.layout.torso)
        torsos = np.empty((len(index), len(torso), 3))
        for row, i in enumerate(index.tolist()):
            frames = clips.frames(i)
            movements[row], scatters[row], shapes[row] = _profile(frames, clips.rates[i])
            torsos[row] = frames[0, torso]
        collapsed = degenerate(clips.layout, torsos) if torso else np.zeros(len(index), bool)
        return cls(clips.lengths[index] / clips.rates[index], movements, scatters, shapes, collapsed)

    @property
    def coherences(self) -> np.ndarray:
        """The share of the scatter that is movement: near 1 for a body, and 0 for white noise."""
        return self.movements / np.maximum(self.scatters, _ROUNDING)

    def take(self, index: np.ndarray) -> "Profiles":
        return Profiles(*(values[index] for values in self))


def _shape_model(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return shapes.mean(0, np.float64), np.hypot(shapes.std(0, np.float64), _BUILD)


def _shape_distances(shapes: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the RMS z-score of each clip's distances between markers."""
    return np.linalg.norm((shapes - centre) / scale, axis=1) / np.sqrt(max(len(centre), 1))


@dataclass(frozen=True)
class Novelty:
    """The limits that a take must keep to be labelled. Their size does not grow with the training set."""

    least_duration: float
    least_movement: float
    least_coherence: float
    shape_centre: np.ndarray
    shape_scale: np.ndarray
    most_distance: float
    needs_torso: bool

    @classmethod
    def fit(cls, clips: Clips, subjects: np.ndarray) -> Self:
        """Find the limits from training clips, and the subject of each."""
        index = evenly(len(subjects), _CLIPS)
        return cls.from_profiles(Profiles.of(clips, index), subjects[index])

    @classmethod
    def from_profiles(cls, profiles: Profiles, subjects: np.ndarray) -> Self:
        shapes, people = profiles.shapes, np.unique(subjects, return_inverse=True)[1]
        groups = (people if people.any() else np.arange(len(people))) % _INNER_FOLDS
        # A new person is as far from the training set as a training subject is from the others.
        distances = [
            _shape_distances(shapes[groups == group], *_shape_model(shapes[groups != group]))
            for group in np.unique(groups)
        ]
        measures = [profiles.durations, profiles.movements, profiles.coherences]
        duration, movement, coherence = np.quantile(measures, _QUANTILE, 1) * _FRACTIONS
        most = max(_LEAST_LIMIT, Spread.of(np.concatenate(distances).clip(_ROUNDING)).limit(_OUTLIER))
        needs_torso = bool(profiles.collapsed.mean() < _QUANTILE)
        # Turning counts as movement, so without a cap a lab that walks in circles would find straight walks still.
        movement = min(movement, _LOUD) * (movement > _ROUNDING)
        return cls(duration, movement, coherence, *_shape_model(shapes), most, needs_torso)

    def check(self, markers: int) -> None:
        """Raise ``DataError`` unless these could be the limits for clips of so many markers."""
        limits = (
            self.least_duration,
            self.least_movement,
            self.least_coherence,
            self.most_distance,
            self.needs_torso,
        )
        if (
            any(np.ndim(limit) or limit < 0 for limit in limits)
            or not self.shape_centre.shape == self.shape_scale.shape == _pairs(markers)[0].shape
            or (self.shape_scale <= 0).any()
        ):
            raise DataError("its limits for unfamiliar takes do not suit its markers")

    def beside(self, references: Profiles) -> Self:
        """Return the limits for a person with these references.

        What a clip's length does to its features is subtracted with the references, so where a lab records
        shorter takes than those trained on, a take need only be about as long as the person's others.
        """
        usual = max(_GLIMPSE, _FRACTIONS[0] * float(np.median(references.durations)))
        return replace(self, least_duration=min(self.least_duration, usual))

    def reasons(self, profiles: Profiles) -> np.ndarray:
        """Return why each clip gets no label, or "" if it gets one."""
        distances = _shape_distances(profiles.shapes, self.shape_centre, self.shape_scale)
        tests = {
            SHORT: profiles.durations < self.least_duration,
            NOISE: (profiles.coherences < self.least_coherence) & (profiles.scatters > _LOUD),
            STILL: profiles.movements < self.least_movement,
            MISSHAPEN: (distances > self.most_distance) | (profiles.collapsed & self.needs_torso),
        }
        # As objects, each clip's reason costs a pointer and not a copy of the text.
        return np.select(list(tests.values()), [np.array(reason, object) for reason in tests], "")


def cross_reasons(clips: Clips, subjects: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return why a model trained in its fold would decline each clip; "" if it would not, or is untested."""
    profiles, reasons = Profiles.of(clips), np.full(len(subjects), "", object)
    for _, train, test in folds:
        index = train[evenly(len(train), _CLIPS)]
        novelty = Novelty.from_profiles(profiles.take(index), subjects[index])
        reasons[test] = novelty.reasons(profiles.take(test))
    return reasons


def own_reasons(clips: Clips, subjects: np.ndarray) -> np.ndarray:
    """Return why a model trained on all the clips would decline each of them."""
    everything = np.arange(len(subjects))
    return cross_reasons(clips, subjects, [Fold("all", everything, everything)])
