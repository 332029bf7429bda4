"""Chores in one pass and no new memory. Torch's several passes would take as long as the arithmetic beside them."""

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import address, width
from spdtorch.linalg.cpu.transposing import load_square, mirror, too_small_for_squares, transposed
from spdtorch.linalg.cpu.workspace import Array, symmetrise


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
                upper = transposed(load_square(a, k + j * n + i, n, n - j, n - i))
                total += simd.sum_registers(zero, abs(load_square(a, k + i * n + j, n, n - i, n - j) - upper))
    return simd.first_lanes(simd.sum_lanes(total))[0] == 0


def symmetric_part(x: Array, y: Array, valid: Array, limit: float) -> None:
    """`Backend.symmetric_part`."""
    n = x.shape[1]
    for index in range(len(x)):
        largest, skew = symmetrise(address(x[index]), n, address(y[index]), n)
        mirror(address(y[index]), n, n)
        valid[index] = skew <= limit * largest


def sort_eigen(w: Array, v: Array) -> None:
    """`Backend.sort_eigen`, in place, by selection."""
    n = w.shape[1]
    for index in range(len(w)):
        values, rows = w[index], v[index]
        for i in range(n):
            least, smallest = i, values[i]
            for j in range(i + 1, n):
                least, smallest = (j, values[j]) if values[j] < smallest else (least, smallest)
            values[least], values[i] = values[i], smallest
            target, source, largest = rows[i], rows[least], rows[least, 0]
            for j in range(n):
                largest = source[j] if abs(source[j]) > abs(largest) else largest
            for j in range(n):
                source[j], target[j] = target[j], -source[j] if largest < 0 else source[j]
