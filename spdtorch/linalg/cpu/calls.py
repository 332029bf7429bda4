"""The kernels on tensors ``(B, ...)``. Each takes what ``loading.loaded`` returned."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor

Kernels = SimpleNamespace
_SMALL = 16  # below this order, matrices go side by side in the SIMD lanes


def can_resolve(name: str, n: int) -> bool:
    """Whether `resolve` is quicker for this function than finding eigenvectors."""
    return name == "exp" or (n >= _SMALL and name in ("log", "sqrt", "invsqrt"))


def decompose(
    kernels: Kernels, x: Tensor, vectors: bool, skew_limit: float = math.inf
) -> tuple[Tensor, Tensor]:
    """Return eigenvalues, NaN for a malformed matrix, and eigenvectors in rows."""
    count, n, _ = x.shape
    w, v = x.new_empty(count, n), x.new_empty(count, n if vectors else 0, n)
    kernels.decompose(x.contiguous().numpy(force=True), w.numpy(), v.numpy(), skew_limit)
    return w, v


def resolve(kernels: Kernels, x: Tensor, name: str, skew_limit: float) -> tuple[Tensor, Tensor]:
    """Return ``f(x)`` and bounds ``(B, 2)`` on its spectrum, which are NaN where the kernel declines."""
    from spdtorch.linalg.cpu import poles  # SciPy is slow to import

    y, ends = x.new_empty(x.shape), x.new_empty(len(x), 2)
    arrays = x.contiguous().numpy(force=True), y.numpy(), ends.numpy()
    if x.shape[-1] < _SMALL:
        kernels.exponential(*arrays, skew_limit)
    else:
        kernels.resolve(
            *arrays, poles.table(name, torch.finfo(x.dtype).eps), poles.POWERS.get(name, 0.0), skew_limit
        )
    return y, ends


def multiply(
    kernels: Kernels,
    a: Tensor,
    b: Tensor,
    symmetric: bool,
    weights: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return ``a @ b``, or ``a @ diag(weights) @ b``."""
    c = a.new_empty(a.shape[0], a.shape[1], b.shape[2]) if out is None else out
    weights = a.new_empty(0, 0) if weights is None else weights.contiguous()
    kernels.multiply(
        a.numpy(force=True), b.numpy(force=True), weights.numpy(force=True), c.numpy(), symmetric
    )
    return c


def covariance(kernels: Kernels, frames: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """Return the covariances of stretches of the rows of ``frames``, which must lie inside it."""
    c = frames.new_empty(len(starts), frames.shape[1], frames.shape[1])
    kernels.covariance(*(x.contiguous().numpy(force=True) for x in (frames, starts, lengths, c)))
    return c


def cholesky(kernels: Kernels, limit: float, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lower factors, and which matrices are clearly symmetric and definite."""
    factor, sound = x.new_empty(x.shape), x.new_empty(x.shape[0], dtype=torch.bool)
    kernels.cholesky(x.contiguous().numpy(force=True), factor.numpy(), sound.numpy(), limit)
    return factor, sound


def log_determinants(kernels: Kernels, a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> Tensor:
    """Return ``(pairs, 2)``: the log-determinant of each ``a[row] + b[column]``, and its error in units of eps."""
    results = a.new_empty(len(rows), 2)
    kernel = kernels.pivots if a.shape[-1] < _SMALL else kernels.log_determinants
    kernel(*(x.contiguous().numpy(force=True) for x in (a, rows, b, columns, results)))
    return results


def distances(kernels: Kernels, u: Tensor, v: Tensor, table: Tensor, root: bool) -> None:
    """Fill the contiguous ``table`` with distances from the rows of ``u`` to the columns of ``v``."""
    kernels.distances(u.contiguous().numpy(force=True), v.contiguous().numpy(force=True), table.numpy(), root)
