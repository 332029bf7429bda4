"""Threads across a batch, one BLAS thread each, which beats threads inside each small matrix."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

no_fork = Lock()  # a fork waits for its holder, whose other locks the child would inherit, held for ever
_threads: ContextVar[int | None] = ContextVar("spdtorch_threads", default=None)
_OMP_PAUSE_SOFT = 1
_OMP_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _native(name: str) -> Any:
    """Return a C function of the OpenMP or MKL that torch is linked with, or one that does nothing."""
    folder = Path(torch.__file__).with_name("lib")
    # Windows does not look for a name in the libraries that one depends on.
    for library in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll", "libiomp5md.dll"):
        with suppress(OSError, AttributeError):
            return getattr(ctypes.CDLL(str(folder / library)), name)
    return lambda *_: 0


def _end_idle_openmp_threads() -> None:
    """End this thread's team. Torch starts a new one when it next needs it."""
    _native("omp_pause_resource_all")(_OMP_PAUSE_SOFT)


def _before_fork() -> None:
    no_fork.acquire()
    _end_idle_openmp_threads()  # the child would wait for them for ever


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=no_fork.release, after_in_child=no_fork.release)


def thread_count() -> int:
    """Return how many threads `thread_map` may use here."""
    return _threads.get() or torch.get_num_threads()


@contextmanager
def serial_torch(threads: int | None = None) -> Iterator[None]:
    """Keep torch's operations on the calling thread, and give `thread_map` so many ``threads``, or what it had.

    OpenMP's threads spin after each operation, on the cores that the pool needs, and stall for milliseconds while
    NumPy's do. No other thread is affected. ``torch.set_num_threads`` would change the whole process, and leave
    torch's batched LU wrong for large matrices.
    """
    set_openmp, set_mkl = _native("omp_set_num_threads"), _native("MKL_Set_Num_Threads_Local")
    token, openmp, mkl = _threads.set(threads or thread_count()), torch.get_num_threads(), set_mkl(1)
    try:
        set_openmp(1)
        yield
    finally:
        set_openmp(openmp)
        set_mkl(mkl)
        _threads.reset(token)


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Return the pool of this process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(size, thread_name_prefix="spdtorch")


def thread_map(function: Callable[[T], R], items: Sequence[T], native: bool = False) -> list[R]:
    """Return ``[function(item) for item in items]``, computed on `thread_count` threads.

    The caller is one of them, so it never waits for a thread that has found no free core. No gradients are recorded.
    After each of torch's operations its OpenMP threads spin, on the cores that the pool needs. Inside `serial_torch`
    they are ended. Outside it, as in training, a ``native`` function, which is compiled code, borrows them.
    """
    threads = thread_count()
    if threads == 1 or len(items) < 2:
        with torch.no_grad():
            return [function(item) for item in items]
    inference, waiting = torch.is_inference_mode_enabled(), deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}

    def take_items() -> None:
        with serial_torch(1), torch.inference_mode(inference), torch.no_grad(), suppress(IndexError):
            while not errors:
                index, item = waiting.popleft()
                try:
                    results[index] = function(item)
                except BaseException as error:
                    errors[index] = error

    if len(items) >= threads and _threads.get():
        _end_idle_openmp_threads()
    elif len(items) >= threads and native:
        _native("GOMP_parallel")(_OMP_TASK(lambda _: take_items()), None, threads, 0)  # Windows has none
    helpers: list[Future[None]] = []
    with suppress(RuntimeError):  # a pool takes no work once the main thread has returned
        for _ in range(min(threads, len(waiting)) - 1):
            helpers.append(_pool(threads - 1, os.getpid()).submit(copy_context().run, take_items))
    if waiting:
        take_items()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return results
