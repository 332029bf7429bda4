"""Kernels that make one pass over a batch, where torch would make several."""

import numpy as np
from numba import njit

from spdtorch.linalg.cpu.simd import Pointer, address, at
from spdtorch.linalg.cpu.workspace import Array


def exactly_symmetric(x: Array) -> bool:
    """Whether all of ``x`` is finite and equal to its transpose."""
    count, n, bits = len(x), x.shape[1], np.int64(0)
    block = max(1, 2048 // (n * n))  # matrices that stay in the first-level cache
    for start in range(0, count, block):
        first, group = at(address(x), start * n * n), min(block, count - start)
        for i in range(n):
            if group > n:  # the longer loop goes inside
                for j in range(i + 1):
                    for k in range(0, group * n * n, n * n):
                        bits |= np.float64(first[k + i * n + j] - first[k + j * n + i]).view(np.int64)
            else:
                for k in range(0, group * n * n, n * n):
                    for j in range(i + 1):
                        bits |= np.float64(first[k + i * n + j] - first[k + j * n + i]).view(np.int64)
        if bits:
            return False
    return True


def symmetric_part(x: Array, y: Array, limit: float) -> bool:
    """Set ``y = (x + x.T) / 2``. Say whether every matrix is finite, and symmetric to ``limit`` of its size."""
    n, half, passed = x.shape[1], x.dtype.type(0.5), True
    for index in range(len(x)):
        a, b = at(address(x), index * n * n), at(address(y), index * n * n)
        skew = largest = x.dtype.type(0)
        for i in range(n):
            for j in range(i + 1):
                lower, upper = a[i * n + j], a[j * n + i]
                b[i * n + j] = b[j * n + i] = half * lower + half * upper
                if limit < np.inf:
                    gap = abs(lower - upper)
                    skew = gap if gap > skew else skew
                    largest = abs(lower) if abs(lower) > largest else largest
                    passed &= gap < np.inf
        passed &= not skew > limit * largest
    return passed


@njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _sum_products(u: Pointer, v: Pointer, count: int, of_gaps: bool) -> float:
    total = 0.0
    for k in range(count):
        total += np.float64(u[k] - v[k]) ** 2 if of_gaps else np.float64(u[k]) * np.float64(v[k])
    return total


def row_products(u: Array, v: Array, sums: Array, of_gaps: bool) -> None:
    """Set ``sums`` to ``u . v`` or ``|u - v|^2`` for each pair of rows, in float64. A single row serves for all."""
    depth = u.shape[1]
    u_step, v_step = depth * (len(u) > 1), depth * (len(v) > 1)
    for i in range(len(sums)):
        sums[i] = _sum_products(at(address(u), i * u_step), at(address(v), i * v_step), depth, of_gaps)


def spread(w: Array) -> tuple[float, float, float]:
    """Return the least and greatest of ``w``, and the least ratio of a row's least to its greatest; or NaN."""
    low, high, ratio, sound = np.inf, -np.inf, np.inf, True
    for i in range(len(w)):
        least, greatest = np.inf, -np.inf
        for j in range(w.shape[1]):
            least, greatest = min(least, w[i, j]), max(greatest, w[i, j])
            sound &= w[i, j] == w[i, j]
        low, high, ratio = (
            min(low, least),
            max(high, greatest),
            min(ratio, least / greatest if least > 0 else 0),
        )
    return (low, high, ratio) if sound else (np.nan, np.nan, np.nan)


def row_sums(x: Array, sums: Array) -> None:
    for i in range(len(x)):
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i, j]
        sums[i] = total
