"""Sweeps, their ranking, and how parallel jobs share a machine."""

import csv
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spdtorch.cli.parallel import sweep
from spdtorch.cli.parallel.locks import run_once_across_jobs
from spdtorch.cli.parallel.progress import Progress
from spdtorch.cli.parallel.slots import Slots, hold_slot
from spdtorch.evaluation.compare import compare, record_job, record_plan
from spdtorch.motion.descriptor import Descriptor

SWEEP = ("evaluate", "-m", "report=false", "hydra.sweep.dir=sweep", "runtime.device=cpu")


def results_of(job):
    return json.loads(Path(f"sweep/{job}/results.json").read_text())


@pytest.fixture
def described(monkeypatch):
    """The sizes of the batches whose descriptors this process computes."""
    sizes, describe = [], Descriptor.describe
    monkeypatch.setattr(Descriptor, "describe", lambda *a: sizes.append(len(a[1].lengths)) or describe(*a))
    return sizes


def test_a_sweep_over_models_describes_once_and_returns_scores(spdtorch, takes, described, monkeypatch):
    scores, call = [], sweep._Task.__call__
    monkeypatch.setattr(sweep._Task, "__call__", lambda *a: scores.append(call(*a)) or scores[-1])
    ready = ("experiment=sweep_models", "model=prototype,knn,tangent", "hydra.sweep.dir=sweep")
    outcome = spdtorch("evaluate", takes, *ready)
    assert outcome.status == 0 and "optimistic" in outcome.out
    assert sum(described) == 20
    assert scores == [results_of(job)["balanced_accuracy"] for job in range(3)]


def test_a_failed_job_costs_only_itself(spdtorch, takes):
    outcome = spdtorch(*SWEEP, takes, "model=prototype", "data.labels=[1,2],[1,9],[1,2,3]")
    assert outcome.status == 1 and "1 of the sweep's jobs failed" in outcome.err
    assert spdtorch("compare", "sweep").status == 0
    with Path("sweep/comparison.csv").open(newline="") as file:
        first, second, failed = csv.DictReader(file)
    scores = sorted((results_of(job)["balanced_accuracy"] for job in (0, 2)), reverse=True)
    assert [float(row["balanced_accuracy"]) for row in (first, second)] == scores
    assert failed["run"] == "job 1 data.labels=[1,9]" and "data.labels names 9" in failed["note"]
    planned, ran = json.loads(Path("sweep/sweep.json").read_text())["jobs"][2], results_of(2)["overrides"]
    assert planned == ran
    assert Path("sweep/comparison.png").read_bytes().startswith(b"\x89PNG")

    assert spdtorch(*SWEEP, takes, "model=prototype").status == 0
    assert len(compare("sweep").runs) == 1 and len(compare("sweep/earlier").runs) == 2


def test_an_unfinished_sweep_is_resumed_unless_its_data_changed(spdtorch, takes, workplace):
    own = shutil.copytree(takes, workplace / "takes")
    line = ("evaluate", "-m", own, "report=false", "model=prototype", "data.labels=[1,2],[1,9]")
    assert spdtorch(*line).status == 1
    again = spdtorch(*line)
    assert "1 of the 2 jobs have" in again.out and "Job 0:" not in again.out and "Job 1:" in again.out
    assert len(list(workplace.glob("multirun/*/*"))) == 1

    next(workplace.glob("multirun/*/*/0/results.json")).unlink()
    assert "Job 0:" in spdtorch(*line).out

    manifest = own / "labels.csv"
    manifest.write_text(manifest.read_text().replace(",5", ",9"))
    mended = spdtorch(*line)
    assert mended.status == 0 and "Job 0:" in mended.out and "Resuming" not in mended.out
    assert "Job 0:" in spdtorch(*line).out  # a finished sweep is run afresh


def test_an_unfinished_sweep_starts_anew_if_its_second_data_set_changed(spdtorch, takes, workplace):
    rows = (takes / "labels.csv").read_text().splitlines()
    for name, part in (("first", rows[1 : len(rows) // 2 + 1]), ("second", rows[len(rows) // 2 + 1 :])):
        (shutil.copytree(takes, workplace / name) / "labels.csv").write_text("\n".join([rows[0], *part]))
    line = ("evaluate", "-m", "first", "test=second", "report=false", "model=prototype")
    line += ("data.labels=[1,2],[1,9]",)
    assert spdtorch(*line).status == 1 and "1 of the 2 jobs have" in spdtorch(*line).out
    (workplace / "second/labels.csv").write_text("\n".join([rows[0], *part[2:]]))
    assert "Resuming" not in spdtorch(*line).out


def test_a_sweep_that_is_running_is_not_resumed(tmp_path):
    progress = Progress(tmp_path, "recipe")
    with progress.hold():
        assert not progress.can_resume()
    assert progress.can_resume() and not Progress(tmp_path, "another").can_resume()


def test_jobs_that_died_or_never_started_are_listed(spdtorch, workplace):
    assert "no results.json" in spdtorch("compare", workplace).err
    record_plan(workplace, [["seed=0"], ["seed=1"], ["seed=2"]])
    record_job(workplace / "0", 0, ["seed=0"], "it was stopped")
    record_job(workplace / "1", 1, ["seed=1"], None)
    (workplace / "1/results.json").write_text('{"format": 2}')
    causes = dict(compare(workplace).failures)
    assert causes.pop("job 0 seed=0") == "it was stopped" and causes.pop("job 2 seed=2") == "it did not start"
    assert "upgrade" in causes.pop("job 1") and not causes
    assert f"job {workplace.name}/2 seed=2" in dict(compare(workplace.parent).failures)


def test_a_wrong_path_starts_no_job(spdtorch, workplace):
    outcome = spdtorch(*SWEEP, "nowhere", "model=prototype,knn")
    assert outcome.status == 1 and outcome.err.count("\n") == 1 and "nowhere" in outcome.err
    assert not outcome.out and not list(workplace.iterdir())


def test_a_mistyped_launcher_option_leads_to_that_launchers_options(spdtorch):
    outcome = spdtorch(*SWEEP, "hydra/launcher=joblib", "hydra.launcher.njobs=2")
    assert "n_jobs" in spdtorch(*outcome.err.split("`")[1].split()[1:]).out


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_parallel_launchers_give_the_serial_predictions(spdtorch, takes, launcher):
    outcome = spdtorch(*SWEEP, takes, f"hydra/launcher={launcher}", "model=prototype,knn")
    assert outcome.status == 0, outcome.err
    assert outcome.out.startswith("Starting the sweep's jobs in sweep")
    assert (".submitit" in outcome.out) == any(Path("sweep").glob(".submitit/*/*.out"))
    for job, model in enumerate(["prototype", "knn"]):
        alone = spdtorch("evaluate", takes, f"model={model}", "report=false", "runtime.cache=null")
        assert Path(f"sweep/{job}/predictions.csv").read_text() == alone.predictions


def test_extract_in_shards_leaves_evaluate_nothing_to_compute(spdtorch, takes, described):
    outcome = spdtorch(
        "extract", takes, "model=prototype", "executor=local", "shards=2", "runtime.device=cpu"
    )
    assert outcome.status == 0, outcome.err
    streamed = spdtorch("evaluate", takes, "model=prototype", "report=false")
    assert not described
    fresh = spdtorch("evaluate", takes, "model=prototype", "report=false", "runtime.cache=null")
    assert streamed.predictions == fresh.predictions


def test_extract_says_when_the_cache_is_too_small(spdtorch, takes):
    outcome = spdtorch("extract", takes, "model=prototype", "runtime.cache_gb=0.0001")
    assert outcome.status == 1 and "raise runtime.cache_gb" in outcome.err


@pytest.mark.parametrize(("cores", "gpus", "at_once"), [(7, 0, 4), (3, 0, 3), (16, 2, 2)])
def test_slots_share_cores_and_gpus_without_overlap(tmp_path, monkeypatch, cores, gpus, at_once):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    slots, busy, full = Slots(tmp_path, 4, cores, gpus), [], threading.Barrier(at_once, timeout=20)

    def job(_):
        with hold_slot(slots) as slot:
            busy.append(slot)
            full.wait()
            together = list(busy)
            full.wait()
            busy.remove(slot)
        return together

    with ThreadPoolExecutor(2 * at_once) as threads:
        for together in threads.map(job, range(2 * at_once)):
            assert len(together) == at_once and sum(slot.cores for slot in together) == cores
            assert {slot.gpu for slot in together} == (set(range(gpus)) or {None})
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ("0,1" if gpus else "")


def test_shared_work_is_done_once_before_anyone_goes_on(tmp_path):
    done = []

    def job(_):
        run_once_across_jobs(tmp_path, 100, lambda part: time.sleep(0.01) or done.extend(part))
        return sorted(done)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(job, range(3))) == [list(range(100))] * 3
