"""The layers of SPDNet (Huang and Van Gool, 2017). Each takes ``(..., n, n)`` and keeps its dtype."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.types import Device

from spdtorch.linalg import logm, pack, rectify
from spdtorch.linalg.internal import identity, project
from spdtorch.nn.checks import accept, require_counts
from spdtorch.nn.manifolds import STIEFEL, ManifoldModule
from spdtorch.runtime.options import Number


class BiMap(ManifoldModule):
    """``weight.T @ x @ weight``, for a ``(size, out_size)`` weight with orthonormal columns, drawn at random.

    To widen, the weight is ``(out_size, size)`` and embeds ``x`` as ``weight @ x @ weight.T``. The directions that
    are left get the mean eigenvalue of ``x``, so the result is as definite as ``x`` and in its units.

    With ``bands``, it takes ``(..., bands, size, size)``, and each band has a weight of its own.

    >>> BiMap(5, 3)(torch.eye(5).expand(8, 5, 5)).shape
    torch.Size([8, 3, 3])
    """

    manifolds: ClassVar = {"weight": STIEFEL}

    def __init__(
        self,
        size: int,
        out_size: int,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bands: int | None = None,
    ) -> None:
        require_counts(size=size, out_size=out_size, bands=1 if bands is None else bands)
        super().__init__()
        self.size, self.out_size, self.bands = size, out_size, bands
        tall = max(size, out_size), min(size, out_size)
        self.weight = Parameter(torch.empty((bands, *tall) if bands else tall, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for weight in self.stored("weight") if self.bands else [self.stored("weight")]:
            torch.nn.init.orthogonal_(weight)

    def extra_repr(self) -> str:
        return f"{self.size}, {self.out_size}" + (f", bands={self.bands}" if self.bands else "")

    def forward(self, x: Tensor) -> Tensor:
        x, weight = accept(self, x, self.size, self.bands), self.on_manifold("weight")
        if self.out_size <= self.size:
            return project(x, weight)
        level = x.diagonal(0, -2, -1).mean(-1)[..., None, None]
        embedded = project(x.addcmul(level, identity(x), value=-1), weight.mT)
        return embedded.addcmul(level, identity(embedded))


class ReEig(Module):
    """Raise every eigenvalue below ``floor``, which is in the units of the matrices, to ``floor``.

    A floor that rounding would swallow rises to what the dtype can hold, so `LogEig` accepts every result.

    >>> ReEig(0.5)(torch.diag(torch.tensor([0.1, 2.0])))
    tensor([[0.5000, 0.0000],
            [0.0000, 2.0000]])
    """

    def __init__(self, floor: float = 1e-4, check: bool = True) -> None:
        super().__init__()
        Number("an eigenvalue").check("floor", floor)
        self.floor, self.check = float(floor), check

    def extra_repr(self) -> str:
        return f"floor={self.floor}"

    def forward(self, x: Tensor) -> Tensor:
        return rectify(x, self.floor, check=self.check)


class LogEig(Module):
    """The matrix logarithm; if ``packed``, as ``(..., n(n+1)/2)`` vectors of the same norm.

    >>> LogEig(packed=True)(2 * torch.eye(2))
    tensor([0.6931, 0.0000, 0.6931])
    """

    def __init__(self, packed: bool = False, check: bool = True) -> None:
        super().__init__()
        self.packed, self.check = packed, check

    def extra_repr(self) -> str:
        return f"packed={self.packed}"

    def forward(self, x: Tensor) -> Tensor:
        logs = logm(x, check=self.check)
        return pack(logs) if self.packed else logs
