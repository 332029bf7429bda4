"""Choosing the training clips that a large kernel fit rests on."""

import numpy as np

_GOLDEN = (5**0.5 - 1) / 2


def landmark_count(clips: int, most: int | None) -> int:
    """Return how many of so many training clips are landmarks: all, while an exact fit is cheap.

    >>> [landmark_count(clips, 1024) for clips in (1536, 1800, 20_000)]
    [1536, 600, 1024]
    """
    # With more than a third of the clips as landmarks, the exact fit would be about as quick.
    return clips if most is None or clips <= 1.5 * most else min(most, clips // 3)


def choose_landmarks(classes: np.ndarray, subjects: np.ndarray, most: int | None) -> np.ndarray:
    """Return the sorted indices of landmarks, spread evenly over each subject's clips of each class.

    A clip's priority depends on its own subject's clips alone, so folds that leave out different subjects
    share most landmarks, and one table of distances serves them all.
    """
    count = landmark_count(len(classes), most)
    if count == len(classes):
        return np.arange(count)
    cells = subjects * (classes.max() + 1) + classes
    order, ranks = np.argsort(cells, kind="stable"), np.empty_like(cells)
    ranks[order] = np.arange(len(cells)) - cells[order].searchsorted(cells[order])
    # Multiples of the golden ratio fall evenly, and never in step with the order of the clips.
    return np.sort(np.lexsort((np.arange(len(cells)) * _GOLDEN % 1, ranks * _GOLDEN % 1))[:count])
