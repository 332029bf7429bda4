"""From a batch of clips to positions in the body's frame, and their velocities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cross, vector_norm

from spdtorch.io import Clip
from spdtorch.linalg import eigh
from spdtorch.linalg.internal import matmul, root, torch_matmul
from spdtorch.motion import Layout
from spdtorch.runtime.devices import allocate, upload
from spdtorch.runtime.threads import thread_map


class Clips(Protocol):
    """What is needed of a ``Prepared`` data set."""

    @property
    def clips(self) -> Sequence[Clip]: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def rates(self) -> np.ndarray: ...
    def frames(self, index: int, /) -> np.ndarray: ...
    def breaks(self, index: int, /) -> np.ndarray: ...
    def key(self, index: int, /) -> str: ...


@dataclass(frozen=True)
class Motion:
    """Clips side by side, each padded to a common length with its last frame."""

    positions: Tensor
    """``(clips, frames, markers, 3)``."""
    lengths: Tensor
    rates: Tensor
    moved: Tensor
    """``(clips, frames)``: true where a frame directly follows the one before it."""
    layout: Layout

    @classmethod
    def gather(cls, clips: Clips, index: np.ndarray, dtype: torch.dtype, for_upload: bool = False) -> Self:
        """Load the clips at ``index`` into host memory.

        Positions ``for_upload`` are pinned, and stay in float32 if stored so: ``part`` widens them on the card.
        """
        frames = thread_map(clips.frames, index.tolist())
        shape = (len(index), max(map(len, frames)), len(clips.layout.markers), 3)
        if for_upload:
            stored = torch.float32 if all(clip.dtype == np.float32 for clip in frames) else dtype
            positions = torch.empty(shape, dtype=stored, device="cpu", pin_memory=True)
        else:
            positions = allocate(shape, dtype, torch.device("cpu"))

        def copy(place: int) -> None:
            clip, target = frames[place], positions.numpy()[place]
            target[: len(clip)], target[len(clip) :] = clip, clip[-1]

        thread_map(copy, range(len(index)))
        return cls.of(positions, clips, index, dtype)

    @classmethod
    def of(cls, positions: Tensor, clips: Clips, index: np.ndarray, dtype: torch.dtype) -> Self:
        """Add, on the same device, what else is known of the clips at ``index`` to their padded positions."""
        lengths, device = clips.lengths[index], positions.device
        moved = np.arange(positions.shape[1]) < lengths[:, None]
        moved[:, 0] = False
        for own, i in zip(moved, index.tolist(), strict=True):
            own[clips.breaks(i)] = False
        rates = upload(clips.rates[index], device, dtype)
        return cls(positions, upload(lengths, device), rates, upload(moved, device), clips.layout)

    def __len__(self) -> int:
        return len(self.positions)

    def gain(self, step: float | None) -> Tensor:
        """Return ``(clips, 1)``: the frames in ``step`` seconds or, with None, in a frame at the layout's rate."""
        rates = self.rates[:, None]
        if step is not None:
            return rates * step
        return torch.ones_like(rates) if self.layout.rate is None else rates / self.layout.rate

    def part(self, clips: slice, device: torch.device) -> "Motion":
        """Return some of the clips on ``device``, without waiting for the copy."""
        positions, lengths, rates, moved = (
            tensor[clips].to(device, non_blocking=True)
            for tensor in (self.positions, self.lengths, self.rates, self.moved)
        )
        return Motion(positions.to(rates.dtype), lengths, rates, moved, self.layout)

    @property
    def present(self) -> Tensor:
        """``(clips, frames)``: false in the padding."""
        return torch.arange(self.moved.shape[1], device=self.moved.device) < self.lengths[:, None]


def _unit(v: Tensor) -> Tensor:
    return v / vector_norm(v, dim=-1, keepdim=True)


def anatomical_axes(along: Tensor, across: Tensor) -> Tensor:
    """Return orthonormal columns: ``along``, ``across`` made orthogonal to it, and their cross product."""
    first = _unit(along)
    third = _unit(cross(first, across))
    return torch.stack([first, cross(third, first), third], -1)


def pca_axes(torso: Tensor, anatomy: Tensor) -> Tensor:
    """Return the principal axes of the centred ``torso``, ordered and signed like the ``anatomy`` axes."""
    _, axes = eigh(torch_matmul(torso.mT, torso), check=False)
    cosines = torch_matmul(anatomy.mT, axes)
    first = cosines[..., 0, :].abs().argmax(-1, keepdim=True)
    second = cosines[..., 1, :].abs().scatter(-1, first, -1.0).argmax(-1, keepdim=True)
    axes = axes.take_along_dim(torch.cat([first, second], -1)[..., None, :], -1)
    axes = torch.where((axes * anatomy[..., :2]).sum(-2, keepdim=True) < 0, -axes, axes)
    return torch.cat([axes, cross(axes[..., :1], axes[..., 1:], dim=-2)], -1)


def _torso(positions: Tensor, layout: Layout) -> Tensor:
    """Return the torso's markers, measured from their centre."""
    torso = positions.index_select(-2, upload(np.array(layout.torso), positions.device))
    return torso - torso.mean(-2, keepdim=True)


def body_size(motion: Motion) -> Tensor:
    """Return each clip's median, over frames, of the torso markers' RMS distance from their centre."""
    torso = _torso(motion.positions, motion.layout)
    radii = vector_norm(torso.flatten(-2), dim=-1) / torso.shape[-2] ** 0.5
    middle = torch.stack([(motion.lengths - 1) // 2, motion.lengths // 2], 1)
    return radii.where(motion.present, torch.inf).sort(1).values.gather(1, middle).mean(1)


def body_frame(pose: Tensor, layout: Layout, axes: str = "anatomical") -> tuple[Tensor, Tensor]:
    """Return the ``(..., 1, 3)`` origin and ``(..., 3, 3)`` axes of each ``(..., markers, 3)`` pose."""
    weights = upload(layout.weights, pose.device, pose.dtype)
    centre, along, across = torch_matmul(weights, pose).unbind(-2)
    rotation = anatomical_axes(along, across)
    return centre[..., None, :], pca_axes(_torso(pose, layout), rotation) if axes == "pca" else rotation


def normalise(motion: Motion, frame: str, axes: str, scale: bool) -> Motion:
    """Express the clips in the frame and units that ``Descriptor``'s arguments of these names describe.

    A frame that stays fixed keeps the lab's origin, since every descriptor subtracts the clip's mean.
    """
    positions = motion.positions
    size = body_size(motion)[:, None, None, None] if scale else 1
    if frame == "lab":
        return replace(motion, positions=positions[:, :, : motion.layout.described] / size)
    if frame == "first":
        return turn(motion, body_frame(positions[:, :1], motion.layout, axes)[1] / size)
    origin, rotation = body_frame(positions, motion.layout, axes)
    return follow(motion, origin, rotation / size)


def follow(motion: Motion, origin: Tensor, axes: Tensor) -> Motion:
    """Return the described markers' ``(positions - origin) @ axes``, with an origin and axes for each frame."""
    positions = motion.positions[:, :, : motion.layout.described]
    return replace(motion, positions=matmul(positions - origin, axes))


def turn(motion: Motion, axes: Tensor) -> Motion:
    """Return the described markers' ``positions @ axes``, with ``(clips, 1, 3, 3)`` axes for all frames."""
    positions = motion.positions[:, :, : motion.layout.described]
    return replace(motion, positions=torch_matmul(positions.flatten(1, 2), axes[:, 0]).view(positions.shape))


def difference(values: Tensor, gain: Tensor, out: Tensor) -> Tensor:
    """Write to ``out`` the backward difference of ``(clips, frames, features)``, times a ``(clips, frames)`` gain."""
    out[:, 0] = 0
    out[:, 1:].copy_(values[:, 1:]).sub_(values[:, :-1])
    return out.mul_(gain[..., None])


def with_velocity(motion: Motion, step: float | None) -> Tensor:
    """Return ``(clips, frames, 6 markers)``: posture ``p`` and velocity ``v`` (Daoudi et al., eq. 3, 4).

    Velocity is the change in ``step`` seconds, or with None in one frame.
    """
    posture = motion.positions.flatten(2)
    clips, frames, width = posture.shape
    features = allocate((clips, frames, 2 * width), posture.dtype, posture.device)
    features[..., :width] = posture
    difference(posture, motion.moved * motion.gain(step), features[..., width:])
    return features


@dataclass(frozen=True)
class Series:
    """``(clips, frames, 3 markers)`` values, zero at the frames where they are not ``defined``."""

    values: Tensor
    defined: Tensor

    def mean(self, power: int = 1) -> Tensor:
        values = self.values if power == 1 else self.values**power
        return values.sum(1) / self.count

    def std(self) -> Tensor:
        """Return the sample standard deviation over frames."""
        return root(self.centred().mean(power=2) * self.count / (self.count - 1).clamp_min(1))

    @property
    def count(self) -> Tensor:
        return self.defined.sum(1, keepdim=True).clamp_min(1)

    def centred(self) -> "Series":
        return Series((self.values - self.mean()[:, None]).mul_(self.defined[..., None]), self.defined)


def derivatives(motion: Motion, step: float | None) -> tuple[Series, Series, Series]:
    """Return position, velocity and acceleration, in time units of ``step`` seconds or one frame."""
    posture = motion.positions.flatten(2)
    gain = motion.gain(step)
    twice = motion.moved & motion.moved.roll(1, 1)
    velocity = difference(posture, motion.moved * gain, torch.empty_like(posture))
    return (
        Series(posture * motion.present[..., None], motion.present),
        Series(velocity, motion.moved),
        Series(difference(velocity, twice * gain, torch.empty_like(posture)), twice),
    )
