"""The Euclidean metric: ``d(a, b) = |a - b|_F``. It takes any symmetric matrices."""

from collections.abc import Callable

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg.interop.tracing import tracked
from spdtorch.linalg.symmetric import symmetric_part


class Euclid(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return symmetric_part(x, check)

    def each(self, step: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return step(a), step(b)  # joining them would cost more than these steps

    def to_matrix(self, point: Tensor) -> Tensor:
        return symmetric_part(point, False)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return self.lift(v, self.to_point(base, check))

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        # The sum only broadcasts, and gives the point its gradient of zero.
        return step if step.ndim >= point.ndim == 2 and not tracked(point) else step + 0 * point

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        return super().transport(v, a, b, check).clone()  # never the caller's own tensor


METRIC = Euclid()
