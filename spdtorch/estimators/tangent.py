"""A class-balanced linear classifier on the matrix logs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import Tested, Trained
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.kernels import View
from spdtorch.estimators.options import TangentOptions
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.solvers import Solution, blend, solve_primal
from spdtorch.estimators.targets import Targets
from spdtorch.estimators.task import Task
from spdtorch.estimators.teams import Team, by_fold, form_teams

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
        if count < _TALL * width:
            return super().memory(count, width)
        # A fold may have just too few clips for the primal problem, and so still solve the dual.
        return super().memory(_TALL * width, width) + 3 * count * width

    def train(self, rows: Rows, targets: Targets) -> Trained:
        if len(rows) < _TALL * rows.width:
            return super().train(rows, targets)
        return self._primal(rows, targets, Team.of_all(len(rows)))[0]

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        if len(rows) < _TALL * rows.width:
            return super().cross_validate(rows, targets, folds)
        teams = form_teams(folds, targets)
        fits = (self._primal(rows, targets, team) for team in teams)
        return by_fold(teams, (Tested(scores, trained.held_out) for trained, scores in fits), folds)

    def _primal(self, rows: Rows, targets: Targets, team: Team) -> tuple[Trained, Tensor]:
        """Return the fit to a team's training clips, and the scores of its test clips."""
        _, train, test = team.fold
        task = Task(team, targets, rows.takes, rows.device)
        x = rows[np.r_[train, test]].tensor().double()
        # Measured from one row, a column that never varies is centred to exactly zero.
        centre = x[0] + task.weights @ (x[: len(train)] - x[0])
        x = x - centre
        variance = task.weights @ torch.linalg.vector_norm(x[: len(train)], dim=1).square()
        prior = torch.diag(variance.where(variance > 0, 1).expand(rows.width))
        solution = solve_primal(x, prior, task, task.merged(len(train)), self.tried(len(train)))
        coefficients, held_out, scores = blend(Solution(*(part[None] for part in solution)), task)
        weights = coefficients[0].T.contiguous()
        return Trained({"bias": task.mean - weights @ centre, "weights0": weights}, held_out), scores
