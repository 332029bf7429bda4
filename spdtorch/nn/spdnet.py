"""A whole network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList
from torch.types import Device

from spdtorch.linalg import pack, rectified_log, rectify
from spdtorch.linalg.internal import as_matrices, identity
from spdtorch.nn.batch_norm import BatchNorm, Domain, widened
from spdtorch.nn.checks import require_counts
from spdtorch.nn.covariances import mean_eigenvalue
from spdtorch.nn.layers import BiMap
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number


class SPDNet(Module):
    """SPDNet (Huang and Van Gool 2017): blocks of `BiMap` and `ReEig`, then `LogEig` and a linear layer.

    It maps semi-definite matrices ``(..., n, n)``, in any units, to logits ``(..., classes)``.

    Args:
        sizes: ``n``, then the size after each block.
        classes: How many logits.
        batch_norm: Whether a `BatchNorm` follows each `BiMap`.
        domains: As for `BatchNorm`, which it turns on.
        floor: That of `ReEig`, relative to the input's mean eigenvalue or, with batch norm, to the batch's mean.
        check: As for `spdtorch.logm`.

    >>> SPDNet([8, 6, 4], classes=3)(torch.eye(8).expand(5, 8, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        sizes: Sequence[int],
        classes: int,
        batch_norm: bool = False,
        domains: int | None = None,
        floor: float = 1e-4,
        check: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(sizes, Sequence) or len(sizes) < 2:
            raise OptionError(
                f"sizes must list the input's and each block's, such as [22, 12], not {sizes!r}"
            )
        require_counts(classes=classes)
        Number("an eigenvalue").check("floor", floor)
        normalised = sizes[1:] if batch_norm or domains is not None else []
        self.maps = ModuleList(BiMap(a, b, device, dtype) for a, b in pairwise(sizes))
        self.norms = ModuleList(
            BatchNorm(n, domains, check=check, device=device, dtype=dtype) for n in normalised
        )
        self.floor, self.check = float(floor), check
        self.classifier = Linear(sizes[-1] * (sizes[-1] + 1) // 2, classes, device=device, dtype=dtype)

    def forward(self, x: Tensor, domain: Domain = None) -> Tensor:
        return self.classifier(self.features(x, domain).to(self.classifier.weight.dtype))

    def features(self, x: Tensor, domain: Domain = None) -> Tensor:
        """Return the packed logarithms that the linear layer reads."""
        return self._features(x, domain, adapt=False)

    @torch.no_grad()
    def adapt(self, x: Tensor, domain: Domain = None) -> None:
        """`BatchNorm.adapt` in every block: call it with unlabelled matrices of a new subject or session."""
        if not self.norms:
            raise OptionError("this network has no statistics to adapt: build it with batch_norm or domains")
        self._features(x, domain, adapt=True)

    def _features(self, x: Tensor, domain: Domain, adapt: bool) -> Tensor:
        if domain is not None and not self.norms:
            raise OptionError("this network takes no domain: build it with domains=")
        # Without batch norm, the input's level is taken out for the floor's sake, and put back into the logarithm.
        level = None if self.norms else mean_eigenvalue(*as_matrices(x))
        if self.norms:
            x = widened(x)  # after BiMap, batch norm could not tell that autocast had rounded it
        for block, bimap in enumerate(self.maps):
            x = bimap(rectify(x, self.floor, self.check) if block else x)
            if level is None:
                norm = cast(BatchNorm, self.norms[block])
                x = norm.adapt(x, domain) if adapt else norm(x, domain)
            elif not block:
                x = x / level
        logs = rectified_log(x, self.floor, self.check)  # the last ReEig and LogEig share a decomposition
        return pack(logs if level is None else logs.addcmul(level.log(), identity(logs)))
