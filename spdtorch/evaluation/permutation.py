"""The permutation test against chance (Ojala and Garriga, 2010). What is said of labels holds for ratings too."""

import math
from collections.abc import Iterator

import numpy as np

from spdtorch.estimators.targets import Targets
from spdtorch.runtime.options import Count

PERMUTATIONS = Count("test against chance, under this many shufflings of the labels", least=0, most=20_000)


class Parts:
    """The clips that share a label by design, and so must go on sharing one.

    A part is the clips of one take that have one label, or all the clips of a subject who has only one.

    Attributes:
        of_clip, first: Each clip's part, and each part's first clip. The parts of a take are neighbours.
        subjects, takes: Each part's. Both are -1 for a part that is a whole subject.
    """

    def __init__(self, targets: Targets, takes: np.ndarray) -> None:
        kinds = np.unique(targets.truth, axis=0, return_inverse=True)[1].ravel()
        is_whole = (np.bincount(np.unique(np.c_[targets.subjects, kinds], axis=0)[:, 0]) == 1)[
            targets.subjects
        ]
        keys = np.c_[targets.subjects, np.where(is_whole, -1, takes), kinds]
        _, self.first, of_clip = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self.of_clip, self.takes = of_clip.ravel(), keys[self.first, 1]
        self.subjects = np.where(is_whole, -1, targets.subjects)[self.first]


def bands(parts: Parts, targets: Targets, nuisances: np.ndarray) -> np.ndarray:
    """Number the bands of parts that are alike in their ``(clips, kinds)`` nuisances.

    They are the leaves of a regression tree from the nuisances to the labels. Bands of equal size would not do:
    one of them would straddle a step from one label to another, and shuffling there would spoil what the
    nuisance alone tells.
    """
    if not nuisances.shape[1]:
        return np.zeros_like(parts.first)
    from sklearn.tree import DecisionTreeRegressor

    sizes, values = np.bincount(parts.of_clip), targets.values[parts.first]
    means = np.column_stack([np.bincount(parts.of_clip, column) / sizes for column in nuisances.T])
    # The cube root is the rule for a histogram's bins: more parts can show a finer dependence.
    count = max(2, math.ceil(len(sizes) ** (1 / 3)) * nuisances.shape[1])
    tree = DecisionTreeRegressor(max_leaf_nodes=count, random_state=0)
    spread = values.std(0)
    return tree.fit(means, (values - values.mean(0)) / np.where(spread > 0, spread, 1)).apply(means)


def shuffled(targets: Targets, parts: Parts, bands: np.ndarray, count: int, seed: int) -> Iterator[Targets]:
    """Yield ``count`` random relabellings in which the parts of each band swap their labels.

    A subject's takes swap theirs. A take with several labels swaps with those that have as many, and deals them
    anew among its parts. Subjects who have one label swap it with one another.

    >>> targets = Targets.of([0, 0, 1, 1])
    >>> parts = Parts(targets, takes=np.array([5, 5, 6, 6]))
    >>> sorted({tuple(each.classes.tolist()) for each in shuffled(targets, parts, np.zeros(2), 9, seed=0)})
    [(0, 0, 1, 1), (1, 1, 0, 0)]
    """
    takes: dict[tuple[int, int, int], list[int]] = {}
    for part, (band, subject, take) in enumerate(zip(bands, parts.subjects, parts.takes, strict=True)):
        takes.setdefault((band, subject, part if subject < 0 else take), []).append(part)
    alike: dict[tuple[int, int, int], list[list[int]]] = {}
    for (band, subject, _), own in takes.items():
        alike.setdefault((band, subject, len(own)), []).append(own)
    blocks, generator = [np.array(own) for own in alike.values()], np.random.default_rng(seed)
    for _ in range(count):
        donors = parts.first.copy()
        for block in blocks:  # each is (takes, parts)
            donors[block] = parts.first[generator.permuted(generator.permutation(block), axis=1)]
        yield targets.borrowed(donors[parts.of_clip])


def p_value(observed: float, null_scores: np.ndarray) -> float:
    """Return the share of labellings, the true one among them, that score at least ``observed``."""
    # Equal scores may differ in the last bit, because their terms were added in another order.
    return float((1 + np.sum(null_scores >= observed - 1e-12)) / (1 + len(null_scores)))
