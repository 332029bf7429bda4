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
    definite_terms,
    factor_terms,
    frobenius,
    lyapunov,
    matmul,
    per_matrix,
    procrustes_gap,
    semidefinite_terms,
    squared_norm,
    squared_procrustes_distance,
    symmetrise,
)


class Wasserstein(Metric):
    takes_singular = True

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return semidefinite_terms(x, check).factor

    def precompute(self, x: Tensor, check: bool) -> Terms:
        terms = semidefinite_terms(x, check)
        terms.trace = squared_norm(terms.factor)
        return terms

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_procrustes_distance(a, b)

    def initial_centre(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    def precompute_centre(self, point: Tensor) -> Terms:
        return factor_terms(point)

    def descent(self, centre: Terms, point: Tensor) -> Descent:
        gap = matmul(procrustes_gap(centre, point, False), centre.rotation)
        return Descent(gap, squared_norm(gap))

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(lyapunov(gram(point), 2 * gram(step, point)), point)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """The straight line from ``A`` to ``B Q``."""
        start = semidefinite_terms(a, check)
        gap = procrustes_gap(start, self.to_point(b, check), check)
        return gram(start.factor + per_matrix(t, start.factor, b) * gap)

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``gap A^T + A gap^T``, for ``base = A A^T``."""
        start = definite_terms(base, check)
        gap = procrustes_gap(start, self.to_point(x, check), check)
        return matmul(gap, 2 * start.factor.mT, symmetric=True)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``(I + s) base (I + s)``, where ``s base + base s = v``."""
        factor = cholesky(base, check)
        return gram(factor + matmul(lyapunov(symmetrise(base.double()), v.double()), factor))

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(s v) / 2``, where ``s base + base s = u``."""
        return frobenius(lyapunov(gram(cholesky(base, check)), u.double()), v) / 2


METRIC = Wasserstein()
