"""One pass over the items: how far each centre is from being their mean or median, and which way to go."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from spdtorch.geometry.flat import FlatMetric
from spdtorch.geometry.metric import Hessian, Metric, Terms
from spdtorch.linalg.internal import Weights, map_matrices, thresholds

_COINCIDENT = 1e-11  # points this close, relative to the metric's length scale, are one point


class Problem(NamedTuple):
    """Points ``(..., N, n, n)`` to be averaged, and the metric's ``length_scale`` for each of G centres."""

    metric: Metric
    items: Tensor
    weights: Weights
    unit: Tensor
    row_weights: Tensor | None
    check: bool

    def length(self, step: Tensor) -> Tensor:
        """Return the length of each centre's step, as a residual counts it."""
        return _length(step if self.row_weights is None else step * self.row_weights)


class State(NamedTuple):
    """A step ``(..., G, n, n)`` that lowers the loss of each centre, and numbers ``(..., G)``."""

    step: Tensor
    loss: Tensor
    residual: Tensor
    pinned: Tensor | None = None  # which items ``(..., N)`` a median sits on
    hessian: Callable[[], Hessian] | None = None  # prepares products with the loss's Hessian


def descents(
    metric: Metric, point: Tensor, items: Tensor, weights: Weights, check: bool, curvature: bool = False
) -> Sequence[Tensor]:
    """Return `Metric.descent` from each item's own centre towards it, or `Metric.descent_with_curvature`."""
    centre = vars(metric.precompute_centre(point, check))
    descent = metric.descent_with_curvature if curvature else metric.descent

    def some(items: Tensor, *terms: Tensor) -> Sequence[Tensor]:
        return descent(Terms(**dict(zip(centre, terms, strict=True))), items, check)

    terms = map(weights.spread, centre.values())
    # Chunks pay only where there are many temporaries to keep in the cache.
    is_light = weights.groups is None and isinstance(metric, FlatMetric)
    return some(items, *terms) if is_light else map_matrices(some, items, *terms)


def mean_hessian(
    metric: Metric, weights: Weights, directions: Tensor, curvature: Sequence[Tensor]
) -> Hessian:
    """Return the product with the Hessian of each centre's loss."""
    falls = metric.hessian(directions, *curvature)
    return lambda step: weights.sum(falls(weights.spread(step)))


def _length(x: Tensor) -> Tensor:
    return vector_norm(x, dim=(-2, -1))


def mean_state(problem: Problem, point: Tensor) -> State:
    """The weighted sum of the descents."""
    metric, items, weights, unit, _, check = problem
    costly_curvature = metric.defines("descent_with_curvature") and point.shape[-1] > thresholds.NEWTON_ORDER
    newton = metric.defines("hessian") and not costly_curvature
    directions, squared, *curvature = descents(metric, point, items, weights, check, newton)
    step = weights.sum(directions)
    hessian = partial(mean_hessian, metric, weights, directions, curvature) if newton else None
    return State(step, weights.average(squared), problem.length(step) / unit, None, hessian)


def median_state(problem: Problem, point: Tensor) -> State:
    """Weiszfeld's step with the nearest item's distance kept exact, so that the median can land on it."""
    metric, items, weights, unit, _, check = problem
    directions, squared = descents(metric, point, items, weights, check)
    lengths, ignored = squared.sqrt_(), weights.values == 0

    # Find each group's nearest item, and those that coincide with it.
    first = weights.argmin(lengths.masked_fill(ignored, torch.inf))
    towards_nearest = directions.take_along_dim(first[..., None, None], -3)
    same = _length(directions - weights.spread(towards_nearest)) <= _COINCIDENT * weights.spread(unit, -1)

    # The others count by their inverse distance. If the weight on the nearest outweighs them, it is the median.
    shares = (1 / lengths).masked_fill_(same | ignored, 0)
    closeness = weights.average(shares)
    pull = weights.sum(directions, shares).addcmul_(closeness[..., None, None], towards_nearest, value=-1)
    surplus = _length(pull) - weights.average(same.double())
    pinned = surplus <= 0
    reach = (surplus / (_length(pull) * closeness)).masked_fill_(pinned, 0)
    step = towards_nearest.addcmul(reach[..., None, None], pull)
    # What rounding leaves of a step among items that all but coincide does not count.
    remaining = (problem.length(step) - 1e-3 * _COINCIDENT * unit).clamp_min_(0)
    residual = remaining * torch.where(pinned, 1 / unit, closeness)
    return State(step, weights.average(lengths), residual, same & ~ignored & weights.spread(pinned, -1))
