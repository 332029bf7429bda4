"""The log-Euclidean Riemannian metric, or LERM (Arsigny et al. 2007): ``d(a, b) = |log a - log b|_F``."""

from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg import expm, logm
from spdtorch.linalg.internal import Call, differential


class LogEuclid(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return logm(x, check=check)

    def to_matrix(self, point: Tensor, check: bool = False) -> Tensor:
        return expm(point, check=check)

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return differential(Call("log", check=check), base, v)

    def lift(self, step: Tensor, point: Tensor, check: bool = False) -> Tensor:
        return differential(Call("exp", check=check), point, step)

    checked_matrix, checked_lift = to_matrix, lift


METRIC = LogEuclid()
