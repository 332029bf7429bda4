"""The log-Cholesky metric (Lin 2019): Euclidean on Cholesky factors with the log of their diagonals."""

import torch
from torch import Tensor

from spdtorch.geometry.metrics.chol import Cholesky, relative_change
from spdtorch.linalg.internal import cholesky, diagonal, matmul, writable


def _set_diagonal(x: Tensor, values: Tensor) -> Tensor:
    diagonal(x).copy_(values)
    return x


def _factor(point: Tensor) -> Tensor:
    return _set_diagonal(point.clone(), diagonal(point).contiguous().exp())


class LogCholesky(Cholesky):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        factor = cholesky(x, check)
        logs = diagonal(factor).clone().log()  # torch is slow on a strided diagonal
        return _set_diagonal(writable(factor), logs)

    def to_matrix(self, point: Tensor) -> Tensor:
        return super().to_matrix(_factor(point))

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        relative = relative_change(factor, v)
        return _set_diagonal(matmul(factor, relative), diagonal(relative))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        factor = _factor(point)
        return super().lift(step * _set_diagonal(torch.ones_like(factor), diagonal(factor)), factor)


METRIC = LogCholesky()
