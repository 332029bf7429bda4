"""The Kullback-Leibler divergence of zero-mean Gaussians: ``(tr(b^-1 a) - n - log det(b^-1 a)) / 2``.

It is not symmetric. As in pyRiemann, `distance` is the divergence itself, not its root.
"""

from torch import Tensor

from spdtorch.geometry.metric import Average
from spdtorch.geometry.metrics.riemann import AffineInvariant
from spdtorch.linalg.internal import Operand, cholesky, diagonal, matmul, squared_norm, symmetrise, tied_to


class Kullback(AffineInvariant):
    is_divergence = True
    is_symmetric = False

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        """A sum over the entries of ``B^-1 A``, for the Cholesky factors, in which no term is negative."""
        first, second = a.factor, b.factor
        below = matmul(b.inverse_factor, first - second).tril(-1)
        logs = 2 * (diagonal(first) / diagonal(second)).log()
        return (squared_norm(below) + (logs.expm1() - logs).sum(-1)) / 2

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        """The arithmetic mean, as for any Bregman divergence (Banerjee et al. 2005)."""
        return symmetrise(average(tied_to(x, cholesky(x.detach(), check))))


METRIC = Kullback()
