"""Symmetric matrices as vectors with the same inner products."""

import math

import torch
from torch import Tensor

from spdtorch.linalg.backends.interface import Backend
from spdtorch.linalg.constants import constant
from spdtorch.linalg.interop.tracing import public, tracked
from spdtorch.linalg.routes import CPU, TORCH
from spdtorch.linalg.validation import as_floats, as_matrices
from spdtorch.runtime.errors import OptionError


@constant
def _packing(dtype: torch.dtype, device: torch.device, n: int) -> tuple[Tensor, Tensor]:
    """Return each packed entry's position in the flattened matrix, and its weight."""
    rows, columns = torch.triu_indices(n, n, device=device)
    return rows * n + columns, ((rows != columns) + 1).to(dtype).sqrt()


@constant
def _unpacking(dtype: torch.dtype, device: torch.device, n: int) -> tuple[Tensor, Tensor]:
    """Return each flattened entry's position in the packed vector, and its weight."""
    index = torch.arange(n, device=device)
    low, high = torch.minimum(index, index[:, None]).flatten(), torch.maximum(index, index[:, None]).flatten()
    return low * (2 * n - low - 1) // 2 + high, (1 / ((low != high) + 1).to(dtype)).sqrt()


def _backend(x: Tensor) -> Backend:
    return CPU if x.is_cpu and not tracked(x) else TORCH  # for matrices of any order


@public
def pack(x: Tensor) -> Tensor:
    """Return the upper triangle row by row, off-diagonals times sqrt 2: ``(..., n, n) -> (..., n(n+1)/2)``.

    The vector's length is the matrix's Frobenius norm. Symmetry is assumed, not checked.

    >>> pack(torch.tensor([[1.0, 2.0], [2.0, 3.0]]))
    tensor([1.0000, 2.8284, 3.0000])
    """
    (x,) = as_matrices(x)
    return _backend(x).gather(x.flatten(-2), *_packing(x, x.shape[-1]))


@public
def unpack(v: Tensor) -> Tensor:
    """Invert `pack`: ``(..., n(n+1)/2) -> (..., n, n)``.

    >>> unpack(pack(torch.eye(2)))
    tensor([[1., 0.],
            [0., 1.]])
    """
    v = as_floats(v)
    n = int(math.sqrt(2 * v.shape[-1]))
    if n * (n + 1) != 2 * v.shape[-1]:
        raise OptionError(
            f"vectors of length {v.shape[-1]} are no packed triangle, which has n(n+1)/2 entries"
        )
    return _backend(v).gather(v, *_unpacking(v, n)).view(*v.shape[:-1], n, n)
