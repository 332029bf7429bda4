"""Accepting the matrices and tangent vectors that a function of a metric is given."""

from itertools import combinations

import torch
from torch import Tensor

from spdtorch.geometry.metric import Metric
from spdtorch.linalg.internal import as_matrices, broadcasts, symmetric_part, symmetrise, tied_to
from spdtorch.runtime.errors import OptionError


def one_dtype(metric: Metric, check: bool, matrices: list[Tensor], wide: bool = False) -> list[Tensor]:
    """Return the matrices in float64 if one is, or if ``wide``. Each is judged at its own precision."""

    def widen(x: Tensor) -> Tensor:
        result = symmetrise(x).double()
        return tied_to(result, metric.to_point(x.detach(), check)) if check else result

    if wide or len({x.dtype for x in matrices}) > 1:
        return [x if x.dtype == torch.float64 else widen(x) for x in matrices]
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


def accept_sets(metric: Metric, check: bool, a: Tensor, b: Tensor | None, *base: Tensor) -> list[Tensor]:
    """Return one or two sets ``(..., N, n, n)``, and then any ``base`` ``(..., n, n)``, in one dtype."""
    sets, bases = [as_matrices(x)[0] for x in ([a] if b is None else [a, b])], as_matrices(*base)
    shapes = [(*x.shape[:-3], *x.shape[-2:]) for x in sets] + [tuple(x.shape) for x in bases]
    agree = all(one[-1] == other[-1] and broadcasts(one, other) for one, other in combinations(shapes, 2))
    if min(x.ndim for x in sets) < 3 or not agree:
        given = " and ".join(str(tuple(x.shape)) for x in sets + bases)
        raise OptionError(f"expected sets (N, n, n), or batches of them that broadcast, not {given}")
    return one_dtype(metric, check, sets + bases)
