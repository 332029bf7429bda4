"""Splits and samples of the clips. They need no torch, so neither do the protocols that make them."""

from typing import NamedTuple

import numpy as np

_TAKE_FOLDS = 5


class Fold(NamedTuple):
    """The indices of the clips that one fold of a protocol trains and tests on."""

    name: str
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of_all(cls, count: int) -> "Fold":
        """Return the fold that trains on all of ``count`` clips, and tests none."""
        return cls("all", np.arange(count), np.arange(0))


def evenly(count: int, most: int) -> np.ndarray:
    """Return all indices below ``count``, or ``most`` of them, one from each of so many equal runs."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    # A fixed stride could fall in step with a periodic movement, or with labels that take turns.
    return edges[:-1] + (np.arange(most) * 0.618034 % 1 * np.diff(edges)).astype(int)


def inner_groups(classes: np.ndarray, subjects: np.ndarray, takes: np.ndarray) -> np.ndarray:
    """Number the groups of training clips that are left out in turn, to judge a fit without the test clips.

    The groups are the subjects. Where no class has two subjects, leaving one out would show nothing, so whole
    takes are dealt into five groups, class by class. Clips that all come from one take are one group.

    >>> inner_groups(np.array([0, 0, 0, 1]), np.zeros(4, int), takes=np.array([7, 7, 8, 9])).tolist()
    [0, 0, 1, 2]
    """
    kinds = classes.max() + 1
    classes_of_cells = np.unique(subjects * kinds + classes) % kinds
    if np.bincount(classes_of_cells).max() > 1:
        return np.unique(subjects, return_inverse=True)[1]
    _, first_clips, take_of_clip = np.unique(takes, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(classes[first_clips], kind="stable"))
    return places[take_of_clip] % _TAKE_FOLDS
