"""The symmetrised Kullback-Leibler divergence of zero-mean Gaussians: ``tr(a^-1 b + b^-1 a) / 2 - n``.

As in pyRiemann this is the divergence itself, not its root, and the mean minimises its sum.
"""

from torch import Tensor

from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics.riemann import between
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import cholesky, factorise, invert_lower
from spdtorch.linalg.products import gram, matmul


class KullbackSym(Metric):
    has_median = False
    is_divergence = True

    def prepare(self, x: Tensor, check: bool) -> Tensors:
        return x.double(), gram(invert_lower(cholesky(x, check)).mT)

    def squared(self, a: Tensors, b: Tensors) -> Tensor:
        return ((a[0] - b[0]) * (b[1] - a[1])).sum((-2, -1)) / 2

    def closed_mean(self, points: Tensor, weights: Weights) -> Tensor:
        """The affine-invariant midpoint of the arithmetic and harmonic means."""
        arithmetic = factorise(weights.sum(gram(points)))
        harmonic = invert_lower(factorise(weights.sum(gram(invert_lower(points).mT)))).mT
        return matmul(arithmetic, between(arithmetic, harmonic, 0.25))


METRIC = KullbackSym()
