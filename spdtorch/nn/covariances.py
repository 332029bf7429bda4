"""Layers that make covariance matrices and condition them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.types import Device

from spdtorch.linalg import covariance
from spdtorch.linalg.internal import as_matrices, identity
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number


def mean_eigenvalue(x: Tensor) -> Tensor:
    """Return ``trace(x) / n`` as ``(..., 1, 1)``, and 1 for a zero matrix, so that one can divide by it."""
    level = x.diagonal(0, -2, -1).mean(-1)[..., None, None]
    return level.masked_fill(level == 0, 1)


def load_scalar_as_vector(state: dict[str, Tensor], key: str) -> None:
    """A single parameter has shape ``(1,)``, because FSDP cannot shard a scalar. Version 0.2 stored scalars."""
    if key in state and state[key].ndim == 0:
        state[key] = state[key][None]


class Covariance(Module):
    """`spdtorch.covariance` as a layer: ``(..., frames, features) -> (..., features, features)``.

    With ``channels_first`` it takes ``(..., features, frames)``, as convolutions and EEG libraries give.

    >>> Covariance(channels_first=True)(torch.tensor([[1.0, 2.0, 3.0]]))
    tensor([[1.]])
    """

    def __init__(
        self, shrinkage: float | str | None = None, channels_first: bool = False, check: bool = True
    ) -> None:
        super().__init__()
        self.shrinkage, self.channels_first, self.check = shrinkage, channels_first, check

    def extra_repr(self) -> str:
        return f"shrinkage={self.shrinkage!r}, channels_first={self.channels_first}"

    def forward(
        self, x: Tensor, lengths: Tensor | Sequence[int] | None = None, mask: Tensor | None = None
    ) -> Tensor:
        frames = x.mT if self.channels_first else x
        return covariance(frames, lengths, mask=mask, shrinkage=self.shrinkage, check=self.check)


class Shrinkage(Module):
    """``(1 - amount) x + amount trace(x) / n I``. If ``learnable``, the amount is trained, within (0, 1).

    >>> Shrinkage(0.5)(torch.diag(torch.tensor([4.0, 0.0])))
    tensor([[3., 0.],
            [0., 1.]])
    """

    def __init__(
        self,
        amount: float = 0.1,
        learnable: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        Number("a share", zero=True, most=1).check("amount", amount)
        if learnable and amount in (0, 1):
            raise OptionError(f"a learnable amount must start above 0 and below 1, not at {amount}")
        self.initial: float = float(amount)
        self.logit: Parameter | None = (
            Parameter(torch.empty(1, device=device, dtype=dtype)) if learnable else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.logit is not None:
            torch.nn.init.constant_(self.logit, math.log(self.initial / (1 - self.initial)))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        load_scalar_as_vector(state, prefix + "logit")
        super()._load_from_state_dict(state, prefix, *args)

    @property
    def amount(self) -> Tensor | float:
        return self.initial if self.logit is None else self.logit.sigmoid()[0]

    def extra_repr(self) -> str:
        return f"{self.initial}, learnable={self.logit is not None}"

    def forward(self, x: Tensor) -> Tensor:
        (x,), amount = as_matrices(x), self.amount
        target = torch.diag_embed(x.diagonal(0, -2, -1).mean(-1, keepdim=True).expand(x.shape[:-1]))
        return ((1 - amount) * x + amount * target).to(x.dtype)


class TraceNorm(Module):
    """``x / (trace(x) / n) + ridge I``: the eigenvalues average 1, whatever the units. Zero stays zero.

    >>> TraceNorm()(torch.diag(torch.tensor([3e-9, 1e-9])))
    tensor([[1.5000, 0.0000],
            [0.0000, 0.5000]])
    """

    def __init__(self, ridge: float = 0.0) -> None:
        super().__init__()
        Number("a ridge", zero=True).check("ridge", ridge)
        self.ridge: float = ridge

    def extra_repr(self) -> str:
        return f"ridge={self.ridge}"

    def forward(self, x: Tensor) -> Tensor:
        (x,) = as_matrices(x)
        return x / mean_eigenvalue(x) + self.ridge * identity(x)
