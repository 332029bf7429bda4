"""Effects with a sign and a unit: how much more or less each part of the body moves under each label or rating."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.evaluation.scores import half_width
from spdtorch.io.recording import METRES
from spdtorch.motion import Layout
from spdtorch.motion.body.units import sizes_of
from spdtorch.report.viewer.scene import torso_axes

# Less movement than this, in body sizes, is as good as none, so a ratio of two such says nothing.
_STILL = 0.005


class Effect(NamedTuple):
    """A ``measure`` is ``usual`` under the other labels, and changes by a share of that, within a 95% interval.

    For a rating it is ``usual`` at the mean, and the ``change`` is for a rating one standard deviation higher.
    """

    target: str
    measure: str
    change: float
    low: float | None
    high: float | None
    usual: float
    unit: str

    @property
    def is_clear(self) -> bool:
        return self.low is None or self.high is None or self.low > 0 or self.high < 0

    def __str__(self) -> str:
        own, direction = self.usual * (1 + self.change), "more" if self.change > 0 else "less"
        return f"{abs(self.change):.0%} {direction} {self.measure} ({own:.3g} against {self.usual:.3g} {self.unit})"


def measured(frames: np.ndarray, rate: float, layout: Layout) -> np.ndarray:
    """Return ``(2, markers + 1)``: each marker's swing and speed about the torso, and last those of the body.

    Swing is the RMS distance from the mean place. Lengths are in centimetres or, if unknown, in body sizes.
    """
    if layout.torso:
        centre, axes = torso_axes(frames, layout)
        local = (frames - centre[:, None]) @ axes.swapaxes(1, 2)
    else:
        centre = frames.mean(1)
        local = frames - centre[:, None]
    paths = np.concatenate([local, centre[:, None]], 1)
    swing = np.sqrt(paths.var(0).sum(1))
    speed = np.linalg.norm(np.diff(paths, axis=0), axis=2).sum(0) * rate / max(len(paths) - 1, 1)
    size = np.median(sizes_of(frames[:: len(frames) // 8 + 1], layout)) or 1
    scale = 100 * METRES[layout.units] if layout.units else 1 / size
    return scale * np.stack([swing, speed]).clip(_STILL * size)


def effects(
    measures: np.ndarray, parts: Mapping[str, Sequence[int]], targets: Targets, layout: Layout
) -> list[Effect]:
    """Return the effects of clips that were ``measured`` and have these targets: for each, the largest first.

    Each is the slope of a measure's log on the target. It is taken within subjects where the target mostly varies
    there, so that no one's own style counts, and its interval is a jackknife over subjects.
    """
    unit = "cm" if layout.units else "torso radii" if layout.torso else "body radii"
    columns = {("travel speed", f"{unit}/s"): measures[:, 1, -1]}
    for part, markers in parts.items():
        if part != "trunk":  # which the others are measured from
            swing, speed = measures[:, :, markers].mean(2).T
            columns |= {(f"{part} swing", unit): swing, (f"{part} speed", f"{unit}/s"): speed}
    logs, found = np.log(np.column_stack(list(columns.values()))), []
    for name, x in zip(targets.names.tolist(), targets.values.T, strict=True):
        if np.ptp(x) == 0:
            continue
        slopes, half = _slopes(x, logs, targets.subjects)
        is_rating = isinstance(targets, Ratings)
        step, usual = (x.std(), logs.mean(0)) if is_rating else (1, logs.mean(0) - slopes * x.mean())
        for i in np.argsort(-np.abs(slopes), kind="stable"):
            change, *ends = np.expm1(step * (slopes[i] + np.array([0, -half[i], half[i]]))).tolist()
            low, high = ends if np.isfinite(ends).all() else (None, None)
            measure, own_unit = list(columns)[i]
            found.append(Effect(name, measure, change, low, high, float(np.exp(usual[i])), own_unit))
    return found


def _slopes(x: np.ndarray, y: np.ndarray, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope of each column of ``y`` on ``x``, and half the width of its interval, or NaN."""
    members = np.eye(subjects.max() + 1)[subjects].T
    within = x - (members @ x / members.sum(1))[subjects]
    x = within if within.var() > x.var() / 4 else x - x.mean()
    products, squares = members @ (x[:, None] * (y - y.mean(0))), members @ x**2
    slopes, informative = products.sum(0) / squares.sum(), squares > 1e-12 * squares.sum()
    if informative.sum() < 2:
        return slopes, np.full_like(slopes, np.nan)
    left_out = (products.sum(0) - products[informative]) / (squares.sum() - squares[informative])[:, None]
    return slopes, half_width(left_out)
