"""The Cholesky metric (Dryden et al. 2009): ``d(a, b) = |A - B|_F``, for Cholesky factors ``A`` and ``B``."""

import math

import torch
from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Average, Terms
from spdtorch.linalg.cholesky import cholesky, identity, invert_lower
from spdtorch.linalg.products import gram, matmul, sandwich, symmetrise


def diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def mirror(lower: Tensor, pivots: Tensor) -> Tensor:
    """Store a strict lower triangle and a diagonal as a symmetric matrix of the same Frobenius norm."""
    mirrored = symmetrise(lower).mul_(math.sqrt(2))
    diagonal(mirrored).copy_(pivots)
    return mirrored


def triangle(mirrored: Tensor, pivots: Tensor) -> Tensor:
    """Invert `mirror`, with a new diagonal."""
    return torch.diag_embed(pivots).add(mirrored.tril(-1), alpha=math.sqrt(2))


def relative_change(factor: Tensor, v: Tensor) -> Tensor:
    """Return ``A^-1 dA``, where the Cholesky factor ``A`` changes by ``dA`` as its matrix does by ``v``."""
    whitened = sandwich(invert_lower(factor), v.double())
    return whitened * torch.ones_like(eye := identity(whitened)).tril_().sub_(eye, alpha=0.5)


class Cholesky(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        factor = cholesky(x, check).to(x.dtype)
        return mirror(factor, diagonal(factor))

    def precompute(self, x: Tensor, check: bool) -> Terms:
        return Terms(point=cholesky(x, check))  # a distance needs no mirror image

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(triangle(point, diagonal(point)))

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        return gram(average(cholesky(x, check)))

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        change = matmul(factor, relative_change(factor, v))
        return mirror(change, diagonal(change)).to(v.dtype)

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        half = gram(triangle(step, diagonal(step)), triangle(point, diagonal(point)))
        return half + half.mT


METRIC = Cholesky()
