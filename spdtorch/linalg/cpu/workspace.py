"""Moving matrices into and out of padded workspace, whose rows hold whole registers.

Of a symmetric matrix it stores the lower triangle, and both halves of the register-sized diagonal blocks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load, load_first, store, where, width

Array = NDArray[Any]


@simd.routine
def padded(n: int, like: Pointer) -> tuple[int, int]:
    """Return padded rows and row stride. An odd number of registers in a row avoids cache conflicts."""
    pair = 2 * width(like)
    return (n + 7) & -8, ((n + pair - 1) & -pair) + width(like)


@simd.routine
def aligned(memory: Array) -> Pointer:
    return at(address(memory), (-np.int64(memory.ctypes.data) & simd.REGISTER_BYTES - 1) // memory.itemsize)


@simd.routine
def keep_alive(memory: Array) -> None:
    """Use the workspace once more: Numba frees an array after its last use, whatever points into it."""
    memory[0] = 0


@simd.routine
def clear(p: Pointer, count: int) -> None:
    for i in range(count):
        p[i] = 0


@simd.routine
def mirror_blocks(a: Pointer, n: int, stride: int) -> None:
    for i in range(n):
        for j in range(i & -width(a), i):
            a[j * stride + i] = a[i * stride + j]


@simd.routine
def read_symmetric(x: Pointer, n: int, a: Pointer, stride: int, skew_limit: float) -> float:
    """Copy the symmetric part of ``x`` to ``a``, divided by a power of two near its largest entry; return that.

    A matrix that is not finite or not symmetric gives zeros and NaN.
    """
    largest = skew = total_skew = 0.0
    for i in range(n):
        for j in range(i + 1):
            lower, upper = np.float64(x[i * n + j]), np.float64(x[j * n + i])
            middle, gap = 0.5 * lower + 0.5 * upper, abs(lower - upper)
            a[i * stride + j] = middle
            largest = abs(middle) if abs(middle) > largest else largest
            skew = gap if gap > skew else skew
            total_skew += gap
    mirror_blocks(a, n, stride)
    valid = total_skew < np.inf and not skew > skew_limit * largest
    power: Any = np.int64(np.float64(largest).view(np.int64) & 0x7FF << 52).view(np.float64)
    power = max(power, 2.0**-1000 if simd.epsilon(a) < 1e-10 else 2.0**-120)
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
        rounded_scale = simd.first_lanes(simd.zeros_like(load(a, 0, 0)) + scale)[0]  # rounded as above
        for j in range(rows):
            for i in range(j + 1, rows):
                y[j * columns + i] = a[i * stride + j] * rounded_scale
