"""The default model's input: several views of a clip, side by side in one vector."""

from itertools import accumulate, count, pairwise

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg import gram, logm, pack
from spdtorch.linalg.products import torch_matmul
from spdtorch.motion.descriptor.covariance import Descriptor
from spdtorch.motion.descriptor.kinematics import (
    Motion,
    Series,
    anatomical_axes,
    body_frame,
    body_size,
    derivatives,
    normalise,
    thin,
    transform,
    with_velocity,
)
from spdtorch.runtime.errors import DataError

PHASES, PATH_POINTS = 3, 6
# Velocity and the noise floor are both this much larger in the phases than in the plain descriptor.
_GAIN = 4
# A marker's displacement is divided by this, to be about as large as its velocity.
_DISPLACEMENT_SCALE = 5
# The width of a Gaussian window, as a fraction of the spacing between two.
_WINDOW_WIDTH = 0.6


def _owners(markers: int) -> dict[str, np.ndarray]:
    """For each view, in order, the ``(2, features)`` pair of markers that each feature is computed from."""
    coordinates = np.tile(np.arange(markers).repeat(3), (2, 1))
    return {
        "phases": np.tile(Descriptor().feature_markers(markers), PHASES),
        "effort": np.tile(coordinates, 3),
        "effort about the heading": np.tile(coordinates, 3),
        "effort about the torso": np.tile(coordinates, 3),
        "coordination": np.tile(np.triu_indices(markers, 1), 3),
        "posture": coordinates,
        "path": np.tile(coordinates, PATH_POINTS),
    }


def view_columns(width: int) -> dict[str, slice]:
    """Return the columns of each view in vectors of ``width`` numbers."""
    # A vector has a little over 56 markers^2 numbers, so the search starts just below the answer.
    for markers in count(max(2, int((width / 56) ** 0.5) - 2)):
        owners = _owners(markers)
        edges = list(accumulate((owner.shape[1] for owner in owners.values()), initial=0))
        if edges[-1] >= width:
            break
    if edges[-1] != width:
        raise DataError(
            "the multiview model reads the vectors of Views: use Views() in place of Descriptor()"
        )
    return {name: slice(*span) for name, span in zip(owners, pairwise(edges), strict=True)}


class Views(Descriptor):
    """Seven views of how a body moves, as one vector a clip. The arguments are those of ``Descriptor``.

    =============  ======================================================================================
    phases         The logs of the covariance descriptor over the first, middle and last third of the motion
    effort         The log RMS of each coordinate's displacement, velocity and acceleration, in three
                   frames: fixed, turning with the heading, and following the torso
    coordination   The same for the line between each two markers
    posture        The mean pose in the torso's frame
    path           The pose at six moments, less the clip's mean
    =============  ======================================================================================

    Frames are first averaged down to about one each ``step``, so that noise and capture rates drop out.
    """

    @property
    def needs_torso(self) -> bool:
        return True

    def feature_markers(self, count: int) -> np.ndarray:
        return np.hstack(list(_owners(count).values()))

    def describe(self, motion: Motion) -> Tensor:
        if not motion.layout.torso:
            raise DataError("the multiview model needs a torso: name its markers, or use model=tangent")
        fixed, heading, torso = self._frames(motion if self.step is None else thin(motion, self.step))
        displacement, *_ = series = self._series(fixed)
        instants = _windows(fixed.present.cumsum(1) - 1, fixed, PATH_POINTS)
        views = [
            self._phases(fixed),
            self._effort(series),
            _remove_level(self._effort(self._series(heading))),
            _remove_level(self._effort(self._series(torso))),
            self._coordination(series),
            (torso.positions * torso.present[..., None, None]).sum(1) / torso.lengths[:, None, None],
            torch_matmul(instants, displacement.values),
        ]
        return torch.cat([view.flatten(1) for view in views], 1)

    def _frames(self, motion: Motion) -> tuple[Motion, Motion, Motion]:
        """Return the clips in a fixed frame, in one that turns with the heading, and in the torso's own."""
        size = body_size(motion)[:, None, None, None] if self.scale else 1
        origin, axes = body_frame(motion.positions, motion.layout, self.axes)
        # A tracker's glitch can leave one frame's torso without a direction. The clip is still worth a label.
        axes = axes.nan_to_num()
        # Averages are steadier than one frame; the heading is taken early, before a walker turns.
        early = motion.present & (motion.present.cumsum(1) <= motion.rates[:, None].clamp_min(1))
        up = (axes[..., 0 if motion.layout.upright else 2] * motion.present[..., None]).sum(1, keepdim=True)
        across = (axes[..., 1] * early[..., None]).sum(1, keepdim=True)
        torso = transform(motion, origin, axes / size)
        turning = anatomical_axes(up.expand_as(axes[..., 1]), axes[..., 1]).nan_to_num()
        heading = transform(motion, origin, turning / size)
        if self.frame == "first":
            fixed = transform(motion, origin[:, :1], anatomical_axes(up, across) / size)
        else:
            fixed = normalise(motion, self.frame, self.axes, self.scale)
        return fixed, heading, torso

    def _phases(self, motion: Motion) -> Tensor:
        features = with_velocity(motion, self.step)
        velocity = features[..., features.shape[-1] // 2 :].mul_(_GAIN)
        # Time is measured by arc length, so waiting before or after a gesture does not shift its phases.
        clock = (torch.linalg.vector_norm(velocity, dim=-1) + 1e-9 * motion.present).cumsum(1)
        weights = _windows(clock, motion, PHASES)
        centred = features[:, None] - torch_matmul(weights, features)[:, :, None]
        centred *= weights.sqrt()[..., None]
        return pack(logm(self.add_floor(gram(centred.mT), _GAIN)))

    def _series(self, motion: Motion) -> list[Series]:
        position, *rest = derivatives(motion, self.step)
        displacement = position.centred()
        displacement.values.div_(_DISPLACEMENT_SCALE)
        return [displacement, *rest]

    def _effort(self, series: list[Series]) -> Tensor:
        return (torch.cat([one.mean(power=2).sqrt() for one in series], 1) + self._noise / 4).log()

    def _coordination(self, series: list[Series]) -> Tensor:
        blocks = []
        for one in series:
            paths = one.values.unflatten(2, (-1, 3)).transpose(1, 2).flatten(2)
            inner = gram(paths) / one.count[..., None]
            i, j = torch.triu_indices(inner.shape[1], inner.shape[2], 1, device=inner.device)
            squares = (inner[:, i, i] + inner[:, j, j] - 2 * inner[:, i, j]).clamp_min(0)
            blocks.append(_remove_level((squares + self._noise**2).log()))
        return torch.cat(blocks, 1)

    @property
    def _noise(self) -> float:
        """The least step that counts as movement."""
        return max(self.floor / 15, 1e-6)


def _remove_level(logs: Tensor) -> Tensor:
    """Subtract the mean log: overall intensity depends on the person as much as on the emotion."""
    return logs - logs.mean(1, keepdim=True)


def _windows(clock: Tensor, motion: Motion, number: int) -> Tensor:
    """Return ``(clips, number, frames)`` overlapping Gaussian weights, evenly spaced on ``clock``."""
    time = clock.to(motion.positions.dtype) / clock[:, -1:]
    centres = torch.arange(number, dtype=time.dtype, device=time.device)[:, None] + 0.5
    offsets = (number * time[:, None] - centres) / _WINDOW_WIDTH
    return (-offsets.square()).where(motion.present[:, None], -torch.inf).softmax(-1)
