"""The figures of an evaluation. Each stays legible, and quick to draw, however many things it shows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spdtorch.report.plotting import BLUE, GREY, ORANGE, new_figure, short

_MOST_NAMES = 40
_MOST_BARS = 200
_MOST_COUNTS = 24
_MOST_RATINGS = 12
_COLOURS = ("#d6453d", "#8a5fbf", "#e9a400", "#2a9d72", BLUE, "#8c564b", "#e377c2", GREY, "#9a2", "#1bc")
_SHAPES = "os^DvPX"


def label_colours(count: int) -> list[str]:
    """Return a colour for each label, for plots whose marks all have one shape."""
    if count <= len(_COLOURS):
        return list(_COLOURS[:count])
    return [f"hsl({360 * i // count} 70% {(35, 60)[i % 2]}%)" for i in range(count)]


def _name_ticks(axis: Any, names: Sequence[str], inches: float = np.inf, most: int = _MOST_NAMES) -> None:
    """Label evenly spaced ticks of an axis that is ``inches`` long, slanting labels that would overlap."""
    places = range(0, len(names), math.ceil(len(names) / most))
    shown = [short(names[place]) for place in places]
    room = inches / len(shown)
    slant = {"rotation": 45 if room > 0.2 else 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    axis.set_ticks(places, shown, **(slant if 0.068 * max(map(len, shown)) > room else {}))


def _heat(values: np.ndarray, width: float, height: float, top: float) -> tuple[Figure, Axes, Any]:
    figure, axes = new_figure(width, height)
    rows, columns = values.shape
    # As vector graphics, thousands of cells would take seconds.
    cells: dict[str, Any] = {"rasterized": True} if values.size > 600 else {"ec": "white", "lw": 0.5}
    x, y = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    mesh = axes.pcolormesh(x, y, values, cmap="Blues", vmin=0, vmax=top, **cells)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    return figure, axes, mesh


def confusion(counts: np.ndarray, labels: Sequence[str], columns: Sequence[str], title: str) -> Figure:
    """Draw counts of true ``labels`` against ``columns``, shaded by their share of the row."""
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    cell = min(2.4 / len(labels) + 0.15, 6 / len(labels))
    figure, axes, _ = _heat(shares, cell * len(columns), cell * len(labels), 1)
    _name_ticks(axes.xaxis, columns, cell * len(columns))
    _name_ticks(axes.yaxis, labels)
    axes.set(xlabel=title, ylabel="true label")
    if len(labels) <= _MOST_COUNTS:
        recalls = [
            f"{share:.0%}" if row.any() else "-" for share, row in zip(shares.diagonal(), counts, strict=True)
        ]
        for row, text in enumerate(recalls):
            axes.text(len(columns) - 0.5 + 0.35 / cell, row, text, ha="right", va="center")
        axes.text(len(columns) - 0.5 + 0.5 / cell, len(labels) / 2 - 0.5, "recall", rotation=90, va="center")
        # In a large matrix, only the fullest cells are numbered.
        least = 0 if counts.size <= 72 else max(1, np.sort(counts, None)[-min(counts.size, 120)])
        for row, column in np.argwhere(counts >= least):
            ink = "white" if shares[row, column] > 0.55 else "black"
            style: dict[str, Any] = {"color": ink, "size": min(9, 26 * cell), "in_layout": False}
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", **style)
    return figure


def subjects(names: Sequence[str], scores: np.ndarray, overall: float, chance: float) -> Figure:
    """Draw a bar for each subject, as in Figure 2 of Kapur et al. Too many to name are ranked."""
    width = float(np.clip(0.2 * len(names), 3, 7))
    figure, axes = new_figure(width, 2.5)
    axes.set(ylim=(0, 100), xlim=(-0.6, len(names) - 0.4), ylabel="accuracy (%)", xlabel="subject")
    if len(names) <= _MOST_NAMES:
        bars = axes.bar(range(len(names)), 100 * scores, 0.72, color=BLUE)
        axes.bar_label(bars, fmt="%.0f", size=7, padding=1)
        _name_ticks(axes.xaxis, names, width)
    else:
        ranks = np.linspace(0, len(names) - 1, min(len(names), _MOST_BARS)).round().astype(int)
        axes.vlines(ranks, 0, 100 * np.sort(scores)[ranks], BLUE, lw=0.72 * 72 * width / len(ranks))
        axes.set(xticks=[], xlabel=f"{len(names)} subjects, from the lowest score to the highest")
    axes.grid(axis="y")
    lines = [
        axes.axhline(100 * y, c=c, lw=1, ls=s) for y, c, s in ((overall, ORANGE, "-"), (chance, "k", ":"))
    ]
    axes.legend(
        lines, ["all clips", "chance"], loc="lower left", bbox_to_anchor=(0, 1.05), ncols=2, borderpad=0
    )
    return figure


def calibration(clips: np.ndarray, probabilities: np.ndarray, accuracies: np.ndarray) -> Figure:
    """Draw each bin's accuracy against its mean probability, with an area that grows with its ``clips``."""
    figure, axes = new_figure(2.6, 2.6)
    axes.plot([0, 100], [0, 100], "k:", lw=1)
    axes.scatter(100 * probabilities, 100 * accuracies, 6 + 120 * clips / clips.max(), BLUE, clip_on=False)
    axes.set(
        xlim=(0, 100), ylim=(0, 100), xlabel="probability of the predicted label (%)", ylabel="accuracy (%)"
    )
    axes.grid()
    return figure


def ratings(names: Sequence[str], truth: np.ndarray, predicted: np.ndarray, margins: np.ndarray) -> Figure:
    """Draw predicted against true values for the first few ratings, in the band of the prediction interval."""
    count = min(len(names), _MOST_RATINGS)
    across, down = min(count, 3), math.ceil(count / 3)
    figure = Figure(figsize=(2.7 * across, 2.7 * down))
    for i in range(count):
        axes = figure.add_axes((i % 3 / across, 1 - (i // 3 + 1) / down, 0.78 / across, 0.78 / down))
        both = np.r_[truth[:, i], predicted[:, i]]
        ends = np.array([both.min(), both.max()]) + (np.ptp(both) or 1) * np.array([-0.05, 0.05])
        axes.fill_between(ends, ends - margins[i], ends + margins[i], color=BLUE, alpha=0.1, lw=0)
        axes.plot(ends, ends, "k:", lw=1)
        axes.plot(
            truth[:, i], predicted[:, i], "o", ms=3, c=BLUE, alpha=0.6, mew=0, rasterized=len(truth) > 1000
        )
        axes.set(xlim=ends, ylim=ends, xlabel=short(names[i]), ylabel="predicted")
    return figure


def clip_map(
    points: np.ndarray, shares: np.ndarray, classes: np.ndarray, right: np.ndarray, labels: Sequence[str]
) -> Figure:
    """Draw each clip, hollow where it was misclassified, and each class's mean."""
    figure, axes = new_figure(6.2, 3.6)
    handles = []
    for place in range(len(labels)):
        own, colour = classes == place, _COLOURS[place % len(_COLOURS)]
        look: dict[str, Any] = {"marker": _SHAPES[place // len(_COLOURS) % len(_SHAPES)], "ls": ""}
        for which, face in ((own & right, colour), (own & ~right, "none")):
            axes.plot(*points[which].T, ms=3.8, mec=colour, mfc=face, mew=0.7, alpha=0.8, **look)
        handles += axes.plot(*points[own].mean(0), ms=11, c=colour, mec="black", mew=0.9, zorder=3, **look)
    axes.set(xticks=[], yticks=[], xlabel=f"first component ({shares[0]:.0%} of the variance)")
    axes.set_ylabel(f"second component ({shares[1]:.0%})")
    axes.set_aspect(1, "datalim")
    handles = handles if len(labels) <= _MOST_NAMES else []
    hollow = axes.plot([], [], "o", ms=5, mec=GREY, mfc="none")
    legend = axes.legend(
        [*handles, *hollow],
        ["misclassified"] * (len(handles) + 1),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + len(handles) // 21,
        markerscale=0.65,
        labelspacing=0.4,
    )
    # Set afterwards, because some versions of matplotlib drop a name that starts with an underscore.
    for text, label in zip(legend.get_texts()[:-1], labels, strict=False):
        text.set_text(short(label))
    return figure


def markers(effects: np.ndarray, labels: Sequence[str], names: Sequence[str], most: int = 48) -> Figure:
    """Draw the ``(labels, markers)`` effects of the first ``most`` markers, which are the strongest."""
    height = min(0.26 * len(labels), 0.17 * len(labels) + 0.6, 6)
    figure, axes, mesh = _heat(effects[:, :most], 6.8, height, max(effects.max(), 0.1))
    _name_ticks(axes.xaxis, names[:most], 6.8, most)
    _name_ticks(axes.yaxis, labels)
    if most < len(names):
        axes.set_xlabel(f"the strongest {most} of {len(names)} markers")
    bar = figure.colorbar(mesh, cax=figure.add_axes((1.015, 0, 0.015, 1)), label="effect size")
    bar.ax.set_frame_on(False)
    bar.ax.locator_params(nbins=3)
    return figure
