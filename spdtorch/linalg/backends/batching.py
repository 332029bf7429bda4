"""Running a per-matrix computation over a large batch, in chunks and on all cores."""

import math
from collections.abc import Callable, Sequence
from threading import Lock

import torch
from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.interop.tracing import tracked
from spdtorch.runtime.devices import allocate, run_chunked
from spdtorch.runtime.memory import chunks, get_budget
from spdtorch.runtime.threads import thread_count, thread_map

Tensors = tuple[Tensor, ...]

COPIES = 12  # temporaries that a computation may hold, in units of its largest input
_SOLVER_BATCH = 16_000  # cuSOLVER's batched solver fails near 32,000 matrices, and past 2**31 entries
_SOLVER_WORKSPACE = 300_000  # bytes that it takes for each matrix, even of 3 x 3


def work(count: int, n: int) -> int:
    """The cost of decomposing ``count`` matrices of order ``n``, in units of about 0.2 ns of LAPACK's time."""
    return count * n * (n * n + 160 * n + 100)


def is_small(x: Tensor | int, copies: int = COPIES) -> bool:
    """Whether a batch, or so many bytes of one, runs whole: it fits the cache, and its ``copies`` the budget."""
    size = x if isinstance(x, int) else x.nbytes
    return size <= thresholds.SMALL_BATCH_BYTES and copies * size <= get_budget()


def split(
    count: int, item_bytes: int, cost: int = 0, copies: int = COPIES, least: int = thresholds.LEAST_CHUNK
) -> list[slice]:
    """Split a batch into equal chunks, as many for each thread, that fit the memory budget when run at once."""
    threads = thread_count()
    if is_small(count * item_bytes, copies):
        if cost < thresholds.THREAD_WORK:
            return chunks(count, item_bytes)
        threads = min(threads, 1 + cost // thresholds.THREAD_WORK)
    rounds = math.ceil(count / (threads * max(least, thresholds.CHUNK_BYTES // item_bytes)))
    return chunks(count, threads * copies * item_bytes, math.ceil(count / (threads * rounds)))


def map_chunks(
    function: Callable[..., Sequence[Tensor]],
    *tensors: Tensor,
    copies: int = COPIES,
    item_bytes: int = 0,
    cost: int = 0,
    least: int = thresholds.LEAST_CHUNK,
    most: int | None = None,
) -> Tensors:
    """Apply ``function``, which maps tensors ``(B, ...)`` to tensors ``(B, ...)``, chunk by chunk.

    An item takes ``copies`` times ``item_bytes`` of memory, by default those of decomposing the largest input, and a
    chunk holds at ``least`` so many on the CPU, and at ``most`` on a GPU. ``cost`` is the `work` that ``function``
    would leave to one thread, as torch does when it decomposes a batch. Without any, only a large batch is split.
    """
    first = tensors[0]
    count = first.shape[0]
    if count < 2:
        return tuple(function(*tensors))
    item_bytes = item_bytes or max(1, *[x.nbytes // count for x in tensors])
    if cost < thresholds.THREAD_WORK and is_small(count * item_bytes, copies):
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
                results[:] = [allocate((count, *part.shape[1:]), part.dtype, part.device) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[chunk] = part

    if first.is_cpu:
        thread_map(fill, split(count, item_bytes, cost, copies, least))
    else:
        list(run_chunked(fill, count, item_bytes * copies, first.device, most))
    return tuple(results)


def map_lapack(function: Callable[[Tensor], Sequence[Tensor]], x: Tensor) -> Tensors:
    """Run one of torch's decompositions of ``(B, n, n)``. Every call of its eigensolver or SVD goes through here.

    On the CPU they take one matrix at a time, and on a GPU a long batch fails.
    """
    count, n, _ = x.shape
    if x.is_cpu:
        return map_chunks(function, x, cost=work(count, n), least=1)
    item_bytes, most = n * n * x.itemsize + _SOLVER_WORKSPACE // COPIES, (2**31 - 1) // (n * n)
    return map_chunks(function, x, item_bytes=item_bytes, most=max(1, min(most, _SOLVER_BATCH)))


def map_batch(
    function: Callable[..., Sequence[Tensor]], batch: Sequence[int], *tensors: Tensor, **sizes: int
) -> Tensors:
    """``map_chunks`` for tensors whose shapes all start with ``batch``."""
    if len(batch) == 1:
        return map_chunks(function, *tensors, **sizes)
    if not batch:
        return tuple([y.squeeze(0) for y in function(*[x.unsqueeze(0) for x in tensors])])
    flat = (x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in tensors)
    return tuple(y.reshape((*batch, *y.shape[1:])) for y in map_chunks(function, *flat, **sizes))


def map_matrices(function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> Tensors:
    """Apply a differentiable ``function`` of matrices that broadcast to the largest, in chunks if it pays."""
    if tracked(*tensors) or all(map(is_small, tensors)):
        return tuple(function(*tensors))
    tensors = broadcast_matrices(*tensors)
    return map_batch(function, tensors[0].shape[:-2], *tensors)


def map_tiles(function: Callable[[slice, slice], Tensor], u: Tensor, v: Tensor | None) -> Tensor:
    """Fill a table for the rows of ``u`` and ``v`` a tile at a time; without ``v``, by symmetry."""
    (height, depth), width = u.shape, len(u if v is None else v)
    side = int(math.sqrt(get_budget() / (COPIES * u.element_size())))
    if u.is_cpu:  # small enough for the cache, and enough of them for every thread
        many = thread_count() > 1 and height * width * (depth + 40) // 4 >= thresholds.THREAD_WORK
        half = max(thresholds.LEAST_TILE, max(height, width) // 2 + 1)
        side = min(side, thresholds.TILE, half if many else side)
    if max(height, width) <= side:
        return function(slice(0, height), slice(0, width))
    table = allocate((height, width), u.dtype, u.device)

    def fill(tile: tuple[slice, slice]) -> None:
        table[tile] = block = function(*tile)
        if v is None and tile[0] != tile[1]:
            table[tile[::-1]] = block.mT

    rows, columns = (chunks(count, 1, max(side, 1)) for count in (height, width))
    tiles = [
        (row, column) for row in rows for column in columns if v is not None or row.start <= column.start
    ]
    tiles.sort(key=lambda tile: v is None and tile[0] == tile[1])  # the cheap ones last
    if u.is_cpu:
        thread_map(fill, tiles)
    else:
        for tile in tiles:
            fill(tile)
    return table


def broadcast_matrices(*tensors: Tensor) -> Tensors:
    """Broadcast all but the last two dimensions."""
    batches = [x.shape[:-2] for x in tensors]
    batch = max(batches, key=len)
    if any(own and own != batch for own in batches):
        batch = torch.broadcast_tensors(*(x[..., :0, :0] for x in tensors))[0].shape[:-2]
    return tuple(
        [x if own == batch else x.expand(*batch, -1, -1) for x, own in zip(tensors, batches, strict=True)]
    )
