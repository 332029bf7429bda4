"""Gathering the runs under a folder into one ranking, and the records by which a sweep reports to it."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from spdtorch.evaluation.ranking import Comparison, Run, rank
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
                runs.append(Run(results, place))
        except (OSError, ValueError, KeyError, TypeError) as error:
            failed.append((place, [], f"its record cannot be read ({type(error).__name__}: {error})"))
    for sweep, jobs in planned.items():
        inside = sweep.relative_to(root)
        failed += [((inside / str(n)).as_posix(), job, "it did not start") for n, job in jobs.items()]
    if not runs and not failed:
        raise DataError(f"{root} holds no results.json: name a folder that `spdtorch evaluate` wrote to")

    everyone = [run.overrides for run in runs] + [overrides for _, overrides, _ in failed if overrides]
    uses = Counter(override for overrides in everyone for override in set(overrides))

    def own(overrides: list[str]) -> list[str]:
        """Return the options that tell a run from others, which Hydra's own, such as its folder, do not."""
        return [one for one in overrides if uses[one] < len(everyone) and not one.startswith("hydra.")]

    for run in runs:
        run.name = " ".join([*own(run.overrides), run.name]).strip() or run.folder
    failures = [(" ".join([f"job {place}", *own(overrides)]), cause) for place, overrides, cause in failed]
    return Comparison(rank(runs), failures)
