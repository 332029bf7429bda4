"""A fixed number of steps towards a mean or median. Nothing reads a value, and autograd follows every step."""

from torch import Tensor

from spdtorch.geometry.means.states import descents
from spdtorch.geometry.metric import Metric
from spdtorch.linalg.internal import Weights, squared_norm

_BOLDNESS = 1.25  # over the cautious step size, so that all but widely spread matrices get whole steps


def _karcher_step(metric: Metric, point: Tensor, items: Tensor, weights: Weights, check: bool) -> Tensor:
    """The mean log map, shortened where the items are so spread that a whole step would overshoot."""
    directions, squared = descents(metric, point, items, weights, check)
    step = weights.sum(directions)
    variance = weights.average(squared) - squared_norm(step)
    size = (_BOLDNESS * metric.initial_step_size(variance, items.shape[-1])).clamp_max(1)
    return size[..., None, None] * step


def _weiszfeld_step(metric: Metric, point: Tensor, items: Tensor, weights: Weights, check: bool) -> Tensor:
    """The mean log map with weights over distances. An item that the centre sits on has no direction."""
    directions, squared = descents(metric, point, items, weights, check)
    closeness = squared.masked_fill(squared == 0, 1).rsqrt() * (squared != 0)
    total = weights.average(closeness)
    return weights.sum(directions, closeness) / total.masked_fill(total == 0, 1)[..., None, None]


def take_steps(
    metric: Metric,
    items: Tensor,
    weights: Weights,
    start: Tensor | None,
    is_median: bool,
    steps: int,
    check: bool,
) -> Tensor:
    """Return the points ``(..., G, n, n)`` that so many steps reach, for items ``(..., N, n, n)``."""
    point = metric.initial_centre(items, weights, check) if start is None else start.clone()
    step = _weiszfeld_step if is_median else _karcher_step
    for _ in range(steps):
        point = metric.retract(point, step(metric, point, items, weights, check))
    return point
