"""Weighted sums over a set of matrices, whole or by group."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import opaque
from spdtorch.linalg.products import torch_matmul


@dataclass(slots=True)
class Weights:
    """Weights ``(..., N)`` of N items, and the group in ``range(count)`` of each, ``(N,)``, if there are groups.

    Results and gradients are the same in every run. On CUDA that rules out ``index_add``, which adds in any order,
    and ``index_select``, whose gradient it is. Plain indexing sorts first there, but on the CPU may add in any order.
    """

    values: Tensor
    groups: Tensor | None = None
    count: int = 1

    def total(self, x: Tensor) -> Tensor:
        """Add up unweighted numbers ``(..., N)`` to ``(..., count)``."""
        return x.sum(-1, keepdim=True) if self.groups is None else self._add_by_group(x, self.groups, -1)

    def average(self, x: Tensor) -> Tensor:
        """Add up numbers ``(..., N)``, times the weights, to ``(..., count)``."""
        return self.total(self.values * x)

    def sum(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """Add up matrices ``(..., N, a, b)``, times the weights and ``scale``, to ``(..., count, a, b)``."""
        weights = (self.values if scale is None else self.values * scale).to(x.dtype)
        if self.groups is not None:
            return self._add_by_group(weights[..., None, None] * x, self.groups, -3)
        return torch_matmul(weights.unsqueeze(-2), x.flatten(-2)).view(*x.shape[:-3], 1, *x.shape[-2:])

    def argmin(self, x: Tensor) -> Tensor:
        """Return the position ``(..., count)`` of each group's first smallest number in ``(..., N)``."""
        if self.groups is None:
            return x.argmin(-1, keepdim=True)
        groups, size = self.groups.expand_as(x), x.shape[-1]

        def least(x: Tensor) -> Tensor:
            totals = x.new_zeros(*x.shape[:-1], self.count)
            return totals.scatter_reduce(-1, groups, x, "amin", include_self=False)

        positions = torch.arange(size, device=x.device).expand_as(x)
        return least(positions.masked_fill(x > self.spread(least(x), -1), size))

    def spread(self, x: Tensor, dim: int = -3) -> Tensor:
        """Give each item its group's entry of ``x``, in a shape that broadcasts against the items."""
        if self.groups is None:
            return x
        if x.is_cpu:
            return x.index_select(dim, self.groups)
        return x.movedim(dim, 0)[self.groups].movedim(0, dim)

    def _add_by_group(self, x: Tensor, groups: Tensor, dim: int) -> Tensor:
        x = x.movedim(dim, 0)
        zeros = x.new_zeros(self.count, *x.shape[1:])
        totals = zeros.index_add(0, groups, x) if x.is_cpu else zeros.index_put((groups,), x, accumulate=True)
        return totals.movedim(0, dim).contiguous()


def label_range(labels: Tensor, assumed: tuple[int, int] | None) -> tuple[int, int]:
    """Return the least and greatest label, or what may be ``assumed`` where they cannot be read, as under vmap."""
    if assumed and opaque(labels):
        return assumed
    low, high = torch.stack(labels.aminmax()).tolist()
    return low, high
