"""The symmetrised Kullback-Leibler divergence of zero-mean Gaussians: ``tr(a^-1 b + b^-1 a) / 2 - n``.

As in pyRiemann this is the divergence itself, not its root, and the mean minimises its sum.
"""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Estimate, Metric, Side
from spdtorch.geometry.metrics.riemann import between
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import cholesky, factorise, invert_lower
from spdtorch.linalg.products import gram, matmul, symmetrise


class KullbackSym(Metric):
    has_median = False
    is_divergence = True

    def prepare(self, x: Tensor, check: bool) -> Tensors:
        inverse = gram(invert_lower(cholesky(x, check)).mT)
        return symmetrise(x.double()), inverse, torch.linalg.matrix_norm(inverse.detach(), keepdim=True)

    def squared(self, a: Side, b: Side) -> Tensor:
        gap = a[0] - b[0]
        return (matmul(a[1], gap) * matmul(gap, b[1])).sum((-2, -1)) / 2

    def estimates(self, differentiable: bool) -> list[Estimate]:
        return [self._from_inverses]

    def _from_inverses(self, a: Side, b: Side) -> tuple[Tensor, Tensor]:
        gap = a[0] - b[0]
        error = 10 * torch.linalg.matrix_norm(gap.detach()) * (a[2] + b[2])[..., 0, 0]
        return (gap * (b[1] - a[1])).sum((-2, -1)) / 2, error

    def closed_mean(self, points: Tensor, weights: Weights) -> Tensor:
        """The affine-invariant midpoint of the arithmetic and harmonic means."""
        arithmetic = factorise(weights.sum(gram(points)))
        harmonic = invert_lower(factorise(weights.sum(gram(invert_lower(points).mT)))).mT
        return matmul(arithmetic, between(arithmetic, harmonic, 0.25))


METRIC = KullbackSym()
