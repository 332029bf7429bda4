"""Running a per-matrix computation over a large batch, in chunks and on all cores."""

import math
from collections.abc import Callable, Sequence
from threading import Lock

import torch
from torch import Tensor

from spdtorch.linalg.tracing import tracked
from spdtorch.runtime.devices import run_chunked
from spdtorch.runtime.memory import chunks, get_budget
from spdtorch.runtime.threads import thread_map

Tensors = tuple[Tensor, ...]

_COPIES = 12  # temporaries that a computation may hold, in units of its largest input
_CHUNK_BYTES = 2**21  # of input: temporaries stay in the processor's cache
_THREAD_WORK = 2**21  # below this much work, waking a thread costs more than it saves


def work(count: int, n: int) -> int:
    """The cost of decomposing ``count`` matrices of order ``n``, in units of about 0.2 ns of LAPACK's time."""
    return count * n * (n * n + 160 * n + 100)


def split(count: int, item_bytes: int, cost: int) -> list[slice]:
    """Return even CPU chunks: within the budget on all threads at once, and a multiple of them."""
    threads = min(torch.get_num_threads(), 1 + cost // _THREAD_WORK)
    # The kernels solve up to 16 matrices side by side.
    rounds = math.ceil(count / (threads * max(16, _CHUNK_BYTES // item_bytes)))
    return chunks(count, threads * _COPIES * item_bytes, math.ceil(count / max(1, threads * rounds)))


def map_chunks(function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> Tensors:
    """Apply ``function``, which maps tensors ``(B, ...)`` to tensors ``(B, ...)``, chunk by chunk."""
    first = tensors[0]
    count = first.shape[0]
    if count < 2:
        return tuple(function(*tensors))
    size = max(1, *(x.numel() // count for x in tensors))
    item_bytes = size * first.element_size()
    cost = work(count, math.isqrt(size))
    if cost < _THREAD_WORK and count * item_bytes * _COPIES < get_budget():
        return tuple(function(*tensors))

    results: list[Tensor] = []
    allocating = Lock()

    def fill(chunk: slice) -> None:
        parts = function(*(x[chunk] for x in tensors))
        with allocating:
            if chunk.stop - chunk.start == count:
                results[:] = parts
                return
            if not results:
                results[:] = [part.new_empty(count, *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[chunk] = part

    if first.is_cpu:
        thread_map(fill, split(count, item_bytes, cost))
    else:
        list(run_chunked(fill, count, item_bytes * _COPIES, first.device))
    return tuple(results)


def map_batch(function: Callable[..., Sequence[Tensor]], batch: Sequence[int], *tensors: Tensor) -> Tensors:
    """``map_chunks`` for tensors whose shapes all start with ``batch``."""
    if len(batch) == 1:
        return map_chunks(function, *tensors)
    flat = (x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in tensors)
    return tuple(y.reshape((*batch, *y.shape[1:])) for y in map_chunks(function, *flat))


def map_matrices(function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> Tensors:
    """Apply a differentiable ``function`` of broadcasting matrices, in chunks when nothing records it."""
    if tracked(*tensors):
        return tuple(function(*tensors))
    tensors = broadcast_matrices(*tensors)
    return map_batch(function, tensors[0].shape[:-2], *tensors)


def broadcast_matrices(*tensors: Tensor) -> Tensors:
    """Broadcast all but the last two dimensions."""
    if all(x.shape[:-2] == tensors[0].shape[:-2] for x in tensors):
        return tensors
    batch = torch.broadcast_tensors(*(x[..., :0, :0] for x in tensors))[0].shape[:-2]
    return tuple(x.expand(*batch, -1, -1) for x in tensors)
