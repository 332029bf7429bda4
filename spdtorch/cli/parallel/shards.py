"""Running a job's work in shards through submitit. It imports no torch, so shards that decode start fast."""

import shutil
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import submitit

from spdtorch.cli.job import Job
from spdtorch.cli.parallel.slots import Slots, hold_slot, pass_cores_to_srun
from spdtorch.runtime.errors import OptionError, ResourceError, SpdtorchError

_SHARDS = 8


def _shard(job: Job, slots: Slots | None, work: Callable[[Job, range], None], part: range) -> str | None:
    """Do one shard's work, and return the message of an error that is meant for the user."""
    try:
        with hold_slot(slots) as slot:
            job.slot = slot
            work(job, part)
    except SpdtorchError as error:
        return str(error)
    return None


def run_shards(job: Job, work: Callable[[Job, range], None], count: int, needs_device: bool) -> None:
    """Run ``work`` on shards of ``range(count)`` through submitit, and wait for them all."""
    config = job.config
    on_cpu = not needs_device or config["runtime"]["device"] == "cpu"
    has_slurm = shutil.which("sbatch") is not None
    on_slurm = config["executor"] == "slurm" or (config["executor"] == "auto" and has_slurm)
    if not has_slurm and (on_slurm or any(line.startswith("slurm.") for line in job.overrides)):
        raise OptionError("Slurm's sbatch is not on the path: run this on a cluster, or use executor=local")
    edges = np.linspace(0, count, min(count, config["shards"] or _SHARDS) + 1).round().astype(int).tolist()
    parts = [range(*pair) for pair in pairwise(edges)]
    logs = job.folder / "submitit"
    executor = submitit.AutoExecutor(logs, cluster="slurm" if on_slurm else "local")
    if on_slurm:
        wanted = {name: value for name, value in config["slurm"].items() if value}
        if not needs_device:
            wanted.pop("gpus_per_node", None)
        wanted["setup"] = [pass_cores_to_srun(wanted["cpus_per_task"])]
        names = {name: f"slurm_{name}" for name in ("partition", "account", "setup")}
        executor.update_parameters(name="spdtorch-extract", **{names.get(k, k): v for k, v in wanted.items()})
    else:
        executor.update_parameters(timeout_min=7 * 24 * 60)
    print(f"Running {len(parts)} shards {'on Slurm' if on_slurm else 'on this machine'}.", flush=True)
    with TemporaryDirectory(prefix="spdtorch-") as locks:
        slots = None if on_slurm else Slots.of_this_machine(Path(locks), len(parts), on_cpu)
        try:
            shards = executor.map_array(lambda part: _shard(job, slots, work, part), parts)
        except submitit.core.utils.FailedJobError as error:
            raise ResourceError(f"Slurm refused the shards: {' '.join(str(error).split())}") from error
        try:
            errors = [f"it died: see its log in {logs}" if s.exception() else s.result() for s in shards]
        except (KeyboardInterrupt, SystemExit):
            for shard in shards:
                shard.cancel(check=False)
            raise
    if failed := [f"shard {number}: {error}" for number, error in enumerate(errors) if error]:
        raise SpdtorchError(f"{len(failed)} shards failed, and the others' work is kept; {failed[0]}")
