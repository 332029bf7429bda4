"""A log-Euclidean metric with a learnable weight."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.types import Device

from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import eigh, gram, logm, pack
from spdtorch.linalg.internal import as_matrices, factorise, identity, matmul, project, public
from spdtorch.nn.checks import accept, require_counts
from spdtorch.nn.manifolds import SPD, STIEFEL, ManifoldModule
from spdtorch.runtime.errors import OptionError


@public
def _weigh(logs: Tensor, u: Tensor, w: Tensor) -> Tensor:
    """Return ``M logs M`` as a rank-2r update of ``logs``, since ``M = I + change U^T``."""
    change = matmul(u, w) - u
    projected = matmul(logs, u)
    half = gram(projected + matmul(change, matmul(u.mT, projected)) / 2, change)
    return logs + (half + half.mT)


@public
def _penalty(weight: Tensor) -> Tensor:
    return weight.diagonal().sum() - 2 * factorise(weight).diagonal().log().sum() - len(weight)


class LearnedMetric(ManifoldModule):
    """The distance ``|M (log a - log b) M|_F``, where ``M = I + U (W - I) U^T``.

    ``U``, the ``projection``, is ``(size, rank)`` with orthonormal columns; ``W``, the ``weight``, is SPD.
    ``M`` weighs the directions of ``U`` by ``W`` and leaves the others alone, so this is a true metric at any
    rank, and is the log-Euclidean one at the start, when ``W = I``. Its means are the log-Euclidean means.

    >>> LearnedMetric(4, rank=2).distance(torch.eye(4), torch.e * torch.eye(4)).detach()
    tensor(2.)
    """

    manifolds: ClassVar = {"projection": STIEFEL, "weight": SPD()}

    def __init__(
        self, size: int, rank: int | None = None, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        rank = size if rank is None else rank
        require_counts(size=size, rank=rank)
        if rank > size:
            raise OptionError(f"LearnedMetric weighs 1 to {size} directions, not {rank}")
        super().__init__()
        self.size, self.rank = size, rank
        self.projection = Parameter(torch.empty(size, self.rank, device=device, dtype=dtype))
        self.weight = Parameter(torch.empty(self.rank, self.rank, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for name in self.manifolds:
            self.stored(name).zero_().fill_diagonal_(1)

    def extra_repr(self) -> str:
        return f"{self.size}, {self.rank}"

    @torch.no_grad()
    def align(self, logs: Tensor) -> Tensor:
        """Point the projection at the directions in which these logs vary most: a good place to start.

        Return their scatter along each principal direction, in ascending order.
        """
        logs = accept(self, logs, self.size).reshape(-1, self.size, self.size)
        scatter = gram((logs - logs.mean(0)).flatten(0, 1).mT)
        variances, directions = eigh(scatter.double())
        self.projection.copy_(directions[:, -self.rank :])
        return variances

    def matrix(self) -> Tensor:
        """Return ``M``."""
        weight = self.on_manifold("weight")
        change = project(weight - identity(weight), self.on_manifold("projection").mT)
        return identity(change) + change

    def penalty(self) -> Tensor:
        """Return ``tr W - log det W - rank``, which is 0 at ``W = I`` and grows away from it.

        Add it to a loss in place of weight decay, which would draw ``W`` to zero.
        """
        return _penalty(self.on_manifold("weight"))

    def weigh(self, logs: Tensor) -> Tensor:
        """Return ``M logs M`` for symmetric ``logs``, in ``O(size^2 rank)`` for each."""
        logs = accept(self, logs, self.size)
        return _weigh(logs, *(self.on_manifold(name).to(logs.dtype) for name in ("projection", "weight")))

    def forward(self, x: Tensor, check: bool = True) -> Tensor:
        """Return vectors ``(..., n(n+1)/2)`` whose Euclidean distances are this metric's."""
        return pack(self.weigh(logm(x, check=check)))

    def distance(self, a: Tensor, b: Tensor, squared: bool = False, check: bool = True) -> Tensor:
        """Return the distance between SPD matrices ``(..., n, n)`` that broadcast: ``(...)``."""
        a, b = as_matrices(accept(self, a, self.size), b)
        gap = self.weigh(logm(a, check=check) - logm(b, check=check))
        # Equal matrices are exactly zero apart, even if their logs differ by rounding.
        equal = (a == b).all((-2, -1), keepdim=True)
        gap = (gap - gap.detach()).where(equal, gap)
        return gap.square().sum((-2, -1)) if squared else torch.linalg.vector_norm(gap, dim=(-2, -1))

    def pairwise_distance(
        self, a: Tensor, b: Tensor | None = None, squared: bool = False, check: bool = True
    ) -> Tensor:
        """Return the ``(N, M)`` distances from ``a`` ``(N, n, n)`` to ``b`` ``(M, n, n)``, or to itself."""
        u, v = self(a, check), None if b is None else self(b, check)
        if u.ndim != 2 or (v is not None and v.ndim != 2):
            raise OptionError("expected sets of shapes (N, n, n) and (M, n, n): for others use distance")
        return euclidean_distances(u, v, squared, check)
