"""The one memory budget that sizes every chunk."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from spdtorch.runtime.errors import OptionError

_chosen: ContextVar[int | None] = ContextVar("spdtorch_memory_budget", default=None)
_default: ContextVar[int] = ContextVar("spdtorch_default_budget", default=2**30)


def get_budget() -> int:
    """Return the bytes of the host's working memory that one call may use, beyond its inputs and result."""
    return _chosen.get() or _default.get()


def chosen_budget() -> int | None:
    """Return the budget if the user set one. Only such a budget binds a GPU: see `devices.room`."""
    return _chosen.get()


@contextmanager
def memory_budget(size: int) -> Iterator[None]:
    """Limit the working memory of the calls inside the block to ``size`` bytes.

    Without it they use 1 GiB on the CPU, and half of the free memory on a GPU.

    >>> with memory_budget(100):
    ...     chunks(5, 40)
    [slice(0, 2, None), slice(2, 4, None), slice(4, 5, None)]
    """
    if not size > 0:
        raise OptionError(f"the memory budget must be a positive number of bytes, not {size}")
    token = _chosen.set(max(1, int(size)))
    try:
        yield
    finally:
        _chosen.reset(token)


@contextmanager
def default_budget(size: int) -> Iterator[None]:
    """Inside the block, give the host ``size`` bytes unless the user sets a budget. A GPU is not affected."""
    token = _default.set(size)
    try:
        yield
    finally:
        _default.reset(token)


def chunks(count: int, bytes_each: int, most: int | None = None) -> list[slice]:
    """Split ``range(count)`` into slices that fit the budget, each of 1 to ``most`` items."""
    step = max(1, min(get_budget() // max(bytes_each, 1), most or count))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
