"""Whether two runs differ, judged on the subjects that both were tested on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from spdtorch.evaluation.measures import CORRELATION, EVENT_F1
from spdtorch.evaluation.scores import half_width, jackknife_error

Subjects = Sequence[Mapping[str, Any]]
"""The ``subjects`` of a ``results.json``."""


class Difference(NamedTuple):
    """One run's score less another's, its 95% interval, and the two-sided p-value of no difference."""

    value: float
    low: float
    high: float
    p_value: float


def paired_difference(run: Subjects, other: Subjects) -> Difference | None:
    """Compare by a jackknife over subjects with Student's t. None unless both tested the same two or more.

    Where every subject has as many clips of each label, this is the paired t-test of the subjects' scores.
    """
    if len(run) < 2 or [one["name"] for one in run] != [one["name"] for one in other]:
        return None
    by_label = all("correct_by_label" in one for one in (*run, *other))
    differences = _scores_leaving_out(run, by_label) - _scores_leaving_out(other, by_label)
    value, left_out, freedom = float(differences[0]), differences[1:], len(run) - 1
    error, half = float(jackknife_error(left_out)), float(half_width(left_out))
    p_value = 1.0 if abs(value) < 1e-12 else float(2 * stdtr(freedom, -abs(value) / max(error, 1e-12)))
    return Difference(value, max(value - half, -1), min(value + half, 1), p_value)


def _scores_leaving_out(subjects: Subjects, by_label: bool) -> np.ndarray:
    """Return the score of all the subjects, and then of all but each."""

    def totals(key: str) -> np.ndarray:
        own = np.array([one[key] for one in subjects])
        return np.concatenate([own.sum(0)[None], own.sum(0) - own])

    if "sums" in subjects[0]:
        return CORRELATION.of(totals("sums"))
    if "hits" in subjects[0]:
        return EVENT_F1.of(np.column_stack([totals("true"), totals("found"), totals("hits")]))
    if not by_label:  # results that hold only each subject's score: every subject then weighs the same
        return totals("balanced_accuracy") / np.r_[len(subjects), np.full(len(subjects), len(subjects) - 1)]
    with np.errstate(invalid="ignore"):
        return np.nanmean(totals("correct_by_label") / totals("clips_by_label"), 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for how many there are, by Holm's step-down method.

    >>> holm([0.5, 0.01, 0.2])
    [0.5, 0.03, 0.4]
    """
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()
