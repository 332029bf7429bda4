"""Metrics that are Euclidean in some chart: everything follows from the chart and its differential."""

from abc import abstractmethod

import torch
from torch import Tensor

from spdtorch.geometry.metric import Average, Descent, Metric, Terms
from spdtorch.linalg import pack, unpack
from spdtorch.linalg.internal import Operand, frobenius, per_matrix, squared_norm


class FlatMetric(Metric):
    """A point is a matrix whose Frobenius distance to another is the metric's. It is symmetric by default."""

    @abstractmethod
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        """The chart."""

    @abstractmethod
    def to_matrix(self, point: Tensor) -> Tensor:
        """The chart's inverse."""

    @abstractmethod
    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """The pushforward: the chart's differential at ``base``, applied to the tangent vector ``v``."""

    @abstractmethod
    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        """The inverse of `push`: the differential of `to_matrix` at ``point``, applied to ``step``."""

    def checked_lift(self, step: Tensor, point: Tensor, check: bool) -> Tensor:
        """`lift`, as `checked_matrix` is `to_matrix`."""
        return self.lift(step, point)

    def to_symmetric(self, point: Tensor) -> Tensor:
        """Return a matrix whose upper triangle is that of a symmetric matrix with the point's norm."""
        return point

    def from_symmetric(self, x: Tensor) -> Tensor:
        """Invert `to_symmetric`."""
        return x

    def embed(self, x: Tensor, check: bool = True) -> Tensor:
        """Return vectors ``(..., n(n+1)/2)`` whose Euclidean geometry is this metric's."""
        point = self.to_point(x, check)
        return pack(self.to_symmetric(point.float() if x.dtype is torch.float32 else point))

    def restore(self, v: Tensor) -> Tensor:
        """Invert `embed`."""
        return self.to_matrix(self.from_symmetric(unpack(v)))

    def precompute(self, x: Tensor, check: bool) -> Terms:
        return Terms(point=self.to_point(x, check))

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        gap = a.point - b.point
        return frobenius(gap, gap)

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        return self.checked_matrix(average(self.to_point(x, check)), check)

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        gap = point - centre.point
        return Descent(gap, squared_norm(gap))

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        start, end = self.to_point(a, check), self.to_point(b, check)
        return self.checked_matrix(start.lerp(end, per_matrix(t, start, end)), check)

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        origin = self.to_point(base, check)
        return self.checked_lift(self.to_point(x, check) - origin, origin, check)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.checked_matrix(self.to_point(base, check) + self.push(v, base, check), check)

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        return self.checked_lift(self.push(v, a, check), self.to_point(b, check), check)

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        pushed = self.push(u, base, check)
        return frobenius(pushed, pushed if v is u else self.push(v, base, check))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.embed(x, check) - self.embed(base, check)

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.checked_matrix(self.from_symmetric(v) + self.to_point(base, check), check)
