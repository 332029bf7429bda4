"""The Cholesky metric (Dryden et al. 2009): ``d(a, b) = |A - B|_F``, for Cholesky factors ``A`` and ``B``."""

import math

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg import gram
from spdtorch.linalg.internal import cholesky, invert_lower, matmul, sandwich, weigh_lower


def relative_change(factor: Tensor, v: Tensor) -> Tensor:
    """Return ``A^-1 dA``, where the Cholesky factor ``A`` changes by ``dA`` as its matrix does by ``v``."""
    return weigh_lower(sandwich(invert_lower(factor), v.double()), 1, 0.5)


class Cholesky(FlatMetric):
    """A point is lower triangular, and float64."""

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return cholesky(x, check)

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(point)

    def to_symmetric(self, point: Tensor) -> Tensor:
        return weigh_lower(point, math.sqrt(0.5), 1).mT

    def from_symmetric(self, x: Tensor) -> Tensor:
        return weigh_lower(x, math.sqrt(2), 1)

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return step.tril()

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        return matmul(factor, relative_change(factor, v))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        return matmul(step, 2 * point.mT, symmetric=True)


METRIC = Cholesky()
