"""The plot of a sweep."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spdtorch.evaluation.measures import CORRELATION, EVENT_F1
from spdtorch.report.plotting import BLUE, GREY, new_figure, save, short, styled
from spdtorch.runtime.errors import OptionError

_MOST_RUNS = 50


def plot_sweep(
    names: Sequence[str],
    scores: Sequence[float],
    path: str | os.PathLike[str],
    intervals: Sequence[tuple[float, float] | None] | None = None,
    measure: str = "balanced accuracy",
    synthetic: bool = False,
    *,
    tests: Sequence[str] = (),
    tied: Sequence[bool | None] = (),
    chance: float | None = None,
    copies: Sequence[str | os.PathLike[str]] = (),
) -> Path:
    """Plot the runs' scores, as fractions or as r, with the best on top. ``path`` ends in .png, .pdf or .svg.

    Args:
        tests: Each run's p-value against chance, as text.
        tied: Whether each cannot be told from the best, or None where that was not asked.
        chance: The score of guessing, drawn as a line.
        copies: Further paths to save the figure under.
    """
    intervals = [None] * len(names) if intervals is None else intervals
    if len(names) == 0 or len(scores) != len(names) or len(intervals) != len(names):
        raise OptionError(
            f"each of one or more runs needs a name and a score: got {len(names)} and {len(scores)}"
        )
    order = np.argsort(-np.array(scores), kind="stable")[:_MOST_RUNS]
    scale, digits, unit = (1, 2, "") if measure in (CORRELATION.title, EVENT_F1.title) else (100, 1, " (%)")
    with styled():
        figure, axes = new_figure(4, 0.22 * len(order) + 0.2)
        for row, run in enumerate(order):
            if span := intervals[run]:
                axes.plot(scale * np.array(span), [row, row], c=BLUE, lw=3, alpha=0.3, solid_capstyle="butt")
            place = axes.get_yaxis_transform()
            text = f"{scale * scores[run]:.{digits}f}{'*' if tied and tied[run] else ''}"
            axes.text(1.02, row, text, va="center", transform=place)
            if tests and tests[run]:
                axes.text(1.13, row, f"{tests[run]} against chance", va="center", transform=place)
        axes.plot(scale * np.array(scores)[order], range(len(order)), "o", c=BLUE, ms=4.5)
        axes.set_yticks(range(len(order)), [short(names[run], 80) for run in order])
        spread = ", with its 95% interval over subjects" if any(intervals) else ""
        legend = ["* cannot be told from the best"] if any(tied) else []
        if chance is not None:
            axes.axvline(scale * chance, c=GREY, lw=0.8, ls="--")
            legend.append("the dashed line is chance")
        axes.set(
            ylim=(len(order) - 0.4, -0.6), xlabel=f"{measure}{unit}{spread}\n{'; '.join(legend)}".strip()
        )
        axes.grid()
        if len(order) < len(names):
            axes.set_title(f"the best {len(order)} of {len(names)} runs", loc="left")
        return save(figure, path, *copies, synthetic=synthetic)
