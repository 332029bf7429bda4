"""Kernels that make one pass over a batch, where torch would make several."""

import numpy as np
from numba import njit

from spdtorch.linalg.cpu import simd, workspace
from spdtorch.linalg.cpu.simd import Pointer, address, at, load_square, width
from spdtorch.linalg.cpu.transposing import too_small_for_squares
from spdtorch.linalg.cpu.workspace import Array


def exactly_symmetric(x: Array) -> bool:
    """Whether all of ``x`` is finite and equal to its transpose."""
    count, n, lanes, a = len(x), x.shape[1], width(address(x)), address(x)
    if too_small_for_squares(n, n, a):
        bits, block = np.int64(0), 2048 // (n * n)  # matrices that stay in the first-level cache
        for start in range(0, count, block):
            for i in range(n):
                for j in range(i + 1):
                    for k in range(start * n * n, min(start + block, count) * n * n, n * n):
                        bits |= np.float64(a[k + i * n + j] - a[k + j * n + i]).view(np.int64)
        return bits == 0
    total = zero = simd.zeros_like(simd.load(a, 0, 0))
    for k in range(0, count * n * n, n * n):
        for i in range(0, n, lanes):
            for j in range(0, i + 1, lanes):
                upper = simd.transposed(load_square(a, k + j * n + i, n, n - j, n - i))
                total += simd.sum_registers(zero, abs(load_square(a, k + i * n + j, n, n - i, n - j) - upper))
    return simd.first_lanes(simd.sum_lanes(total))[0] == 0


def symmetric_part(x: Array, y: Array, limit: float) -> bool:
    """Set ``y = (x + x.T) / 2``. Say whether every matrix is finite, and symmetric to ``limit`` of its size."""
    n, passed = x.shape[1], True
    for k in range(0, len(x) * n * n, n * n):
        largest, skew = workspace.symmetric_part(at(address(x), k), n, at(address(y), k))
        passed &= skew <= limit * largest
    return passed


@njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _sum_products(u: Pointer, v: Pointer, count: int, of_gaps: bool) -> float:
    total = 0.0
    for k in range(count):
        total += np.float64(u[k] - v[k]) ** 2 if of_gaps else np.float64(u[k]) * np.float64(v[k])
    return total


def frobenius(u: Array, v: Array, sums: Array, of_gaps: bool) -> None:
    """Set ``sums`` to ``u . v`` or ``|u - v|^2`` for each pair of matrices, in float64. A single one serves for all."""
    depth = u.shape[1] * u.shape[2]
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


def reduce_rows(x: Array, results: Array, largest: bool) -> None:
    """Set ``results`` to the sum of each row or, with ``largest``, to its largest entry; NaN if it has one."""
    for i in range(len(x)):
        total, top = 0.0, x[i, 0]
        for j in range(x.shape[1]):
            total, top = total + x[i, j], x[i, j] if x[i, j] > top or x[i, j] != x[i, j] else top
        results[i] = top if largest else total


def gather(x: Array, positions: Array, weights: Array, y: Array) -> None:
    """Set ``y = x[:, positions] * weights``."""
    for i in range(len(x)):
        row, result = at(address(x), i * x.shape[1]), at(address(y), i * len(positions))
        for k in range(len(positions)):
            result[k] = row[positions[k]] * weights[k]
