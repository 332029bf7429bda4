"""Distances between matrices: one to one, or all pairs."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from spdtorch.geometry.arguments import accept_points, one_dtype
from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.internal import (
    Operand,
    all_pairs,
    as_matrices,
    broadcasts,
    cast,
    flat_pairs,
    over_pairs,
    public,
    root,
    thresholds,
)
from spdtorch.runtime.errors import OptionError


def _finish(metric: Metric, squared: Tensor, keep_square: bool) -> Tensor:
    if metric.is_divergence:
        return squared.square() if keep_square else squared
    return squared if keep_square else root(squared)


def _terms(metric: Metric, x: Tensor, check: bool) -> dict[str, Tensor]:
    """Return the metric's precomputed terms and ``x`` itself, with the batch flattened."""
    terms = {**vars(metric.precompute(x, check)), "matrix": x}
    if x.ndim == 3:
        return terms
    return {name: term.reshape(-1, *term.shape[x.ndim - 2 :]) for name, term in terms.items()}


def _positions(x: Tensor) -> Tensor:
    """Return each matrix's position in the flattened batch, in the batch's shape."""
    return torch.arange(math.prod(x.shape[:-2]), device=x.device).view(x.shape[:-2])


def _operands(metric: Metric, a: Tensor, b: Tensor, check: bool) -> tuple[Sequence[int], Operand, Operand]:
    """Return the batch that two operands broadcast to, and the two sides of its pairs."""
    batch = a.shape[:-2]
    rows: Sequence[Tensor | range] = [range(math.prod(batch))] * 2
    if b.shape != a.shape:
        indices = torch.broadcast_tensors(_positions(a), _positions(b))
        batch, rows = indices[0].shape, [index.flatten() for index in indices]
    return batch, Operand(_terms(metric, a, check), rows[0]), Operand(_terms(metric, b, check), rows[1])


def _batched_tables(metric: Metric, sets: list[Tensor], squared: bool, check: bool) -> Tensor:
    """`pairwise_distance` of one or two batches of sets, as one list of pairs."""
    a, b = sets[0], sets[-1]
    height, width, alone = a.shape[-3], b.shape[-3], len(sets) == 1
    i, j = torch.triu_indices(height, width, 1 if alone else -height, device=a.device)
    rows, columns = torch.broadcast_tensors(_positions(a)[..., i], _positions(b)[..., j])
    terms = [_terms(metric, x, check) for x in sets]
    operands = Operand(terms[0], rows.flatten()), Operand(terms[-1], columns.flatten())
    values = _finish(metric, over_pairs(metric.squared_distance, *operands), squared).view(rows.shape)
    table = values.new_zeros(*rows.shape[:-1], height * width).index_copy(-1, i * width + j, values)
    table = table.unflatten(-1, (height, width)).to(a.dtype)
    return table + table.mT if alone else table


def _flat_tables(metric: FlatMetric, sets: list[Tensor], squared: bool, check: bool) -> Tensor:
    """`pairwise_distance` by one matrix product for each table."""

    def table(a: dict[str, Tensor], b: dict[str, Tensor] | None = None) -> Tensor:
        return flat_pairs(a, b, squared, check)

    embedded = [{"vector": metric.embed(x, check), "matrix": x} for x in sets]
    if sets[0].ndim == sets[-1].ndim == 3:
        return table(*embedded)
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in sets))
    spread = [
        (terms["vector"].expand(*batch, -1, -1), terms["matrix"].expand(*batch, -1, -1, -1))
        for terms in embedded
    ]
    tables = [
        table(*({"vector": vectors[index], "matrix": x[index]} for vectors, x in spread))
        for index in product(*map(range, batch))
    ]
    return torch.stack(tables).unflatten(0, batch)


@public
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
    kullback_sym  ``tr(a^-1 b + b^-1 a) / 2 - n``
    ============  ==========================================================

    ``wasserstein`` takes semi-definite matrices too, and ``euclid`` any symmetric ones.
    Equal matrices give exactly zero, with a zero gradient. For a loss prefer ``squared=True``, which is smooth
    there. ``check`` is as for `logm`.

    >>> distance(torch.eye(4), torch.e * torch.eye(4))
    tensor(2.)
    """
    geometry = get_metric(metric)
    a, b = accept_points(geometry, check, a, b)
    batch, first, second = _operands(geometry, a, b, check)
    result = _finish(geometry, over_pairs(geometry.squared_distance, first, second), squared)
    return cast(result.view(batch), a.dtype)


@public
def pairwise_distance(
    a: Tensor, b: Tensor | None = None, metric: str = "logeuclid", squared: bool = False, check: bool = True
) -> Tensor:
    """Return `distance` between each of ``a`` ``(..., N, n, n)`` and each of ``b`` ``(..., M, n, n)``.

    The result is ``(..., N, M)``, and the leading dimensions broadcast.
    Without ``b`` it is ``a`` against itself: symmetric, with a diagonal of exact zeros. Each matrix is
    decomposed once, and pairs go through in chunks under the memory budget.

    >>> pairwise_distance(torch.stack([torch.eye(4), torch.e * torch.eye(4)]))
    tensor([[0., 2.],
            [2., 0.]])
    """
    sets = [as_matrices(x)[0] for x in ([a] if b is None else [a, b])]
    a, b = sets[0], sets[-1]
    if min(a.ndim, b.ndim) < 3 or a.shape[-1] != b.shape[-1] or not broadcasts(a.shape[:-3], b.shape[:-3]):
        shapes = " and ".join(str(tuple(x.shape)) for x in sets)
        raise OptionError(
            f"expected sets (N, n, n) and (M, n, n), or batches of them that broadcast, not {shapes}"
        )
    geometry, batched = get_metric(metric), max(a.ndim, b.ndim) > 3
    sets = one_dtype(geometry, check, sets)
    large = a.shape[-3] * b.shape[-3] >= thresholds.PAIRS_WORTH_A_PRODUCT and a.numel() > 0 and b.numel() > 0
    if isinstance(geometry, FlatMetric) and (large or not batched):
        return _flat_tables(geometry, sets, squared, check)
    if batched:
        return _batched_tables(geometry, sets, squared, check)
    left, *right = (_terms(geometry, x, check) for x in sets)
    table = all_pairs(geometry.squared_distance, left, right[0] if right else None)
    return cast(_finish(geometry, table, squared), sets[0].dtype)
