"""Positions from pose estimators and scripts, which may carry a visibility or lack a third axis."""

import re
from collections.abc import Sequence

import numpy as np

from spdtorch.io.recording import mark_gaps
from spdtorch.runtime.errors import DataError

MIN_VISIBILITY = 0.5
_THIN = 0.02  # a body that stands straight is over a tenth as deep as it is tall
_SAMPLES = 8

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
    anything_seen = (positions > 0).any(axis=(1, 2)) | (positions < 0).any(axis=(1, 2))
    mark_gaps(positions, ~np.outer(anything_seen, roots))


def check_not_flat(positions: np.ndarray) -> None:
    """Refuse positions with an axis that is a constant, a depth on another scale than pixels, or a confidence.

    A confidence lies from 0 to 1. Unlike a depth in that range, it is dwarfed by x and y in pixels, or is
    mostly high and flickers far more than they do.
    """
    if positions.shape[1] < 3 or not len(positions):
        return
    # A few frames clear nearly every take.
    sample = positions[:: max(1, len(positions) // _SAMPLES)]
    if _is_thin(sample) and _is_thin(positions):
        raise DataError(
            "it is flat: along one axis the body has no depth, or one on another scale, as with the pixels of a "
            "2D pose; export 3D positions"
        )
    third = positions[..., 2]
    if np.fmin.reduce(sample[..., 2], None) < 0 or np.fmax.reduce(sample[..., 2], None) > 1.1:
        return
    low, high = np.fmin.reduce(third, None), np.fmax.reduce(third, None)
    if not 0 <= low < high <= 1.1:
        return
    *in_image, flicker = (_typical(np.abs(np.diff(positions[..., axis], 2, axis=0))) for axis in range(3))
    flickers = len(positions) >= 10 and _typical(third) > 0.5 and flicker > 5 * max(in_image)
    if _typical(_spans(positions).max(axis=1)) > 20 or flickers:
        raise DataError(
            f"it is flat: its third coordinate only runs from {low:.2g} to {high:.2g}, like the confidence of "
            "a 2D pose; export 3D positions"
        )


def _spans(positions: np.ndarray) -> np.ndarray:
    """Return (frames, 3): how far the markers spread along each axis."""
    by_axis = np.ascontiguousarray(positions.swapaxes(1, 2))
    return np.fmax.reduce(by_axis, axis=2) - np.fmin.reduce(by_axis, axis=2)


def _is_thin(positions: np.ndarray) -> bool:
    widest = np.fmax.reduce(_spans(positions))
    return bool(widest.min() < _THIN * widest.max())


def _typical(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if finite.size else 0
