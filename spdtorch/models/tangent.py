"""A class-balanced linear classifier on the matrix logs."""

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg import gram
from spdtorch.models.base import Model, State
from spdtorch.models.ridge import balance, solve
from spdtorch.motion.descriptor import require_number
from spdtorch.motion.rows import Rows

PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_COLUMNS = 2048


class Tangent(Model):
    """Ridge regression from the logs to the labels, in which every class weighs the same.

    All folds share one table of inner products. A score is near 1 for a sure class and 0 for a sure miss.

    Args:
        penalty: The ridge, in units of the training clips' total variance. With None it is chosen by leaving
            out each training subject in turn.
    """

    name = "tangent"

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def check(self) -> None:
        if self.penalty is not None:
            require_number("model.penalty", self.penalty, positive=True)

    def memory(self, count: int, width: int) -> int:
        return count * _COLUMNS + 6 * count**2

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        values = rows.tensor()
        centre = values.new_tensor(balance(classes)) @ values
        values = values - centre
        kernel = gram(values)
        scale = values.new_tensor(balance(classes)) @ kernel.diagonal()
        weights = self._solve(kernel / scale, classes, subjects).T @ values / scale
        return {"weights": weights, "bias": 1 / len(weights) - weights @ centre}

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        return torch.cat([block @ state["weights"].T for _, block in rows.blocks()]) + state["bias"]

    def _solve(self, kernel: Tensor, classes: np.ndarray, subjects: np.ndarray) -> Tensor:
        return solve(kernel, classes, subjects, PENALTIES if self.penalty is None else [self.penalty])
