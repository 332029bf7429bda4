"""The Bures-Wasserstein metric (Bhatia et al. 2019): ``d(a, b)^2 = tr(a + b - 2 (a^1/2 b a^1/2)^1/2)``.

It is the Euclidean distance between factors of ``a`` and ``b``, once one is rotated to face the other.
"""

from functools import partial

import torch
from torch import Tensor

from spdtorch.geometry.metric import Estimate, Metric, Side, squared_norm
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.autograd import differential
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import cholesky, invert_lower
from spdtorch.linalg.dispatch import gram_eigenvalues
from spdtorch.linalg.functions import of_gram, per_matrix
from spdtorch.linalg.products import gram, matmul, symmetrise
from spdtorch.linalg.routes import Call


def _lyapunov(base: Tensor, v: Tensor) -> Tensor:
    """Solve ``s base + base s = symmetrise(v)``: the square root's differential at ``base^2``."""
    return differential(Call("sqrt"), gram(base), v, base.detach())


class Wasserstein(Metric):
    def prepare(self, x: Tensor, check: bool) -> Tensors:
        factor = cholesky(x, check)
        return factor, squared_norm(factor)[..., None, None], invert_lower(factor)

    def squared(self, a: Side, b: Side) -> Tensor:
        return self.pull(b[0], a[0], a[2].mT)[1]

    def estimates(self, differentiable: bool) -> list[Estimate]:
        def estimate(both_ends: bool, a: Side, b: Side) -> tuple[Tensor, Tensor]:
            w, errors = gram_eigenvalues(matmul(a[0].mT, b[0]), matmul(b[2], a[2].mT) if both_ends else None)
            roots, traces = w.sqrt(), (a[1] + b[1])[..., 0, 0]
            return traces - 2 * roots.sum(-1), 2 * traces + (roots * errors).amax(-1)

        return [] if differentiable else [partial(estimate, False), partial(estimate, True)]

    def start(self, points: Tensor, weights: Weights) -> Tensor:
        return weights.sum(points)

    def anchor(self, point: Tensor) -> Tensors:
        return point, torch.linalg.inv_ex(point).inverse.mT

    def pull(self, item: Tensor, *anchor: Tensor) -> tuple[Tensor, Tensor]:
        point, dual = anchor
        step = matmul(dual, of_gram("sqrt", matmul(point.mT, item))) - point
        return step, squared_norm(step)

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        factor = cholesky(a, check)
        return gram(
            factor + per_matrix(t, factor, b) * self.pull(cholesky(b, check), *self.anchor(factor))[0]
        )

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        half = gram(self.pull(cholesky(x, check), *self.anchor(factor))[0], factor)
        return half + half.mT

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        return gram(factor + matmul(_lyapunov(symmetrise(base.double()), v.double()), factor))

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        return matmul(_lyapunov(gram(point), 2 * gram(step, point)), point)


METRIC = Wasserstein()
