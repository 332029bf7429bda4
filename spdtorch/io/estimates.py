"""Positions from pose estimators and scripts, which may carry a visibility or lack a third axis."""

import re
from collections.abc import Sequence

import numpy as np

from spdtorch.io.recording import mark_gaps
from spdtorch.runtime.errors import DataError

MIN_VISIBILITY = 0.5

_ROOT = re.compile(r"(.*[: ])?(hips?|pelvis|root|spine_?base|hip_?center|mid_?hip)", re.IGNORECASE)


def hide_unseen(positions: np.ndarray, visibility: np.ndarray) -> None:
    """Set to NaN, in place, each sample of low visibility: a share, a percentage or a state of 0, 1 or 2."""
    low, high = np.fmin.reduce(visibility, None, initial=0), np.fmax.reduce(visibility, None, initial=0)
    if low < 0 or not (high <= 2 or 50 < high <= 100):
        raise DataError(
            f"its visibility values run from {low:g} to {high:g}: give them from 0 to 1, or leave them out"
        )
    positions[visibility < MIN_VISIBILITY * (100 if high > 2 else 1)] = np.nan


def mark_zeros(positions: np.ndarray, markers: Sequence[str]) -> None:
    """Set to NaN, in place, each (0, 0, 0) except a root's: positions are often centred on the root."""
    roots = np.array([bool(_ROOT.fullmatch(name)) for name in markers], bool)
    anything_seen = (np.abs(positions) > 0).any(axis=(1, 2))
    mark_gaps(positions, ~(roots & anything_seen[:, None]))


def check_not_flat(positions: np.ndarray) -> None:
    """Refuse positions whose third axis is a constant or a confidence.

    A confidence lies from 0 to 1. Unlike a depth in that range, it is dwarfed by x and y in pixels, or is
    mostly high and flickers far more than they do.
    """
    third = positions[..., 2]
    low, high = np.fmin.reduce(third, None, initial=np.inf), np.fmax.reduce(third, None, initial=-np.inf)
    if positions.shape[1] < 3 or not (low == high or 0 <= low < high <= 1.1):
        return
    spans = np.fmax.reduce(positions[..., :2], axis=1) - np.fmin.reduce(positions[..., :2], axis=1)
    width = _typical(spans.max(axis=1))
    *in_image, flicker = (_typical(np.abs(np.diff(positions[..., axis], 2, axis=0))) for axis in range(3))
    flickers = len(positions) >= 10 and _typical(third) > 0.5 and flicker > 5 * max(in_image)
    if width > 0 and (low == high or width > 20 or flickers):
        raise DataError(
            f"it is flat: its third coordinate only runs from {low:.2g} to {high:.2g}, like the confidence of "
            "a 2D pose; export 3D positions"
        )


def _typical(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if finite.size else 0
