"""Loading a kernel when it is first needed, and running it on as many threads as its work repays."""

import ctypes
import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

import torch

from spdtorch.linalg.torch_private import NATIVE_LIBRARY
from spdtorch.linalg.validation import EPS
from spdtorch.runtime.threads import thread_map

# A cost is about 50 to the nanosecond: see `product_cost`.
_WORTH_A_TEAM, _WORTH_THE_POOL = 10**6, 2 * 10**7
_LANES = 32  # the most matrices that a kernel takes at once

_loading = Lock()


def _openmp_fork() -> int:
    """Return the address of the function that starts torch's team of OpenMP threads, or 0 if there is none."""
    fork = getattr(ctypes.CDLL(NATIVE_LIBRARY), "GOMP_parallel", None)
    return ctypes.cast(fork, ctypes.c_void_p).value or 0


_fork = _openmp_fork()


def _after_fork() -> None:
    global _fork
    _fork = 0  # a child has none of the team's threads, and would wait for them for ever
    _loading.release()


if hasattr(os, "register_at_fork"):  # a child forked in mid-load would inherit Numba's locks, held for ever
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_after_fork)


def product_cost(rows: int, depth: int, columns: int) -> int:
    """The cost of one matrix product, which is the unit in which a kernel's caller states its work."""
    return rows * depth * (columns + 20)


def _run(entry: Callable[..., bool], count: int, cost: int, *arguments: Any) -> bool:
    """Run a kernel on a batch of ``count`` items of this ``cost`` each."""
    if count * cost < _WORTH_A_TEAM or count < 2 or (threads := torch.get_num_threads()) < 2:
        return entry(0, 0, count, count, arguments)
    length = -(-count // threads)
    length += -length % _LANES if length > 4 * _LANES else 0
    if _fork or count * cost < _WORTH_THE_POOL:
        return entry(_fork, 0, count, length, arguments)
    starts = range(0, count, length)
    return all(
        thread_map(lambda start: entry(0, start, min(start + length, count), length, arguments), starts)
    )


@cache
def get_kernel(name: str, dtype: torch.dtype) -> Any:
    """Return a kernel, or None if there is none for this dtype or machine.

    One that has a batch is called as ``kernel(count, cost, *arguments)``: see `_run`.
    """
    with _loading:
        return _load(name, str(dtype).removeprefix("torch.")) if dtype in EPS else None


@cache  # again, so that threads that waited for the lock reuse the first one's work
def _load(name: str, dtype: str) -> Any:
    try:
        from spdtorch.linalg.cpu import build  # Numba is slow to import

        kernel = build.build(name, dtype)
    except Exception as error:  # torch gives the same results
        warnings.warn(f"spdtorch runs without its fast CPU kernels: {error}", RuntimeWarning, stacklevel=2)
        return None
    return partial(_run, kernel) if kernel and build.batched_arguments(name) else kernel


def load_kernels() -> None:
    """Load every CPU kernel now, compiling those that this machine lacks, so that no later call waits for one.

    >>> load_kernels()
    """
    from spdtorch.linalg.cpu.build import KERNELS

    for dtype in EPS:
        for name in KERNELS:
            get_kernel(name, dtype)
