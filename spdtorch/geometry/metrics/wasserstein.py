"""The Bures-Wasserstein metric (Bhatia et al. 2019): ``d(a, b)^2 = tr(a + b - 2 (a^1/2 b a^1/2)^1/2)``.

With ``a = A A^T`` and ``b = B B^T`` it is the Procrustes distance: the least ``|B Q - A|_F`` over orthogonal ``Q``.
Matrices may be singular, except the base of a tangent space.
"""

from torch import Tensor

from spdtorch.geometry.metric import Descent, Metric, Terms
from spdtorch.linalg import gram
from spdtorch.linalg.internal import (
    Operand,
    Weights,
    cholesky,
    clearly_definite,
    definite_terms,
    distance_factor,
    evaluate_pair,
    factor_terms,
    frobenius,
    matmul,
    per_matrix,
    procrustes_gap,
    semidefinite_terms,
    solve_lyapunov,
    squared_norm,
    squared_procrustes_distance,
    transported,
)


class Wasserstein(Metric):
    takes_singular = True

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return semidefinite_terms(x, check, invert=False).factor

    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor = distance_factor(x, check)
        return Terms(factor=factor, trace=squared_norm(factor))

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_procrustes_distance(a, b)

    def row_weights(self, points: Tensor, weights: Weights) -> Tensor:
        """The loss all but ignores features in small units, and the search would stop before they had settled."""
        variances = weights.sum(points.square().sum(-1, keepdim=True))
        magnified = (variances.mean(-2, keepdim=True) / variances).sqrt()
        # The small rows of a singular mean may be nothing but rounding.
        return magnified.where(clearly_definite(weights.sum(gram(points)))[..., None, None], 1)

    def precompute_centre(self, point: Tensor, check: bool) -> Terms:
        return factor_terms(point, check)

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        gap = matmul(procrustes_gap(centre, point, check), centre.rotation)
        return Descent(gap, squared_norm(gap))

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(solve_lyapunov(gram(point), 2 * gram(step, point), True), point)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """The straight line from ``A`` to ``B Q``."""

        def line(start: Tensor, end: Tensor, t: float | Tensor) -> Tensor:
            terms = semidefinite_terms(start, check)
            gap = procrustes_gap(terms, self.to_point(end, check), check)
            return gram(terms.factor + per_matrix(t, terms.factor, end) * gap)

        return evaluate_pair(lambda b, a: line(a, b, t), lambda b, a: line(b, a, 1 - t), b, a, check)

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``gap A^T + A gap^T``, for ``base = A A^T``."""

        def towards(end: Tensor, start: Terms) -> Tensor:
            gap = procrustes_gap(start, self.to_point(end, check), check)
            return matmul(gap, 2 * start.factor.mT, symmetric=True)

        def from_base(x: Tensor, base: Tensor) -> Tensor:
            return towards(x, definite_terms(base, check))

        def from_x(x: Tensor, base: Tensor) -> Tensor:
            return towards(base, semidefinite_terms(x, check)) + 2 * x - (base + base.mT)

        return evaluate_pair(from_base, from_x, x, base, check)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``(I + s) base (I + s)``, where ``s base + base s = v``."""
        return transported(base, v, check)

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(s v) / 2``, where ``s base + base s = u``."""
        return frobenius(solve_lyapunov(gram(cholesky(base, check)), u.double(), check), v) / 2

    def orthonormal_log(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """The gap between the factors."""
        return procrustes_gap(definite_terms(base, check), self.to_point(x, check), check).flatten(-2)

    def exp_of_noise(self, noise: Tensor, base: Tensor, check: bool) -> Tensor:
        """The noise moves a factor of the base."""
        return self.exp_map(matmul(noise.double(), 2 * cholesky(base, check).mT, symmetric=True), base, check)


METRIC = Wasserstein()
