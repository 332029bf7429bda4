"""Loading a kernel when it is first needed."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from spdtorch.runtime.threads import no_fork

_DTYPES = {torch.float64: "float64", torch.float32: "float32"}


class Kernel(NamedTuple):
    compiled: Callable[..., Any]  # releases the GIL, and fills arrays that it is given
    batched: list[str]  # the arguments whose first dimension is the batch, or 1 to serve for all


@cache
def get_kernel(name: str, dtype: torch.dtype) -> Kernel | None:
    """Return a kernel, or None if there is none for this dtype or machine."""
    with no_fork:
        return _load(name, _DTYPES[dtype]) if dtype in _DTYPES else None


@cache  # again, so that threads that waited for the lock reuse the first one's work
def _load(name: str, dtype: str) -> Kernel | None:
    try:
        from spdtorch.linalg.cpu import build  # Numba is slow to import

        compiled = build.build(name, dtype)
    except Exception as error:  # torch gives the same results
        warnings.warn(f"spdtorch runs without its fast CPU kernels: {error}", RuntimeWarning, stacklevel=2)
        return None
    return Kernel(compiled, build.batched_arguments(name)) if compiled else None


def load_kernels() -> None:
    """Load every CPU kernel now, compiling those that this machine lacks, so that no later call waits for one.

    >>> load_kernels()
    """
    from spdtorch.linalg.cpu.build import KERNELS

    for dtype in _DTYPES:
        for name in KERNELS:
            get_kernel(name, dtype)
