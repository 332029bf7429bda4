"""Taking a data set through a function of ``Motion`` in batches of similar length, on the CPU or a GPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from spdtorch.motion.descriptor.kinematics import Clips, Motion
from spdtorch.runtime.devices import fall_back, room, run_chunked, use_device
from spdtorch.runtime.errors import DataError, MatrixError
from spdtorch.runtime.memory import get_budget
from spdtorch.runtime.progress import progress
from spdtorch.runtime.threads import thread_map

# On the CPU: few enough clips to stay near the last-level cache, and enough to outweigh the calls in Python.
_CPU_BATCH_BYTES = 2**26
_MOST_PADDING = 1.25


def _bytes_each(frames: int, markers: int, dtype: torch.dtype) -> int:
    """Working memory for one clip: a few copies of its features and of its matrix."""
    return 6 * markers * (3 * frames + 4 * 6 * markers) * dtype.itemsize


def by_length(clips: Clips, index: np.ndarray, dtype: torch.dtype, limit: int) -> list[np.ndarray]:
    """Split ``index`` into batches of at most ``limit`` bytes, the longest first, with little padding."""
    index = index[np.argsort(-clips.lengths[index], kind="stable")]
    lengths, batches, start = clips.lengths[index], [], 0
    while start < len(index):
        longest = int(lengths[start])
        most = max(1, limit // _bytes_each(longest, len(clips.layout.markers), dtype))
        stop = start + int((lengths[start : start + most] * _MOST_PADDING >= longest).sum())
        batches.append(index[start:stop])
        start = stop
    return batches


def read_ahead(load: Callable[[np.ndarray], Motion], batches: Sequence[np.ndarray]) -> Iterator[Motion]:
    """Yield ``load(batch)`` for each batch, while a thread loads the one after it."""
    with ThreadPoolExecutor(1) as loader:
        coming = [loader.submit(load, batch) for batch in batches[:1]]
        for following in range(1, len(batches) + 1):
            motion = coming.pop().result()
            coming += [loader.submit(load, batch) for batch in batches[following : following + 1]]
            yield motion


def describe_checked(
    clips: Clips, function: Callable[[Motion], Tensor], batch: np.ndarray, motion: Motion
) -> Tensor:
    """Return ``function(motion)`` for the clips at ``batch``, or name the clip that it fails on."""
    try:
        values = function(motion)
    except MatrixError as error:
        name = clips.clips[batch[error.index[0] if error.index else 0]].name
        raise DataError(
            f"{name}: its descriptor is unusable ({error}). Raise descriptor.floor, keep float64, "
            "and check the torso markers"
        ) from error
    if not values.sum().isfinite():
        name = clips.clips[batch[int(values.flatten(1).sum(1).isfinite().int().argmin())]].name
        raise DataError(f"{name}: its torso has no size or direction: check the torso markers")
    return values


def for_each_batch(
    clips: Clips,
    index: np.ndarray,
    function: Callable[[Motion], Tensor],
    keep: Callable[[np.ndarray, Tensor], None],
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    """Call ``keep(batch, function(motion))``, from any thread, until all clips at ``index`` are done."""
    checked = partial(describe_checked, clips, function)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        batches = by_length(clips, index, dtype, min(_CPU_BATCH_BYTES, get_budget() // (4 * threads)))
        ticks = iter(progress(batches, "descriptors"))
        ticking = Lock()

        def process(batch: np.ndarray) -> None:
            keep(batch, checked(batch, Motion.gather(clips, batch, dtype)))
            with ticking:
                next(ticks)

        thread_map(process, batches)
        next(ticks, None)
    else:
        stream_to(device, clips, index, checked, keep, dtype)


def stream_to(
    device: torch.device,
    clips: Clips,
    index: np.ndarray,
    function: Callable[[np.ndarray, Motion], Tensor],
    keep: Callable[[np.ndarray, Tensor], None],
    dtype: torch.dtype,
) -> None:
    """Feed a GPU: while it works on one batch, the next is decoded, pinned and copied on another stream."""
    gpu = device.type == "cuda"
    copies = torch.cuda.Stream(device) if gpu else None

    def load(batch: np.ndarray) -> Motion:
        with use_device(device):  # a new thread starts on card 0
            host = Motion.gather(clips, batch, dtype, for_upload=gpu)
            if copies is None:
                return host
            try:
                with torch.cuda.stream(copies):
                    return host.part(slice(None), device)
            except torch.OutOfMemoryError:
                return host  # it then goes over in parts, which shrink until they fit
            finally:
                copies.synchronize()

    def process(batch: np.ndarray, motion: Motion) -> None:
        each = _bytes_each(motion.moved.shape[1], len(clips.layout.markers), dtype)
        done = 0
        try:
            for values in run_chunked(
                lambda part: function(batch[part], motion.part(part, device)), len(batch), each, device
            ):
                keep(batch[done : done + len(values)], values)
                done += len(values)
        except torch.OutOfMemoryError:
            fall_back(device, "a clip does not fit its free memory")
            for one in batch[done:, None]:
                keep(one, function(one, Motion.gather(clips, one, dtype)))
        if gpu:
            # The batch's memory belongs to the other stream, which may reuse it as soon as it is dropped.
            torch.cuda.current_stream(device).synchronize()

    batches = by_length(clips, index, dtype, min(room(device), get_budget()))
    for batch, motion in zip(progress(batches, "descriptors"), read_ahead(load, batches), strict=True):
        process(batch, motion)
