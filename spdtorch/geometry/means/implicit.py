"""Derivatives of means and medians by the implicit function theorem.

The solver's centre is a constant. From it, each Newton step with the exact, frozen Hessian leaves the value
where it is and makes one more order of derivatives right.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.geometry.means.power import by_name
from spdtorch.geometry.means.solver import solve
from spdtorch.geometry.means.states import descents, mean_hessian
from spdtorch.geometry.metric import Metric
from spdtorch.linalg.internal import Weights, conjugate_gradients, operator, with_derivatives
from spdtorch.runtime.errors import ConvergenceError, OptionError

_ORDER = 2
_SINGULAR_TOLERANCE = 1e-8
_ACCURACY, _MOST_PRODUCTS = 1e-11, 1000  # of a solve with the Hessian
_PROBLEM = "Tensor items, Tensor values, Tensor? groups, int count, str metric, bool is_median, float tol"


def _unbatched(values: Tensor, groups: Tensor | None, count: int) -> Weights:
    """Return the weights, without the copies of ``groups`` that vmap makes."""
    return Weights(values, None if groups is None else groups[(0,) * (groups.ndim - 1)], count)


@operator(
    f"({_PROBLEM}, Tensor? start, int max_iter, bool check) -> (Tensor, Tensor)",
    lambda items, values, _, count, *__: (
        items.new_empty(*items.shape[:-3], count, *items.shape[-2:]),
        values.new_empty(values.shape),
    ),
)
def _solve(
    items: Tensor, values: Tensor, groups: Tensor | None, count: int, metric: str, *options: Any
) -> Any:
    point, pinned = solve(by_name(metric), items, _unbatched(values, groups, count), *options)
    pinned = values.new_zeros(values.shape) if pinned is None else pinned.to(values.dtype)
    return point.contiguous(), pinned.contiguous()


def _negative_gradient(
    metric: Metric, point: Tensor, items: Tensor, weights: Weights, is_median: bool
) -> Tensor:
    """Minus the loss's gradient: zero at the centre."""
    directions, squared = descents(metric, point, items, weights, True)
    return weights.sum(directions, squared.masked_fill(squared == 0, 1).rsqrt() if is_median else None)


def _symmetric_system(
    metric: Metric, point: Tensor, field: Tensor, origin: Tensor, target: Tensor, transposed: bool
) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Return ``J step = target``, for the field's Jacobian or its transpose, as a symmetric map and a right side."""

    def product(output: Tensor, variable: Tensor, step: Tensor) -> Tensor:
        return metric.project(point, torch.autograd.grad(output, variable, step, retain_graph=True)[0])

    transpose, target = partial(product, field, origin), metric.project(point, target)
    if metric.is_smooth:  # the field is a gradient
        return transpose, target
    probe = torch.zeros_like(field, requires_grad=True)
    jacobian = partial(product, torch.autograd.grad(field, origin, probe, create_graph=True)[0], probe)
    first, second = (transpose, jacobian) if transposed else (jacobian, transpose)
    return lambda step: second(first(step)), second(target)  # the normal equations


@operator(
    f"(Tensor descent, bool transposed, Tensor point, {_PROBLEM}) -> Tensor",
    lambda descent, *_: descent.new_empty(descent.shape),
)
def _inverse_hessian(
    descent: Tensor, transposed: bool, point: Tensor, items: Tensor, *problem: Any
) -> Tensor:
    """Apply the inverse Hessian, or its transpose, by conjugate gradients."""
    values, groups, count, metric, is_median, tol = problem
    geometry, weights = by_name(metric), _unbatched(values.detach(), groups, count)
    with torch.inference_mode(False), torch.enable_grad():  # an operator may be called with autograd off
        point, items, descent = point.detach(), items.detach(), descent.detach()
        if geometry.defines("hessian") and not is_median:
            directions, _, *curvature = descents(geometry, point, items, weights, True, curvature=True)
            hessian = mean_hessian(geometry, weights, directions, curvature)
            # The centre is only as accurate as `tol`, and so is its gradient.
            target, accuracy = geometry.project(point, descent), max(tol, _ACCURACY)
        else:
            origin, accuracy = point.new_zeros(point.shape, requires_grad=True), _ACCURACY
            moved = geometry.retract_linear(point, origin)
            field = _negative_gradient(geometry, moved, items, weights, is_median)
            hessian, target = _symmetric_system(geometry, point, -field, origin, descent, transposed)
        step, solved = conjugate_gradients(
            hessian, target, lambda size: accuracy**2 * size, _MOST_PRODUCTS, True
        )
    if solved:
        return step.contiguous()
    cause = "median is not unique, or is" if is_median else "mean is"
    raise ConvergenceError(
        f"this {metric} {cause} too ill-conditioned to differentiate: rescale, add a ridge, lower tol, or give steps="
    )


class _NewtonStep(Function):
    """The inverse Hessian times ``descent``: linear, so its derivatives are itself and its transpose.

    At the centre itself ``transposed`` is None: the descent counts as zero there, and only derivatives matter.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(descent: Tensor, transposed: bool | None, *problem: Any) -> Tensor:
        if transposed is None:
            return torch.zeros_like(descent)
        return _inverse_hessian(descent, transposed, *problem)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.transposed, tensors, ctx.options = bool(inputs[1]), inputs[2:6], inputs[6:]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        problem = (*ctx.saved_tensors, *ctx.options)
        return _NewtonStep.apply(grads[0], not ctx.transposed, *problem), None, *[None for _ in problem]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _NewtonStep.apply(tangents[0], ctx.transposed, *ctx.saved_tensors, *ctx.options)


class _OrderLimit(Function):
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
        return _OrderLimit.jvp(ctx), None

    @staticmethod
    def jvp(ctx: Any, *_: Tensor) -> Tensor:
        return _OrderLimit.apply(ctx.saved_tensors[0], ctx.order + 1)


def centre(
    metric: Metric,
    items: Tensor,
    weights: Weights,
    start: Tensor | None,
    is_median: bool,
    tol: float,
    max_iter: int,
    check: bool,
) -> Tensor:
    """Return the means or medians of points ``(..., N, n, n)`` as points ``(..., G, n, n)``."""
    values, groups, count = weights.values.expand(items.shape[:-2]), weights.groups, weights.count
    problem = items.detach(), values.detach(), groups, count, metric.name, is_median
    solution, pinned = _solve(*problem, tol, None if start is None else start.detach(), max_iter, check)

    def newton_steps(higher: bool, solution: Tensor, items: Tensor, values: Tensor) -> Tensor:
        problem = items.detach(), values.detach(), groups, count, metric.name, is_median
        if metric.takes_singular and not is_median and tol > _SINGULAR_TOLERANCE:
            # Eigenvalues that are still on their way to zero make the Hessian indefinite.
            solution, _ = _solve(*problem, _SINGULAR_TOLERANCE, solution, max_iter, check)
        point, weights = solution, Weights(values, groups, count)
        for _ in range(_ORDER if higher else 1):
            descent = _negative_gradient(metric, point, items, weights, is_median)
            step = _NewtonStep.apply(descent, None, solution, *problem, tol)
            point = metric.retract_linear(point, step + _OrderLimit.apply(descent, 0) if higher else step)
        return point

    if not is_median:
        return with_derivatives(newton_steps, solution, items, values)
    # A median that sits on an item follows that item, and depends on no other.
    on_item = Weights(pinned, groups, count)
    coincident = on_item.total(on_item.values)
    free = with_derivatives(newton_steps, solution, items, values * on_item.spread(coincident == 0, -1))
    coincident = coincident[..., None, None]
    return free.where(coincident == 0, on_item.sum(items) / coincident.clamp_min(1))
