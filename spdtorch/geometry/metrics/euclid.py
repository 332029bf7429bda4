"""The Euclidean metric: ``d(a, b) = |a - b|_F``. It takes any symmetric matrices."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.validation import validated


class Euclid(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return validated(symmetrise(x), x) if check else symmetrise(x)

    def to_matrix(self, point: Tensor) -> Tensor:
        return symmetrise(point)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.lift(v, self.to_point(base, check))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        return symmetrise(step) + 0 * point  # the sum only broadcasts


METRIC = Euclid()
