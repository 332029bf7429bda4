"""The Euclidean metric: ``d(a, b) = |a - b|_F``."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg.cholesky import factorise
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.tracing import opaque


class Euclid(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        if not check:
            return symmetrise(x)
        factor = factorise(x.detach(), check)
        return (
            symmetrise(x) + 0 * factor[..., :1, :1] if opaque(x) else symmetrise(x)
        )  # keeps the check in a graph

    def to_matrix(self, point: Tensor) -> Tensor:
        return symmetrise(point)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.lift(v, self.to_point(base, check))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        return symmetrise(step) + 0 * point  # the sum only broadcasts


METRIC = Euclid()
