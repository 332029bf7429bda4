"""Transposing in memory, a square of registers at a time."""

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, load_square, store_square, transposed, width


@simd.inlined
def too_small_for_squares(rows: int, columns: int, like: Pointer) -> bool:
    """Whether single numbers are quicker, because they would fill too little of a square."""
    return 3 * min(rows, width(like)) * min(columns, width(like)) < width(like) ** 2


@simd.routine
def transpose(x: Pointer, x_stride: int, rows: int, columns: int, y: Pointer, y_stride: int) -> None:
    """Copy the transpose of a block of ``x`` to ``y``."""
    lanes = width(x)
    if too_small_for_squares(rows, columns, x):
        for i in range(rows):
            for j in range(columns):
                y[j * y_stride + i] = x[i * x_stride + j]
        return
    for i in range(0, rows, lanes):
        for j in range(0, columns, lanes):
            source, target = i * x_stride + j, j * y_stride + i
            if rows - i >= lanes and columns - j >= lanes:  # with constant sizes, no masks are compiled
                square = load_square(x, source, x_stride, lanes, lanes)
                store_square(y, target, y_stride, lanes, lanes, transposed(square))
            else:
                square = load_square(x, source, x_stride, rows - i, columns - j)
                store_square(y, target, y_stride, columns - j, rows - i, transposed(square))


@simd.routine
def mirror(x: Pointer, n: int, stride: int) -> None:
    """Copy the lower triangle to the upper."""
    lanes = width(x)
    if too_small_for_squares(n - 2, n - 2, x):
        for i in range(1, n):
            for j in range(i):
                x[j * stride + i] = x[i * stride + j]
        return
    for i in range(0, n, lanes):
        for j in range(0, i, lanes):
            square = load_square(x, i * stride + j, stride, n - i, lanes)
            store_square(x, j * stride + i, stride, lanes, n - i, transposed(square))
        square = load_square(x, i * stride + i, stride, n - i, n - i)
        store_square(x, i * stride + i, stride, n - i, n - i, simd.triangles(square, transposed(square)))


@simd.inlined
def into_lanes(x: Pointer, size: int, group: int, m: Pointer, lanes: int) -> None:
    """Interleave ``group`` matrices of ``size`` entries, one to a lane. Spare lanes keep what they held."""
    transpose(x, size, group, size, m, lanes)


@simd.inlined
def out_of_lanes(m: Pointer, lanes: int, size: int, group: int, y: Pointer) -> None:
    transpose(m, lanes, size, group, y, size)
