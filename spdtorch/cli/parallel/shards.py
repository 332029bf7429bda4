"""Running a job's work in shards, here or on Slurm. It imports no torch, so shards that decode start fast."""

import shutil
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from spdtorch.cli.job import Job
from spdtorch.cli.parallel.slots import Slots, hold_slot
from spdtorch.runtime.errors import OptionError, ResourceError, SpdtorchError

Work = Callable[[Job, range], None]

_SHARDS = 8


def _shard(job: Job, work: Work, slots: Slots | None, part: range) -> str | None:
    """Do one shard's work, and return the message of an error that is meant for the user."""
    try:
        with hold_slot(slots) as slot:
            job.slot = slot
            work(job, part)
    except SpdtorchError as error:
        return str(error)
    return None


def run_shards(job: Job, work: Work, count: int, needs_device: bool) -> None:
    """Run ``work`` on shards of ``range(count)``, and wait for them all."""
    config = job.config
    has_slurm = shutil.which("sbatch") is not None
    on_slurm = config["executor"] == "slurm" or (config["executor"] == "auto" and has_slurm)
    if not has_slurm and (on_slurm or any(line.startswith("slurm.") for line in job.overrides)):
        raise OptionError("Slurm's sbatch is not on the path: run this on a cluster, or use executor=local")
    edges = np.linspace(0, count, min(count, config["shards"] or _SHARDS) + 1).round().astype(int).tolist()
    parts = [range(*pair) for pair in pairwise(edges)]
    print(f"Running {len(parts)} shards {'on Slurm' if on_slurm else 'on this machine'}.", flush=True)
    errors = (_run_on_slurm if on_slurm else _run_here)(job, work, parts, needs_device)
    if failed := [f"\n  shard {number}: {error}" for number, error in enumerate(errors) if error]:
        raise SpdtorchError(
            f"{len(failed)} of {len(parts)} shards failed. The others' work is kept, so running this again "
            f"computes only what is missing.{''.join(failed)}"
        )


def _run_here(job: Job, work: Work, parts: list[range], needs_device: bool) -> list[str | None]:
    from joblib import Parallel, delayed

    on_cpu = not needs_device or job.config["runtime"]["device"] == "cpu"
    with TemporaryDirectory(prefix="spdtorch-") as locks:
        slots = Slots.of_this_machine(Path(locks), len(parts), on_cpu)
        try:
            return Parallel(slots.count, batch_size=1)(delayed(_shard)(job, work, slots, p) for p in parts)
        except BrokenProcessPool as error:
            raise ResourceError(
                "the system killed a shard, perhaps for its memory. Finished work is kept: lower "
                "runtime.memory_gb, and run this again"
            ) from error


def _run_on_slurm(job: Job, work: Work, parts: list[range], needs_device: bool) -> list[str | None]:
    import submitit  # it does not import on Windows

    from spdtorch.cli.parallel.arrays import Lost, pass_cores_to_srun, results, submit

    wanted = {name: value for name, value in job.config["slurm"].items() if value}
    if not needs_device:
        wanted.pop("gpus_per_node", None)
    wanted["setup"] = [pass_cores_to_srun(wanted["cpus_per_task"])]
    names = {name: f"slurm_{name}" for name in ("partition", "account", "setup")}
    executor = submitit.AutoExecutor(job.folder / "submitit", cluster="slurm")
    executor.update_parameters(name="spdtorch-extract", **{names.get(k, k): v for k, v in wanted.items()})
    shards = submit(executor, partial(_shard, job, work, None), [(part,) for part in parts])
    try:
        return [result.cause if isinstance(result, Lost) else result for result in results(shards, "slurm")]
    except (KeyboardInterrupt, SystemExit):
        for shard in shards:
            shard.cancel(check=False)
        raise
