"""Nearest neighbours under any metric of the library."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import State, Tested, Work
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.metric_model import TILE, MetricModel
from spdtorch.estimators.options import NearestNeighboursOptions
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.runtime.errors import OptionError


class NearestNeighbours(MetricModel, NearestNeighboursOptions):
    """Give each clip the commonest label of its ``k`` nearest training clips; the nearest breaks a tie.

    A class's score is its number of votes, less a fraction that grows with the distance to its nearest clip.
    ``metric="euclid"`` is the Frobenius norm of Daoudi et al.'s comparison.
    """

    name = "knn"
    _vote_weight = 1.0

    def memory(self, count: int, width: int) -> int:
        return (1 if self.flat else 5) * count * width + 3 * count**2

    def work(self, count: int, width: int) -> Work:
        score = super().work(count, width).score if self.flat else count * self.pair_work(width)
        return Work(count * width, score)

    def for_part(self, count: int, whole: int) -> Self:
        # Neighbours that are a large share of the clips would reach into other classes, or outnumber the clips.
        if 4 * self.k <= count:
            return self
        part = copy(self).set_params(k=max(1, self.k * count // whole))
        part._vote_weight = self.k / part.k  # keeps the scores on one scale
        return part

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        return {"rows": rows.tensor(), "classes": torch.as_tensor(classes, device=rows.device)}

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        known = Rows.of(state["rows"])
        # A tile of rows at a time, so that the table of distances does not grow with their number.
        tiles = (rows[start : start + TILE] for start in range(0, len(rows), TILE))
        return torch.cat([self._vote(self.distances(tile, known), state["classes"]) for tile in tiles])

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        if 2 * sum(len(fold.train) * len(fold.test) for fold in folds) < len(rows) ** 2:
            yield from super().cross_validate(rows, targets, folds)
            return
        distances = rows.remembered(("distances", self.metric), lambda: self.distances(rows))
        for _, train, test in folds:
            known = torch.as_tensor(targets[train].classes, device=rows.device)
            yield Tested(self._vote(distances[test.tolist()][:, train.tolist()], known))

    def _vote(self, distances: Tensor, classes: Tensor) -> Tensor:
        if self.k > len(classes):
            raise OptionError(f"k is {self.k}, but there are only {len(classes)} training clips: lower it")
        votes = distances.new_zeros(len(distances), int(classes.max()) + 1)
        voters = classes[distances.topk(self.k, largest=False).indices]
        votes.scatter_add_(1, voters, votes.new_full(voters.shape, self._vote_weight))
        nearest = torch.full_like(votes, torch.inf)
        nearest.scatter_reduce_(1, classes.expand_as(distances), distances, "amin")
        return votes - nearest / (2 * nearest.amax(1, keepdim=True)).clamp_min(torch.finfo(votes.dtype).tiny)
