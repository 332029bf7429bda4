"""Moving matrices into and out of padded workspace, whose rows hold whole registers.

Of a symmetric matrix it stores the lower triangle, and both halves of the register-sized diagonal blocks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load, load_first, store, where, width
from spdtorch.linalg.cpu.transposing import (
    load_square,
    mirror,
    store_square,
    too_small_for_squares,
    transposed,
)

Array = NDArray[Any]


@simd.routine
def padded(n: int, like: Pointer) -> tuple[int, int]:
    """Return padded rows and row stride. An odd number of registers in a row avoids cache conflicts."""
    pair = 2 * width(like)
    return (n + 7) & -8, ((n + pair - 1) & -pair) + width(like)


@simd.routine
def aligned(memory: Array) -> Pointer:
    return at(address(memory), (-np.int64(memory.ctypes.data) & simd.REGISTER_BYTES - 1) // memory.itemsize)


@simd.inlined
def steps(x: Array) -> tuple[int, int, int]:
    """Return the strides in numbers. A single matrix serves for a whole batch."""
    return x.strides[0] // x.itemsize * (len(x) > 1), x.strides[1] // x.itemsize, x.strides[2] // x.itemsize


@simd.routine
def keep_alive(memory: Array) -> None:
    """Use the workspace once more: Numba frees an array after its last use, whatever points into it."""
    memory[0] = 0


@simd.routine
def fill(p: Pointer, count: int, value: float) -> None:
    for i in range(count):
        p[i] = value


@simd.routine
def mirror_blocks(a: Pointer, n: int, stride: int) -> None:
    for i in range(0, n, width(a)):
        mirror(at(a, i * stride + i), min(width(a), n - i), stride)


@simd.routine
def power_of_two(size: float, like: Pointer) -> float:
    """Return the largest power of two up to ``size``, or a larger one if its reciprocal would overflow."""
    power: Any = np.int64(np.float64(size).view(np.int64) & 0x7FF << 52).view(np.float64)
    return max(power, 2.0**-1000 if simd.epsilon(like) < 1e-10 else 2.0**-120)


@simd.routine
def symmetrise(x: Pointer, n: int, a: Pointer, stride: int) -> tuple[float, float]:
    """Set the stored part of ``a`` to ``(x + x^T) / 2``.

    Return its largest entry in size, and that of ``x - x^T``, which is NaN if ``x`` is not finite.
    """
    lanes = width(x)
    if too_small_for_squares(n, n, x):
        largest = skew = unsound = 0.0
        for i in range(n):
            for j in range(i + 1):
                below, above = np.float64(x[i * n + j]), np.float64(x[j * n + i])
                a[i * stride + j] = a[j * stride + i] = entry = 0.5 * below + 0.5 * above
                largest, skew = max(largest, abs(entry)), max(skew, abs(below - above))
                unsound += entry - entry  # NaN unless it is finite
        return largest, skew + unsound
    sizes = gaps = zeros = simd.zeros_like(load(x, 0, 0))
    for i in range(0, n, lanes):
        for j in range(0, i + 1, lanes):
            upper = transposed(load_square(x, j * n + i, n, n - j, n - i))
            lower = load_square(x, i * n + j, n, n - i, n - j)
            middle = lower * 0.5 + upper * 0.5
            store_square(a, i * stride + j, stride, n - i, n - j, middle)
            sizes, gaps = simd.max_registers(sizes, abs(middle)), simd.max_registers(gaps, abs(lower - upper))
            zeros += simd.sum_registers(simd.zeros_like(zeros), middle - middle)
    return simd.largest_lane(sizes), simd.largest_lane(gaps) + simd.first_lanes(simd.sum_lanes(zeros))[0]


@simd.routine
def read_symmetric(x: Pointer, n: int, a: Pointer, stride: int, skew_limit: float) -> float:
    """Copy the symmetric part of ``x`` to ``a``, divided by a power of two near its largest entry; return that.

    A matrix that is not finite or not symmetric gives zeros and NaN.
    """
    largest, skew = symmetrise(x, n, a, stride)
    valid, power = skew < np.inf and not skew > skew_limit * largest, power_of_two(largest, a)
    inverse = 1 / power if valid else np.nan
    for i in range(n):
        for j in range(0, i + 1, width(a)):
            scaled = load_first(a, i * stride + j, n - j) * inverse
            store(a, i * stride + j, 0, where(scaled == scaled, scaled, 0))
    return power if valid else np.nan


@simd.inlined
def write(
    a: Pointer, stride: int, rows: int, columns: int, scale: float, y: Pointer, symmetric: bool
) -> None:
    """Copy ``scale * a`` to the contiguous ``y``; if ``symmetric``, from the lower triangle."""
    for i in range(rows):
        for j in range(0, i + 1 if symmetric else columns, width(a)):
            simd.store_first(y, i * columns + j, 0, columns - j, load(a, i * stride + j, 0) * scale)
    if symmetric:
        mirror(y, rows, columns)
