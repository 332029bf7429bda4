"""The log-Cholesky metric (Lin 2019): Euclidean on Cholesky factors with the log of their diagonals."""

import math

import torch
from torch import Tensor

from spdtorch.geometry.flat import FlatMetric
from spdtorch.linalg.cholesky import cholesky, identity, invert_lower
from spdtorch.linalg.products import congruence, gram, matmul


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def _mirror(lower: Tensor, diagonal: Tensor) -> Tensor:
    """Store a strict lower triangle and a diagonal as a symmetric matrix of the same Frobenius norm."""
    mirrored = (lower + lower.mT).mul_(math.sqrt(0.5))
    _diagonal(mirrored).copy_(diagonal)
    return mirrored


def _triangle(mirrored: Tensor, diagonal: Tensor) -> Tensor:
    """Invert `_mirror`, with a new diagonal."""
    return mirrored.tril(-1) * math.sqrt(2) + torch.diag_embed(diagonal)


class LogCholesky(FlatMetric):
    def to_point(self, x: Tensor, check: bool) -> Tensor:
        factor = cholesky(x, check).to(x.dtype)
        return _mirror(factor, _diagonal(factor).log())

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(_triangle(point, _diagonal(point).exp()))

    def push(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        factor = cholesky(base, check)
        whitened = congruence(invert_lower(factor), v.double())
        half = whitened.tril() * (1 - identity(whitened) / 2)
        return _mirror(matmul(factor, half), _diagonal(half)).to(v.dtype)

    def lift(self, step: Tensor, point: Tensor) -> Tensor:
        pivots = _diagonal(point).exp()
        half = gram(_triangle(step, _diagonal(step) * pivots), _triangle(point, pivots))
        return half + half.mT


METRIC = LogCholesky()
