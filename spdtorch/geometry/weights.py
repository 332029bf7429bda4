"""Weighted sums over a set of matrices, whole or by group."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spdtorch.linalg.products import matmul


@dataclass(frozen=True)
class Weights:
    """Weights ``(..., N)`` of N items, and the group in ``range(count)`` of each, ``(N,)``, if there are groups."""

    values: Tensor
    groups: Tensor | None = None
    count: int = 1

    def total(self, x: Tensor, reduce: str = "sum") -> Tensor:
        """Reduce unweighted numbers ``(..., N)`` to ``(..., count)`` by ``sum`` or ``amin``."""
        if self.groups is None:
            return getattr(x, reduce)(-1, keepdim=True)
        totals = x.new_zeros(*x.shape[:-1], self.count)
        if reduce == "sum":
            return totals.index_add(-1, self.groups, x)
        return totals.scatter_reduce(-1, self.groups.expand_as(x), x, reduce, include_self=False)

    def sum(self, x: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """Reduce matrices ``(..., N, a, b)``, times the weights and ``scale``, to ``(..., count, a, b)``."""
        weights = (self.values * scale).to(x.dtype)
        if self.groups is None:
            return matmul(weights.unsqueeze(-2), x.flatten(-2)).unflatten(-1, x.shape[-2:])
        terms = weights[..., None, None] * x
        return terms.new_zeros(*terms.shape[:-3], self.count, *x.shape[-2:]).index_add(-3, self.groups, terms)

    def spread(self, x: Tensor, dim: int = -3) -> Tensor:
        """Give each item its group's entry of ``x``, in a shape that broadcasts against the items."""
        return x if self.groups is None else torch.index_select(x, dim, self.groups)
