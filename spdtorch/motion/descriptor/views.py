"""The default model's input: several views of a clip, side by side in one vector."""

from dataclasses import dataclass, replace
from itertools import accumulate, count, pairwise
from math import hypot

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from spdtorch.linalg import funm, gram, logm, pack
from spdtorch.linalg.internal import root, torch_matmul
from spdtorch.motion import Layout
from spdtorch.motion.descriptor import symmetry
from spdtorch.motion.descriptor.covariance import Descriptor, marker_count
from spdtorch.motion.descriptor.filtering import smooth, thin
from spdtorch.motion.descriptor.kinematics import (
    Motion,
    Series,
    anatomical_axes,
    body_frame,
    body_size,
    derivatives,
    follow,
    normalise,
    turn,
    with_velocity,
)
from spdtorch.motion.descriptor.options import ViewOptions
from spdtorch.runtime.devices import upload
from spdtorch.runtime.errors import DataError

PHASES, PATH_POINTS = 3, 6
# A marker's displacement is divided by this, to be about as large as its velocity.
_DISPLACEMENT_SCALE = 5
# Smoothing shrinks velocities, so in the whole clip's descriptor they count this many times.
_WHOLE_CLIP_GAIN = 2
# The width of a Gaussian window, as a fraction of the spacing between two.
_WINDOW_WIDTH = 0.6
# Smoothed frames are redundant: they are thinned to this many smoothing widths apart, but not below this many.
_SPACING, _LEAST_FRAMES = 4 / 3, 24
# How much of ``jitter`` shows in displacement, velocity and acceleration; and in the line between two markers.
_JITTER_GAINS, _PAIR_GAIN = (1, 1, 0.6), 6**0.5


@dataclass(eq=False, repr=False)
class Views(Descriptor, ViewOptions):
    """Eight views of how a body moves, as one vector a clip.

    =============  ======================================================================================
    phases         The logs of the covariance descriptor over the first, middle and last third of the motion
    effort         The log RMS of each coordinate's displacement, velocity and acceleration, in three
                   frames: fixed, turning with the heading, and following the torso
    coordination   The same for the line between each two markers
    posture        The mean pose in the torso's frame
    path           The pose at six moments, less the clip's mean
    whole clip     The log of the covariance descriptor
    =============  ======================================================================================

    Frames are first averaged down to about one each ``step`` and smoothed, so that noise and capture rates
    drop out. The arguments are those of ``Descriptor`` and, by keyword, the view options of ``Multiview``.
    """

    @property
    def needs_torso(self) -> bool:
        return True

    def feature_markers(self, layout: Layout | int) -> np.ndarray:
        return np.hstack(list(self._owners(layout).values()))

    def columns(self, width: int) -> dict[str, slice]:
        """Return the columns of each view in vectors of ``width`` numbers."""
        for markers in count(1):
            sizes = self._sizes(markers)
            edges = list(accumulate(sizes.values(), initial=0))
            if edges[-1] >= width:
                break
        if edges[-1] != width:
            raise DataError(
                "the multiview model reads the vectors of Views: use Views() in place of Descriptor(), "
                "with the model's own matrix_markers"
            )
        return {name: slice(*span) for name, span in zip(sizes, pairwise(edges), strict=True)}

    def _sizes(self, markers: int) -> dict[str, int]:
        """Return the width of each view, in order."""
        side = 6 * min(markers, self.matrix_markers or markers)
        matrix = side * (side + 1) // 2
        return {
            "phases": PHASES * matrix,
            "effort": 9 * markers,
            "effort about the heading": 9 * markers,
            "effort about the torso": 9 * markers,
            "coordination": 3 * markers * (markers - 1) // 2,
            "posture": 3 * markers,
            "path": 3 * PATH_POINTS * markers,
        } | ({"whole clip": matrix} if self.edition.whole_clip else {})

    def _owners(self, layout: Layout | int) -> dict[str, np.ndarray]:
        """For each view, the ``(2, features)`` pair of markers that each feature is computed from."""
        markers, chosen = marker_count(layout), self._matrix_markers(layout)
        matrix = chosen[super().feature_markers(len(chosen))]
        units = {"phases": matrix, "whole clip": matrix, "coordination": np.triu_indices(markers, 1)}
        coordinates = np.tile(np.arange(markers).repeat(3), (2, 1))
        return {
            name: np.array([np.resize(side, size) for side in units.get(name, coordinates)])
            for name, size in self._sizes(markers).items()
        }

    def _matrix_markers(self, layout: Layout | int) -> np.ndarray:
        """Return the markers that enter the matrices, whose cost grows as the cube of their number.

        They are spread evenly over the sorted names, so the files' order does not matter. The torso is nearly
        rigid, so it gets only a quarter of the places, unless the limbs leave more.
        """
        markers, most = marker_count(layout), self.matrix_markers
        if most is None or markers <= most:
            return np.arange(markers)
        if not isinstance(layout, Layout):
            return _spread(np.arange(markers), most)
        by_name = np.argsort(layout.markers[:markers])
        in_torso = np.isin(by_name, layout.torso)
        if self.edition.paired_markers and (twins := symmetry.partners(layout)) is not None:
            twos = symmetry.in_twos(twins, np.r_[by_name[~in_torso], by_name[in_torso]])
            chosen = _mostly_limbs(twos, np.isin(twos[:, 0], layout.torso), most // 2).ravel()
            return np.r_[chosen, by_name[~np.isin(by_name, chosen)]][:most]
        return _mostly_limbs(by_name, in_torso, most)

    def mirror(self, layout: Layout) -> tuple[np.ndarray, np.ndarray] | None:
        twins, chosen = symmetry.partners(layout), self._matrix_markers(layout)
        if twins is None or self.frame == "lab":
            return None
        places = {marker: place for place, marker in enumerate(chosen)}
        chosen_twins = np.array([places.get(twins[marker], place) for marker, place in places.items()])
        coordinates = symmetry.of_coordinates(twins)
        features = symmetry.repeated(symmetry.of_coordinates(chosen_twins), 6 * len(chosen))
        matrix = symmetry.of_triangle(*features)
        units = {"phases": matrix, "whole clip": matrix, "posture": coordinates, "path": coordinates}
        units["coordination"] = symmetry.of_triangle(twins, np.ones_like(twins), diagonal=1)
        efforts, sizes = (coordinates[0], np.abs(coordinates[1])), self._sizes(layout.described)
        views = [symmetry.repeated(units.get(name, efforts), size) for name, size in sizes.items() if size]
        orders, signs = zip(*views, strict=True)
        starts = accumulate(map(len, orders), initial=0)
        return np.concatenate([order + next(starts) for order in orders]), np.concatenate(signs)

    def describe(self, motion: Motion) -> Tensor:
        if not motion.layout.torso:
            raise DataError("the multiview model needs a torso: name its markers, or use model=tangent")
        if self.step is not None:
            motion = thin(motion, self.step, blend_gaps=self.edition.blend_gaps)
        motion = smooth(motion, self.smoothing)
        motion = thin(motion, _SPACING * self.smoothing, _LEAST_FRAMES, self.edition.blend_gaps)
        fixed, heading, torso = self._frames(motion)
        displacement, velocity, _ = series = self._series(fixed)
        ticks = fixed.present.cumsum(1) - 1
        clock = _arc_length(velocity.values, fixed) if self.edition.path_by_distance else ticks
        chosen = upload(self._matrix_markers(motion.layout), ticks.device)
        features = with_velocity(replace(fixed, positions=fixed.positions[:, :, chosen]), self.step)
        views = [
            self._phases(features, fixed),
            self._effort(series),
            _remove_level(self._effort(self._series(heading))),
            _remove_level(self._effort(self._series(torso))),
            self._coordination(series),
            (torso.positions * torso.present[..., None, None]).sum(1) / torso.lengths[:, None, None],
            torch_matmul(_windows(clock, fixed, PATH_POINTS), displacement.values),
        ]
        if self.edition.whole_clip:
            views.append(self._whole_clip(features, fixed))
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
        torso = follow(motion, origin, axes / size)
        turning = anatomical_axes(up.expand_as(axes[..., 1]), axes[..., 1]).nan_to_num()
        heading = follow(motion, origin, turning / size)
        if self.frame == "first":
            fixed = turn(motion, anatomical_axes(up, across) / size)
        else:
            fixed = normalise(motion, self.frame, self.axes, self.scale)
        return fixed, heading, torso

    def _phases(self, features: Tensor, motion: Motion) -> Tensor:
        posture, velocity = features.chunk(2, -1)
        velocity = velocity * self.velocity_gain
        features = torch.cat([posture, velocity], -1)
        weights = _windows(_arc_length(velocity, motion), motion, PHASES)
        centred = features[:, None] - torch_matmul(weights, features)[:, :, None]
        centred *= root(weights)[..., None]
        logs = self._log_covariance(centred, self.floor_gain)
        if not self.edition.unit_phases:
            return pack(logs)
        # Measured from a motionless clip, the logs' direction says what moves with what, and their length how
        # much, which effort says already. The 1 keeps a clip that barely moves from being magnified.
        logs.diagonal(0, -2, -1).sub_(2 * np.log(self.floor_gain * self.floor or 1))
        logs = pack(logs).flatten(1)
        return logs / (vector_norm(logs, dim=1, keepdim=True).square() + 1).sqrt()

    def _whole_clip(self, features: Tensor, motion: Motion) -> Tensor:
        posture, velocity = features.chunk(2, -1)
        features = torch.cat([posture, velocity * _WHOLE_CLIP_GAIN], -1)
        present, count = motion.present[..., None], motion.lengths[:, None, None].to(features.dtype)
        centred = features - torch_matmul((present / count).mT, features)
        return pack(self._log_covariance(centred.mul_(present / (count - 1).sqrt())))

    def _log_covariance(self, centred: Tensor, floor_gain: float = 1) -> Tensor:
        """Return the log of ``centred^T centred`` and its floor, for ``(..., frames, features)`` that are weighted."""
        frames, features = centred.shape[-2:]
        if 2 * frames > features or self.ridge or not self.floor:
            return logm(self.add_floor(gram(centred.mT), floor_gain))
        # With few frames a far smaller matrix will do: log(I + X^T X) = X^T g(I + X X^T) X, g(w) = log(w) / (w - 1).
        floor = floor_gain * self.floor
        x = centred / floor
        small = gram(x)
        small.diagonal(0, -2, -1).add_(1)
        logs = torch_matmul(x.mT, torch_matmul(funm(small, _log_slope), x))
        logs.diagonal(0, -2, -1).add_(2 * np.log(floor))
        return logs

    def _series(self, motion: Motion) -> list[Series]:
        position, *rest = derivatives(motion, self.step)
        displacement = position.centred()
        displacement.values.div_(_DISPLACEMENT_SCALE)
        return [displacement, *rest]

    def _effort(self, series: list[Series]) -> Tensor:
        # Noise adds its variance to the movement's, so a larger variance added here drowns it.
        variances = [
            one.mean(power=2) + (gain * self.jitter) ** 2
            for one, gain in zip(series, _JITTER_GAINS, strict=True)
        ]
        return (root(torch.cat(variances, 1)) + self._least_step / 4).log()

    def _coordination(self, series: list[Series]) -> Tensor:
        blocks, noise = [], hypot(self._least_step, _PAIR_GAIN * self.jitter)
        for one in series:
            # Each marker's x, then its y, then its z.
            paths = torch.cat(one.values.unflatten(2, (-1, 3)).unbind(-1), 1).mT
            inner = gram(paths) / one.count[..., None]
            i, j = torch.triu_indices(inner.shape[1], inner.shape[2], 1, device=inner.device)
            squares = (inner[:, i, i] + inner[:, j, j] - 2 * inner[:, i, j]).clamp_min(0)
            blocks.append(_remove_level((squares + noise**2).log()))
        return torch.cat(blocks, 1)

    @property
    def _least_step(self) -> float:
        """What keeps the logs of a motionless marker finite, even with no ``jitter``."""
        return max(self.floor / 15, 1e-6)


def _log_slope(w: Tensor) -> Tensor:
    """Return ``log(w) / (w - 1)``, by its series near 1."""
    excess = (w - 1).clamp_min(-0.5)  # only rounding takes an eigenvalue below 1
    is_near = excess.abs() < 1e-5
    far = excess.where(~is_near, 1)
    return torch.where(is_near, 1 - excess / 2 + excess**2 / 3, far.log1p() / far)


def _mostly_limbs(items: np.ndarray, in_torso: np.ndarray, most: int) -> np.ndarray:
    limbs = _spread(items[~in_torso], most - min(most // 4, in_torso.sum()))
    return np.concatenate([limbs, _spread(items[in_torso], most - len(limbs))])


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """Return ``most`` evenly spaced items, or all if they are fewer."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _arc_length(velocity: Tensor, motion: Motion) -> Tensor:
    """Return the distance moved so far: a clock that waiting before or after a gesture does not advance."""
    return (vector_norm(velocity, dim=-1) + 1e-9 * motion.present).cumsum(1)


def _remove_level(logs: Tensor) -> Tensor:
    """Subtract the mean log: overall intensity depends on the person as much as on the emotion."""
    return logs - logs.mean(1, keepdim=True)


def _windows(clock: Tensor, motion: Motion, number: int) -> Tensor:
    """Return ``(clips, number, frames)`` overlapping Gaussian weights, evenly spaced on ``clock``."""
    time = clock.to(motion.positions.dtype) / clock[:, -1:]
    centres = torch.arange(number, dtype=time.dtype, device=time.device)[:, None] + 0.5
    offsets = (number * time[:, None] - centres) / _WINDOW_WIDTH
    return (-offsets.square()).where(motion.present[:, None], -torch.inf).softmax(-1)
