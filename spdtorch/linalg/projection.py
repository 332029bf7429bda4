"""``weight.mT @ x @ weight``, the product that every block of a network takes, with a short backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.interop.tracing import differentiated, opaque, public
from spdtorch.linalg.products import matmul, sandwich, symmetric_part, symmetric_product, torch_matmul
from spdtorch.linalg.validation import cast


def _half(x: Tensor, weight: Tensor) -> Tensor:
    return matmul(weight.mT, symmetric_part(x, False))


class _Projection(Function):
    """By symmetry the weight's gradient is one product, ``2 x weight grad``, where autograd would take three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        half = _half(x, weight)
        ctx.save_for_backward(weight, *((x, half) if ctx.needs_input_grad[1] else ()))
        return symmetric_product(half, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (weight, *for_weight), grad = ctx.saved_tensors, symmetric_part(grads[0], False)
        by_x = sandwich(weight, grad) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return by_x, None
        x, half = for_weight
        if torch.is_grad_enabled():  # a second derivative has to see where this came from
            half = _half(x, weight)
        if weight.ndim == 2:  # one tall product sums over the batch too
            n, m = weight.shape
            return by_x, 2 * torch_matmul(half.reshape(-1, n).mT, grad.reshape(-1, m))
        return by_x, 2 * matmul(half.mT, grad)


@public
def project(x: Tensor, weight: Tensor) -> Tensor:
    """Return ``weight.mT @ x @ weight`` for symmetric ``x``, exactly symmetric and in the dtype of ``x``."""
    weight = cast(weight, x.dtype)
    if differentiated(x, weight) and not opaque(x, weight):
        return _Projection.apply(x, weight)
    return sandwich(weight.mT, symmetric_part(x, False))
