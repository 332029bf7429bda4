"""Descriptors: scikit-learn transformers from clips to one matrix or vector each."""

import math
import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.geometry import FlatMetric, get_metric
from spdtorch.io import Recording
from spdtorch.io.listing import as_dataset
from spdtorch.linalg import covariance
from spdtorch.motion import Cleaning, Layout, Prepared, prepare
from spdtorch.motion.descriptor.batches import for_each_batch
from spdtorch.motion.descriptor.kinematics import Motion, derivatives, normalise, with_velocity
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.errors import DataError, OptionError

_CHOICES = {
    "frame": ("first", "follow", "lab"),
    "axes": ("anatomical", "pca"),
    "scale": (True, False),
    "dtype": ("float64", "float32"),
}


def require_number(name: str, value: object, positive: bool = False) -> None:
    """Raise ``OptionError`` unless ``value`` is a finite number from 0 up, or above 0 if ``positive``."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf) or (positive and not value):
        raise OptionError(f"{name} must be a number {'above 0' if positive else 'from 0 up'}, not {value!r}")


def flat_metric(name: str) -> FlatMetric:
    """Return the flat metric called ``name``."""
    metric = get_metric(name)
    if not isinstance(metric, FlatMetric):
        raise OptionError(f"{name} is not a flat metric: use logeuclid, logchol or euclid")
    return metric


def embed(described: Tensor, chart: str) -> Tensor:
    """Turn ``(clips, n, n)`` matrices into the packed vectors of a flat metric. Vectors stay as they are."""
    return flat_metric(chart).embed(described) if described.ndim == 3 else described


class Descriptor(TransformerMixin, BaseEstimator):
    """The covariance of posture and velocity over a clip: ``6 markers`` square (Daoudi et al., eq. 1, 3, 4).

    Clips are files, ``Recording`` objects, a ``Dataset``, or ``(frames, markers, 3)`` arrays or tensors of any
    lengths. ``fit`` only settles which markers are used. Tensors give a tensor on their device.

    Args:
        frame: ``first`` is the torso's frame at the start of the clip; ``follow`` is its frame at every
            instant, which removes the walked path; ``lab`` keeps the recorded coordinates.
        axes: ``anatomical``, or the paper's ``pca`` of the torso.
        scale: Divide by body size, so that units and stature drop out.
        step: Velocity is the distance covered in this many seconds; with None, in one frame.
        floor: The noise floor, in body sizes: ``floor**2`` is added to the diagonal.
        ridge: This fraction of the matrix's mean eigenvalue is added too.
        dtype: ``float64``, or ``float32``, which cannot resolve the floor beside a long walked path.
        markers, rate: The marker names and frames per second of bare arrays.
        cleaning: How markers are chosen and gaps filled.

    >>> from spdtorch.synthetic import Walkers
    >>> Descriptor().fit_transform(Walkers(2)).shape
    (2, 258, 258)
    """

    def __init__(
        self,
        frame: str = "first",
        axes: str = "anatomical",
        scale: bool = True,
        step: float | None = 1 / 30,
        floor: float = 0.03,
        ridge: float = 0.0,
        dtype: str = "float64",
        markers: Sequence[str] | None = None,
        rate: float | None = None,
        cleaning: Cleaning | None = None,
    ) -> None:
        self.frame = frame
        self.axes = axes
        self.scale = scale
        self.step = step
        self.floor = floor
        self.ridge = ridge
        self.dtype = dtype
        self.markers = markers
        self.rate = rate
        self.cleaning = cleaning

    def describe(self, motion: Motion) -> Tensor:
        """Return the descriptors of a batch."""
        features = with_velocity(normalise(motion, self.frame, self.axes, self.scale), self.step)
        return self.add_floor(covariance(features, motion.lengths, check=False))

    def add_floor(self, matrices: Tensor, gain: float = 1) -> Tensor:
        """Add the noise floor, times ``gain``, and the ridge, in place."""
        diagonal = matrices.diagonal(0, -2, -1)
        diagonal += (gain * self.floor) ** 2 + self.ridge * diagonal.mean(-1, keepdim=True)
        return matrices

    def feature_markers(self, count: int) -> np.ndarray:
        """Return ``(2, width)``: the two markers, of ``count``, that each number of a row concerns."""
        return np.array(np.triu_indices(6 * count)) // 3 % count

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that decide the descriptor of a prepared clip."""
        return {k: v for k, v in self.get_params().items() if k not in ("markers", "rate", "cleaning")}

    @property
    def needs_torso(self) -> bool:
        return self.scale or self.frame != "lab"

    def check(self) -> None:
        """Raise ``OptionError`` if an argument is out of range."""
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise OptionError(f"descriptor.{name} must be one of {choices}, not {getattr(self, name)!r}")
        require_number("descriptor.floor", self.floor)
        require_number("descriptor.ridge", self.ridge)
        if self.step is not None:
            require_number("descriptor.step", self.step, positive=True)

    def fit(self, X: Any, y: object = None) -> Self:
        """Settle the markers and the torso."""
        self.layout_ = self._prepare(X, None).layout
        return self

    def transform(self, X: Any) -> Any:
        """Return the clips' descriptors."""
        check_is_fitted(self)
        return self._describe_all(self._prepare(X, self.layout_), X)

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """``fit`` and ``transform``, reading the clips once."""
        prepared = self._prepare(X, None)
        self.layout_ = prepared.layout
        return self._describe_all(prepared, X)

    def _prepare(self, clips: Any, layout: Layout | None) -> Prepared:
        self.check()
        if isinstance(clips, Iterable) and not isinstance(clips, str):
            clips = [self._recording(clip) for clip in clips]
        return prepare(as_dataset(clips), self.cleaning, layout, need_torso=self.needs_torso)

    def _recording(self, clip: Any) -> Recording | str | os.PathLike[str]:
        if isinstance(clip, Recording | str | os.PathLike):
            return clip
        positions = clip.numpy(force=True) if isinstance(clip, Tensor) else np.asarray(clip)
        if positions.ndim != 3:
            raise DataError(f"each clip must have shape (frames, markers, 3), not {positions.shape}")
        if self.rate is None or (self.markers is None and self.needs_torso):
            raise OptionError("bare arrays need their marker names and frame rate: pass markers= and rate=")
        names = range(positions.shape[1]) if self.markers is None else self.markers
        return Recording(positions, tuple(map(str, names)), self.rate)

    def _describe_all(self, prepared: Prepared, given: Any) -> Any:
        first = next(iter(given), None) if isinstance(given, Iterable) else None
        device = first.device if isinstance(first, Tensor) else torch.device("cpu")
        index, dtype = np.arange(len(prepared.clips)), getattr(torch, self.dtype)
        shape = self.describe(Motion.gather(prepared, index[:1], dtype)).shape[1:]
        result = allocate((len(index), *shape), dtype, device)

        def keep(batch: np.ndarray, values: Tensor) -> None:
            result[batch.tolist()] = values

        for_each_batch(prepared, index, self.describe, keep, dtype, device)
        return result if isinstance(first, Tensor) else result.numpy()


class Moments(Descriptor):
    """Kapur et al.'s ``15 markers`` features: the means of velocity and acceleration, then the standard
    deviations of position, velocity and acceleration, of each coordinate.

    The paper uses ``frame="lab", scale=False``. ``floor`` and ``ridge`` concern matrices and play no part.
    """

    def describe(self, motion: Motion) -> Tensor:
        series = derivatives(normalise(motion, self.frame, self.axes, self.scale), self.step)
        means = [one.mean() for one in series]
        deviations = [
            (one.centred().mean(2) * one.count / (one.count - 1).clamp_min(1)).sqrt() for one in series
        ]
        return torch.cat([*means[1:], *deviations], 1)

    def feature_markers(self, count: int) -> np.ndarray:
        return np.tile(np.arange(count).repeat(3), (2, 5))
