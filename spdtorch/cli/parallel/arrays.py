"""Running a job array through submitit, and naming the cause of each job that ends without a result."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from spdtorch.runtime.errors import ResourceError

_LONGEST_PAUSE = 60  # seconds between two questions to the scheduler, which all of a cluster's users share


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a job that left none."""

    cause: str


def pass_cores_to_srun(cores: int) -> str:
    """Return a line for a batch script. From Slurm 22.05 to 23.02, ``srun`` ignores sbatch's cores per task."""
    return f"export SRUN_CPUS_PER_TASK={cores}"


def submit(
    executor: submitit.Executor, function: Callable[..., Any], arguments: Sequence[Sequence[Any]]
) -> list[submitit.Job]:
    """Start one job for each row of ``arguments``."""
    try:
        with _outside_any_job():
            return executor.map_array(function, *zip(*arguments, strict=True))
    except FailedJobError as error:
        raise ResourceError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide the resources of the job that we run in, if any: new jobs would inherit them beside their own."""
    nested = "SLURM_JOB_ID" in os.environ
    # submitit also hides what the user or the site has set, such as the cluster and the default account.
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS")) or not nested
    }
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def results(jobs: Sequence[submitit.Job], options: str) -> list[Any]:
    """Wait for all the jobs, and return what each returned, or a `Lost`.

    ``options`` is the group of options that holds their resources.
    """
    if jobs and isinstance(jobs[0], submitit.SlurmJob):
        _wait_for_queue(jobs)
    return [_result(job, options) for job in jobs]


def _wait_for_queue(jobs: Sequence[submitit.Job]) -> None:
    """Return once each job has a result or has left the queue.

    submitit asks ``sacct``, which never lists an element of an array that was cancelled before it started.
    """
    waiting, began = list(jobs), time.monotonic()
    next_question = began
    while waiting := [job for job in waiting if not job.paths.result_pickle.exists()]:
        if (now := time.monotonic()) >= next_question:
            next_question = now + min(_LONGEST_PAUSE, max(2, (now - began) / 10))
            if (queued := _queued(jobs[0].job_id.partition("_")[0])) is not None:
                waiting = [job for job in waiting if job.job_id in queued]
        time.sleep(0.5)


def _queued(array: str) -> set[str] | None:
    """Return the elements of an array that wait or run, or None if the scheduler does not answer."""
    # SQUEUE_STATES and its like would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={array}"]
    answer = subprocess.run(command, capture_output=True, text=True, env=environment)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return None
    return set(answer.stdout.split())


def _result(job: submitit.Job, options: str) -> Any:
    on_slurm = isinstance(job, submitit.SlurmJob)
    if on_slurm:
        job.done()  # has a network file system list the job's folder afresh
    if (not on_slurm or job.paths.result_pickle.exists()) and job.exception() is None:
        return job.results()[0]
    state = job.get_info().get("State", "") if on_slurm else ""
    log = f"{job.stderr() or ''}{job.stdout() or ''}"
    if state == "TIMEOUT" or "DUE TO TIME LIMIT" in log or "this job is timed-out" in log:
        return Lost(f"it reached its time limit: raise {options}.timeout_min")
    if state == "OUT_OF_MEMORY":
        return Lost(f"it ran out of memory: raise {options}.mem_gb")
    if state.startswith("CANCELLED") or "CANCELLED AT" in log or (state in ("", "PENDING") and not log):
        return Lost("it was cancelled")
    return Lost(f"it died: see its log in {job.paths.folder}")
