"""The permutation test against chance (Ojala and Garriga, 2010). What is said of labels holds for ratings too."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from spdtorch.estimators.targets import Targets
from spdtorch.runtime.options import Count

PERMUTATIONS = Count("test against chance, under this many shufflings of the labels", least=0, most=20_000)


class Parts:
    """The clips that share a label by design, and so must go on sharing one.

    A part is the clips of one take that have one label, or all the clips of a subject who has only one.

    Attributes:
        of_clip, first: Each clip's part, and each part's first clip.
        subjects, takes: Each part's. The take is -1 for a part that is a whole subject.
    """

    def __init__(self, targets: Targets, takes: np.ndarray) -> None:
        subjects, kinds = targets.subjects, np.unique(targets.truth, axis=0, return_inverse=True)[1].ravel()
        has_one_kind = np.bincount(np.unique(np.c_[subjects, kinds], axis=0)[:, 0]) == 1
        keys = np.c_[subjects, np.where(has_one_kind[subjects], -1, takes), kinds]
        keys, self.first, of_clip = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        self.of_clip, self.subjects, self.takes = of_clip.ravel(), keys[:, 0], keys[:, 1]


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
    spread = values.std(0)
    values = (values - values.mean(0)) / np.where(spread > 0, spread, 1)

    def grown(leaves: float) -> DecisionTreeRegressor:
        most = max(2, math.ceil(leaves) * nuisances.shape[1])
        return DecisionTreeRegressor(max_leaf_nodes=most, random_state=0).fit(means, values)

    # The cube root is the rule for a histogram's bins. A strong nuisance needs more: inside k bands it keeps
    # 1 / k**2 of its variance, and over all the parts that must add up to no more than the noise of one.
    least = len(sizes) ** (1 / 3)
    explained = np.clip(grown(least).score(means, values), 0, 0.999)
    return grown(max(least, math.sqrt(len(sizes) * explained / (1 - explained)))).apply(means)


def shuffled(targets: Targets, parts: Parts, bands: np.ndarray, count: int, seed: int) -> Iterator[Targets]:
    """Yield ``count`` random relabellings that keep the study's design, and each label in its band.

    Subjects who were recorded alike swap all their labels. Then a subject's takes that have as many labels swap
    theirs, and each take deals its labels anew among its parts.

    >>> targets = Targets.of([0, 0, 1, 1])
    >>> parts = Parts(targets, takes=np.array([5, 5, 6, 6]))
    >>> sorted({tuple(each.classes.tolist()) for each in shuffled(targets, parts, np.zeros(2), 9, seed=0)})
    [(0, 0, 1, 1), (1, 1, 0, 0)]
    """
    groups, generator = _alike(parts, bands), np.random.default_rng(seed)
    for _ in range(count):
        donors = parts.first.copy()
        for blocks in groups:
            subjects = generator.permutation(len(blocks[0]))[:, None]
            for block in blocks:
                takes = generator.random(block.shape[:2]).argsort(1)
                donors[block] = parts.first[generator.permuted(block[subjects, takes], axis=2)]
        yield targets.borrowed(donors[parts.of_clip])


def _alike(parts: Parts, bands: np.ndarray) -> list[list[np.ndarray]]:
    """Group the subjects who have as many takes of each kind: of one band, and with so many parts.

    A group has a ``(subjects, takes, parts)`` block of parts for each kind.
    """
    takes = defaultdict(list)
    for part, key in enumerate(zip(parts.subjects, bands, parts.takes, strict=True)):
        takes[key].append(part)
    kinds: dict[int, dict[tuple[int, int], list[list[int]]]] = defaultdict(lambda: defaultdict(list))
    for (subject, band, _), own in takes.items():
        kinds[subject][band, len(own)].append(own)
    groups = defaultdict(list)
    for of_subject in kinds.values():
        ordered = sorted(of_subject.items())
        groups[tuple((kind, len(own)) for kind, own in ordered)].append([own for _, own in ordered])
    return [list(map(np.array, zip(*members, strict=True))) for members in groups.values()]


def p_value(observed: float, null_scores: np.ndarray) -> float:
    """Return the share of labellings, the true one among them, that score at least ``observed``."""
    # Equal scores may differ in the last bit, because their terms were added in another order.
    return float((1 + np.sum(null_scores >= observed - 1e-12)) / (1 + len(null_scores)))
