"""The log-det metric (Sra 2012): ``d(a, b)^2 = log det((a + b) / 2) - log det(a b) / 2``."""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Descent, Hessian, Terms
from spdtorch.geometry.metrics.riemann import AffineInvariant
from spdtorch.linalg import gram
from spdtorch.linalg.internal import (
    Estimate,
    Operand,
    cholesky,
    diagonal,
    factorise,
    identity,
    invert_lower,
    log_determinant,
    log_determinants_of_sums,
    matmul,
    quick_or_exact,
    sandwich,
    squared_norm,
    symmetric_part,
)


def _by_definition(a: Operand, b: Operand) -> Estimate:
    of_midpoint, error = log_determinants_of_sums(a.terms["half"], a.index, b.terms["half"], b.index)
    of_ends = a.log_det.lerp(b.log_det, 0.5)
    return Estimate(of_midpoint - of_ends, error + of_ends.abs())


def _without_cancellation(a: Operand, b: Operand) -> Tensor:
    """``-log det(I - e^2) / 2``, where ``e = m^-1/2 (a - m) m^-1/2`` for the midpoint ``m``."""
    midpoint_factor = factorise(a.half + b.half)
    e = sandwich(invert_lower(midpoint_factor), a.half - b.half)
    near = squared_norm(e) < 0.5
    # Each Cholesky pivot of I - e^2 is 1 minus a sum of squares, whose log log1p takes accurately.
    square = gram(e * near[..., None, None])
    below = factorise(identity(e) - square) * (1 - identity(e))
    deficit = diagonal(square) + below.square().sum(-1)
    far = log_determinant(midpoint_factor) - (a.log_det + b.log_det) / 2
    return torch.where(near, -0.5 * (-deficit).log1p().sum(-1), far)


class LogDet(AffineInvariant):
    def precompute(self, x: Tensor, check: bool) -> Terms:
        log_det = log_determinant(cholesky(x, check))
        return Terms(half=symmetric_part(x, False, wide=True) * 0.5, log_det=log_det)

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return quick_or_exact(_by_definition, _without_cancellation, a, b)

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        """Scaled by 8, so that near the centre it is that of the affine-invariant metric."""
        eye, lower = identity(point), matmul(centre.inverse_factor, point)
        midpoint_factor = factorise(gram(lower).lerp(eye, 0.5))
        direction = 2 * (eye - gram(invert_lower(midpoint_factor).mT))
        return Descent(direction, 8 * (diagonal(midpoint_factor).square() / diagonal(lower)).log().sum(-1))

    def hessian(self, direction: Tensor, *curvature: Tensor) -> Hessian:
        half = direction * 0.5
        return lambda step: step - sandwich(half, step)

    def initial_step_size(self, loss: Tensor, n: int) -> Tensor:
        """No eigenvalue of the Hessian is large enough for a whole step to overshoot."""
        return torch.ones_like(loss)


METRIC = LogDet()
