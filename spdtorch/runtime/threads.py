"""Threads across a batch, one BLAS thread each, which beats threads inside each small matrix."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from threading import Barrier, Lock
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_starting = Lock()


def _in_new_thread(function: Callable[[], R]) -> R:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Start ``size`` threads in which torch is single-threaded."""
    everyone = Barrier(size)

    def settle() -> None:
        torch.get_num_threads()  # torch sets a thread up at first use, which would undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    # set_num_threads also sets what later threads start with, so that is put back.
    inherited = _in_new_thread(torch.get_num_threads)
    pool = ThreadPoolExecutor(size, thread_name_prefix="spdtorch")
    wait([pool.submit(settle) for _ in range(size)])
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
