"""Sweeps and shards on a real Slurm. They submit and cancel jobs, so they run only where they are asked to."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from spdtorch.cli.job import Job
from spdtorch.cli.parallel import sweep
from spdtorch.evaluation.compare import compare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError

pytestmark = pytest.mark.skipif(
    not os.environ.get("SPDTORCH_TEST_SLURM"), reason="SPDTORCH_TEST_SLURM does not allow submitting jobs"
)

# On a node of four cores, the jobs before FAILS hang and fill it, so that the others wait.
TIMES_OUT, CANCELLED_RUNNING, FAILS, CANCELLED_QUEUED, FINISHES = range(5)


def misbehaviour(folder):
    """Return what each element of an array does before its work. It is local, so it is pickled whole."""
    hanging, failing = (TIMES_OUT, CANCELLED_RUNNING), FAILS

    def misbehave():
        number = int(os.environ["SLURM_ARRAY_TASK_ID"])
        if number in hanging:
            (folder / f"hangs-{number}").write_text(os.environ["SLURM_ARRAY_JOB_ID"])
            time.sleep(600)
        if number == failing:
            raise DataError("a take is unreadable")

    return misbehave


@contextmanager
def operator(folder):
    """Once the node is full, cancel a queued and a running job, and bring one to its time limit."""

    def interfere():
        notes = [folder / f"hangs-{number}" for number in (TIMES_OUT, CANCELLED_RUNNING)]
        while not all(note.exists() and note.read_text() for note in notes):
            if over.wait(0.1):
                return
        array = notes[0].read_text()
        for number in (CANCELLED_QUEUED, CANCELLED_RUNNING):
            subprocess.run(["scancel", f"{array}_{number}"], check=True)
        subprocess.run(["scontrol", "update", f"JobId={array}_{TIMES_OUT}", "TimeLimit=1"], check=True)

    over, thread = threading.Event(), threading.Thread(target=interfere)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def test_a_sweep_names_each_lost_job_and_runs_only_those_again(spdtorch, takes, workplace, monkeypatch):
    misbehave = misbehaviour(workplace)

    class Troubled(sweep._Task):
        def __call__(self, composed):
            run = Job.run
            Job.run = lambda job: misbehave() or run(job)  # in the job's own process
            return super().__call__(composed)

    line = (
        *("evaluate", "-m", takes, "model=prototype", "report=false", "seed=0,1,2,3,4"),
        *("hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=2", "hydra.launcher.mem_gb=4"),
    )
    with monkeypatch.context() as patch, operator(workplace):
        patch.setattr(sweep, "_Task", Troubled)
        outcome = spdtorch(*line, "hydra.launcher.timeout_min=9")
    assert outcome.status == 1 and "4 of the sweep's jobs failed" in outcome.err, outcome.err
    assert ".pkl" not in outcome.out + outcome.err
    (folder,) = workplace.glob("multirun/*/*")
    causes = {int(name.split()[1]): cause for name, cause in compare(folder).failures}
    assert "hydra.launcher.timeout_min" in causes.pop(TIMES_OUT)
    assert causes.pop(FAILS) == "a take is unreadable"
    assert causes == dict.fromkeys([CANCELLED_RUNNING, CANCELLED_QUEUED], "it was cancelled")

    kept = folder / f"{FINISHES}/results.json"
    written, submitted = kept.stat().st_mtime_ns, set(folder.glob(".submitit/*/*_submitted.pkl"))
    again = spdtorch(*line, "hydra.launcher.timeout_min=30")
    assert again.status == 0, again.err
    assert len(compare(folder).runs) == 5 and kept.stat().st_mtime_ns == written
    assert len(set(folder.glob(".submitit/*/*_submitted.pkl")) - submitted) == 4


def test_extract_names_each_lost_shard_and_keeps_the_rest(spdtorch, takes, workplace, monkeypatch):
    misbehave = misbehaviour(workplace)
    line = ("extract", takes, "model=prototype", "shards=5", "slurm.mem_gb=4", "slurm.timeout_min=9")
    with monkeypatch.context() as patch, operator(workplace):
        patch.setattr(Job, "decode", lambda job, part: misbehave() or job.decode(part))
        outcome = spdtorch(*line)
    assert outcome.status == 1 and outcome.err.splitlines()[1:] == [
        f"  shard {TIMES_OUT}: it reached its time limit: raise slurm.timeout_min",
        f"  shard {CANCELLED_RUNNING}: it was cancelled",
        f"  shard {FAILS}: a take is unreadable",
        f"  shard {CANCELLED_QUEUED}: it was cancelled",
    ]

    def entries():
        return {
            path: path.stat().st_ino for path in (workplace.parent / "cache").rglob("*") if path.is_file()
        }

    kept = entries()
    assert spdtorch(*line).status == 0
    assert kept and kept.items() < entries().items()  # an entry that is written again is a new file

    monkeypatch.setattr(Descriptor, "describe", lambda *_: pytest.fail("a descriptor was not in the cache"))
    assert spdtorch("evaluate", takes, "model=prototype", "report=false").status == 0


def test_a_batch_job_submits_a_sweep_with_its_own_resources_and_setup(takes, workplace):
    Path("submit.sh").write_text(
        f"""#!/bin/sh
{sys.executable} -m spdtorch evaluate -m {takes} model=prototype report=false hydra.sweep.dir=sweep \\
    hydra/launcher=submitit_slurm hydra.launcher.mem_gb=4 hydra.launcher.cpus_per_task=3 \\
    'hydra.launcher.setup=["echo $SRUN_CPUS_PER_TASK > a,b"]'
"""
    )
    submitted = subprocess.run(["sbatch", "--wait", "--mem-per-cpu=1000", "--output=log", "submit.sh"])
    assert submitted.returncode == 0, Path("log").read_text()
    assert len(compare("sweep").runs) == 1 and Path("a,b").read_text() == "3\n"


def test_only_shards_that_compute_ask_for_gpus(spdtorch, takes):
    outcome = spdtorch("extract", takes, "shards=1", "slurm.gpus_per_node=1000")
    assert outcome.out.count("Running 1 shards on Slurm") == 2 and "Slurm refused" in outcome.err
