"""Distances between matrices: one to one, or all pairs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from spdtorch.geometry.arguments import accept_points, accept_sets
from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.internal import (
    all_pairs,
    cast,
    flat_pairs,
    hermitian,
    in_chunks,
    matched_pairs,
    public,
    root,
    thresholds,
)


def _finish(metric: Metric, squared: Tensor, keep_square: bool) -> Tensor:
    if metric.is_divergence:
        return squared.square() if keep_square else squared
    return squared if keep_square else root(squared)


def _complex_scale(given: dict[str, Any]) -> float:
    """Undo what the real form of complex matrices, which has each eigenvalue twice, does to a distance."""
    metric = get_metric(given["metric"])
    power = (1 if metric.is_divergence else 0.5) * (2 if given["squared"] else 1)
    return 0.5**power if metric.is_additive else 1


def _terms(metric: Metric, x: Tensor, check: bool) -> dict[str, Tensor]:
    return {**vars(metric.precompute(x, check)), "matrix": x}


def _flat_tables(metric: FlatMetric, sets: list[Tensor], squared: bool, check: bool) -> Tensor:
    """`pairwise_distance` by one matrix product for each table."""
    batch = np.broadcast_shapes(*(x.shape[:-3] for x in sets))
    spread = [(metric.embed(x, check).expand(*batch, -1, -1), x.expand(*batch, -1, -1, -1)) for x in sets]
    tables = []
    for index in np.ndindex(batch):
        terms = [{"vector": vectors[index], "matrix": x[index]} for vectors, x in spread]
        tables.append(flat_pairs(terms, squared, check))
    return torch.stack(tables).unflatten(0, batch) if batch else tables[0]


@public
@hermitian("a", "b", scale=_complex_scale, itemwise=True)
def distance(
    a: Tensor, b: Tensor, metric: str = "logeuclid", squared: bool = False, check: bool = True
) -> Tensor:
    """Return the distance between SPD matrices ``(..., n, n)`` that broadcast: ``(...)``.

    ============  ==========================================================
    euclid        ``|a - b|_F``
    logeuclid     ``|log a - log b|_F``
    chol          ``|A - B|_F``, for the Cholesky factors
    harmonic      ``|a^-1 - b^-1|_F``
    logchol       ``|c(a) - c(b)|_F``, c the Cholesky factor with its diagonal's log
    riemann       ``|log(a^-1/2 b a^-1/2)|_F``
    thompson      ``|log(a^-1/2 b a^-1/2)|_2``
    wasserstein   ``sqrt(tr(a + b - 2 (a^1/2 b a^1/2)^1/2))``
    logdet        ``sqrt(log det((a + b) / 2) - log det(a b) / 2)``
    kullback      ``(tr(b^-1 a) - n - log det(b^-1 a)) / 2``, which is not symmetric
    kullback_sym  ``tr(a^-1 b + b^-1 a) / 2 - n``
    ============  ==========================================================

    ``wasserstein`` takes semi-definite matrices too, and ``euclid`` any symmetric ones.
    Equal matrices give exactly zero, with a zero gradient. For a loss prefer ``squared=True``, which is smooth
    there. ``check`` is as for `logm`.

    >>> distance(torch.eye(4), torch.e * torch.eye(4))
    tensor(2.)
    """
    geometry = get_metric(metric)

    def measure(a: Tensor, b: Tensor) -> Tensor:
        terms = _terms(geometry, a, check), _terms(geometry, b, check)
        squares = matched_pairs(geometry.squared_distance, *terms, check)
        return cast(_finish(geometry, squares, squared), a.dtype)

    return in_chunks(measure, *accept_points(geometry, check, a, b))


@public
@hermitian("a", "b", scale=_complex_scale)
def pairwise_distance(
    a: Tensor, b: Tensor | None = None, metric: str = "logeuclid", squared: bool = False, check: bool = True
) -> Tensor:
    """Return `distance` between each of ``a`` ``(..., N, n, n)`` and each of ``b`` ``(..., M, n, n)``.

    The result is ``(..., N, M)``, and the leading dimensions broadcast.
    Without ``b`` it is ``a`` against itself, with a diagonal of exact zeros, and exactly symmetric if the
    metric is. Each matrix is decomposed once, and pairs go through in chunks under the memory budget.

    >>> pairwise_distance(torch.stack([torch.eye(4), torch.e * torch.eye(4)]))
    tensor([[0., 2.],
            [2., 0.]])
    """
    geometry = get_metric(metric)
    sets = accept_sets(geometry, check, a, b)
    first, second = sets[0], sets[-1]
    large = first.shape[-3] * second.shape[-3] >= thresholds.PAIRS_WORTH_A_PRODUCT
    one_table = first.ndim == second.ndim == 3
    if isinstance(geometry, FlatMetric) and (one_table or (large and first.numel() and second.numel())):
        return _flat_tables(geometry, sets, squared, check)
    left = _terms(geometry, first, check)
    right = left if b is None else _terms(geometry, second, check)
    by_symmetry = b is None and geometry.is_symmetric
    table = all_pairs(geometry.squared_distance, left, None if by_symmetry else right, check)
    return cast(_finish(geometry, table, squared), first.dtype)
