"""Finding means and medians: batched L-BFGS on the steps that a metric proposes. Nothing here is differentiated."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spdtorch.geometry.metric import Descent, Metric, Terms, squared_norm
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import map_matrices
from spdtorch.runtime.errors import ConvergenceError

_HISTORY = 12
_PATIENCE = 40  # iterations without progress, after which only rounding error remains
_COINCIDENT = 1e-11  # points this close, relative to the metric's length scale, are one point


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1), keepdim=True)


def descents(metric: Metric, point: Tensor, items: Tensor, weights: Weights) -> Descent:
    """Return the descent from each item's own centre towards it."""
    centre = vars(metric.precompute_centre(point))

    def some(items: Tensor, *terms: Tensor) -> Descent:
        return metric.descent(Terms(**dict(zip(centre, terms, strict=True))), items)

    return Descent(*map_matrices(some, items, *map(weights.spread, centre.values())))


@dataclass
class _State:
    """Centres ``(..., G, n, n)``, a step that lowers each one's loss, and per-centre numbers ``(..., G)``."""

    point: Tensor
    step: Tensor
    loss: Tensor
    residual: Tensor
    pinned: Tensor  # (..., N): the items on which a median sits


def _mean_state(
    metric: Metric, point: Tensor, items: Tensor, weights: Weights, length_scale: Tensor | float
) -> _State:
    directions, squared = descents(metric, point, items, weights)
    step = weights.sum(directions)
    loss = weights.total(weights.values * squared)
    return _State(
        point,
        step,
        loss,
        squared_norm(step).sqrt() / length_scale,
        torch.zeros_like(squared, dtype=torch.bool),
    )


def _median_state(
    metric: Metric, point: Tensor, items: Tensor, weights: Weights, length_scale: Tensor | float
) -> _State:
    """Weiszfeld's step, with the nearest item's distance kept exact so that the median can land on it."""
    directions, squared = descents(metric, point, items, weights)
    lengths = squared.sqrt()
    # Find each group's nearest item, and those that coincide with it.
    counted = lengths.masked_fill(weights.values == 0, torch.inf)
    order = torch.arange(lengths.shape[-1], device=lengths.device).expand_as(lengths)
    tied = order.masked_fill(counted > weights.spread(weights.total(counted, "amin"), -1), lengths.shape[-1])
    first = weights.total(tied, "amin")
    nearest = directions.take_along_dim(first[..., None, None], -3)
    margin = weights.spread(_COINCIDENT * length_scale * torch.ones_like(first), -1)
    same = squared_norm(directions - weights.spread(nearest)).sqrt() <= margin

    # The others count by their inverse distance. If the weight on the nearest outweighs them, it is the median.
    closeness = (1 / lengths).masked_fill(same | (weights.values == 0), 0)
    total_closeness = weights.total(weights.values * closeness)
    resultant = weights.sum(directions, closeness) - total_closeness[..., None, None] * nearest
    strength = squared_norm(resultant).sqrt()
    excess = strength - weights.total(weights.values * same)
    pinned = excess <= 0
    step = (
        nearest + resultant * (excess / (strength * total_closeness)).masked_fill(pinned, 0)[..., None, None]
    )
    # The margin is what rounding leaves of a step among items that all but coincide.
    residual = (squared_norm(step).sqrt() - _COINCIDENT * 1e-3 * length_scale).clamp_min(
        0
    ) * total_closeness.where(~pinned, 1 / length_scale)
    loss = weights.total(weights.values * lengths)
    return _State(point, step, loss, residual, same & weights.spread(pinned, -1))


def _direction(step: Tensor, history: list[tuple[Tensor, Tensor, Tensor]], scale: Tensor) -> Tensor:
    """The two-loop recursion of L-BFGS. An entry whose reciprocal curvature is zero has no effect."""
    amounts = []
    for moved, change, reciprocal in reversed(history):
        amounts.append(reciprocal * dot(moved, step))
        step = step.addcmul(amounts[-1], change, value=-1)
    step = step * scale
    for (moved, change, reciprocal), amount in zip(history, reversed(amounts), strict=True):
        step = step.addcmul(amount - reciprocal * dot(change, step), moved)
    return step


def solve(
    metric: Metric,
    items: Tensor,
    weights: Weights,
    start: Tensor | None,
    is_median: bool,
    tol: float,
    max_iter: int,
) -> tuple[Tensor, Tensor]:
    """Return the means or medians of points ``(..., N, n, n)``, and the items on which a median sits."""
    length_scale = metric.length_scale(items, weights)
    evaluate = _median_state if is_median else _mean_state
    start = metric.initial_centre(items, weights) if start is None else start
    state = evaluate(metric, start, items, weights, length_scale)
    history: list[tuple[Tensor, Tensor, Tensor]] = []
    damping = torch.ones_like(state.loss)[..., None, None]
    scale = damping if is_median else metric.initial_step_size(state.loss, items.shape[-1])[..., None, None]
    best, idle = state.residual, 0
    for _ in range(max_iter - 1):
        active = state.residual > tol
        if not active.any() or idle > _PATIENCE:
            break
        move = _direction(state.step, history, scale) * damping
        if is_median:  # a step onto an item is exact as it is
            move = state.step.where(weights.total(state.pinned.double())[..., None, None] > 0, move)
        trial = evaluate(
            metric, metric.retract(state.point, move * active[..., None, None]), items, weights, length_scale
        )
        # Near the end the loss changes by less than its rounding, and the residual decides.
        no_worse = (trial.loss <= state.loss * (1 + 1e-6) + 1e-12 * length_scale) & (
            trial.residual < 2 * state.residual
        )
        better = active & ((trial.loss < state.loss) | no_worse) & trial.residual.isfinite()
        if not metric.is_smooth:  # its mean minimises no loss
            better = active & (trial.residual < 2 * state.residual)
        taken = better[..., None, None]

        change = (state.step - trial.step).where(taken, 0)
        curvature = dot(move, change)
        usable = curvature > 0
        history = [*history[1 - _HISTORY :], (move, change, (1 / curvature).where(usable, 0))]
        scale = (curvature / dot(change, change)).where(usable, scale)
        damping = (4 * damping).clamp_max(1).where(taken, damping / 4)
        if is_median:  # the loss has corners, so after a miss only the plain step is sure to descend
            history = [(moved, change, reciprocal * taken) for moved, change, reciprocal in history]
            scale, damping = scale.where(taken, 1), damping.where(taken, (2 * damping).clamp_max(1))
        progress = (trial.residual < best) | (trial.loss < state.loss * (1 - 1e-9)) & metric.is_smooth
        idle = 0 if (better & progress).any() else idle + 1
        state = _State(
            trial.point.where(taken, state.point),
            trial.step.where(taken, state.step),
            trial.loss.where(better, state.loss),
            trial.residual.where(better, state.residual),
            trial.pinned.where(weights.spread(better, -1), state.pinned),
        )
        best = best.minimum(state.residual)
    if (state.residual > tol).any():
        raise ConvergenceError(
            f"the {metric.name} {'median' if is_median else 'mean'} did not converge: its residual is "
            f"{state.residual.nan_to_num().max():.1e}, above tol={tol:g}. Raise tol or max_iter, add a ridge, "
            "or ask for a fixed number of steps="
        )
    # One last step costs no evaluation. It also makes the result NaN where unchecked input was invalid.
    return metric.retract(state.point, state.step * (1 if is_median else scale)), state.pinned
