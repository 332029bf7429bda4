"""Dividing one machine's cores and GPUs among the jobs that run on it at once."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from spdtorch.cli.parallel.locks import try_lock
from spdtorch.runtime.cores import core_count

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Slot:
    """One job's share of a machine: a number of cores and a GPU's index. None sets no limit."""

    cores: int | None = None
    gpu: int | None = None
    #: How many jobs divide the machine's memory.
    jobs: int = 1


@dataclass(frozen=True)
class Slots:
    """Equal shares of this machine. A job takes one by locking a file in ``folder``.

    The system releases the lock of a job that dies, so a slot is never lost.
    """

    folder: Path
    jobs: int
    cores: int
    gpus: int = 0
    visible_gpus: str | None = None

    @classmethod
    def of_this_machine(cls, folder: Path, jobs: int, on_cpu: bool) -> Self:
        """Divide this machine among ``jobs`` that may run at once."""
        if on_cpu:
            return cls(folder, jobs, core_count())
        import torch

        return cls(folder, jobs, core_count(), torch.cuda.device_count(), os.environ.get(_VISIBLE))

    @property
    def count(self) -> int:
        """How many jobs compute at once: at most one for each core and each GPU."""
        return min(self.jobs, self.cores, self.gpus or self.jobs)


@contextmanager
def hold_slot(slots: Slots | None) -> Iterator[Slot]:
    """Wait for a free slot, and hold it during the block."""
    if slots is None:
        yield Slot()
        return
    if slots.gpus:
        # submitit's local executor hides every GPU from its jobs, or gives them all the first.
        os.environ[_VISIBLE] = slots.visible_gpus or ",".join(map(str, range(slots.gpus)))
    count = slots.count
    each, left_over = divmod(slots.cores, count)
    while True:
        for index in range(count):
            with try_lock(slots.folder / f"{index}.lock", wait=False) as locked:
                if locked:
                    yield Slot(each + (index < left_over), index if slots.gpus else None, count)
                    return
        time.sleep(0.1)
