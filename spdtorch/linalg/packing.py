"""Symmetric matrices as vectors with the same inner products."""

import math

import torch
from torch import Tensor

from spdtorch.linalg.tracing import opaque, public
from spdtorch.linalg.validation import as_floats, as_matrices
from spdtorch.runtime.errors import OptionError

_layouts: dict[tuple[int, torch.dtype, torch.device], tuple[Tensor, Tensor, Tensor]] = {}


def _layout(n: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each packed entry's flat position, its weight, and each flat position's packed entry."""
    keep = not opaque(like)
    if keep and (n, like.dtype, like.device) in _layouts:
        return _layouts[n, like.dtype, like.device]
    with torch.inference_mode(False):  # a later call may be differentiated
        rows, columns = torch.triu_indices(n, n, device=like.device)
        index = torch.arange(n, device=like.device)
        low, high = torch.minimum(index, index[:, None]), torch.maximum(index, index[:, None])
        entries = low * (2 * n - low - 1) // 2 + high
        layout = rows * n + columns, ((rows != columns) + 1).to(like.dtype).sqrt(), entries.flatten()
    if keep:
        if len(_layouts) > 16:
            _layouts.clear()
        _layouts[n, like.dtype, like.device] = layout
    return layout


def _gather(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(-1, index.expand(*x.shape[:-1], -1))


@public
def pack(x: Tensor) -> Tensor:
    """Return the upper triangle row by row, off-diagonals times sqrt 2: ``(..., n, n) -> (..., n(n+1)/2)``.

    The vector's length is the matrix's Frobenius norm. Symmetry is assumed, not checked.

    >>> pack(torch.tensor([[1.0, 2.0], [2.0, 3.0]]))
    tensor([1.0000, 2.8284, 3.0000])
    """
    (x,) = as_matrices(x)
    positions, weights, _ = _layout(x.shape[-1], x)
    return _gather(x.flatten(-2), positions) * weights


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
    _, weights, entries = _layout(n, v)
    return _gather(v / weights, entries).unflatten(-1, (n, n))
