"""Distances between matrices: one to one, or all pairs.

A quick formula serves where its own error estimate allows. Near pairs, where it cancels, take the exact one.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from spdtorch.geometry.arguments import accept_points, one_dtype
from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Metric, QuickFormula
from spdtorch.geometry.metrics import get_metric
from spdtorch.geometry.operand import Operand
from spdtorch.geometry.pairs import (
    TOLERANCE,
    Formula,
    all_pairs,
    flat_pairs,
    over_pairs,
    root,
    zero_where_equal,
)
from spdtorch.linalg.tracing import opaque, public, tracked
from spdtorch.linalg.validation import EPS, as_matrices
from spdtorch.runtime.errors import OptionError


def _finish(metric: Metric, squared: Tensor, keep_square: bool) -> Tensor:
    if metric.is_divergence:
        return squared.square() if keep_square else squared
    return squared if keep_square else root(squared)


def _squared(metric: Metric, quick: list[QuickFormula], tolerance: float, a: Operand, b: Operand) -> Tensor:
    """Try the first quick formula, and pass the pairs that it is too coarse for on to the next."""
    if not quick:
        return zero_where_equal(metric.squared_distance(a, b), a, b)
    squared, error = quick[0](a, b)
    redo = ~(error * (EPS[squared.dtype] / tolerance) < squared)
    if not redo.any():
        return squared
    return squared.masked_scatter(
        redo, _squared(metric, quick[1:], tolerance, a.select(redo), b.select(redo))
    )


def _formula(metric: Metric, check: bool, a: Tensor, b: Tensor) -> Formula:
    """Return the squared distance to use for these matrices."""
    if opaque(a, b) or not (check or a.is_cpu):  # choosing among formulas reads values
        return partial(_squared, metric, [], 0.0)
    return partial(_squared, metric, metric.quick_formulas(tracked(a, b)), TOLERANCE[a.dtype])


def _terms(metric: Metric, x: Tensor, check: bool) -> dict[str, Tensor]:
    """Return the metric's precomputed terms and ``x`` itself, with the batch flattened."""
    terms = {**vars(metric.precompute(x, check)), "matrix": x}
    if x.ndim == 3:
        return terms
    return {name: term.reshape(-1, *term.shape[x.ndim - 2 :]) for name, term in terms.items()}


@public
def distance(
    a: Tensor, b: Tensor, metric: str = "logeuclid", squared: bool = False, check: bool = True
) -> Tensor:
    """Return the distance between SPD matrices ``(..., n, n)`` that broadcast: ``(...)``.

    ============  ==========================================================
    euclid        ``|a - b|_F``
    logeuclid     ``|log a - log b|_F``
    logchol       ``|c(a) - c(b)|_F``, c the Cholesky factor with its diagonal's log
    riemann       ``|log(a^-1/2 b a^-1/2)|_F``
    wasserstein   ``sqrt(tr(a + b - 2 (a^1/2 b a^1/2)^1/2))``
    logdet        ``sqrt(log det((a + b) / 2) - log det(a b) / 2)``
    kullback_sym  ``tr(a^-1 b + b^-1 a) / 2 - n``
    ============  ==========================================================

    Equal matrices give exactly zero, with a zero gradient. For a loss prefer ``squared=True``, which is smooth
    there. ``check`` is as for `logm`.

    >>> distance(torch.eye(4), torch.e * torch.eye(4))
    tensor(2.)
    """
    geometry = get_metric(metric)
    a, b = accept_points(geometry, check, a, b)
    batch = a.shape[:-2]
    rows: Sequence[Tensor | range] = [range(math.prod(batch))] * 2
    if b.shape != a.shape:
        numbered = (torch.arange(math.prod(x.shape[:-2]), device=a.device).view(x.shape[:-2]) for x in (a, b))
        indices = torch.broadcast_tensors(*numbered)
        batch, rows = indices[0].shape, [index.flatten() for index in indices]
    formula = _formula(geometry, check, a, b)
    first, second = (Operand(_terms(geometry, x, check), own) for x, own in zip((a, b), rows, strict=True))
    return _finish(geometry, over_pairs(formula, first, second), squared).view(batch).to(a.dtype)


@public
def pairwise_distance(
    a: Tensor, b: Tensor | None = None, metric: str = "logeuclid", squared: bool = False, check: bool = True
) -> Tensor:
    """Return `distance` between each of ``a`` ``(N, n, n)`` and each of ``b`` ``(M, n, n)``: ``(N, M)``.

    Without ``b`` it is ``a`` against itself: symmetric, with a diagonal of exact zeros. Each matrix is
    decomposed once, and pairs go through in chunks under the memory budget.

    >>> pairwise_distance(torch.stack([torch.eye(4), torch.e * torch.eye(4)]))
    tensor([[0., 2.],
            [2., 0.]])
    """
    sets = [as_matrices(x)[0] for x in ([a] if b is None else [a, b])]
    if any(x.ndim != 3 or x.shape[-1] != a.shape[-1] for x in sets):
        shapes = " and ".join(str(tuple(x.shape)) for x in sets)
        raise OptionError(f"expected sets of shapes (N, n, n) and (M, n, n), not {shapes}")
    geometry = get_metric(metric)
    sets = one_dtype(geometry, check, sets)
    if isinstance(geometry, FlatMetric):
        first, *second = ({"vector": geometry.embed(x, check), "matrix": x} for x in sets)
        return flat_pairs(first, second[0] if second else None, squared, check)
    formula = _formula(geometry, check, sets[0], sets[-1])
    left, *right = (_terms(geometry, x, check) for x in sets)
    return _finish(geometry, all_pairs(formula, left, right[0] if right else None), squared).to(sets[0].dtype)
