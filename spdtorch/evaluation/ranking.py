"""A ranking of runs, in which each stands beside the best that was tested in the same way."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spdtorch.evaluation.measures import BALANCED_ACCURACY, EVENT_F1, MEASURES
from spdtorch.evaluation.paired import Difference, holm, paired_difference
from spdtorch.io.tables import format_table, write_table

_LEVEL = 0.05
_DIFFERENCE = "difference", "difference_low", "difference_high", "difference_p_value"
_COLUMNS = (
    *("rank", "run", "balanced_accuracy", "low", "high", "accuracy", "folder", "note"),
    *(*_DIFFERENCE, "tied_with_best", "p_value", "r", "mae", "f1", "false_alarms_per_minute"),
)


class Run:
    """One scored run, given the content of its ``results.json``.

    Attributes:
        name: The options in which it differs from the others.
        task: Equal for runs that were tested on the same clips in the same way.
        p_value: Of its permutation test against chance, if it had one.
        difference: From the best run of its task, with the p-value corrected for the number of runs.
    """

    def __init__(self, results: Mapping[str, Any], folder: str) -> None:
        self.name, self.folder = results.get("method", ""), folder
        self.measure = measure = next((one for one in MEASURES if one.key in results), BALANCED_ACCURACY)
        self.score, self.second_score = float(results[measure.key]), float(results[measure.second.key])
        self.interval, self.subjects = results[f"{measure.key}_interval"], results["subjects"]
        self.synthetic, self.caveats = results["synthetic"], list(results["caveats"])
        self.p_value = results.get("p_value")
        self.against_chance = format_p(self.p_value, len(results.get("null_scores", ())))
        self.overrides = list(results.get("overrides", ()))
        labels = results.get("labels") or list(results["ratings"])
        self.task = json.dumps([measure.key, results["protocol"], labels, results["fingerprint"]])
        self.chance = None if measure is EVENT_F1 else measure.chance(len(labels))
        self.difference: Difference | None = None

    @property
    def tied(self) -> bool | None:
        """Whether it cannot be told from the best; None if it is the best, or has one test subject."""
        return None if self.difference is None else self.difference.p_value >= _LEVEL


def rank(runs: Sequence[Run]) -> list[Run]:
    """Return the runs, best first, and give each its ``difference``."""
    ranked = sorted(runs, key=lambda run: (run.measure.key, -run.score))
    for task in {run.task for run in ranked}:
        best, *others = (run for run in ranked if run.task == task)
        found = {run: own for run in others if (own := paired_difference(run.subjects, best.subjects))}
        for run, p_value in zip(found, holm([own.p_value for own in found.values()]), strict=True):
            run.difference = found[run]._replace(p_value=p_value)
    return ranked


def format_p(p_value: float | None, permutations: int = 0) -> str:
    """Write a p-value to three decimals. One that no permutation reached is only a bound.

    >>> format_p(0.005), format_p(0.0001), format_p(0.05, permutations=19)
    ('p = 0.005', 'p < 0.001', 'p is at most 0.050')
    """
    if p_value is None:
        return ""
    if p_value < 0.001:
        return "p < 0.001"
    is_bound = permutations > 0 and p_value < 1.5 / (permutations + 1)
    return f"p is at most {math.ceil(1000 * p_value - 1e-9) / 1000:.3f}" if is_bound else f"p = {p_value:.3f}"


@dataclass(frozen=True)
class Comparison:
    """The runs, best first, and for each job without a result its name and the cause."""

    runs: list[Run]
    failures: list[tuple[str, str]]

    def __str__(self) -> str:
        caveats = list(dict.fromkeys(caveat for run in self.runs for caveat in run.caveats))
        rows = [_cells(run, caveats) for run in self.runs]
        shown = [title for title in rows[0] if any(row[title] for row in rows)] if rows else []
        lines = [format_table([shown, *([row[title] for title in shown] for row in rows)])] if rows else []
        lines += [f"[{number}] {caveat}" for number, caveat in enumerate(caveats, 1)]
        if any(run.difference for run in self.runs):
            lines += [
                "Differences are paired over subjects, with a 95% interval. * marks a run that cannot "
                f"be told from the best: its p, corrected for the number of runs, is {_LEVEL} or more."
            ]
        if self.failures:
            lines += ["", "Failed:", *(f"  {name}: {cause}" for name, cause in self.failures)]
        if len({run.task for run in self.runs}) > 1:
            lines += [
                "",
                "These runs differ in data or protocol, so they are not like for like. Each is paired only "
                "with the best that shares both.",
            ]
        if len(self.runs) > 1:
            lines += [
                "",
                f"The best of {len(self.runs)} scores is optimistic, as it was picked on the test subjects. "
                "For a score to publish, let `evaluate` choose inside the training subjects, as in "
                "tune.descriptor.floor=[0.01,0.03], or confirm it on new subjects.",
            ]
        return "\n".join(lines)

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each run, and one for each failed job."""
        records = [_record(place, run) for place, run in enumerate(self.runs, 1)]
        records += [{"run": name, "note": f"failed: {cause}"} for name, cause in self.failures]
        write_table(path, _COLUMNS, [[record.get(column) for column in _COLUMNS] for record in records])


def _record(place: int, run: Run) -> dict[str, Any]:
    return {
        "rank": place,
        "run": run.name,
        run.measure.key: run.score,
        run.measure.second.key: run.second_score,
        **dict(zip(("low", "high"), run.interval or (), strict=False)),
        "folder": run.folder,
        "note": " ".join(run.caveats),
        **dict(zip(_DIFFERENCE, run.difference or (), strict=False)),
        "tied_with_best": run.tied,
        "p_value": run.p_value,
    }


def _cells(run: Run, caveats: list[str]) -> dict[str, str]:
    """Return a run's row, with an empty cell under the scores that it lacks."""
    measure, difference = run.measure, ""
    if run.difference:
        value, low, high = (f"{x:+{measure.format}}".removesuffix("%") for x in run.difference[:3])
        star = "*" if run.tied else " "
        difference = f"{value} ({low} to {high}), {format_p(run.difference.p_value)} {star}"
    return {
        "run": run.name,
        **{one.title: one.show(run.score) if one is measure else "" for one in MEASURES},
        "95% interval": measure.show_range(run.interval),
        **{one.second.title: one.second.show(run.second_score) if one is measure else "" for one in MEASURES},
        "against chance": run.against_chance,
        "difference from the best": difference,
        "folder": run.folder,
        "": " ".join(f"[{caveats.index(caveat) + 1}]" for caveat in run.caveats),
    }
