"""Loading a kernel when it is first needed."""

import os
import warnings
from functools import cache, partial
from threading import Lock
from typing import Any

import torch

from spdtorch.linalg.cpu.team import TEAM
from spdtorch.linalg.validation import EPS

_loading = Lock()
if hasattr(os, "register_at_fork"):  # a child forked in mid-load would inherit Numba's locks, held for ever
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


@cache
def get_kernel(name: str, dtype: torch.dtype) -> Any:
    """Return a kernel, or None if there is none for this dtype or machine.

    One that has a batch is called as ``kernel(count, cost, *arguments)``: see `Team.run`.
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
    return partial(TEAM.run, kernel) if kernel and build.batched_arguments(name) else kernel


def load_kernels() -> None:
    """Load every CPU kernel now, compiling those that this machine lacks, so that no later call waits for one.

    >>> load_kernels()
    """
    from spdtorch.linalg.cpu.build import KERNELS

    for dtype in EPS:
        for name in KERNELS:
            get_kernel(name, dtype)
