"""What the layers require of their options and input."""

from torch import Tensor
from torch.nn import Module

from spdtorch.linalg.internal import as_matrices
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Count


def require_counts(**counts: object) -> None:
    for name, value in counts.items():
        Count("a count").check(name, value)


def accept(module: Module, x: Tensor, size: int, bands: int | None = None) -> Tensor:
    """Return ``x`` if it holds matrices of this size and, if ``bands`` is given, so many for each sample."""
    (x,), shape = as_matrices(x), (bands, size, size) if bands else (size, size)
    if x.shape[-len(shape) :] != shape:
        raise OptionError(f"{module} takes shape (..., {', '.join(map(str, shape))}), not {tuple(x.shape)}")
    return x
