"""The harmonic metric: ``d(a, b) = |a^-1 - b^-1|_F``, whose mean is the harmonic mean."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Average
from spdtorch.linalg.internal import inverse, invert_symmetric, sandwich


class Harmonic(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return inverse(x, check)

    def to_matrix(self, point: Tensor) -> Tensor:
        return invert_symmetric(point).to(point.dtype)  # a long step may end on an indefinite matrix

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        return inverse(average(inverse(x, check)), False)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``-base^-1 v base^-1``."""
        return -sandwich(inverse(base, check), v.double())

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        """Inversion is its own inverse."""
        return self.push(step, point, False)


METRIC = Harmonic()
