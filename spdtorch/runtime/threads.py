"""Threads across a batch, one BLAS thread each, which beats threads inside each small matrix."""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from pathlib import Path
from threading import Barrier, Lock
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_starting = Lock()


def native(name: str) -> Any:
    """Return a C function of the OpenMP or MKL that torch is linked with, or None if it cannot be reached."""
    libraries = Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*")
    return next((getattr(ctypes.CDLL(str(path)), name, None) for path in libraries), None)


def _in_new_thread(function: Callable[[], R]) -> R:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Start ``size`` threads in which torch is single-threaded.

    ``torch.set_num_threads`` is the last resort, because it changes the whole process: what later threads start with,
    which is put back, and a setting of MKL, after which torch's batched LU is wrong for large matrices.
    """
    everyone, openmp, mkl = Barrier(size), native("omp_set_num_threads"), native("MKL_Set_Num_Threads_Local")

    def settle() -> None:
        torch.get_num_threads()  # torch sets a thread up at first use, which would undo the next lines
        for set_threads in filter(None, (openmp or torch.set_num_threads, mkl)):
            set_threads(1)
        everyone.wait()

    inherited = _in_new_thread(torch.get_num_threads)
    pool = ThreadPoolExecutor(size, thread_name_prefix="spdtorch")
    wait([pool.submit(settle) for _ in range(size)])
    if not openmp:
        _in_new_thread(lambda: torch.set_num_threads(inherited))
    return pool


def _forget_threads() -> None:
    global _starting
    _starting = Lock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return ``[function(item) for item in items]``, computed on ``torch.get_num_threads()`` threads.

    No gradients are recorded. A call from inside another runs in the caller's thread.
    """
    inference = torch.is_inference_mode_enabled()

    def run(item: T) -> R:
        with torch.inference_mode(inference), torch.no_grad():
            return function(item)

    size = torch.get_num_threads()
    if size == 1 or len(items) < 2:
        return [run(item) for item in items]
    with _starting:
        pool = _pool(size)
    futures = [pool.submit(copy_context().run, run, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
