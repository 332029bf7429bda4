"""``weight.mT @ x @ weight``, the product that every block of a network takes, with a short backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.products import matmul
from spdtorch.linalg.torch_private import forward_mode_active
from spdtorch.linalg.tracing import differentiated, opaque, public

_LEAST_WORK = 10**6  # multiplications; with fewer, a backward pass in Python costs more than it saves


class _Projection(Function):
    """By symmetry the weight's gradient is one product, ``2 x weight grad``, where autograd would take three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        half = matmul(x, weight)
        ctx.save_for_backward(x, weight, half)
        return matmul(half.mT, weight, symmetric=True)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight, half), grad = ctx.saved_tensors, grads[0] + grads[0].mT
        if torch.is_grad_enabled():  # a second derivative has to see where this came from
            half = matmul(x, weight)
        by_x = project(grad, weight.mT).mul_(0.5) if ctx.needs_input_grad[0] else None
        return by_x, matmul(half, grad) if ctx.needs_input_grad[1] else None


@public
def project(x: Tensor, weight: Tensor) -> Tensor:
    """Return ``weight.mT @ x @ weight`` for symmetric ``x``, exactly symmetric and in the dtype of ``x``."""
    weight = weight.to(x.dtype).view_as(
        weight
    )  # a plain tensor: the kernels take no subclass, such as geoopt's
    large = x.numel() * x.shape[-1] >= _LEAST_WORK
    if large and differentiated(x, weight) and not (opaque(x, weight) or forward_mode_active()):
        return _Projection.apply(x, weight)
    return matmul(matmul(x, weight).mT, weight, symmetric=True)
