"""One pass over the items: how far each centre is from being their mean or median, and which way to go."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.means.moves import Array, dots
from spdtorch.geometry.metric import Descent, Hessian, Metric, Terms
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.backends.batching import is_small, map_matrices
from spdtorch.linalg.interop.tracing import tracked

_COINCIDENT = 1e-11  # points this close, relative to the metric's length scale, are one point


def _read(*tensors: Tensor, centres: int) -> list[Array]:
    """Bring tensors to the host in one wait for the device, each as a row ``(B, 1, D)`` for every centre."""
    if tensors[0].is_cpu:
        return [x.numpy(force=True).reshape(centres, 1, -1) for x in tensors]
    joined = torch.cat([x.reshape(centres, 1, -1) for x in tensors], 2).numpy(force=True)
    return np.split(joined, np.cumsum([x.numel() // centres for x in tensors[:-1]]), 2)


class Problem:
    """Points ``(..., N, n, n)`` to be averaged. ``unit`` is the metric's ``length_scale``, on the host."""

    def __init__(self, metric: Metric, items: Tensor, weights: Weights) -> None:
        self.metric, self.items, self.weights = metric, items, weights
        self.centres = math.prod(items.shape[:-3]) * weights.count
        self.length_scale = scale = metric.length_scale(items, weights)
        self.unit = _read(scale, centres=self.centres)[0] if isinstance(scale, Tensor) else scale


class Pinned(NamedTuple):
    """Which medians sit on an item, and on which items."""

    centres: Array  # (B, 1, 1)
    items: Tensor  # (..., N)


class State(NamedTuple):
    """A step ``(B, 1, n * n)`` that lowers the loss of each of B centres, and numbers ``(B, 1, 1)``."""

    step: Array
    loss: Array
    residual: Array
    pinned: Pinned | None = None
    hessian: Callable[[], Callable[[Array], Array]] | None = None  # prepares products with the loss's Hessian


def _for_each_item(
    function: Callable[[Terms, Tensor], Sequence[Tensor]],
    metric: Metric,
    point: Tensor,
    items: Tensor,
    weights: Weights,
) -> Sequence[Tensor]:
    """Return ``function`` of each item's own centre, and the item."""
    centre = metric.precompute_centre(point)
    # Chunks pay only where there are many temporaries to keep in the cache.
    if weights.groups is None and (isinstance(metric, FlatMetric) or tracked(items) or is_small(items)):
        return function(centre, items)

    def some(items: Tensor, *terms: Tensor) -> Sequence[Tensor]:
        return function(Terms(**dict(zip(vars(centre), terms, strict=True))), items)

    return map_matrices(some, items, *map(weights.spread, vars(centre).values()))


def descents(metric: Metric, point: Tensor, items: Tensor, weights: Weights, quick: bool = False) -> Descent:
    """Return the descent from each item's own centre towards it."""
    return Descent(
        *_for_each_item(metric.quick_descent if quick else metric.descent, metric, point, items, weights)
    )


def descents_with_curvature(
    metric: Metric, point: Tensor, items: Tensor, weights: Weights
) -> Sequence[Tensor]:
    return _for_each_item(metric.descent_with_curvature, metric, point, items, weights)


def mean_hessian(
    metric: Metric, weights: Weights, directions: Tensor, curvature: Sequence[Tensor]
) -> Hessian:
    """Return the product with the Hessian of each centre's loss."""
    falls = metric.hessian(directions, *curvature)
    return lambda step: weights.sum(falls(weights.spread(step)))


def _length(row: Array) -> Array:
    return np.sqrt(dots(row, row))


def mean_state(problem: Problem, point: Tensor, quick: bool) -> State:
    """The weighted sum of the descents."""
    metric, items, weights = problem.metric, problem.items, problem.weights
    # A GPU would wait for each product with the Hessian.
    newton = quick and point.is_cpu and point.shape[-1] <= metric.newton_order
    evaluate = descents_with_curvature if newton else partial(descents, quick=quick)
    directions, squared, *curvature = evaluate(metric, point, items, weights)
    step, loss = _read(weights.sum(directions), weights.average(squared), centres=problem.centres)

    def hessian() -> Callable[[Array], Array]:
        product = mean_hessian(metric, weights, directions, curvature)
        return lambda move: product(torch.from_numpy(move.reshape(point.shape))).numpy().reshape(move.shape)

    return State(step, loss, _length(step) / problem.unit, None, hessian if newton else None)


def median_state(problem: Problem, point: Tensor, quick: bool) -> State:
    """Weiszfeld's step. The ``quick`` one crawls near an item, and is NaN on it."""
    weights = problem.weights
    directions, squared = descents(problem.metric, point, problem.items, weights, quick)
    lengths = squared.sqrt_()
    if not quick:
        return _landing_state(problem, directions, lengths)
    by_closeness = Weights(weights.values / lengths, weights.groups, weights.count)
    resultant, closeness, loss = _read(
        by_closeness.sum(directions),
        weights.total(by_closeness.values),
        weights.average(lengths),
        centres=problem.centres,
    )
    return State(resultant / closeness, loss, _length(resultant))


def _landing_state(problem: Problem, directions: Tensor, lengths: Tensor) -> State:
    """Weiszfeld's step with the nearest item's distance kept exact, so that the median can land on it."""
    # Find each group's nearest item, and those that coincide with it.
    weights, scale = problem.weights, problem.length_scale
    ignored = weights.values == 0
    first = weights.argmin(lengths.masked_fill(ignored, torch.inf))
    towards_nearest = directions.take_along_dim(first[..., None, None], -3)
    gaps = vector_norm(directions - weights.spread(towards_nearest), dim=(-2, -1))
    same = gaps <= _COINCIDENT * (weights.spread(scale, -1) if isinstance(scale, Tensor) else scale)

    # The others count by their inverse distance. If the weight on the nearest outweighs them, it is the median.
    shares = (weights.values / lengths).masked_fill_(same | ignored, 0)
    total = weights.total(shares)
    others = Weights(shares, weights.groups, weights.count).sum(directions)
    others.addcmul_(total[..., None, None], towards_nearest, value=-1)
    surplus = vector_norm(others, dim=(-2, -1)) - weights.average(same.double())
    nearest, resultant, closeness, excess, loss = _read(
        towards_nearest, others, total, surplus, weights.average(lengths), centres=problem.centres
    )
    pinned = excess <= 0
    step = nearest + resultant * np.where(pinned, 0, excess / (_length(resultant) * closeness))
    # What rounding leaves of a step among items that all but coincide does not count.
    remaining = np.maximum(_length(step) - 1e-3 * _COINCIDENT * problem.unit, 0)
    residual = remaining * np.where(pinned, 1 / problem.unit, closeness)
    return State(step, loss, residual, Pinned(pinned, same & weights.spread(surplus <= 0, -1)))
