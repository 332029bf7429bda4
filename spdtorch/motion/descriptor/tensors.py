"""Describing clips that are tensors, on their device and differentiably.

What to do to a clip (which markers and frames count, and which samples are gaps or glitches) is decided from a
copy on the host, and has no derivative. That plan is then carried out on the tensor itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spdtorch.motion import Prepared
from spdtorch.motion.descriptor.batches import by_length, describe_checked
from spdtorch.motion.descriptor.kinematics import Motion
from spdtorch.runtime.devices import room, upload, use_device
from spdtorch.runtime.errors import OptionError


def describe_tensors(
    given: Sequence[Any], prepared: Prepared, function: Callable[[Motion], Tensor], dtype: torch.dtype
) -> Tensor:
    """Return ``function`` of each clip of ``prepared``, which was made from those ``given``, on their device."""
    devices = {clip.device for clip in given if isinstance(clip, Tensor)}
    if len(devices) > 1:
        raise OptionError("the clips are on several devices: all must be tensors on one")
    device, results = devices.pop(), []

    def frames(index: int) -> Tensor:
        plan = prepared.plan(index)
        if not isinstance(clip := given[plan.source], Tensor):
            return torch.tensor(prepared.frames(index), dtype=dtype, device=device)
        return plan.convert(plan.mend(clip.double(), prepared.cleaning.lowpass)).to(dtype)

    batches = by_length(prepared, np.arange(len(prepared)), dtype, room(device))
    with use_device(device):
        for batch in batches:
            clips = [frames(i) for i in batch.tolist()]
            longest = max(map(len, clips))
            padded = [torch.cat([clip, clip[-1:].expand(longest - len(clip), -1, -1)]) for clip in clips]
            motion = Motion.of(torch.stack(padded), prepared, batch, dtype)
            results.append(describe_checked(prepared, function, batch, motion))
        return torch.cat(results)[upload(np.argsort(np.concatenate(batches)), device)]
