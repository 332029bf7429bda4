"""The memory limit: the most that a model may hold before it is refused.

It is a ceiling and sizes nothing. Chunks and tables are sized by the budget of ``memory.py``, so a large
machine refuses less without making a run hold more.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from spdtorch.runtime.cores import core_count, slurm_cores
from spdtorch.runtime.memory import chosen_budget, default_budget, get_budget

_jobs: ContextVar[int] = ContextVar("spdtorch_jobs_sharing_memory", default=1)

# The rest is for the interpreter, the working chunks and the machine's other programs.
_SHARE = 0.5


def get_limit() -> int:
    """Return the bytes that a model may hold: the budget if the user set one, or else half of the machine's."""
    return chosen_budget() or int(_SHARE * available_memory() / _jobs.get())


@contextmanager
def follow_machine(jobs: int = 1) -> Iterator[None]:
    """Inside the block, divide the limit among ``jobs`` that run at once, and keep the budget within it."""
    token = _jobs.set(jobs)
    try:
        with default_budget(min(get_budget(), get_limit())):
            yield
    finally:
        _jobs.reset(token)


def available_memory(root: Path = Path("/")) -> int:
    """Return the least of the machine's memory, this process's control groups' limits and Slurm's allotment."""
    import psutil  # here, because only a model's fit needs it

    limits = [psutil.virtual_memory().total, *_cgroup_limits(root), *_slurm_limits()]
    return min(limit for limit in limits if limit > 0)


def _slurm_limits() -> Iterator[int]:
    if (mebibytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal():
        yield int(mebibytes) * 2**20
    if (mebibytes := os.environ.get("SLURM_MEM_PER_CPU", "")).isdecimal():
        yield int(mebibytes) * (slurm_cores() or core_count()) * 2**20


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limit of each control group that holds this process, and of its ancestors."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")  # v1, v2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such file, or the word "max"
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())
