"""The measures by which a take is judged unlike the training clips.

They read the frames, not a model's features, so they are the same for every model. Lengths are relative to the
body's size, and nothing depends on the lab's origin, axes or units.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from spdtorch.estimators.fold import evenly
from spdtorch.motion.body.torso import degenerate
from spdtorch.motion.body.units import sizes_of
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.runtime.cache import Cache, code_version, key

# Less movement than this, in body sizes, is rounding.
ROUNDING = 1e-6
# Distances between markers differ by about this fraction between people, however alike those trained on are.
BUILD = 0.1
# How much of a clip is looked at. This bounds the time and the saved model.
_FRAMES, _POSES, _PAIRS = 64, 6, 1024
# Movement is what two frames this many seconds apart have in common; a sensor's noise they do not share.
_LAG = 1 / 15
# Movement must exceed what noise would show by chance by this many standard errors.
_SIGNIFICANCE = 4
# The code that cached profiles depend on.
_CODE = ("spdtorch.io", "spdtorch.motion", "spdtorch.synthetic", "spdtorch.recognition", "numpy", "scipy")


@cache
def marker_pairs(markers: int) -> tuple[np.ndarray, np.ndarray]:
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
    squares, (first, second) = np.einsum("fii->fi", inner), marker_pairs(markers)
    size = np.sqrt(squares.mean()) or 1.0
    distances = np.sqrt(np.abs(squares[:, first] + squares[:, second] - 2 * inner[:, first, second]))
    shape = np.log(distances.mean(0) / size + BUILD)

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
        sizes: The body's size in the first frame, in the layout's units.
    """

    durations: np.ndarray
    movements: np.ndarray
    scatters: np.ndarray
    shapes: np.ndarray
    collapsed: np.ndarray
    sizes: np.ndarray

    @property
    def coherences(self) -> np.ndarray:
        """The share of the scatter that is movement: near 1 for a body, and 0 for white noise."""
        return self.movements / np.maximum(self.scatters, ROUNDING)

    def take(self, index: np.ndarray) -> "Profiles":
        return Profiles(*(values[index] for values in self))


class Profiler:
    """Measures clips once: as their frames pass by on the way to the descriptor, or else when asked."""

    def __init__(self, clips: Clips, cache: Cache | None = None) -> None:
        self._clips, self._cache, self._torso = clips, cache, list(clips.layout.torso)
        count, pairs = len(clips.clips), len(marker_pairs(len(clips.layout.markers))[0])
        self._movements, self._scatters, self._sizes = np.empty((3, count))
        self._shapes = np.empty((count, pairs), np.float32)
        self._torsos = np.empty((count, len(self._torso), 3))
        self._seen = np.zeros(count, bool)
        self._profiles: Profiles | None = None

    def watch(self, i: int, frames: np.ndarray) -> None:
        """Measure clip ``i`` from its frames. Several threads may do so at once."""
        self._movements[i], self._scatters[i], self._shapes[i] = _profile(frames, self._clips.rates[i])
        self._sizes[i] = sizes_of(frames[0], self._clips.layout)
        self._torsos[i], self._seen[i] = frames[0, self._torso], True

    def profiles(self) -> Profiles:
        """Return every clip's profile, from the cache if it has them."""
        if self._profiles is None:
            self._profiles = self._cached(self._cache) if self._cache else self._finish()
        return self._profiles

    def _cached(self, cache: Cache) -> Profiles:
        name = key("profiles", code_version(*_CODE), [self._clips.key(i) for i in range(len(self._seen))])
        if stored := cache.get(name):
            return Profiles(**stored)
        profiles = self._finish()
        cache.put(name, profiles._asdict())
        return profiles

    def _finish(self) -> Profiles:
        clips = self._clips
        for i in np.flatnonzero(~self._seen).tolist():
            self.watch(i, clips.frames(i))
        collapsed = degenerate(clips.layout, self._torsos) if self._torso else np.zeros_like(self._seen)
        return Profiles(
            clips.lengths / clips.rates, self._movements, self._scatters, self._shapes, collapsed, self._sizes
        )
