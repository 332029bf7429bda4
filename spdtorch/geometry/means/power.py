"""Power means, which run from the harmonic mean at -1 to the arithmetic mean at 1.

They are given as variants of a metric that can only average, under names such as ``riemann^0.5``.
"""

from dataclasses import dataclass
from numbers import Real

from torch import Tensor

from spdtorch.geometry.metric import Average, Descent, Metric, Terms
from spdtorch.geometry.metrics import get_metric
from spdtorch.geometry.metrics.logeuclid import LogEuclid
from spdtorch.geometry.metrics.riemann import AffineInvariant
from spdtorch.linalg import powm
from spdtorch.linalg.internal import Operand, cholesky, diagonal, identity, matmul, of_factor, squared_norm
from spdtorch.runtime.errors import OptionError

_LEAST_POWER = 1e-7  # below it, ``(x^p - 1) / p`` is further from its true value than ``log x`` is
_LEAST_FOR_LOSS = 1e-4  # the same for the loss, which divides by the power's square


@dataclass
class _PowerEuclid(LogEuclid):
    """``(sum_i w_i x_i^p)^(1/p)`` (Dryden et al. 2009), which tends to the log-Euclidean mean."""

    power: float

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        powers = of_factor("power", cholesky(x, check), check, self.power)
        return powm(average(powers), 1 / self.power, check=check)


@dataclass
class _PowerRiemann(AffineInvariant):
    """The ``m`` with ``sum_i w_i (m^-1/2 x_i m^-1/2)^p = I`` (Lim and Palfia 2012), which tends to Karcher's."""

    power: float

    @property
    def name(self) -> str:
        return f"riemann^{self.power}"

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        self.undefined("distance")

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        """For the whitened matrix ``g``, the loss is ``2 tr(g^p - I - p log g) / p^2``."""
        lower = matmul(centre.inverse_factor, point)
        direction = (of_factor("power", lower, check, self.power) - identity(lower)) / self.power
        if abs(self.power) < _LEAST_FOR_LOSS:
            return Descent(direction, squared_norm(direction))
        return Descent(direction, 2 / self.power * (diagonal(direction) - 2 * diagonal(lower).log()).sum(-1))


def power_mean(metric: Metric, power: float) -> Metric:
    """Return the variant of ``metric`` whose mean is its power mean."""
    if metric.name not in ("logeuclid", "riemann"):
        metric.undefined("power mean")
    if not (isinstance(power, Real) and abs(power) <= 1):
        raise OptionError(f"power must be a number from -1 to 1, not {power!r}")
    if abs(power) < _LEAST_POWER:
        return metric
    return (_PowerRiemann if metric.name == "riemann" else _PowerEuclid)(float(power))


def by_name(name: str) -> Metric:
    """Return the metric or variant of this name."""
    metric, _, power = name.partition("^")
    return power_mean(get_metric(metric), float(power)) if power else get_metric(metric)
