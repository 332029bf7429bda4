"""Which takes are unlike anything trained on, and so get no label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spdtorch.estimators.fold import Fold, evenly
from spdtorch.estimators.outliers import Spread
from spdtorch.recognition.profiles import BUILD, ROUNDING, Profiles, marker_pairs
from spdtorch.runtime.errors import DataError

SHORT = "far shorter than the training clips"
LONG = "far longer than the training clips"
NOISE = "noise, not movement"
STILL = "hardly moves"
MISSHAPEN = "the markers do not form the body that was trained on"
UNKNOWN = "a movement unlike those trained on"
MISSING = "it lacks markers that the model relies on"

# At most this many training clips set the limits.
_CLIPS = 2000
# A take is too short, too still or too noisy at these fractions of a low quantile of the training clips.
_QUANTILE, _FRACTIONS = 0.02, (0.4, 0.4, 0.6)
# It is too long at this many times a high quantile.
_TOO_LONG = 3
# Among one person's few references, only a take under this fraction of their median is.
_FRACTION_OF_OWN = 0.1
# Markers that stray this far, in body sizes, hold no pose: they move or, if not coherently, are noise.
_LOUD = 0.04
# The z-score beyond which a shape is an outlier, and the least distance at which it can be one.
_OUTLIER, _LEAST_LIMIT = 3.0, 2.0
_INNER_FOLDS = 4
# Seconds: a take this short shows too little, even beside a person's references of the same length.
_GLIMPSE = 0.6


def _shape_distances(shapes: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the RMS z-score of each clip's distances between markers."""
    return np.linalg.norm((shapes - centre) / scale, axis=1) / np.sqrt(max(len(centre), 1))


def _shape_model(shapes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the shapes' centre and scale, and each one's distance under those of the other groups.

    It is done by matrix products, because an evaluation repeats it for each fold.
    """
    centre = shapes.mean(0, np.float64)
    offsets = shapes - centre
    squares, others = offsets**2, groups != np.arange(groups.max() + 1)[:, None]
    shares = others / others.sum(1, keepdims=True)
    means = shares @ offsets
    precisions = 1 / (shares @ squares - means**2 + BUILD**2)
    sums = squares @ precisions.T - 2 * offsets @ (means * precisions).T + (means**2 * precisions).sum(1)
    distances = np.sqrt(sums[np.arange(len(groups)), groups].clip(0) / max(len(centre), 1))
    return centre, np.sqrt(squares.mean(0) + BUILD**2), distances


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
    most_duration: float = np.inf
    usual_duration: float = 0.0

    def __post_init__(self) -> None:
        if not self.usual_duration:  # a model of format 3 knows only its shortest clips
            object.__setattr__(self, "usual_duration", self.least_duration / _FRACTIONS[0])

    @classmethod
    def fit(cls, profiles: Profiles, subjects: np.ndarray, train: np.ndarray | None = None) -> Self:
        """Find the limits from the clips at ``train``, or from all, given each clip's profile and subject."""
        train = np.arange(len(subjects)) if train is None else train
        index = train[evenly(len(train), _CLIPS)]
        profiles = profiles.take(index)
        people = np.unique(subjects[index], return_inverse=True)[1]
        groups = (people if people.any() else np.arange(len(people))) % _INNER_FOLDS
        # A new person is as far from the training set as a training subject is from the others.
        centre, scale, distances = _shape_model(profiles.shapes, groups)
        measures = [profiles.durations, profiles.movements, profiles.coherences]
        duration, movement, coherence = np.quantile(measures, _QUANTILE, 1) * _FRACTIONS
        most = max(_LEAST_LIMIT, Spread.of(distances.clip(ROUNDING)).limit(_OUTLIER))
        needs_torso = bool(profiles.collapsed.mean() < _QUANTILE)
        # Turning counts as movement, so without a cap a lab that walks in circles would find straight walks still.
        movement = min(movement, _LOUD) if movement > ROUNDING else 0.0
        usual, long = np.quantile(profiles.durations, [0.5, 1 - _QUANTILE])
        return cls(duration, movement, coherence, centre, scale, most, needs_torso, _TOO_LONG * long, usual)

    def check(self, markers: int) -> None:
        """Raise ``DataError`` unless these could be the limits for clips of so many markers."""
        limits = [value for name, value in vars(self).items() if not name.startswith("shape_")]
        if (
            any(np.ndim(limit) or limit < 0 for limit in limits)
            or not self.shape_centre.shape == self.shape_scale.shape == marker_pairs(markers)[0].shape
            or (self.shape_scale <= 0).any()
        ):
            raise DataError("its limits for unfamiliar takes do not suit its markers")

    def beside(self, references: Profiles) -> Self:
        """Return the limits for a person with these references.

        What a clip's length does to its features is subtracted with the references, so where a lab records
        shorter or longer takes than those trained on, a take need only be about as long as the person's others.
        """
        usual = float(np.median(references.durations))
        least = min(self.least_duration, max(_GLIMPSE, _FRACTIONS[0] * usual))
        return replace(self, least_duration=least, most_duration=max(self.most_duration, _TOO_LONG * usual))

    def reasons(self, profiles: Profiles) -> np.ndarray:
        """Return why each clip gets no label, or "" if it gets one."""
        distances = _shape_distances(profiles.shapes, self.shape_centre, self.shape_scale)
        tests = {
            SHORT: profiles.durations < self.least_duration,
            NOISE: (profiles.coherences < self.least_coherence) & (profiles.scatters > _LOUD),
            STILL: profiles.movements < self.least_movement,
            MISSHAPEN: (distances > self.most_distance) | (profiles.collapsed & self.needs_torso),
            LONG: profiles.durations > self.most_duration,
        }
        # As objects, each clip's reason costs a pointer and not a copy of the text.
        return np.select(list(tests.values()), [np.array(reason, object) for reason in tests], "")


def cross_reasons(profiles: Profiles, subjects: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return why a model trained in its fold would decline each clip; "" if it would not, or is untested."""
    reasons = np.full(len(subjects), "", object)
    for _, train, test in folds:
        reasons[test] = Novelty.fit(profiles, subjects, train).reasons(profiles.take(test))
    return reasons


def is_sound(references: Profiles) -> np.ndarray:
    """Say which of one person's references pass the same tests, with limits from their own medians.

    Nobody else's clips play a part, so a person is centred alike in every fold, and by no test subject's clips.
    """
    measures = [references.durations, references.movements, references.coherences]
    duration, movement, coherence = _FRACTION_OF_OWN * np.median(measures, 1)
    centre = np.median(references.shapes, 0)
    scale = np.hypot(np.median(np.abs(references.shapes - centre), 0), BUILD)
    needs_torso = bool(references.collapsed.mean() <= 0.5)
    limits = Novelty(duration, min(movement, _LOUD), coherence, centre, scale, _OUTLIER, needs_torso)
    return limits.reasons(references) == ""
