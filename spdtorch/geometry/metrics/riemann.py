"""The affine-invariant metric (Pennec et al. 2006): ``d(a, b) = |log(a^-1/2 b a^-1/2)|_F``."""

from functools import partial

import torch
from torch import Tensor

from spdtorch.geometry.metric import Estimate, Metric, Side, squared_norm
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import cholesky, invert_lower
from spdtorch.linalg.dispatch import gram_eigenvalues
from spdtorch.linalg.functions import expm, of_gram, power
from spdtorch.linalg.packing import pack
from spdtorch.linalg.products import congruence, gram, matmul, symmetrise
from spdtorch.linalg.routes import Call


def between(a: Tensor, b: Tensor, t: float | Tensor) -> Tensor:
    """Return ``(a^-1 b b^T a^-T)^t`` for a lower triangular ``a``."""
    ratio = matmul(invert_lower(a), b)
    return power(Call("power"), gram(ratio), t, ratio.detach())


class AffineInvariant(Metric):
    """What metrics share that do not change under ``x -> g x g^T``. Steps are whitened by the point."""

    def prepare(self, x: Tensor, check: bool) -> Tensors:
        factor = cholesky(x, check)
        return factor, invert_lower(factor)

    def start(self, points: Tensor, weights: Weights) -> Tensor:
        return expm(weights.sum(of_gram("log", points)) / 2, check=False)

    def anchor(self, point: Tensor) -> Tensors:
        return (torch.linalg.inv_ex(point).inverse,)

    def move(self, point: Tensor, step: Tensor) -> Tensor:
        # Moving the factor this way is parallel transport, so whitened steps stay comparable.
        return matmul(point, expm(step / 2, check=False))

    def unit(self, points: Tensor, weights: Weights) -> float:
        return 1.0


class Riemann(AffineInvariant):
    def squared(self, a: Side, b: Side) -> Tensor:
        return self.pull(b[0], a[1])[1]

    def estimates(self, differentiable: bool) -> list[Estimate]:
        def estimate(both_ends: bool, a: Side, b: Side) -> tuple[Tensor, Tensor]:
            w, errors = gram_eigenvalues(matmul(a[1], b[0]), matmul(b[1], a[0]) if both_ends else None)
            logs = w.log()
            return logs.square().sum(-1), (logs.abs_() * errors).amax(-1)

        return [] if differentiable else [partial(estimate, False), partial(estimate, True)]

    def pull(self, item: Tensor, *anchor: Tensor) -> tuple[Tensor, Tensor]:
        step = of_gram("log", matmul(anchor[0], item))
        return step, squared_norm(step)

    def first_step(self, loss: Tensor, n: int) -> Tensor:
        # The Hessian's eigenvalues are z coth z, for z half the gap between two log-eigenvalues.
        typical = (loss / (2 * n)).sqrt().clamp_min(1e-4)
        return typical.tanh() / typical

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        factor = cholesky(a, check)
        return gram(matmul(factor, between(factor, cholesky(b, check), t / 2)))

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        factor, inverse = self.prepare(base, check)
        return congruence(factor, self.pull(cholesky(x, check), inverse)[0])

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor, inverse = self.prepare(base, check)
        return gram(self.move(factor, congruence(inverse, symmetrise(v.double()))))

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        factor, inverse = self.prepare(a, check)
        carrier = matmul(factor, of_gram("sqrt", matmul(inverse, cholesky(b, check))))
        return congruence(matmul(carrier, inverse), symmetrise(v.double()))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return pack(of_gram("log", matmul(of_gram("invsqrt", cholesky(base, check)), cholesky(x, check))))

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return gram(self.move(of_gram("sqrt", cholesky(base, check)), v.double()))


METRIC = Riemann()
