"""Metrics that are Euclidean in some chart: everything follows from the chart and its differential."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from spdtorch.geometry.joining import on_each
from spdtorch.geometry.metric import Average, Descent, Metric, Terms, frobenius, squared_norm
from spdtorch.geometry.operand import Operand
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.functions import per_matrix
from spdtorch.linalg.packing import pack, unpack
from spdtorch.linalg.symmetric import squared_gap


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

    def each(self, step: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``step(a), step(b)``, for the chart or its differential."""
        return on_each(step, a, b)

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
        return squared_gap(a.point, b.point)

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        return self.to_matrix(average(self.to_point(x, check)))

    def initial_centre(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    def descent(self, centre: Terms, point: Tensor) -> Descent:
        gap = point - centre.point
        return Descent(gap, squared_norm(gap))

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        start, end = self.each(partial(self.to_point, check=check), a, b)
        return self.to_matrix(start.lerp(end, per_matrix(t, start, end)))

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        origin, point = self.each(partial(self.to_point, check=check), base, x)
        return self.lift(point - origin, origin)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.to_matrix(self.to_point(base, check) + self.push(v, base, False))

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        return self.lift(self.push(v, a, check), self.to_point(b, check))

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        if v is u:
            return frobenius(pushed := self.push(u, base, check), pushed)
        if base.ndim == 2:
            return frobenius(*self.each(partial(self.push, base=base, check=check), u, v))
        return frobenius(self.push(u, base, check), self.push(v, base, False))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        point, origin = self.each(partial(self.embed, check=check), x, base)
        return point - origin

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.to_matrix(self.from_symmetric(v) + self.to_point(base, check))
