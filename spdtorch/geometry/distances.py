"""Distances between matrices: one to one, or all pairs.

A quick formula serves where its own error estimate allows. Near pairs, where it cancels, take the careful one.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.batching import Tensors, map_matrices, map_tiles, split, work
from spdtorch.linalg.cpu.loading import expect
from spdtorch.linalg.products import gram
from spdtorch.linalg.tracing import opaque, public, tracked
from spdtorch.linalg.validation import EPS, as_matrices
from spdtorch.runtime.devices import run_chunked
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.memory import chunks
from spdtorch.runtime.threads import thread_map

_TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5}  # on a quick squared distance, relative


def _root(squared: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    if not tracked(squared):
        return squared.clamp_min(0).sqrt_()
    zero = squared <= 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def _finish(metric: Metric, squared: Tensor, keep_square: bool) -> Tensor:
    if metric.is_divergence:
        return squared.square() if keep_square else squared
    return squared if keep_square else _root(squared)


def _careful(metric: Metric, a: Tensors, b: Tensors) -> Tensor:
    squared = metric.squared(a, b)
    # Equal matrices are exactly zero apart, with the square's derivatives intact.
    return squared - squared.detach() * (a[0] == b[0]).all((-2, -1))


def _squared(metric: Metric, dtype: torch.dtype, check: bool, *prepared: Tensor) -> list[Tensor]:
    """Squared distances between the prepared matrices in the first and second half of ``prepared``."""
    half = len(prepared) // 2
    a, b = prepared[:half], prepared[half:]
    may_look = (check or a[0].is_cpu) and not opaque(*prepared)
    quick = may_look and (metric.estimate_differentiable or not tracked(*prepared))
    estimate = metric.estimate(a, b) if quick else None
    if estimate is None:
        return [_careful(metric, a, b)]
    squared, error = estimate
    redo = ~(error * (EPS[squared.dtype] / _TOLERANCE[dtype]) < squared)
    if redo.any():
        near = tuple(x.expand(*redo.shape, -1, -1)[redo] for x in prepared)
        squared = squared.masked_scatter(redo, _careful(metric, near[:half], near[half:]))
    return [squared]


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
    a, b = as_matrices(a, b)
    geometry = get_metric(metric)
    between = partial(_squared, geometry, a.dtype, check)
    (result,) = map_matrices(between, *geometry.prepare(a, check), *geometry.prepare(b, check))
    if isinstance(
        geometry, FlatMetric
    ):  # batches of different sizes may take different kernels to their points
        result = result - result.detach() * (a == b).all((-2, -1))
    return _finish(geometry, result, squared).to(a.dtype)


def _over_pairs(
    function: Callable[..., list[Tensor]], a: Tensors, b: Tensors, rows: Tensor, columns: Tensor
) -> Tensor:
    """Apply ``function`` to the listed pairs, holding a chunk of them at a time, in the backward pass too."""

    def some(chunk: slice, *inputs: Tensor) -> Tensor:
        inputs = inputs or (*a, *b)
        indices = [rows[chunk]] * len(a) + [columns[chunk]] * len(b)
        return function(*(x.index_select(0, index) for x, index in zip(inputs, indices, strict=True)))[0]

    count, size = rows.shape[0], a[0].shape[1] * a[0].shape[2]
    if tracked(*a, *b):
        pieces = chunks(count, 256 * size)
        if len(pieces) > 1 and not opaque(*a, *b):
            parts = [checkpoint(some, piece, *a, *b, use_reentrant=False) for piece in pieces]
        else:
            parts = [some(piece) for piece in pieces]
    elif rows.is_cpu:
        parts = thread_map(some, split(count, 8 * size, work(count, math.isqrt(size))))
    else:
        parts = list(run_chunked(some, count, 128 * size, rows.device))
    return torch.cat(parts) if parts else some(slice(0, 0))


def _all_pairs(function: Callable[..., list[Tensor]], a: Tensors, b: Tensors | None) -> Tensor:
    count, device = a[0].shape[0], a[0].device
    if b is None:
        rows, columns = torch.triu_indices(count, count, 1, device=device)
        values = _over_pairs(function, a, a, rows, columns)
        upper = values.new_zeros(count, count).index_put((rows, columns), values)
        return upper + upper.mT
    width = b[0].shape[0]
    pairs = torch.arange(count * width, device=device)
    return _over_pairs(function, a, b, pairs // max(width, 1), pairs % max(width, 1)).view(count, width)


def _squared_gaps(u: Tensor, v: Tensor) -> list[Tensor]:
    return [(u - v).square().sum((-2, -1))]


@public
def euclidean_distances(
    u: Tensor, v: Tensor | None = None, squared: bool = False, check: bool = True
) -> Tensor:
    """Return ``|u_i - v_j|`` for rows ``(N, K)`` and ``(M, K)``, by one matrix product: ``(N, M)``.

    Near pairs are recomputed from their difference. Finding them synchronises a GPU; with ``check=False``
    all pairs are taken that way there.

    >>> euclidean_distances(torch.tensor([[0.0, 0.0], [3.0, 4.0]]))
    tensor([[0., 5.],
            [5., 0.]])
    """
    other = u if v is None else v
    a, b = (u.unsqueeze(1),), (other.unsqueeze(1),)
    if opaque(u, other) or not (check or u.is_cpu) or not len(u) * len(other):
        result = _all_pairs(_squared_gaps, a, None if v is None else b)
        return result if squared else _root(result)

    centre = other.detach().mean(0)  # what all rows share would only cancel
    left = u - centre
    right = left if v is None else v - centre
    left_norms, right_norms = (
        torch.linalg.vecdot(x, x) if tracked(x) else x.norm(dim=-1).square() for x in (left, right)
    )

    def tile(rows: slice, columns: slice) -> Tensor:
        diagonal = v is None and rows == columns
        norms = left_norms[rows, None] + right_norms[columns]
        result = torch.add(norms, gram(left[rows], None if diagonal else right[columns]), alpha=-2)
        margin = torch.sub(result.detach(), norms.detach(), alpha=8 * EPS[u.dtype] / _TOLERANCE[u.dtype])
        if diagonal:
            result.fill_diagonal_(0), margin.fill_diagonal_(1)
        if not margin.min() > 0:
            i, j = (margin <= 0).nonzero(as_tuple=True)
            result.index_put_((i, j), _over_pairs(_squared_gaps, a, b, i + rows.start, j + columns.start))
        return result if squared else _root(result)

    return tile(slice(0, len(u)), slice(0, len(other))) if tracked(u, other) else map_tiles(tile, u, v)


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
    dtype = torch.promote_types(sets[0].dtype, sets[-1].dtype)
    geometry = get_metric(metric)
    if isinstance(geometry, FlatMetric):
        u, *v = (geometry.embed(x.to(dtype), check) for x in sets)
        return euclidean_distances(u, v[0] if v else None, squared, check)
    pairs = a.shape[0] * sets[-1].shape[0] // (2 if b is None else 1)
    if not opaque(*sets):
        expect(a.new_empty(0, a.shape[-1], dtype=torch.float64), pairs, work(pairs, a.shape[-1]) // 2)
    first, *second = (geometry.prepare(x, check) for x in sets)
    result = _all_pairs(partial(_squared, geometry, dtype, check), first, second[0] if second else None)
    return _finish(geometry, result, squared).to(dtype)
