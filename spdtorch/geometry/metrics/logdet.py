"""The log-det metric (Sra 2012): ``d(a, b)^2 = log det((a + b) / 2) - log det(a b) / 2``."""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Estimate, Side, squared_norm
from spdtorch.geometry.metrics.riemann import AffineInvariant
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import (
    cholesky,
    factorise,
    identity,
    invert_lower,
    log_determinant,
    log_determinants_of_sums,
)
from spdtorch.linalg.products import congruence, gram, matmul


class LogDet(AffineInvariant):
    has_median = False

    def prepare(self, x: Tensor, check: bool) -> Tensors:
        quarter = x.double() * 0.25  # so that two of these add up to the midpoint
        return quarter + quarter.mT, log_determinant(cholesky(x, check))[..., None, None]

    def estimates(self, differentiable: bool) -> list[Estimate]:
        def estimate(a: Side, b: Side) -> tuple[Tensor, Tensor]:
            joint, lost = log_determinants_of_sums(a.tensors[0], a.index, b.tensors[0], b.index)
            apart = (a[1] + b[1])[..., 0, 0] / 2
            return joint - apart, lost + apart.abs()

        return [estimate]

    def squared(self, a: Side, b: Side) -> Tensor:
        # With m the midpoint and e = m^-1/2 (a - m) m^-1/2, d^2 = -log det(I - e^2) / 2. Its Cholesky pivots
        # are 1 less a sum of squares, which log1p takes without cancellation.
        middle = factorise(a[0] + b[0])
        inverse = invert_lower(middle)
        gap = congruence(inverse, a[0] - b[0])
        near = squared_norm(gap) < 0.5
        square = gram(gap * near[..., None, None])
        deficit = square.diagonal(0, -2, -1) + factorise(identity(gap) - square).tril(-1).square().sum(-1)
        far = log_determinant(middle) - (a[1] + b[1])[..., 0, 0] / 2
        return torch.where(near, -0.5 * (-deficit).log1p().sum(-1), far)

    def anchor(self, point: Tensor) -> Tensors:
        return *super().anchor(point), log_determinant(factorise(gram(point)))[..., None, None]

    def pull(self, item: Tensor, *anchor: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled by 8, so that near the centre it is the affine-invariant pull."""
        middle = factorise((gram(matmul(anchor[0], item)) + identity(item)) / 2)
        squared = log_determinant(middle) - (log_determinant(item) - anchor[1][..., 0, 0]) / 2
        return 2 * (identity(item) - gram(invert_lower(middle).mT)), 8 * squared


METRIC = LogDet()
