"""The symmetrised Kullback-Leibler divergence of zero-mean Gaussians: ``tr(a^-1 b + b^-1 a) / 2 - n``.

As in pyRiemann this is the divergence itself, not its root, and the mean minimises its sum.
"""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Estimate, Metric, QuickFormula, Terms
from spdtorch.geometry.metrics.riemann import whitened_power
from spdtorch.geometry.operand import Operand
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.cholesky import factorise, inverse, invert_lower
from spdtorch.linalg.products import gram, matmul, symmetrise


class KullbackSym(Metric):
    has_median = False
    is_divergence = True

    def precompute(self, x: Tensor, check: bool) -> Terms:
        inverted = inverse(x, check)
        inverse_norm = torch.linalg.matrix_norm(inverted.detach())
        return Terms(x=symmetrise(x.double()), inverse=inverted, inverse_norm=inverse_norm)

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        """``tr(a^-1 (a - b) b^-1 (a - b)) / 2``, in which nothing cancels."""
        gap = a.x - b.x
        return (matmul(a.inverse, gap) * matmul(gap, b.inverse)).sum((-2, -1)) / 2

    def quick_formulas(self, differentiable: bool) -> list[QuickFormula]:
        def from_inverses(a: Operand, b: Operand) -> Estimate:
            """``tr((a - b) (b^-1 - a^-1)) / 2``."""
            gap = a.x - b.x
            error = 10 * torch.linalg.matrix_norm(gap.detach()) * (a.inverse_norm + b.inverse_norm)
            return Estimate((gap * (b.inverse - a.inverse)).sum((-2, -1)) / 2, error)

        return [from_inverses]

    def closed_mean(self, points: Tensor, weights: Weights) -> Tensor:
        """The affine-invariant midpoint of the arithmetic and harmonic means."""
        arithmetic = factorise(weights.sum(gram(points)))
        harmonic = invert_lower(factorise(weights.sum(gram(invert_lower(points).mT)))).mT
        return matmul(arithmetic, whitened_power(arithmetic, harmonic, 0.25))


METRIC = KullbackSym()
