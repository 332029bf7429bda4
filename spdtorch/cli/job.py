"""One run of a command: its checked config, turned into the library's objects as they are needed."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spdtorch.cli.commands import Command
from spdtorch.cli.parallel.locks import run_once_across_jobs
from spdtorch.cli.parallel.slots import Slot
from spdtorch.io import Clip, Dataset, open_dataset
from spdtorch.io.listing import with_labels
from spdtorch.motion import Cleaning, Layout, Prepared, prepare, survey_clips
from spdtorch.motion.preparation.leaks import check_subjects
from spdtorch.runtime.cache import Cache, default_folder, key
from spdtorch.runtime.cores import core_count
from spdtorch.runtime.errors import OptionError, ResourceError
from spdtorch.runtime.limit import follow_machine
from spdtorch.runtime.memory import memory_budget
from spdtorch.runtime.options import flatten
from spdtorch.synthetic import Walkers

if TYPE_CHECKING:
    import torch

    from spdtorch.models import Model
    from spdtorch.recognition.store import Store

# The options under ``data`` that choose clips. The rest say how to clean them.
_LISTING = ("path", "pattern", "labels", "columns", "target", "rename", "skip_bad", "synthetic")
# Only torch's CUDA allocator has an error class for this. The driver, cuBLAS, cuSOLVER and the CPU's use words.
_OUT_OF_MEMORY = re.compile("out of memory|_STATUS_ALLOC_FAILED|DefaultCPUAllocator")


@dataclass
class Job:
    """What a command's ``run`` is given. It can be pickled, to go on in another process.

    Attributes:
        folder: The run's folder.
        start: The folder that relative paths start from.
        slot: The cores and GPU that it may use, when other jobs share the machine.
        common: A folder of locks, through which the parallel jobs of a sweep avoid repeating work.
    """

    command: Command
    config: dict[str, Any]
    overrides: list[str]
    folder: Path
    start: Path
    slot: Slot = field(default_factory=Slot)
    common: Path | None = None
    timings: dict[str, float] = field(default_factory=dict)

    def run(self) -> float | None:
        """Run the command, and return its score if it has one."""
        if self.command.trains and self.config["seed"] is None:
            self.config["seed"] = int.from_bytes(os.urandom(4))
        self.check_data()
        load = partial(import_module, f"spdtorch.cli.commands.{self.command.module}")
        if self.command.trains and self._can_read_ahead():
            # Importing torch takes seconds on one core, in which workers can read the files on the others.
            survey_clips(self.dataset, self.cleaning, self.workers, self.cache, meanwhile=load)
        return load().run(self)

    def _can_read_ahead(self) -> bool:
        """Say whether the job will read its own files as they are listed, through the cache."""
        is_plain = self.config["data"]["path"] and not (self.common or self.config.get("events"))
        return bool(is_plain and self.cache and not self.dataset.packed)

    def check_data(self) -> None:
        """List the data now, so that a wrong path or subject need not wait for torch."""
        if self.config.get("data", {}).get("path"):
            clips = self.dataset.clips
            if self.command.trains:
                check_subjects(clips)

    def path(self, option: str) -> Path:
        """Return the path that an option names."""
        path = Path(os.path.expanduser(flatten(self.config)[option]))  # noqa: PTH111
        return path if Path.cwd() == self.start else self.start / path

    def output(self, name: str, option: str = "out") -> Path:
        """Return the file that ``option`` names, if it is free, or else ``name`` in the run's folder."""
        if not self.config[option]:
            return self.folder / name
        path = self.path(option)
        if path.is_dir():
            raise OptionError(f"{option}={path} is a folder: name a file, such as {path / name}")
        if path.exists() and not self.config["overwrite"]:
            raise OptionError(f"{path} exists: choose another name, or add overwrite=true")
        return path

    def announce(self, *paths: Path) -> None:
        """Say where the results went."""
        shown = [path.relative_to(self.start) if path.is_relative_to(self.start) else path for path in paths]
        print(f"\nWritten to {' and '.join(map(str, shown))}")

    @cached_property
    def dataset(self) -> Dataset:
        data = self.config["data"]
        if data.get("more"):
            return Dataset(Clip(name, path=self.start / name) for name in [data["path"], *data["more"]])
        if data["path"]:
            dataset = self.listed(self.path("data.path"))
        else:
            dataset = with_labels(Walkers(**data["synthetic"]), data["labels"])
        names = {}
        for pair in data.get("rename") or ():
            old, _, new = (part.strip() for part in pair.rpartition(":"))
            if not old or not new or old in names:
                raise OptionError(f"data.rename has {pair!r}: give each subject once, as in [01:1,Anna:Ann]")
            names[old] = new
        return dataset.rename_subjects(names) if names else dataset

    def listed(self, path: Path) -> Dataset:
        """List the clips at ``path``, under the job's options for data."""
        # For events, a row without a label lists a take that has none.
        data, labelled = self.config["data"], self.command.needs_labels and not self.config.get("events")
        return open_dataset(
            path, data["pattern"], data.get("labels"), labelled, data["columns"], data.get("target")
        )

    @property
    def cleaning(self) -> Cleaning:
        return Cleaning(
            **{name: value for name, value in self.config["data"].items() if name not in _LISTING}
        )

    @cached_property
    def cache(self) -> Cache | None:
        runtime = self.config["runtime"]
        if runtime["cache"] is None:
            return None
        folder = default_folder() if runtime["cache"] == "auto" else self.path("runtime.cache")
        return Cache(folder, max(1, int(runtime["cache_gb"] * 2**30)))

    @property
    def workers(self) -> int | None:
        """With no limit on the job's cores, None starts only as many processes as pay for their start-up."""
        return self.config["runtime"]["workers"] or self.config["runtime"]["threads"] or self.slot.cores

    def decode(self, part: range) -> None:
        """Decode some of the clips into the cache."""
        survey_clips(self.dataset.subset(part), self.cleaning, self.workers, self.cache)

    def prepare(
        self,
        dataset: Dataset | None = None,
        cleaning: Cleaning | None = None,
        layout: Layout | None = None,
        need_torso: bool = True,
    ) -> Prepared:
        """Read and clean the job's data, and show what was noticed on the way."""
        began = time.perf_counter()
        if self.common and self.cache:
            run_once_across_jobs(self.common / key(self.config["data"]), len(self.dataset), self.decode)
        dataset, cleaning = dataset or self.dataset, cleaning or self.cleaning
        skip_bad = self.config["data"].get("skip_bad", False)
        prepared = prepare(dataset, cleaning, layout, self.workers, self.cache, skip_bad, need_torso)
        self.timings["reading"] = time.perf_counter() - began
        for note in prepared.notes:
            print(note, file=sys.stderr)
        return prepared

    def share_descriptors(self, store: "Store", model: "Model") -> None:
        """Fill the cache together with the other jobs of a parallel sweep that need the same descriptors."""
        if self.common and self.cache:
            store.require(model)
            describer = model.describer(store.descriptor)
            name = key(self.config["data"], type(describer).__name__, describer.settings, model.chart)
            run_once_across_jobs(
                self.common / name, len(store.clips.clips), lambda part: store.extract(model, np.array(part))
            )

    @contextmanager
    def compute(self) -> Iterator["torch.device"]:
        """Limit the block to the job's threads and memory budget, and yield its device."""
        import torch
        from threadpoolctl import threadpool_limits

        from spdtorch.runtime.devices import resolve_device, use_device

        runtime = self.config["runtime"]
        device = resolve_device(runtime["device"], card=self.slot.gpu)
        # Asked first, because torch sets its threads up at first use, which would undo the limit.
        usual_threads = min(torch.get_num_threads(), core_count())
        threads = runtime["threads"] or self.slot.cores or usual_threads
        size = runtime["memory_gb"]
        memory = memory_budget(size * 2**30) if size else follow_machine(self.slot.jobs)
        try:
            # Not torch.set_num_threads, after which torch's batched LU is wrong for large matrices.
            with threadpool_limits(threads), memory, use_device(device):
                yield device
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and not _OUT_OF_MEMORY.search(str(error)):
                raise
            on_card = "CPUAllocator" not in str(error)
            cure = "free the card, or set runtime.device=cpu" if on_card else "or close other programs"
            place = "the GPU" if on_card else "the machine"
            raise ResourceError(f"{place} ran out of memory: lower runtime.memory_gb, {cure}") from error
