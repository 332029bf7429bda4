"""The Bures-Wasserstein metric (Bhatia et al. 2019): ``d(a, b)^2 = tr(a + b - 2 (a^1/2 b a^1/2)^1/2)``.

With ``a = A A^T`` and ``b = B B^T`` it is the Procrustes distance: the least ``|B Q - A|_F`` over orthogonal ``Q``.
Matrices may be singular, except the base of a tangent space.
"""

from functools import partial

from torch import Tensor

from spdtorch.geometry.metric import Descent, Estimate, Metric, QuickFormula, Terms, frobenius, squared_norm
from spdtorch.geometry.operand import Operand
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.autograd import lyapunov
from spdtorch.linalg.cholesky import cholesky, identity, invert_lower
from spdtorch.linalg.functions import of_gram, per_matrix
from spdtorch.linalg.gram_eigenvalues import gram_eigenvalues
from spdtorch.linalg.interop.tracing import readable
from spdtorch.linalg.products import gram, matmul, row_maxima, row_sums, symmetrise
from spdtorch.linalg.semidefinite import polar_rotation, semidefinite_root
from spdtorch.linalg.square import invert

_SINGULAR_FACTOR = 1e7  # a centre whose factor has a larger condition is treated as singular


def _invertible(factor: Tensor, singular: Tensor | None) -> Tensor:
    """Put the identity in place of singular factors, so that a formula that is not used gives no NaN."""
    return factor if singular is None else identity(factor).where(singular, factor)


def _procrustes_gap(a: Terms | Operand, other: Tensor) -> Tensor:
    """Return ``B Q - A`` for the best ``Q``. For an invertible ``A``, ``B Q`` is ``A^-T (A^T b A)^1/2``."""
    factor, singular = a.factor, getattr(a, "singular", None)
    aligned = matmul(a.inverse_factor.mT, of_gram("sqrt", matmul(_invertible(factor, singular).mT, other)))
    if singular is not None:
        aligned = matmul(other, polar_rotation(matmul(other.mT, factor), singular)).where(singular, aligned)
    return aligned - factor


def _terms(factor: Tensor, inverse_factor: Tensor, singular: Tensor | None) -> Terms:
    terms = Terms(factor=factor, inverse_factor=inverse_factor)
    if singular is not None:
        terms.singular = singular
    return terms


class Wasserstein(Metric):
    takes_singular = True

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return semidefinite_root(x, check).factor

    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor, singular = semidefinite_root(x, check)
        terms = _terms(factor, invert_lower(_invertible(factor, singular)), singular)
        terms.trace = squared_norm(factor)
        return terms

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_norm(_procrustes_gap(a, b.factor))

    def quick_formulas(self, differentiable: bool) -> list[QuickFormula]:
        def from_eigenvalues(with_inverse: bool, a: Operand, b: Operand) -> Estimate:
            with_inverse &= "singular" not in a.terms and "singular" not in b.terms
            inverse = matmul(b.inverse_factor, a.inverse_factor.mT) if with_inverse else None
            eigenvalues, errors = gram_eigenvalues(matmul(a.factor.mT, b.factor), inverse)
            roots, traces = eigenvalues.sqrt(), a.trace + b.trace
            return Estimate(
                traces.sub(row_sums(roots), alpha=2), row_maxima(roots * errors).add_(traces, alpha=2)
            )

        return [] if differentiable else [partial(from_eigenvalues, False), partial(from_eigenvalues, True)]

    def initial_centre(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    def precompute_centre(self, point: Tensor) -> Terms:
        inverse = invert(point)
        regular = squared_norm(point.detach()) * squared_norm(inverse.detach()) < _SINGULAR_FACTOR**2
        if readable(False, point) and regular.all():
            return _terms(point, inverse, None)
        singular = ~regular[..., None, None]
        return _terms(point, invert(_invertible(point, singular)), singular)

    def descent(self, centre: Terms, point: Tensor) -> Descent:
        gap = _procrustes_gap(centre, point)
        return Descent(gap, squared_norm(gap))

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(lyapunov(gram(point), 2 * gram(step, point)), point)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """The straight line from ``A`` to ``B Q``."""
        start = self.precompute(a, check)
        gap = _procrustes_gap(start, self.to_point(b, check))
        return gram(start.factor + per_matrix(t, start.factor, b) * gap)

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``gap A^T + A gap^T``, for ``base = A A^T``."""
        factor = cholesky(base, check)
        gap = _procrustes_gap(_terms(factor, invert_lower(factor), None), self.to_point(x, check))
        return matmul(gap, 2 * factor.mT, symmetric=True)

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``(I + s) base (I + s)``, where ``s base + base s = v``."""
        factor = cholesky(base, check)
        return gram(factor + matmul(lyapunov(symmetrise(base.double()), v.double()), factor))

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(s v) / 2``, where ``s base + base s = u``."""
        return frobenius(lyapunov(gram(cholesky(base, check)), u.double()), v) / 2


METRIC = Wasserstein()
