"""The Euclidean metric: ``d(a, b) = |a - b|_F``. It takes any symmetric matrices."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg.internal import symmetric_part, tied_to


class Euclid(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return symmetric_part(x, check)

    def to_matrix(self, point: Tensor) -> Tensor:
        return symmetric_part(point, False)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.lift(v, self.to_point(base, check))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        return tied_to(step, point)


METRIC = Euclid()
