"""The permutation test against chance (Ojala and Garriga, 2010), with labels shuffled inside subjects."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spdtorch.estimators.targets import Targets
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.options import Count

PERMUTATIONS = Count("test against chance, under this many shufflings of the labels", least=0, most=20_000)


def shuffled(targets: Targets, takes: np.ndarray, count: int, seed: int) -> Iterator[Targets]:
    """Yield ``count`` random relabellings of the clips that keep how the clips depend on one another.

    The clips of a take that share a label go on sharing one. A subject's takes swap their labels. A take
    with several labels swaps with those that have as many, and deals them anew among its parts.

    >>> targets, takes = Targets.of([0, 0, 1, 1]), np.array([5, 5, 6, 6])
    >>> sorted({tuple(each.classes.tolist()) for each in shuffled(targets, takes, 9, seed=0)})
    [(0, 0, 1, 1), (1, 1, 0, 0)]
    """
    if not count:
        return
    # A part is the clips of one subject, take and label. Sorted so, the parts of a take are neighbours.
    parts, part_of_clip = np.unique(
        np.c_[targets.subjects, takes, targets.classes], axis=0, return_inverse=True
    )
    owners, starts, sizes = np.unique(parts[:, :2], axis=0, return_index=True, return_counts=True)
    alike: dict[tuple[int, int], list[range]] = {}
    for subject, start, size in zip(owners[:, 0], starts, sizes, strict=True):
        alike.setdefault((subject, size), []).append(range(start, start + size))
    blocks, labels = [np.array(members) for members in alike.values()], parts[:, 2]  # each (takes, parts)
    if all(np.ptp(labels[block]) == 0 for block in blocks):
        raise DataError(
            "permutations shuffle the labels within subjects, but every subject has one label, so nothing "
            "would change: judge the score by its interval over subjects"
        )
    generator = np.random.default_rng(seed)
    for _ in range(count):
        dealt = labels.copy()
        for block in blocks:
            dealt[block] = labels[generator.permuted(generator.permutation(block), axis=1)]
        yield replace(targets, classes=dealt[part_of_clip.ravel()])


def p_value(observed: float, null_scores: np.ndarray) -> float:
    """Return the share of labellings, the true one among them, that score at least ``observed``."""
    # Equal scores may differ in the last bit, because their recalls were added in another order.
    return float((1 + np.sum(null_scores >= observed - 1e-12)) / (1 + len(null_scores)))
