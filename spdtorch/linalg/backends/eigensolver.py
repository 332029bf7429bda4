"""Eigensolvers in plain torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg.backends.torch_products import symmetrise
from spdtorch.linalg.validation import well_formed


class Eigen(NamedTuple):
    values: Tensor  # (B, n), in any order
    vectors: Tensor  # (B, n, n), in rows; may be empty if they were not asked for


def guarded(solver: Callable[[Tensor, bool], Eigen], x: Tensor, check: bool, vectors: bool) -> Eigen:
    """Run a solver on the symmetric parts. Invalid matrices, which would make it raise, get NaN eigenvalues."""
    valid = well_formed(x) if check else x.isfinite().all((-2, -1))
    w, v = solver(symmetrise(x).nan_to_num_(0, 0, 0), vectors)
    return Eigen(w.where(valid[:, None], torch.nan), v)


def eigh(x: Tensor, vectors: bool = True) -> Eigen:
    """Decompose finite symmetric matrices ``(B, n, n)`` with torch's own solver."""
    if vectors:
        w, v = torch.linalg.eigh(x)
        return Eigen(w, v.mT)
    return Eigen(torch.linalg.eigvalsh(x), x[:, :0])


def _rotate(rows: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    """Mix each row of the first half with its partner in the second."""
    first, second = rows.chunk(2)
    return torch.cat([cosine * first - sine * second, sine * first + cosine * second])


def jacobi(x: Tensor, vectors: bool = True) -> Eigen:
    """Decompose small symmetric matrices ``(B, n, n)`` by a fixed number of Jacobi sweeps, without synchronising.

    Each round rotates every row with a partner, and then all but the first change seats (Brent and Luk 1985).
    """
    count, n, _ = x.shape
    half = (n + 1) // 2
    size = 2 * half  # an odd order gets a row of zeros, which no rotation touches
    # The batch goes last, so that each step is a few contiguous elementwise operations.
    a = torch.nn.functional.pad(x, (0, size - n, 0, size - n)).permute(1, 2, 0).contiguous()
    v = torch.eye(size, n if vectors else 0, dtype=x.dtype, device=x.device)[..., None].expand(-1, -1, count)
    top, bottom = torch.arange(size, device=x.device).chunk(2)
    seats = torch.cat([top[:1], bottom[:1], top[1:-1], bottom[1:], top[-1:]] if half > 1 else [top, bottom])
    sweeps = 1 if half == 1 else 1 + 3 * (size - 1).bit_length()
    for _ in range(sweeps * (size - 1)):  # after a sweep, every row is in its own seat again
        (first, second), off = a.diagonal().T.chunk(2), a.diagonal(half).T
        half_gap = second * 0.5 - first * 0.5
        tangent = (off / (half_gap + torch.hypot(half_gap, off).copysign(half_gap))).masked_fill_(off == 0, 0)
        cosine = (1 + tangent * tangent).rsqrt()
        turn = cosine[:, None], (tangent * cosine)[:, None]
        diagonal = torch.cat([first - tangent * off, second + tangent * off])
        a = _rotate(_rotate(a, *turn).transpose(0, 1), *turn)
        a.diagonal().copy_(diagonal.T)
        a.diagonal(half).zero_()
        a.diagonal(-half).zero_()
        a, v = a[seats[:, None], seats], _rotate(v, *turn)[seats]
    return Eigen(a.diagonal()[:, :n].contiguous(), v[: n if vectors else 0].permute(2, 0, 1).contiguous())
