"""Guessing the shoulders and hips from how markers move, to advise a user whose names are not recognised."""

import warnings

import numpy as np

_FRAMES, _MOST_MARKERS, _PAIRS = 48, 150, 200
# An adult's proportions, as shares of the longest distance between two markers: how wide the pair is, and how far
# from the furthest marker.
_SHOULDERS, _HIPS = (0.22, 0.86), (0.14, 0.6)
_TRUNK = 0.3


def likely_torso(frames: np.ndarray) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """Return the columns of the likeliest shoulders and hips in (frames, markers, 3). One side comes first in both.

    Each pair is rigid, and its two markers lie alike among the others. Together they form an even trapezium.
    """
    sample = frames[:: max(1, len(frames) // _FRAMES)]
    columns = np.flatnonzero(np.isfinite(sample[..., 0]).mean(axis=0) > 0.5)
    if not 4 <= len(columns) <= _MOST_MARKERS:
        return None
    apart = np.linalg.norm(sample[:, columns, None] - sample[:, None, columns], axis=-1)
    with warnings.catch_warnings(action="ignore"):  # of markers that are never seen together
        distance, wobble = np.nanmean(apart, axis=0), np.nanstd(apart, axis=0)
    if not (height := np.nanmax(distance)) > 0:
        return None
    distance, wobble = (np.nan_to_num(x / height, nan=0.5) for x in (distance, wobble))
    profile = np.sort(distance, axis=1)
    unlike = np.abs(profile[:, None] - profile).mean(axis=2)

    def pairs(width: float, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cost = 4 * (unlike + wobble) + np.abs(distance - width) + np.abs(profile[:, -1:] - reach) / 2
        cost[distance < width / 3] = np.inf
        first, second = np.unravel_index(np.argsort(cost, axis=None)[:_PAIRS], cost.shape)
        return first, second, cost[first, second]

    (a, b, upper), (c, d, lower) = (x[:, None] for x in pairs(*_SHOULDERS)), pairs(*_HIPS)
    sides, diagonals = (distance[a, c], distance[b, d]), (distance[a, d], distance[b, c])
    uneven = np.abs(sides[0] - sides[1]) + np.abs(diagonals[0] - diagonals[1])
    cost = upper + lower + uneven + np.abs(sides[0] - _TRUNK) + 2 * (wobble[a, c] + wobble[b, d])
    cost[(sum(sides) >= sum(diagonals)) | (np.minimum(*sides) < _TRUNK / 2)] = np.inf
    top, bottom = np.unravel_index(cost.argmin(), cost.shape)
    if not np.isfinite(cost[top, bottom]):
        return None
    found = columns[[a[top, 0], b[top, 0], c[bottom], d[bottom]]].tolist()
    return (found[0], found[1]), (found[2], found[3])
