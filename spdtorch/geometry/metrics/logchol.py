"""The log-Cholesky metric (Lin 2019): Euclidean on Cholesky factors with the log of their diagonals."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Average, Terms
from spdtorch.geometry.metrics.chol import diagonal, mirror, relative_change, triangle
from spdtorch.linalg.cholesky import cholesky
from spdtorch.linalg.products import gram, matmul


class LogCholesky(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        factor = cholesky(x, check).to(x.dtype)
        return mirror(factor, diagonal(factor).log())

    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor = cholesky(x, check)  # a distance needs no mirror image
        return Terms(point=factor.diagonal_scatter(diagonal(factor).log(), 0, -2, -1))

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(triangle(point, diagonal(point).exp()))

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        factor = cholesky(x, check)
        pivots = average(diagonal(factor).unsqueeze(-1).log()).exp()
        return gram(average(factor).diagonal_scatter(pivots.squeeze(-1), 0, -2, -1))

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        relative = relative_change(factor, v)
        return mirror(matmul(factor, relative), diagonal(relative)).to(v.dtype)

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        pivots = diagonal(point).exp()
        half = gram(triangle(step, diagonal(step) * pivots), triangle(point, pivots))
        return half + half.mT


METRIC = LogCholesky()
