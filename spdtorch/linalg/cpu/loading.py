"""When the kernels are worth their start-up: half a second to load, and seconds to compile once per machine.

A large call waits for both. Middling calls add up until loading pays, and leave any compiling to a background
process while they go on in torch. A small call uses the kernels only if they are already there.
"""

import os
import subprocess
import sys
import warnings
from dataclasses import dataclass, field
from threading import Lock
from types import SimpleNamespace

import torch
from torch import Tensor

LARGEST_ORDER = 512  # beyond this a matrix leaves the cache, and LAPACK's blocked algorithms win
_MILLISECOND = 5_000_000  # in units of batching.work
_SMALL, _LARGE = _MILLISECOND, 20 * _MILLISECOND


@dataclass
class _State:
    kernels: SimpleNamespace | None = None
    spent: int = 0
    broken: bool = False
    compiler: subprocess.Popen[bytes] | None = None
    lock: Lock = field(default_factory=Lock)


_states = {torch.float32: _State(), torch.float64: _State()}


def _after_fork() -> None:
    for state in _states.values():
        state.broken |= state.lock.locked()  # a thread that no longer exists holds Numba's locks
        state.lock = Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _load(dtype: torch.dtype, wait: bool) -> None:
    state, name = _states[dtype], str(dtype).removeprefix("torch.")
    if not state.lock.acquire(blocking=wait):
        return
    try:
        if state.kernels or state.broken or (not wait and state.compiler and state.compiler.poll() is None):
            return
        from spdtorch.linalg.cpu import build

        state.kernels = build.build(name, wait)
        if not state.kernels and state.compiler:  # it failed, or wrote where we cannot read: look only rarely
            state.spent = -1000 * _LARGE
        elif not state.kernels:
            quiet = subprocess.DEVNULL
            command = [sys.executable, "-P", "-m", build.__name__, name]
            state.compiler = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    except Exception as error:  # torch gives the same results
        state.broken = True
        warnings.warn(f"spdtorch runs without its fast CPU kernels: {error}", RuntimeWarning, stacklevel=2)
    finally:
        state.lock.release()


def expect(x: Tensor, count: int, cost: int) -> None:
    """Announce a call on ``count`` matrices like ``x`` that would take ``cost`` in torch."""
    state = _states[x.dtype]
    if state.kernels or cost < _SMALL or not x.is_cpu or x.shape[-1] > LARGEST_ORDER:
        return
    large = count > 8 and cost >= _LARGE
    if large or state.spent >= _LARGE:
        _load(x.dtype, wait=large)
    state.spent += cost


def loaded(x: Tensor) -> SimpleNamespace | None:
    """Return the kernels, if they are loaded and can take matrices like ``x``."""
    return (
        _states[x.dtype].kernels if x.is_cpu and x.dtype in _states and x.shape[-1] <= LARGEST_ORDER else None
    )


def load_kernels() -> None:
    """Load the CPU kernels now, compiling them if this machine has not yet, so that every call uses them.

    >>> load_kernels()
    """
    for dtype in _states:
        _load(dtype, wait=True)
