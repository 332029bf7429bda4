"""Which markers, and so which features, change places when a movement is mirrored."""

from functools import lru_cache

import numpy as np

from spdtorch.motion.body.anatomy import mirror_partners
from spdtorch.motion.body.layout import Layout

# A body with more of its markers on one side only, such as one arm, has no mirror image among them.
_MOST_UNPAIRED = 0.25


@lru_cache(maxsize=8)
def partners(layout: Layout) -> np.ndarray | None:
    """Return each described marker's twin on the other side, or itself. None if the body has no mirror image."""
    found = np.array(mirror_partners(layout.markers), int)
    if not layout.left or set(found[list(layout.left)]) != set(layout.right):
        return None
    found = found[: layout.described]
    unpaired = (found < 0) | (found >= len(found))
    return None if unpaired.mean() > _MOST_UNPAIRED else np.where(unpaired, np.arange(len(found)), found)


def in_twos(twins: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the markers in ``order`` as rows of two: twins, and then the others as they come.

    >>> in_twos(np.array([0, 3, 2, 1, 4]), np.arange(5)).tolist()
    [[1, 3], [0, 2]]
    """
    places = np.argsort(order)
    first, single = order[places[order] < places[twins[order]]], order[twins[order] == order]
    return np.r_[np.c_[first, twins[first]], single[: len(single) // 2 * 2].reshape(-1, 2)]


def of_coordinates(twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each of the markers' coordinates is in the image, and its sign. The second axis runs across."""
    return (3 * twins[:, None] + np.arange(3)).ravel(), np.tile([1, -1, 1], len(twins))


def of_triangle(order: np.ndarray, signs: np.ndarray, diagonal: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for the upper triangle of a symmetric matrix over such features."""
    rows, columns = np.triu_indices(len(order), diagonal)
    places = np.zeros((len(order), len(order)), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places[order[rows], order[columns]], signs[rows] * signs[columns]


def repeated(unit: tuple[np.ndarray, np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for ``size`` features, which are such features again and again."""
    order, signs = unit
    return (order + np.arange(0, size, len(order))[:, None]).ravel(), np.resize(signs, size)
