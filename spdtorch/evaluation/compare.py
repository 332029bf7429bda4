"""Gathering the runs under a folder into one ranking, and the records by which a sweep reports to it."""

import json
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from spdtorch.evaluation.measures import BALANCED_ACCURACY, CORRELATION, EVENT_F1
from spdtorch.evaluation.ranking import SECOND_SCORES, Comparison, Run, rank
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import write_text

PLAN, JOB = "sweep.json", "job.json"
_FORMAT = 1
_SET_ASIDE = re.compile(r"earlier(-\d+)?|\..*")


def record_plan(folder: Path, jobs: list[list[str]]) -> None:
    """Note the overrides of every job that a sweep will run, so that one which never starts is missed."""
    write_text(folder / PLAN, json.dumps({"format": _FORMAT, "jobs": jobs}, indent=1))


def record_job(folder: Path, number: int, overrides: list[str], error: str | None) -> None:
    """Note why a job has no result, or with None that it has one."""
    record = {"format": _FORMAT, "number": number, "overrides": overrides, "error": error}
    write_text(folder / JOB, json.dumps(record, indent=1))


def _read(path: Path) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    if record["format"] > _FORMAT:
        raise ValueError("it comes from a later spdtorch: upgrade")
    return record


def _run(results: dict[str, Any], folder: str) -> Run:
    chance: float | None
    if ratings := results.get("ratings"):
        measure, chance = CORRELATION, 0.0
        results = results | {"labels": list(ratings), "mae": fmean(own["mae"] for own in ratings.values())}
    else:
        measure, chance = (
            (EVENT_F1, None) if results.get("events") else (BALANCED_ACCURACY, 1 / len(results["labels"]))
        )
    return Run(
        results.get("method", ""),
        folder,
        tuple(results.get("overrides", ())),
        measure,
        float(results[measure.key]),
        float(results[SECOND_SCORES[measure][0]]),
        tuple(interval) if (interval := results[f"{measure.key}_interval"]) else None,
        results["synthetic"],
        tuple(results["caveats"]),
        json.dumps([measure.key, results["protocol"], results["labels"], results["fingerprint"]]),
        results["subjects"],
        chance,
        results.get("p_value"),
        len(results.get("null_scores", ())),
    )


def compare(folder: str | os.PathLike[str]) -> Comparison:
    """Rank every run under ``folder`` by its score."""
    root = Path(folder)
    if not root.is_dir():
        raise DataError(f"{root} is not a folder: name the folder of a sweep, such as multirun/DATE/TIME")
    runs: list[Run] = []
    failed: list[tuple[str, list[str], str]] = []
    planned: dict[Path, dict[int, list[str]]] = {}
    for parent, children, files in os.walk(root):
        children[:] = sorted((c for c in children if not _SET_ASIDE.fullmatch(c)), key=lambda c: (len(c), c))
        here = Path(parent)
        place = here.relative_to(root).as_posix()
        try:
            if PLAN in files:
                planned[here] = dict(enumerate(_read(here / PLAN)["jobs"]))
            if JOB in files:
                job = _read(here / JOB)
                waiting = next((planned[sweep] for sweep in here.parents if sweep in planned), {})
                waiting.pop(job["number"], None)
                if job["error"] is not None:
                    failed.append((place, job["overrides"], job["error"]))
            # A run of several methods repeats the results of one of them, which have their own folders.
            if "results.json" in files and "methods" not in (results := _read(here / "results.json")):
                runs.append(_run(results, place))
        except (OSError, ValueError, KeyError, TypeError) as error:
            failed.append((place, [], f"its record cannot be read ({type(error).__name__}: {error})"))
    for sweep, jobs in planned.items():
        inside = sweep.relative_to(root)
        failed += [((inside / str(n)).as_posix(), job, "it did not start") for n, job in jobs.items()]
    if not runs and not failed:
        raise DataError(f"{root} holds no results.json: name a folder that `spdtorch evaluate` wrote to")

    everyone = [run.overrides for run in runs] + [tuple(overrides) for _, overrides, _ in failed if overrides]
    uses = Counter(override for overrides in everyone for override in set(overrides))

    def own(overrides: Any) -> list[str]:
        return [override for override in overrides if uses[override] < len(everyone)]

    named = [
        replace(run, name=" ".join([*own(run.overrides), run.name]).strip() or run.folder) for run in runs
    ]
    return Comparison(
        rank(named),
        [(" ".join([f"job {place}", *own(overrides)]), cause) for place, overrides, cause in failed],
    )
