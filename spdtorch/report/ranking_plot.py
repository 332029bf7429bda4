"""The plot of a sweep."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spdtorch.report.plotting import BLUE, new_figure, save, short, styled
from spdtorch.runtime.errors import OptionError

_MOST_RUNS = 50


def plot_sweep(
    names: Sequence[str],
    scores: Sequence[float],
    path: str | os.PathLike[str],
    intervals: Sequence[tuple[float, float] | None] | None = None,
    measure: str = "balanced accuracy",
    synthetic: bool = False,
) -> Path:
    """Plot the runs' scores, as fractions, with the best on top. ``path`` ends in .png, .pdf or .svg."""
    intervals = [None] * len(names) if intervals is None else intervals
    if not 0 < len(names) == len(scores) == len(intervals):
        raise OptionError(
            f"each of one or more runs needs a name and a score: got {len(names)} and {len(scores)}"
        )
    order = np.argsort(-np.array(scores), kind="stable")[:_MOST_RUNS]
    with styled():
        figure, axes = new_figure(4, 0.22 * len(order) + 0.2)
        for row, run in enumerate(order):
            if span := intervals[run]:
                axes.plot(100 * np.array(span), [row, row], c=BLUE, lw=3, alpha=0.3, solid_capstyle="butt")
            place = axes.get_yaxis_transform()
            axes.text(1.02, row, f"{100 * scores[run]:.1f}", va="center", transform=place)
        axes.plot(100 * np.array(scores)[order], range(len(order)), "o", c=BLUE, ms=4.5)
        axes.set_yticks(range(len(order)), [short(names[run], 80) for run in order])
        spread = ", with its 95% interval over subjects" if any(intervals) else ""
        axes.set(ylim=(len(order) - 0.4, -0.6), xlabel=f"{measure} (%){spread}")
        axes.grid()
        if len(order) < len(names):
            axes.set_title(f"the best {len(order)} of {len(names)} runs", loc="left")
        return save(figure, path, synthetic=synthetic)
