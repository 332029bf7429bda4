"""The symmetrised Kullback-Leibler divergence of zero-mean Gaussians: ``tr(a^-1 b + b^-1 a) / 2 - n``.

As in pyRiemann this is the divergence itself, not its root, and the mean minimises its sum.
"""

from torch import Tensor

from spdtorch.geometry.metric import Average, Metric, Terms
from spdtorch.linalg.internal import (
    Estimate,
    Operand,
    factorise,
    first_accurate,
    frobenius,
    inverse,
    invert_lower,
    matmul,
    of_gram,
    sandwich,
    squared_norm,
    symmetric_part,
)


def _by_inverses(a: Operand, b: Operand) -> Estimate:
    """``tr((a - b) (b^-1 - a^-1)) / 2``."""
    gap = a.x - b.x
    error = 10 * squared_norm(gap.detach()).sqrt_() * (a.inverse_norm + b.inverse_norm)
    return Estimate(frobenius(gap, b.inverse - a.inverse) / 2, error)


def _without_cancellation(a: Operand, b: Operand) -> Tensor:
    """``tr(a^-1 (a - b) b^-1 (a - b)) / 2``."""
    gap = a.x - b.x
    return frobenius(matmul(a.inverse, gap), matmul(gap, b.inverse)) / 2


class KullbackSym(Metric):
    has_median = False
    is_divergence = True

    def precompute(self, x: Tensor, check: bool) -> Terms:
        inverted = inverse(x, check)
        inverse_norm = squared_norm(inverted.detach()).sqrt_()
        return Terms(x=symmetric_part(x, False, wide=True), inverse=inverted, inverse_norm=inverse_norm)

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return first_accurate([_by_inverses], _without_cancellation, a, b)

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        """The affine-invariant midpoint of the arithmetic and harmonic means."""
        # With the mean inverse R R^T and the mean A A^T, it is R^-T (R^T A A^T R)^1/2 R^-1.
        precision, arithmetic = factorise(average(inverse(x, check))), factorise(average(x.double()))
        return sandwich(invert_lower(precision).mT, of_gram("sqrt", matmul(precision.mT, arithmetic)))


METRIC = KullbackSym()
