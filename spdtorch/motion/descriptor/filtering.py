"""Filtering a batch of clips in time, so that the sensor's noise and frame rate drop out."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from spdtorch.motion.descriptor.kinematics import Motion

# The Gaussian is cut off at this many standard deviations.
_REACH = 3.2
# Smoothing must not wipe out a short gesture: its width is at most this share of the clip.
_MOST_OF_CLIP = 1 / 20


def thin(motion: Motion, step: float, least: int = 3, blend_gaps: bool = False) -> Motion:
    """Downsample by averaging runs of frames, to leave about one every ``step`` seconds and ``least`` a clip.

    A run with a long gap in it gives its first frame, unless ``blend_gaps``: the average of the poses on both
    sides, such as before and after a turn, is no pose that the body took.
    """
    runs = (motion.rates * step).round().long().minimum(motion.lengths // least).clamp_min(1)
    shortest, longest = torch.stack(runs.aminmax()).tolist()
    if longest == 1:
        return motion
    lengths = motion.lengths // runs
    clip = torch.arange(len(motion), device=runs.device)[:, None]
    block = torch.arange(int(lengths.max()), device=runs.device)
    kept = block.minimum(lengths[:, None] - 1)
    starts = kept * runs[:, None]
    if shortest == longest:  # one frame rate, as is usual: slices are several times quicker than indexing
        frames = motion.positions[:, : len(block) * longest].unflatten(1, (-1, longest)).unbind(2)
        total = reduce(Tensor.add_, frames[2:], frames[0] + frames[1]).flatten(0, 1)
        total = total.index_select(0, (clip * len(block) + kept).flatten()).unflatten(0, kept.shape)
    else:
        total = motion.positions[clip, starts]
        for offset in range(1, longest):
            inside = offset < runs[:, None]
            later = motion.positions[clip, starts + offset * inside]
            total.addcmul_(later, inside[..., None, None].to(total.dtype))
    # Two averaged frames are consecutive if no gap lies between the start of the first and the end of the second.
    stretch = (~motion.moved).cumsum(1)
    first, last = stretch[clip, starts], stretch[clip, starts + runs[:, None] - 1]
    moved = first.roll(1, 1) == last
    moved &= (block > 0) & (block < lengths[:, None])
    positions = total.div_(runs[:, None, None, None].to(total.dtype))
    if not blend_gaps:
        broken = (first != last).nonzero(as_tuple=True)
        positions[broken] = motion.positions[broken[0], starts[broken]]
    return Motion(positions, lengths, motion.rates / runs, moved, motion.layout)


def smooth(motion: Motion, seconds: float) -> Motion:
    """Return the Gaussian moving average whose standard deviation is ``seconds``. It does not cross gaps."""
    if not seconds:
        return motion
    width = (motion.rates * seconds).minimum(motion.lengths.to(motion.rates) * _MOST_OF_CLIP)[:, None]
    stretch, frames = (~motion.moved).cumsum(1), motion.positions.flatten(2)
    total, weights = frames.clone(), torch.ones_like(frames[..., :1])
    for lag in range(1, int(_REACH * width.max()) + 1):
        joined = (stretch[:, lag:] == stretch[:, :-lag]) & (lag <= _REACH * width)
        weight = (joined * (-0.5 * (lag / width) ** 2).exp())[..., None]
        for here, there in ((slice(lag, None), slice(-lag)), (slice(-lag), slice(lag, None))):
            total[:, here].addcmul_(frames[:, there], weight)
            weights[:, here] += weight
    return replace(motion, positions=total.div_(weights).view_as(motion.positions))
