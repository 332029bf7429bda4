"""Eigensolvers in plain torch."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg.backends.torch_products import symmetrise
from spdtorch.linalg.validation import well_formed
from spdtorch.runtime.devices import run_chunked

_SOLVER_BATCH = 16_000  # cuSOLVER's batched solver fails near 32,000 matrices, and past 2**31 entries
_SOLVER_WORKSPACE = 300_000  # bytes a matrix, even for 3 x 3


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


def eigh_in_chunks(x: Tensor, vectors: bool = True) -> Eigen:
    """`eigh` within cuSOLVER's limits."""
    count, size = x.shape[0], x.shape[-1] ** 2
    most = min(_SOLVER_BATCH, max(1, (2**31 - 1) // size))
    bytes_each = _SOLVER_WORKSPACE + 4 * size * x.element_size()
    parts = list(run_chunked(lambda chunk: eigh(x[chunk], vectors), count, bytes_each, x.device, most))
    if len(parts) < 2:
        return parts[0] if parts else eigh(x, vectors)
    return Eigen(torch.cat([w for w, _ in parts]), torch.cat([v for _, v in parts]))


def jacobi(x: Tensor, vectors: bool = True) -> Eigen:
    """Decompose tiny symmetric matrices ``(B, n, n)`` by cyclic Jacobi sweeps, without synchronising."""
    n = x.shape[-1]
    # The batch goes last, so that each step is a few contiguous elementwise operations.
    eye = torch.eye(n, dtype=x.dtype, device=x.device)[..., None].expand(n, n, len(x))
    rows = torch.cat([x.permute(1, 2, 0), eye], 1)
    a = rows[:, :n]
    for _ in range(1 if n == 2 else n + 3):  # convergence is quadratic from the second sweep
        for i, j in combinations(range(n), 2):
            half_gap, off = a[j, j] * 0.5 - a[i, i] * 0.5, a[i, j].clone()
            tangent = off / (half_gap + torch.hypot(half_gap, off).copysign(half_gap))
            tangent.masked_fill_(off == 0, 0)
            cosine = (1 + tangent * tangent).rsqrt()
            sine = tangent * cosine
            first, second = a[i, i] - tangent * off, a[j, j] + tangent * off
            rows[i], rows[j] = cosine * rows[i] - sine * rows[j], sine * rows[i] + cosine * rows[j]
            a[i, i], a[j, j], a[i, j], a[j, i] = first, second, 0, 0
            a[:, i], a[:, j] = a[i].clone(), a[j].clone()
    return Eigen(
        a.diagonal().contiguous(), rows[:, n : 2 * n if vectors else n].permute(2, 0, 1).contiguous()
    )
