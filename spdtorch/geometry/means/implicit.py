"""Derivatives of means and medians by the implicit function theorem.

The solver's centre is a constant. From it, each Newton step with the exact, frozen Hessian leaves the value
where it is and makes one more order of derivatives right.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.geometry.means.solver import dot, pulls, solve
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.tracing import differentiated, operator
from spdtorch.runtime.errors import ConvergenceError, OptionError

_ORDER = 2
_PROBLEM = "Tensor items, Tensor values, Tensor? groups, int count, str metric, bool robust"


@dataclass(frozen=True)
class _Problem:
    metric: str
    robust: bool
    count: int


def _unbatched(values: Tensor, groups: Tensor | None, count: int) -> Weights:
    return Weights(
        values, None if groups is None else groups[(0,) * (groups.ndim - 1)], count
    )  # vmap repeats them


def _shapes(
    items: Tensor, values: Tensor, groups: Tensor | None, count: int, *_: Any
) -> tuple[Tensor, Tensor]:
    return items.new_empty(*items.shape[:-3], count, *items.shape[-2:]), values.new_empty(
        values.shape, dtype=torch.bool
    )


@operator(f"({_PROBLEM}, float tol, int max_iter) -> (Tensor, Tensor)", _shapes)
def _solve(
    items: Tensor,
    values: Tensor,
    groups: Tensor | None,
    count: int,
    metric: str,
    robust: bool,
    tol: float,
    max_iter: int,
) -> tuple[Tensor, Tensor]:
    point, pinned = solve(get_metric(metric), items, _unbatched(values, groups, count), robust, tol, max_iter)
    return point.contiguous(), pinned.contiguous()


def _force(metric: Metric, point: Tensor, items: Tensor, weights: Weights, robust: bool) -> Tensor:
    """Minus the loss's gradient: zero at the centre."""
    pull, squared = pulls(metric, point, items, weights)
    return weights.sum(pull, squared.masked_fill(squared == 0, 1).rsqrt() if robust else 1.0)


@operator(
    f"(Tensor force, Tensor point, {_PROBLEM}) -> Tensor", lambda force, *_: force.new_empty(force.shape)
)
def _newton(
    force: Tensor,
    point: Tensor,
    items: Tensor,
    values: Tensor,
    groups: Tensor | None,
    count: int,
    metric: str,
    robust: bool,
) -> Tensor:
    """Apply the inverse Hessian by conjugate gradients."""
    if not force.any():  # as in every forward pass
        return force.new_zeros(force.shape)
    geometry, weights = get_metric(metric), _unbatched(values, groups, count)
    with torch.inference_mode(False), torch.enable_grad():  # an operator may be called with autograd off
        origin = point.new_zeros(point.shape, requires_grad=True)
        field = _force(geometry, geometry.move(point.detach(), origin), items.detach(), weights, robust)

        def hessian(step: Tensor) -> Tensor:
            return -torch.autograd.grad(field, origin, step, retain_graph=True)[0]

        step = torch.zeros_like(point)
        residual = direction = geometry.project(point, force.detach())
        size = first = dot(residual, residual)
        for _ in range(1000):
            active = size > 1e-22 * first
            if not active.any():
                return step.where(first.isfinite(), torch.nan).contiguous()
            curved = geometry.project(point, hessian(direction))
            curvature = dot(direction, curved)
            if (active & ~(curvature > 0)).any():
                break
            amount = (size / curvature).where(active, 0)
            step, residual = step + amount * direction, residual - amount * curved.where(active, 0)
            size, previous = dot(residual, residual), size
            direction = (residual + size / previous * direction).where(active, 0)
    cause = "median is not unique, or is" if robust else "mean is"
    raise ConvergenceError(
        f"this {metric} {cause} too ill-conditioned to differentiate: rescale, or add a ridge"
    )


class _Newton(Function):
    """The inverse Hessian: linear and symmetric, so it is its own derivative in both modes."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        force: Tensor, problem: _Problem, point: Tensor, items: Tensor, values: Tensor, groups: Any
    ) -> Tensor:
        return _newton(force, point, items, values, groups, problem.count, problem.metric, problem.robust)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.problem = inputs[1]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _Newton.jvp(ctx, *grads), None, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Newton.apply(tangents[0], ctx.problem, *ctx.saved_tensors)


class _Limit(Function):
    """Zero, as are its derivatives, but it raises at an order that the Newton steps do not make right."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, order: int) -> Tensor:
        if order > _ORDER:
            raise OptionError(f"an iterative mean or median has derivatives only up to order {_ORDER}")
        return torch.zeros_like(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.order = inputs[1]
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None]:
        return _Limit.jvp(ctx), None

    @staticmethod
    def jvp(ctx: Any, *_: Tensor) -> Tensor:
        return _Limit.apply(ctx.saved_tensors[0], ctx.order + 1)


def centre(
    metric: Metric, items: Tensor, weights: Weights, robust: bool, tol: float, max_iter: int
) -> Tensor:
    """Return the means or medians of points ``(..., N, n, n)`` as points ``(..., G, n, n)``."""
    fixed, values = items.detach(), weights.values.expand(items.shape[:-2])
    solution, pinned = _solve(
        fixed, values.detach(), weights.groups, weights.count, metric.name, robust, tol, max_iter
    )
    if not differentiated(items, values):
        return solution

    # A median that sits on an item follows that item, and no other pulls on it.
    seats = replace(weights, values=pinned.to(values.dtype))
    seated = seats.total(seats.values)
    free = replace(weights, values=values * weights.spread(seated == 0, -1))
    problem, point = _Problem(metric.name, robust, weights.count), solution
    for _ in range(_ORDER):
        force = _force(metric, point, items, free, robust)
        step = _Newton.apply(
            force - force.detach(), problem, solution, fixed, free.values.detach(), free.groups
        )
        point = metric.move(point, step + _Limit.apply(force, 0))
    if not robust:
        return point
    return point.where(seated[..., None, None] == 0, seats.sum(items) / seated.clamp_min(1)[..., None, None])
