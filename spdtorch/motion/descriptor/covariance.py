"""The covariance descriptor of Daoudi et al. (2017), as a scikit-learn transformer from clips to matrices."""

import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.io import Recording
from spdtorch.io.listing import as_dataset
from spdtorch.linalg import covariance
from spdtorch.motion import Layout, Prepared, prepare
from spdtorch.motion.descriptor.batches import describe_checked, for_each_batch
from spdtorch.motion.descriptor.kinematics import Motion, normalise, with_velocity
from spdtorch.motion.descriptor.options import DescriptorOptions
from spdtorch.motion.descriptor.tensors import describe_tensors
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import check_options


def marker_count(layout: Layout | int) -> int:
    """Return how many markers are described, given a layout or that number."""
    return layout.described if isinstance(layout, Layout) else layout


def _as_list(clips: Any) -> Any:
    """Return several clips as a list, which unlike a generator can be read twice."""
    return list(clips) if isinstance(clips, Iterable) and not isinstance(clips, str) else clips


class Descriptor(TransformerMixin, BaseEstimator, DescriptorOptions):
    """The covariance of posture and velocity over a clip: ``6 markers`` square (Daoudi et al., eq. 1, 3, 4).

    Clips are files, ``Recording`` objects, a ``Dataset``, or ``(frames, markers, 3)`` arrays or tensors of any
    lengths. ``fit`` only chooses which markers are used. Tensors give a tensor, which is computed on
    their device and is differentiable. The samples that cleaning drops or replaces get a zero gradient.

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

    def describe(self, motion: Motion) -> Tensor:
        """Return the descriptors of a batch."""
        in_body_frame = normalise(motion, self.frame, self.axes, self.scale)
        features = with_velocity(in_body_frame, self.step)  # f = [p, v], eq. 3 and 4
        return self.add_floor(covariance(features, motion.lengths, check=False))  # C, eq. 1

    def add_floor(self, matrices: Tensor, gain: float = 1) -> Tensor:
        """Add the noise floor, times ``gain``, and the ridge, in place."""
        diagonal = matrices.diagonal(0, -2, -1)
        diagonal += (gain * self.floor) ** 2 + self.ridge * diagonal.mean(-1, keepdim=True)
        return matrices

    def feature_markers(self, layout: Layout | int) -> np.ndarray:
        """Return ``(2, width)``: the pair of markers that each feature is computed from.

        A number stands for a layout of that many markers, in the order of their names.
        """
        count = marker_count(layout)
        return np.array(np.triu_indices(6 * count)) // 3 % count

    def mirror(self, layout: Layout) -> tuple[np.ndarray, np.ndarray] | None:
        """Return ``order, signs`` such that ``signs * row[order]`` describes the mirrored clip, if that is known."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that decide the descriptor of a prepared clip."""
        return {k: v for k, v in self.get_params().items() if k not in ("markers", "rate", "cleaning")}

    @property
    def needs_torso(self) -> bool:
        return self.scale or self.frame != "lab"

    def check(self) -> None:
        """Raise ``OptionError`` if an argument is out of range."""
        check_options(self, "descriptor.")

    def fit(self, X: Any, y: object = None) -> Self:
        """Choose the markers and the torso."""
        self.layout_ = self._prepare(_as_list(X), None).layout
        return self

    def transform(self, X: Any) -> Any:
        """Return the clips' descriptors."""
        check_is_fitted(self)
        clips = _as_list(X)
        return self._describe_all(self._prepare(clips, self.layout_), clips)

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """``fit`` and ``transform``, reading the clips once."""
        clips = _as_list(X)
        prepared = self._prepare(clips, None)
        self.layout_ = prepared.layout
        return self._describe_all(prepared, clips)

    def _prepare(self, clips: Any, layout: Layout | None) -> Prepared:
        self.check()
        data = as_dataset(list(map(self._recording, clips)) if isinstance(clips, list) else clips)
        return prepare(data, self.cleaning, layout, need_torso=self.needs_torso, keep_copies=True)

    def _recording(self, clip: Any) -> Recording | str | os.PathLike[str]:
        if isinstance(clip, Recording | str | os.PathLike):
            return clip
        if isinstance(clip, Tensor):
            clip = (clip.float() if clip.dtype == torch.bfloat16 else clip).numpy(force=True)
        positions = np.asarray(clip)
        if positions.ndim != 3:
            raise DataError(f"each clip must have shape (frames, markers, 3), not {positions.shape}")
        if self.rate is None or (self.markers is None and self.needs_torso):
            raise OptionError("bare arrays need their marker names and frame rate: pass markers= and rate=")
        names = range(positions.shape[1]) if self.markers is None else self.markers
        return Recording(positions, tuple(map(str, names)), self.rate)

    def _describe_all(self, prepared: Prepared, given: Any) -> Any:
        one, dtype, device = np.arange(1), getattr(torch, self.dtype), torch.device("cpu")
        if isinstance(given, list) and any(isinstance(clip, Tensor) for clip in given):
            return describe_tensors(given, prepared, self.describe, dtype)
        first = describe_checked(prepared, self.describe, one, Motion.gather(prepared, one, dtype))
        result = allocate((len(prepared), *first.shape[1:]), dtype, device)
        result[:1] = first

        def keep(batch: np.ndarray, values: Tensor) -> None:
            result[batch.tolist()] = values

        for_each_batch(prepared, np.arange(1, len(prepared)), self.describe, keep, dtype, device)
        return result.numpy()
