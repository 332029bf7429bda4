"""The symmetrised Kullback-Leibler divergence of zero-mean Gaussians: ``tr(a^-1 b + b^-1 a) / 2 - n``.

As in pyRiemann this is the divergence itself, not its root, and the mean minimises its sum.
"""

from torch import Tensor

from spdtorch.geometry.metric import Average, Metric, Terms
from spdtorch.linalg import gram
from spdtorch.linalg.internal import (
    Estimate,
    Operand,
    cholesky,
    factorise,
    frobenius,
    inverse,
    invert_lower,
    matmul,
    of_factor,
    quick_or_exact,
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
    """``|A^-1 (a - b) B^-T|_F^2 / 2``, for the Cholesky factors."""
    return squared_norm(matmul(matmul(a.inverse_factor, a.x - b.x), b.inverse_factor.mT)) / 2


class KullbackSym(Metric):
    is_divergence = True

    def precompute(self, x: Tensor, check: bool) -> Terms:
        inverse_factor = invert_lower(cholesky(x, check))
        inverted = gram(inverse_factor.mT)
        size = squared_norm(inverted.detach()).sqrt_()
        x = symmetric_part(x, False, wide=True)
        return Terms(x=x, inverse_factor=inverse_factor, inverse=inverted, inverse_norm=size)

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return quick_or_exact(_by_inverses, _without_cancellation, a, b)

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        """The affine-invariant midpoint of the arithmetic and harmonic means."""
        # With the mean inverse R R^T and the mean A A^T, it is R^-T (R^T A A^T R)^1/2 R^-1.
        precision, arithmetic = factorise(average(inverse(x, check))), factorise(average(x.double()))
        root = of_factor("sqrt", matmul(precision.mT, arithmetic), check)
        return sandwich(invert_lower(precision).mT, root)


METRIC = KullbackSym()
