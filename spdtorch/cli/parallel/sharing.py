"""How the parallel jobs of a sweep divide a machine, and the work that they have in common."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from spdtorch.io.workers import core_count

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_MOST_PARTS, _LEAST_CLIPS = 64, 16


def count_cores() -> int:
    """Return the cores that this process may use, which on Slurm are those of its job."""
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(core_count(), int(allotted or core_count()))


@dataclass(frozen=True)
class Seat:
    """One job's part of a machine. None leaves the choice to the libraries."""

    cores: int | None = None
    gpu: int | None = None


@dataclass(frozen=True)
class Seats:
    """Equal parts of this machine, which jobs claim by locking a file in ``folder``.

    The system releases the lock of a job that dies, and a job that finds every seat taken waits.
    """

    folder: Path
    jobs: int
    cores: int
    gpus: int = 0
    visible_gpus: str | None = None

    @classmethod
    def here(cls, folder: Path, jobs: int, on_cpu: bool) -> Self:
        """Divide this machine among ``jobs`` that may run at once."""
        if on_cpu:
            return cls(folder, jobs, count_cores())
        import torch

        return cls(folder, jobs, count_cores(), torch.cuda.device_count(), os.environ.get(_VISIBLE))


@contextmanager
def seated(seats: Seats | None) -> Iterator[Seat]:
    """Wait for a free seat, and hold it during the block. There is at most one for each core and each GPU."""
    if seats is None:
        yield Seat()
        return
    if seats.gpus:
        # submitit's local executor hides every GPU from its jobs, or gives them all the first.
        os.environ[_VISIBLE] = seats.visible_gpus or ",".join(map(str, range(seats.gpus)))
    count = min(seats.jobs, seats.cores, seats.gpus or seats.jobs)
    while True:
        for index in range(count):
            with _claim(seats.folder / f"{index}.lock", wait=False) as claimed:
                if claimed:
                    yield Seat(
                        seats.cores // count + (index < seats.cores % count), index if seats.gpus else None
                    )
                    return
        time.sleep(0.1)


@contextmanager
def _claim(path: Path, wait: bool) -> Iterator[bool]:
    from filelock import FileLock, Timeout  # it loads asyncio, which only parallel jobs need pay for

    lock = FileLock(path)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def share_out(folder: Path, count: int, work: Callable[[range], object]) -> None:
    """Return once ``work`` has covered ``range(count)``, in this job or in others that use ``folder``.

    This only saves time, so it gives up on a file system that has no locks or no room for them.
    """
    size = max(_LEAST_CLIPS, -(-count // _MOST_PARTS))
    with suppress(OSError, NotImplementedError):
        for wait in (False, True):
            for start in range(0, count, size):
                done = folder / f"{start}.done"
                with _claim(folder / f"{start}.lock", wait) as claimed:
                    if claimed and not done.exists():
                        work(range(start, min(start + size, count)))
                        done.touch()
