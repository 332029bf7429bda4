"""Tools for results that an iteration finds, and that are differentiated through the equation that they solve."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.interop.tracing import opaque, tracked


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the Frobenius products of matrices, as ``(..., 1, 1)``."""
    return (a * b).sum((-2, -1), keepdim=True)


def conjugate_gradients(
    product: Callable[[Tensor], Tensor], target: Tensor, goal: Tensor, most: int
) -> tuple[Tensor, Tensor]:
    """Solve ``product(x) = target`` for each matrix of a batch, until its squared residual is within ``goal``.

    The map is symmetric, and is applied at ``most`` so many times. Return the solutions and their squared residuals.
    A system stops where its map turns out not to be positive definite.
    """
    solution, residual, direction = torch.zeros_like(target), target, target
    size = dot(residual, residual)
    active = size > goal
    for _ in range(most):
        if not active.any():
            break
        image = product(direction)
        curvature = dot(direction, image)
        active &= curvature > 0
        amount = (size / curvature).where(active, 0)
        solution, residual = solution.addcmul(amount, direction), residual.addcmul(amount, image, value=-1)
        size, previous = dot(residual, residual), size
        active &= size > goal
        direction = residual.addcmul(size / previous, direction).where(active, 0)
    return solution, size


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
            inputs = [
                x.view_as(x) for x in inputs
            ]  # so that each gets a partial derivative, and no hook fires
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
