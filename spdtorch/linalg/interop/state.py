"""Updating a module's stored tensors from its forward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.interop.torch_private import transforms_active
from spdtorch.linalg.interop.tracing import opaque
from spdtorch.runtime.errors import OptionError


def refresh(stored: Tensor, equivalent: Tensor) -> None:
    """Replace the values of ``stored`` by others that the module treats alike, without autograd's knowledge.

    As no result depends on it, this is skipped where writing is not allowed: in a trace or a transform.
    """
    if not (torch.compiler.is_compiling() or opaque(equivalent) or stored.is_inference()):
        stored.data.copy_(equivalent.detach())


class _Store(Function):
    """A transform lets nothing write to a tensor from outside it, but hands a ``Function`` the plain tensors."""

    @staticmethod
    def forward(stored: Tensor, value: Tensor) -> Tensor:
        return stored.copy_(value).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, int | None], stored: Tensor, value: Tensor) -> Any:
        if dims[0] is None:
            raise OptionError(
                "vmap cannot update one set of running statistics from many batches: call eval() first, "
                "or map over the buffers too"
            )
        value = value if dims[1] is None else value.movedim(dims[1], 0)
        return _Store.apply(stored.movedim(dims[0], 0), value), 0


def store(stored: Tensor, value: Tensor) -> None:
    """Write a running statistic, also under ``torch.func.grad`` and its kin."""
    if torch.compiler.is_compiling() or not transforms_active():
        stored.copy_(value.detach())
    else:
        _Store.apply(stored, value.detach())
