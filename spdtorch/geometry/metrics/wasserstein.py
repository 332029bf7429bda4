"""The Bures-Wasserstein metric (Bhatia et al. 2019): ``d(a, b)^2 = tr(a + b - 2 (a^1/2 b a^1/2)^1/2)``.

With ``a = A A^T`` and ``b = B B^T`` it is the Procrustes distance: the least ``|B Q - A|_F`` over orthogonal ``Q``.
"""

from functools import partial

import torch
from torch import Tensor

from spdtorch.geometry.metric import Descent, Estimate, Metric, QuickFormula, Terms, frobenius, squared_norm
from spdtorch.geometry.operand import Operand
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.autograd import differential
from spdtorch.linalg.cholesky import cholesky, invert_lower
from spdtorch.linalg.dispatch import gram_eigenvalues
from spdtorch.linalg.functions import of_gram, per_matrix
from spdtorch.linalg.products import gram, matmul, symmetrise
from spdtorch.linalg.routes import Call


def _lyapunov(base: Tensor, v: Tensor) -> Tensor:
    """Solve ``s base + base s = symmetrise(v)``: the square root's differential at ``base^2``."""
    return differential(Call("sqrt"), gram(base), v, base.detach())


def _procrustes_gap(factor: Tensor, inverse_factor: Tensor, other: Tensor) -> Tensor:
    """Return ``B Q - A`` for the best ``Q``, which is ``A^-T (A^T b A)^1/2 - A``."""
    return matmul(inverse_factor.mT, of_gram("sqrt", matmul(factor.mT, other))) - factor


class Wasserstein(Metric):
    def precompute(self, x: Tensor, check: bool) -> Terms:
        factor = cholesky(x, check)
        return Terms(factor=factor, inverse_factor=invert_lower(factor), trace=squared_norm(factor))

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return squared_norm(_procrustes_gap(a.factor, a.inverse_factor, b.factor))

    def quick_formulas(self, differentiable: bool) -> list[QuickFormula]:
        def from_eigenvalues(with_inverse: bool, a: Operand, b: Operand) -> Estimate:
            inverse = matmul(b.inverse_factor, a.inverse_factor.mT) if with_inverse else None
            eigenvalues, errors = gram_eigenvalues(matmul(a.factor.mT, b.factor), inverse)
            roots, traces = eigenvalues.sqrt(), a.trace + b.trace
            return Estimate(traces - 2 * roots.sum(-1), 2 * traces + (roots * errors).amax(-1))

        return [] if differentiable else [partial(from_eigenvalues, False), partial(from_eigenvalues, True)]

    def initial_centre(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    def precompute_centre(self, point: Tensor) -> Terms:
        return Terms(factor=point, inverse_factor=torch.linalg.inv_ex(point).inverse)

    def descent(self, centre: Terms, point: Tensor) -> Descent:
        gap = _procrustes_gap(centre.factor, centre.inverse_factor, point)
        return Descent(gap, squared_norm(gap))

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(_lyapunov(gram(point), 2 * gram(step, point)), point)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        """The straight line from ``A`` to ``B Q``."""
        factor = cholesky(a, check)
        gap = _procrustes_gap(factor, invert_lower(factor), cholesky(b, check))
        return gram(factor + per_matrix(t, factor, b) * gap)

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """``gap A^T + A gap^T``, for ``base = A A^T``."""
        factor = cholesky(base, check)
        half = gram(_procrustes_gap(factor, invert_lower(factor), cholesky(x, check)), factor)
        return half + half.mT

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``(I + s) base (I + s)``, where ``s base + base s = v``."""
        factor = cholesky(base, check)
        return gram(factor + matmul(_lyapunov(symmetrise(base.double()), v.double()), factor))

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """``tr(s v) / 2``, where ``s base + base s = u``."""
        return frobenius(_lyapunov(gram(cholesky(base, check)), u.double()), v) / 2


METRIC = Wasserstein()
