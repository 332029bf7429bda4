"""A class-balanced linear classifier on the matrix logs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import State, number
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.kernels import View
from spdtorch.estimators.options import TangentOptions
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.solvers import Solution, blend, solve_primal
from spdtorch.estimators.task import Task

# From this many clips per feature, the primal problem is cheaper to solve than the dual (kernel) one.
_TALL = 4


class Tangent(Ridge, TangentOptions):
    """Ridge regression from the logs to the labels, in which every class weighs the same.

    Args:
        penalty: The ridge, in units of the training clips' total variance. With None, several are blended
            by how well they do on left-out training subjects.
    """

    name = "tangent"

    def views(self, width: int) -> list[View]:
        return [View(slice(0, width), linear=True)]

    def memory(self, count: int, width: int) -> int:
        # A fold may have just too few clips for the primal problem, and so still solve the dual.
        return super().memory(min(count, _TALL * width), width) + 3 * count * width * (count >= _TALL * width)

    def learn_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray
    ) -> tuple[State, Tensor]:
        if len(rows) < _TALL * rows.width:
            return super().learn_with_held_out(rows, classes, subjects)
        task, x = Task(classes, subjects, rows.device, rows.takes), rows.tensor().double()
        # Measured from one row, a column that never varies is centred to exactly zero.
        centre = x[0] + task.weights @ (x - x[0])
        x = x - centre
        variance = task.weights @ torch.linalg.vector_norm(x, dim=1).square()
        prior = torch.diag(variance.where(variance > 0, 1).expand(rows.width))
        solution = solve_primal(x, prior, task, task.inner, self.tried(len(rows)))
        coefficients, held_out = blend(Solution(*(part[None] for part in solution)), task)
        weights = coefficients[0].T.contiguous()
        return {"bias": 1 / len(weights) - weights @ centre, "weights0": weights}, held_out

    def cross_scores_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        if len(rows) < _TALL * rows.width:
            yield from super().cross_scores_with_held_out(rows, classes, subjects, folds)
            return
        for _, train, test in folds:
            state, held_out = self.learn_with_held_out(
                rows[train], number(classes[train]), number(subjects[train])
            )
            yield self.score_rows(state, rows[test]), held_out
