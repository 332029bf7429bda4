"""The affine-invariant metric (Pennec et al. 2006): ``d(a, b) = |log(a^-1/2 b a^-1/2)|_F``.

Cholesky factors stand in for square roots. With ``a = A A^T`` and ``b = B B^T``, the matrix ``A^-1 b A^-T`` has
the eigenvalues of ``a^-1/2 b a^-1/2``, and is the Gram matrix of ``A^-1 B``.
"""

from torch import Tensor

from spdtorch.geometry.metric import Descent, Hessian, Metric, Terms
from spdtorch.linalg import expm, gram, pack
from spdtorch.linalg.internal import (
    Operand,
    Weights,
    cholesky,
    diagonal,
    factorise,
    frobenius,
    gram_evaluation,
    in_like_units,
    invert_lower,
    matmul,
    of_factor,
    ratio,
    relative_factor,
    sandwich,
    scaling_in_eigenbasis,
    sorted_ratio,
    squared_log_norm,
    squared_norm,
    tied_to,
    weigh_lower,
)


def _exp_from(factor: Tensor, step: Tensor) -> Tensor:
    """Return ``factor exp(step) factor^T``."""
    return gram(matmul(factor, expm(step / 2, check=False)))


class AffineInvariant(Metric):
    """Metrics that do not change under ``x -> g x g^T``. Points are Cholesky factors, which whiten the steps."""

    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor = cholesky(x, check)
        return Terms(factor=factor, inverse_factor=invert_lower(factor))

    def initial_centre(self, points: Tensor, weights: Weights, check: bool) -> Tensor:
        """The log-Euclidean mean."""
        return factorise(expm(weights.sum(of_factor("log", points, check)), check=check))

    def first_guess(self, points: Tensor, weights: Weights) -> Tensor:
        """The arithmetic mean of the matrices at unit determinant, at their determinants' geometric mean."""
        log_sizes = diagonal(points).log().mean(-1)
        shape = weights.sum(gram(points), (-2 * log_sizes).exp_())
        diagonal(shape).mul_(1 + 1e-13)  # or rounding could leave it indefinite
        factor = factorise(shape)
        log_size = weights.average(log_sizes) - diagonal(factor).log().mean(-1)
        return factor * log_size.exp_()[..., None, None]

    def precompute_centre(self, point: Tensor, check: bool) -> Terms:
        return Terms(inverse_factor=invert_lower(point))

    def retract(self, point: Tensor, step: Tensor) -> Tensor:
        return factorise(_exp_from(point, step))

    def retract_short(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(point, factorise(expm(step, check=False)))

    def retract_linear(self, point: Tensor, step: Tensor) -> Tensor:
        return point + matmul(point, weigh_lower(step, 1, 0.5))

    def initial_step_size(self, loss: Tensor, n: int) -> Tensor:
        """The reciprocal of a typical eigenvalue of the Riemannian Hessian: see `Riemann.hessian`."""
        typical_z = (loss / (2 * n)).clamp_min(1e-8).sqrt()
        return typical_z.tanh() / typical_z

    def length_scale(self, points: Tensor, weights: Weights) -> float:
        return 1.0


class Riemann(AffineInvariant):
    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_log_norm(relative_factor(a, b), a.check)

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        log = of_factor("log", matmul(centre.inverse_factor, point), check)
        return Descent(log, squared_norm(log))

    def descent_with_curvature(self, centre: Terms, point: Tensor, check: bool) -> tuple[Tensor, ...]:
        log, w, vectors = gram_evaluation("log", matmul(centre.inverse_factor, point), True, check)
        return log, squared_norm(log), w.unsqueeze(-2), vectors

    def hessian(self, direction: Tensor, *curvature: Tensor) -> Hessian:
        """In each item's eigenbasis it scales by ``z coth z``, for z half the gap between two log-eigenvalues."""
        w, vectors = curvature
        ratios = w / w.mT
        logs = ratios.log()  # 2 z. The ratio's rounding cancels in the next quotient, even near 1
        scales = (logs / (ratios - 1)).add_(logs, alpha=0.5)
        return scaling_in_eigenbasis(vectors, scales.nan_to_num_(1))

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """``A (A^-1 b A^-T)^t A^T``."""
        factor, _, lower = ratio(b, a, check)
        return gram(matmul(factor, of_factor("power", lower, check, t / 2)))

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``A log(A^-1 x A^-T) A^T``, for ``base = A A^T``."""
        factor, _, lower = ratio(x, base, check)
        return sandwich(factor, of_factor("log", lower, check))

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``A exp(A^-1 v A^-T) A^T``."""
        factor = cholesky(base, check)
        return _exp_from(factor, sandwich(invert_lower(factor), v.double()))

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        """``e v e^T``, where ``e = (b a^-1)^1/2 = A (A^-1 b A^-T)^1/2 A^-1``."""
        factor, inverse_factor, lower = ratio(b, a, check)
        root = of_factor("sqrt", lower, check)
        return sandwich(matmul(matmul(factor, root), inverse_factor), v.double())

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(base^-1 u base^-1 v)``."""
        inverse_factor = invert_lower(cholesky(base, check))
        whitened = sandwich(inverse_factor, u.double())
        return frobenius(whitened, whitened if v is u else sandwich(inverse_factor, v.double()))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``log(base^-1/2 x base^-1/2)``, packed."""
        own, other = cholesky(base, check), cholesky(x, check)
        inverse_root = of_factor("invsqrt", own, check)
        if in_like_units(diagonal(other) / diagonal(own), check):
            return pack(of_factor("log", matmul(inverse_root, other), check))
        factor, _, lower = sorted_ratio(x, base)
        rotation = matmul(inverse_root, factor)
        return pack(tied_to(sandwich(rotation, of_factor("log", lower, check)), other.detach()))

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``base^1/2 exp(v) base^1/2``."""
        return _exp_from(of_factor("sqrt", cholesky(base, check), check), v.double())


METRIC = Riemann()
