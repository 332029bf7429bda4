"""Choosing the device, and staying inside its memory."""

import ctypes
import mmap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from time import perf_counter
from typing import TypeVar

import numpy as np
import torch

from spdtorch.runtime import cache as disk
from spdtorch.runtime.errors import OptionError, ResourceError
from spdtorch.runtime.limit import get_limit
from spdtorch.runtime.memory import chosen_budget, get_budget

R = TypeVar("R")

_LEAST_FREE = 2**28  # a fuller card is left alone: cuBLAS and cuSOLVER need room of their own
_CACHED_BYTES = 2**23  # a share of the last-level cache
_HUGE_BYTES = 2**22  # two huge pages, so that one fits wherever the memory starts
_SMALL_WORK = 2**24  # bytes; for less, asking the driver what is free costs more than a rare retry


class DeviceMemoryError(ResourceError, torch.OutOfMemoryError):
    """A GPU that is too full. It is torch's error too, so that code that retries with less still catches it."""


def resolve_device(name: str | torch.device = "auto", card: int | None = None) -> torch.device:
    """Turn ``auto``, ``cpu``, ``cuda`` or ``cuda:N`` into a device. ``card`` is the N of ``auto`` and ``cuda``.

    ``auto`` is CUDA if there is a card that torch can run on and that has memory free, and otherwise the CPU.
    """
    automatic = name == "auto"
    if automatic:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and card is not None:
        name = f"cuda:{card}"
    kind, colon, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise OptionError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device(name)
    if int(index or 0) >= torch.cuda.device_count():
        raise ResourceError(f"{name} was asked for, but torch sees {torch.cuda.device_count()} GPUs: use cpu")
    device = torch.device(name)
    problem = _why_unusable(device) or (why_too_full(device) if automatic else None)
    if problem is None:
        return device
    if not automatic:
        raise ResourceError(f"{name} was asked for, but {problem}: use cpu or another card")
    return fall_back(device, problem)


def fall_back(device: torch.device, problem: str) -> torch.device:
    """Return the CPU, with a warning that says why ``device`` is not used."""
    warnings.warn(
        f"computing on the CPU and not on {device}, because {problem}", RuntimeWarning, stacklevel=3
    )
    return torch.device("cpu")


def why_too_full(device: torch.device) -> str | None:
    """Say so if ``device`` is a GPU with too little free memory to start a job on."""
    if device.type != "cuda" or (free := free_memory(device)) >= _LEAST_FREE:
        return None
    return f"it has only {free / 2**20:.0f} MiB free"


def _why_unusable(device: torch.device) -> str | None:
    try:
        _run_a_kernel(device)
        free_memory(device)
    except RuntimeError as error:  # no kernels for this architecture, or no room for a context
        return f"torch cannot run on it ({str(error).strip().splitlines()[0]})"
    return None


@cache  # only a success is remembered
def _run_a_kernel(device: torch.device) -> None:
    with torch.cuda.device(device):
        torch.ones(1, device=device).add(1).item()


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Make ``device`` current, so that the block opens no context on card 0, and explain a full card."""
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except torch.OutOfMemoryError as error:
        raise explain_full(error) from None


def explain_full(error: torch.OutOfMemoryError) -> DeviceMemoryError:
    """Return the error to raise in place of torch's, once no smaller chunk can help."""
    if isinstance(error, DeviceMemoryError):
        return error
    cause = ". ".join(str(error).split(". ")[:2])  # the rest is about torch's allocator
    return DeviceMemoryError(
        f"the GPU is too full ({cause}): free some of its memory, pass less at once, or compute on the CPU"
    )


def capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is being captured, so that nothing may wait for the device."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def free_memory(device: torch.device) -> int:
    """Return the bytes that a GPU can still give this process, counting those that torch has cached."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def room(device: torch.device) -> int:
    """Return the bytes that a chunk or a table may take on ``device`` now.

    On the CPU that is the budget. On a GPU it is half of the free memory, within a budget that the user set.
    """
    if device.type != "cuda" or capturing(device):
        return get_budget()
    half = free_memory(device) // 2
    return min(half, chosen_budget() or half)


def ceiling(device: torch.device) -> int:
    """Return the bytes that a model may hold on ``device`` before it is refused."""
    return get_limit() if device.type == "cpu" else room(device)


def cached_length(bytes_each: int, device: torch.device) -> int | None:
    """Return how many items stay in the processor's cache while they are worked on. A GPU has no such limit."""
    return max(1, _CACHED_BYTES // bytes_each) if device.type == "cpu" else None


def add_by_group(totals: torch.Tensor, groups: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Add each ``x[i]`` to ``totals[groups[i]]`` in place, in the same order in every run."""
    # On a GPU, `index_add_` adds in any order.
    return totals.index_add_(0, groups, x) if x.is_cpu else totals.index_put_((groups,), x, accumulate=True)


def allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Like ``torch.empty``, but on Linux it asks for huge pages, which are several times quicker to touch first."""
    try:
        result = torch.empty(shape, dtype=dtype, device=device)
    except torch.OutOfMemoryError as error:
        raise explain_full(error) from None
    if result.is_cpu and result.nbytes >= _HUGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -result.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(result.data_ptr() + skipped), ctypes.c_size_t(result.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
    return result


def upload(values: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like ``torch.as_tensor``, but without waiting for a GPU to finish its earlier work."""
    return torch.as_tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def chunk_length(count: int, bytes_each: int, device: torch.device) -> int:
    """Return how many of ``count`` items fit the device's `room` at once; at least one."""
    size = room(device) if count * bytes_each > _SMALL_WORK else get_budget()
    return max(1, min(count, size // max(bytes_each, 1)))


def run_chunked(
    function: Callable[[slice], R], count: int, bytes_each: int, device: torch.device, most: int | None = None
) -> Iterator[R]:
    """Yield ``function(chunk)`` for slices that cover ``range(count)`` in order.

    A chunk fits the device's `room`. When memory runs out all the same, the chunk is halved and the work goes on.
    """
    start, step = 0, chunk_length(min(count, most or count), bytes_each, device)
    while start < count:
        step = min(step, count - start)
        try:
            result = function(slice(start, start + step))
        except torch.OutOfMemoryError as error:
            if step == 1:
                raise explain_full(error) from None
            step //= 2
        else:
            start += step
            yield result


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Time ``work`` until the device has finished it."""
    module = torch.get_device_module(device)
    module.synchronize(device)
    start = perf_counter()
    work()
    module.synchronize(device)
    return perf_counter() - start


def kept_verdict(race: Callable[[], bool], device: torch.device, *conditions: str | int) -> bool:
    """Return the outcome of a timing ``race``, which is kept on disk so that every later run computes the same bits."""
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    store = disk.Cache(disk.default_folder())
    key = disk.key("race", card, disk.code_version("spdtorch.linalg", "torch"), *conditions)
    if kept := store.get(key):
        return bool(kept["verdict"])
    store.put(key, {"verdict": (verdict := race())})
    return verdict
