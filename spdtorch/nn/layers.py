"""The layers of SPDNet (Huang and Van Gool, 2017). Each takes ``(..., n, n)`` and keeps its dtype."""

import math
from numbers import Real
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.types import Device

from spdtorch.linalg import logm, pack, rectify
from spdtorch.linalg.internal import project
from spdtorch.nn.manifolds import STIEFEL, ManifoldModule
from spdtorch.runtime.errors import OptionError


class BiMap(ManifoldModule):
    """``weight.T @ x @ weight``, for a ``(size, out_size)`` weight with orthonormal columns, drawn at random.

    >>> BiMap(5, 3)(torch.eye(5).expand(8, 5, 5)).shape
    torch.Size([8, 3, 3])
    """

    manifolds: ClassVar = {"weight": STIEFEL}

    def __init__(
        self, size: int, out_size: int, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__(size, out_size)
        self.weight = Parameter(torch.empty(size, out_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.orthogonal_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return project(self.accept(x), self.on_manifold("weight"))


def positive_floor(floor: object) -> float:
    if not (isinstance(floor, Real) and 0 < float(floor) < math.inf):
        raise OptionError(f"the floor must be a number above 0, not {floor!r}")
    return float(floor)


class ReEig(Module):
    """Raise every eigenvalue below ``floor``, which is in the units of the matrices, to ``floor``.

    A floor that rounding would swallow rises to what the dtype can hold, so `LogEig` accepts every result.

    >>> ReEig(0.5)(torch.diag(torch.tensor([0.1, 2.0])))
    tensor([[0.5000, 0.0000],
            [0.0000, 2.0000]])
    """

    def __init__(self, floor: float = 1e-4, check: bool = True) -> None:
        super().__init__()
        self.floor, self.check = positive_floor(floor), check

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
