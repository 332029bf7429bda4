"""Kernels that make one pass over a batch, where torch would make several, and products too small to pack."""

from typing import Any

import numpy as np
from numba import njit

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load_first, splat_rows, store_first, width
from spdtorch.linalg.cpu.workspace import Array, keep_alive


def exactly_symmetric(x: Array) -> bool:
    """Whether all of ``x`` is finite and equal to its transpose."""
    count, n, bits = len(x), x.shape[1], 0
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


@simd.inlined
def _four_rows(a: Pointer, down: int, across: int, b: Pointer, step: int, columns: int, depth: int) -> Any:
    """Return up to two registers' width of four rows of ``a @ b``."""
    left = right = simd.zeros_like(splat_rows(a, 0, 0))
    if columns > width(a):
        for k in range(depth):
            factors = splat_rows(a, k * across, down)
            left += factors * simd.load(b, k * step, 0)
            right += factors * load_first(b, k * step + width(a), columns - width(a))
    else:
        for k in range(depth):
            left += splat_rows(a, k * across, down) * load_first(b, k * step, columns)
    return left, right


def small_multiply(a: Array, b: Array, weights: Array, c: Array, symmetric: bool) -> None:
    """`product_kernels.multiply` for matrices that stay in the first-level cache, and so need no packing."""
    m, depth, n, item, lanes = a.shape[1], a.shape[2], b.shape[2], a.itemsize, width(address(c))
    a0, a1, a2 = a.strides[0] // item * (len(a) > 1), a.strides[1] // item, a.strides[2] // item
    b0, b1, b2 = b.strides[0] // item * (len(b) > 1), b.strides[1] // item, b.strides[2] // item
    copies = b2 != 1 or weights.size > 0  # rows of b must be contiguous
    memory = np.empty(depth * n + 1, c.dtype)
    for index in range(len(c)):
        x, y, z = at(address(a), index * a0), at(address(b), index * b0), at(address(c), index * m * n)
        if copies and (index == 0 or b0 != 0 or weights.size):
            for k in range(depth):
                weight = weights[index, k] if weights.size else c.dtype.type(1)
                for j in range(n):
                    address(memory)[k * n + j] = y[k * b1 + j * b2] * weight
        y, step = (address(memory), n) if copies else (y, b1)
        apart = int(m >= 4)  # the last four rows may overlap earlier ones; under four, each is done alone
        for i in range(0, m, 4 if apart else 1):
            top = min(i, m - 4) if apart else i
            end = min(n, top + 4) if symmetric else n
            for j in range(0, end, 2 * lanes):
                left, right = _four_rows(at(x, top * a1), apart * a1, a2, at(y, j), step, end - j, depth)
                store_first(z, top * n + j, apart * n, end - j, left)
                if end - j > lanes:
                    store_first(z, top * n + j + lanes, apart * n, end - j - lanes, right)
        for i in range(1, m if symmetric else 0):
            for j in range(i):
                z[j * n + i] = z[i * n + j]
    keep_alive(memory)
