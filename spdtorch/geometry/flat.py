"""Metrics that are Euclidean in some chart: everything follows from the chart and its differential."""

from abc import abstractmethod

from torch import Tensor

from spdtorch.geometry.metric import Metric, Side, squared_norm
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.functions import per_matrix
from spdtorch.linalg.packing import pack, unpack


class FlatMetric(Metric):
    """A point is a symmetric matrix whose Frobenius distance to another is the metric's distance."""

    @abstractmethod
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        """The chart."""

    @abstractmethod
    def to_matrix(self, point: Tensor) -> Tensor:
        """The chart's inverse."""

    @abstractmethod
    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """The chart's differential at ``base``."""

    @abstractmethod
    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        """The inverse's differential at ``point``."""

    def embed(self, x: Tensor, check: bool = True) -> Tensor:
        """Return vectors ``(..., n(n+1)/2)`` whose Euclidean geometry is this metric's."""
        return pack(self.to_point(x, check))

    def restore(self, v: Tensor) -> Tensor:
        """Invert `embed`."""
        return self.to_matrix(unpack(v))

    def prepare(self, x: Tensor, check: bool) -> Tensors:
        return (self.to_point(x, check),)

    def squared(self, a: Side, b: Side) -> Tensor:
        return squared_norm(a[0] - b[0])

    def start(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    closed_mean = start

    def pull(self, item: Tensor, *anchor: Tensor) -> tuple[Tensor, Tensor]:
        step = item - anchor[0]
        return step, squared_norm(step)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        t = per_matrix(t, a, b)
        return self.to_matrix((1 - t) * self.to_point(a, check) + t * self.to_point(b, check))

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        origin = self.to_point(base, check)
        return self.lift(self.to_point(x, check) - origin, origin)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.to_matrix(self.to_point(base, check) + self.push(v, base, False))

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        return self.lift(self.push(v, a, check), self.to_point(b, check))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.embed(x, check) - self.embed(base, check)

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.to_matrix(v + self.to_point(base, check))
