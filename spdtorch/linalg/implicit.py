"""Tools for results that an iteration finds, and that are differentiated through the equation that they solve."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.interop.tracing import opaque, tracked

_TINY = 1e-300  # added to a squared residual, so that a residual of zero can be divided by it


def conjugate_gradients(
    product: Callable[[Tensor], Tensor],
    target: Tensor,
    goal: Callable[[Tensor], Tensor],
    most: int,
    wait: bool,
    floor: float = 0.0,
) -> tuple[Tensor, bool]:
    """Solve ``product(x) = target`` for each matrix of a batch, and say whether all were seen to be solved.

    The map is symmetric and positive definite, and is applied at ``most`` so many times. ``goal`` gives the squared
    residuals that suffice, from the first ones, and a residual of ``floor`` always does. A GPU is asked whether they
    are reached only if it may ``wait``.
    """
    residual = target.reshape(-1, 1, target.shape[-2] * target.shape[-1])
    solution = direction = residual * 0  # which stays NaN for a target that is not finite
    tiny, infinity = (target.new_full((), value) for value in (_TINY, torch.inf))
    for done in range(most):
        size = tiny.baddbmm(residual, residual.mT)
        if done == 0:
            enough = goal(size).clamp_min_(floor**2 + 2 * _TINY)
        active = size > enough
        may_look = target.is_cpu or (wait and done > 0 and done % thresholds.PRODUCTS_A_WAIT == 0)
        if may_look and not active.any():
            return solution.view(target.shape), True
        # This is the textbook's direction over the squared residual, which takes fewer operations.
        direction = direction.addcdiv(residual, size)
        image = product(direction.view(target.shape)).reshape(direction.shape)
        curvature = direction.bmm(image.mT).where(active, infinity)
        solution, residual = (
            solution.addcdiv(direction, curvature),
            residual.addcdiv(image, curvature, value=-1),
        )
    return solution.view(target.shape), False


class _Deferred(Function):
    @staticmethod
    def forward(ctx: Any, expansion: Callable[..., Tensor], value: Tensor, *inputs: Tensor) -> Tensor:
        ctx.expansion = expansion
        ctx.save_for_backward(value, *inputs)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (value, *inputs), needs, higher = ctx.saved_tensors, ctx.needs_input_grad, torch.is_grad_enabled()
        with torch.enable_grad():
            # Each view gets a partial derivative, and fires no hook.
            inputs = [x.view_as(x) for x in inputs]
            result = ctx.expansion(higher, value, *inputs)
        wanted = [x for x, needed in zip(inputs, needs[2:], strict=True) if needed]
        found = iter(torch.autograd.grad(result, wanted, grads, create_graph=higher, materialize_grads=True))
        return tuple(next(found) if needed else None for needed in needs)


def with_derivatives(expansion: Callable[..., Tensor], value: Tensor, *inputs: Tensor) -> Tensor:
    """Return the constant ``value`` as a function of ``inputs``.

    ``expansion(higher, value, *inputs)`` equals it, and has the right first derivatives, or the ``higher`` ones too.
    In a plain backward pass, it is called only once it is known which are wanted.
    """
    if not tracked(*inputs):
        return value
    return expansion(True, value, *inputs) if opaque(*inputs) else _Deferred.apply(expansion, value, *inputs)


def tied_to(result: Tensor, other: Tensor) -> Tensor:
    """Return a copy of ``result`` that broadcasts with ``other``, and that a graph sees as depending on it.

    So ``other`` gets a gradient, of zero, and a compiler keeps the check that made it.
    """
    return result.add(other, alpha=0)


def writable(x: Tensor) -> Tensor:
    """Return a fresh result to change in place, or a copy of it where autograd may have saved it."""
    return x.clone() if tracked(x) else x
