"""The affine-invariant metric (Pennec et al. 2006): ``d(a, b) = |log(a^-1/2 b a^-1/2)|_F``.

Cholesky factors stand in for square roots. With ``a = A A^T`` and ``b = B B^T``, the matrix ``A^-1 b A^-T`` has
the eigenvalues of ``a^-1/2 b a^-1/2``, and is the Gram matrix of ``A^-1 B``.
"""

from typing import cast

from torch import Tensor

from spdtorch.geometry.metric import Descent, Hessian, Metric, Terms
from spdtorch.linalg import expm, gram, pack
from spdtorch.linalg.internal import (
    Call,
    Operand,
    Weights,
    cholesky,
    divided_differences,
    factorise,
    frobenius,
    gram_evaluation,
    invert,
    invert_lower,
    matmul,
    of_gram,
    power,
    sandwich,
    scale_in_eigenbasis,
    squared_log_norm,
    squared_norm,
)


def whitened_log(inverse_factor: Tensor, factor: Tensor) -> Tensor:
    """Return ``log(A^-1 b A^-T)`` from ``A^-1`` and a factor of ``b``."""
    return of_gram("log", matmul(inverse_factor, factor))


def whitened_power(lower_factor: Tensor, factor: Tensor, t: float | Tensor) -> Tensor:
    """Return ``(A^-1 b A^-T)^t`` from a lower triangular ``A`` and a factor of ``b``."""
    whitened = matmul(invert_lower(lower_factor), factor)
    return power(Call("power"), gram(whitened), t, whitened.detach())


def karcher_step_size(loss: Tensor, n: int) -> Tensor:
    """Return the reciprocal of a typical eigenvalue of the Hessian, given the mean squared distance."""
    # They are z coth z, for z half the gap between two log-eigenvalues.
    typical_z = (loss / (2 * n)).clamp_min(1e-8).sqrt()
    return typical_z.tanh() / typical_z


class AffineInvariant(Metric):
    """What metrics share that do not change under ``x -> g x g^T``. Steps are whitened by the centre."""

    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor = cholesky(x, check)
        return Terms(factor=factor, inverse_factor=invert_lower(factor))

    def initial_centre(self, points: Tensor, weights: Weights) -> Tensor:
        """The square root of the log-Euclidean mean."""
        return expm(weights.sum(of_gram("log", points)) / 2, check=False)

    def first_guess(self, points: Tensor, weights: Weights) -> Tensor:
        """The arithmetic mean of the matrices at unit determinant, at their determinants' geometric mean."""
        log_sizes = points.diagonal(0, -2, -1).log().mean(-1)
        shape = weights.sum(gram(points), (-2 * log_sizes).exp_())
        shape.diagonal(0, -2, -1).mul_(1 + 1e-13)  # or rounding could leave it indefinite
        factor = factorise(shape)
        log_size = weights.average(log_sizes) - factor.diagonal(0, -2, -1).log().mean(-1)
        return factor * log_size.exp_()[..., None, None]

    def precompute_centre(self, point: Tensor) -> Terms:
        return Terms(inverse_factor=invert(point))

    def retract(self, point: Tensor, step: Tensor) -> Tensor:
        # Moving the factor this way is parallel transport, so whitened steps stay comparable.
        return matmul(point, expm(step / 2, check=False))

    def length_scale(self, points: Tensor, weights: Weights) -> float:
        return 1.0


class Riemann(AffineInvariant):
    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_log_norm(matmul(a.inverse_factor, b.factor))

    def descent(self, centre: Terms, point: Tensor) -> Descent:
        log = whitened_log(centre.inverse_factor, point)
        return Descent(log, squared_norm(log))

    def descent_with_curvature(self, centre: Terms, point: Tensor) -> tuple[Tensor, ...]:
        log, eigenvalues, vectors = gram_evaluation("log", matmul(centre.inverse_factor, point), vectors=True)
        return log, squared_norm(log), eigenvalues.unsqueeze(-2), cast(Tensor, vectors)

    def hessian(self, direction: Tensor, *curvature: Tensor) -> Hessian:
        """In each item's eigenbasis it scales by ``z coth z``: the mean of two eigenvalues times the slope of log."""
        w, vectors = curvature
        scales = divided_differences("log", w.squeeze(-2), None).mul_((w + w.mT).mul_(0.5))
        return lambda step: scale_in_eigenbasis(step, vectors, scales)

    def initial_step_size(self, loss: Tensor, n: int) -> Tensor:
        return karcher_step_size(loss, n)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """``A (A^-1 b A^-T)^t A^T``."""
        factor = cholesky(a, check)
        return gram(matmul(factor, whitened_power(factor, cholesky(b, check), t / 2)))

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``A log(A^-1 x A^-T) A^T``, for ``base = A A^T``."""
        factor = cholesky(base, check)
        return sandwich(factor, whitened_log(invert_lower(factor), cholesky(x, check)))

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``A exp(A^-1 v A^-T) A^T``."""
        factor = cholesky(base, check)
        return gram(self.retract(factor, sandwich(invert_lower(factor), v.double())))

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        """``e v e^T``, where ``e = (b a^-1)^1/2 = A (A^-1 b A^-T)^1/2 A^-1``."""
        factor = cholesky(a, check)
        inverse_factor = invert_lower(factor)
        root = of_gram("sqrt", matmul(inverse_factor, cholesky(b, check)))
        return sandwich(matmul(matmul(factor, root), inverse_factor), v.double())

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(base^-1 u base^-1 v)``."""
        inverse_factor = invert_lower(cholesky(base, check))
        whitened = sandwich(inverse_factor, u.double())
        return frobenius(whitened, whitened if v is u else sandwich(inverse_factor, v.double()))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``log(base^-1/2 x base^-1/2)``, packed."""
        return pack(whitened_log(of_gram("invsqrt", cholesky(base, check)), cholesky(x, check)))

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``base^1/2 exp(v) base^1/2``."""
        return gram(self.retract(of_gram("sqrt", cholesky(base, check)), v.double()))


METRIC = Riemann()
