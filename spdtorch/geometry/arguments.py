"""Accepting the matrices and tangent vectors that a function of a metric is given."""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Metric
from spdtorch.linalg.internal import as_matrices, symmetric_part


def one_dtype(metric: Metric, check: bool, matrices: list[Tensor], wide: bool = False) -> list[Tensor]:
    """Return the matrices in float64 if one is, or if ``wide``. Each is judged at its own precision."""
    if wide or len({x.dtype for x in matrices}) > 1:
        return [x if x.dtype == torch.float64 else metric.widen(x, check) for x in matrices]
    return matrices


def accept_points(metric: Metric, check: bool, a: Tensor, b: Tensor) -> list[Tensor]:
    """Return two matrices that broadcast, in one dtype."""
    return one_dtype(metric, check, as_matrices(a, b))


def accept_vectors(metric: Metric, check: bool, vectors: list[Tensor], *bases: Tensor) -> list[Tensor]:
    """Return symmetric tangent vectors at the first of ``bases``, and then those, in one dtype."""
    given = as_matrices(*vectors, *bases)
    vectors, points = given[: len(vectors)], given[len(vectors) :]
    wide = torch.float64 in [x.dtype for x in given]
    vectors = [symmetric_part(v, check, points[0], wide) for v in vectors]
    return [*vectors, *one_dtype(metric, check, points, wide)]
