"""Describing clips that are tensors, on their device and differentiably.

What to do to a clip (which markers and frames count, and which samples are gaps or glitches) is decided from a
copy on the host, and has no derivative. That plan is then carried out on the tensor itself.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from spdtorch.linalg.products import torch_matmul
from spdtorch.motion import Prepared
from spdtorch.motion.body.skeleton import SAMPLES, Rig
from spdtorch.motion.descriptor.batches import by_length, describe_checked
from spdtorch.motion.descriptor.kinematics import Motion
from spdtorch.motion.preparation.plan import Plan
from spdtorch.runtime.devices import room, upload, use_device


def describe_tensors(
    tensors: Sequence[Tensor], prepared: Prepared, function: Callable[[Motion], Tensor], dtype: torch.dtype
) -> Tensor:
    """Return ``function`` of each clip of ``prepared``, which was made from ``tensors``, on their device."""
    device, results = tensors[0].device, []
    batches = by_length(prepared, np.arange(len(prepared)), dtype, room(device))
    with use_device(device):
        for batch in batches:
            clips = [_frames(tensors, prepared, i).to(dtype) for i in batch.tolist()]
            longest = max(map(len, clips))
            padded = [torch.cat([clip, clip[-1:].expand(longest - len(clip), -1, -1)]) for clip in clips]
            motion = Motion.of(torch.stack(padded), prepared, batch, dtype)
            results.append(describe_checked(prepared, function, batch, motion))
        return torch.cat(results)[upload(np.argsort(np.concatenate(batches)), device)]


def _frames(tensors: Sequence[Tensor], prepared: Prepared, index: int) -> Tensor:
    """Return what ``prepared.frames(index)`` holds, computed from the clip's tensor."""
    plan, cutoff = prepared.plan(index), prepared.cleaning.lowpass
    filled = _fill(_take(tensors[plan.source].double(), plan), plan.fills)
    parts = [filled[start:stop] for start, stop in plan.stretches]
    if cutoff and cutoff < plan.survey.rate / 2:
        parts = [_lowpass(part, cutoff, plan.survey.rate) for part in parts]
    frames = torch.cat(parts)
    if plan.rig is None:
        return frames * plan.scale
    return _common_skeleton(frames, plan.rig, np.sign(plan.rig.calibrate(prepared.mended(index))))


def _take(positions: Tensor, plan: Plan) -> Tensor:
    """Return the plan's frames and markers. A marker that is stored in pieces is joined."""
    positions = positions[plan.survey.first : plan.survey.first + plan.survey.length]
    columns = [plan.survey.person.columns[index] for index in plan.indices]
    taken = positions[:, upload(np.array([pieces[0] for pieces in columns]), positions.device)]
    for index, pieces in enumerate(columns):
        for piece in pieces[1:]:
            taken[:, index] = positions[:, piece].where(taken[:, index].isnan(), taken[:, index])
    return taken


def _fill(frames: Tensor, fills: np.ndarray) -> Tensor:
    """Interpolate each (column, start, stop) of ``fills`` linearly."""
    if not len(fills):
        return frames
    samples = [(row, column, start - 1, stop) for column, start, stop in fills for row in range(start, stop)]
    row, column, before, after = upload(np.array(samples).T, frames.device)
    share = (row - before).to(frames.dtype) / (after - before)
    return frames.index_put((row, column), frames[before, column].lerp(frames[after, column], share[:, None]))


def _lowpass(frames: Tensor, cutoff: float, rate: float) -> Tensor:
    """Filter forwards and backwards as ``gaps.lowpass`` does, by convolution with the impulse response."""
    from scipy import signal

    edge = min(len(frames) - 1, round(3 * rate / cutoff))
    before, after = (
        2 * frames[0] - frames[1 : edge + 1].flip(0),
        2 * frames[-1] - frames[-edge - 1 : -1].flip(0),
    )
    values = torch.cat([before, frames, after])
    length = len(values)
    response = signal.sosfilt(signal.butter(2, cutoff, fs=rate, output="sos"), signal.unit_impulse(length))
    gains = upload(np.fft.rfft(response, 2 * length), frames.device)[:, None, None]
    for _ in range(2):  # each pass starts at rest on its first value
        spectrum = torch.fft.rfft(values - values[0], 2 * length, 0) * gains
        values = (values[0] + torch.fft.irfft(spectrum, 2 * length, 0)[:length]).flip(0)
    return values[edge : length - edge]


def _common_skeleton(frames: Tensor, rig: Rig, signs: np.ndarray) -> Tensor:
    """Map markers to the common skeleton as ``Rig`` does. ``signs`` make the axes right-handed."""
    to_bones, chains, pelvis, mirror = (
        upload(array, frames.device, frames.dtype)
        for array in (rig.bones, rig.chains, rig.pelvis[None], signs)
    )
    bones = torch_matmul(to_bones, frames)
    lengths = vector_norm(bones, dim=-1, keepdim=True)
    total = lengths[:: max(1, len(frames) // SAMPLES)].sum((1, 2)).quantile(0.5)
    path = torch_matmul(pelvis, frames) * (rig.lengths.sum() / total)
    return (torch_matmul(chains, bones / lengths.where(lengths > 0, 1)) + path) * mirror
