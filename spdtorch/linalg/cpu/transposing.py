"""Transposing in memory, a square at a time: a tile of as many registers as each has numbers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, Tile, registers_of, width


def _corner(builder: Any, tile: Tile, *args: Any) -> list[tuple[Any, Any]]:
    """Return each row's address and mask, from ``(pointer, offset, stride, rows, columns)``."""
    rows, mask = args[3], simd.first_mask(builder, tile, args[4])
    return [
        (cell, builder.select(builder.icmp_signed(">", rows, rows.type(r)), mask, mask.type(None)))
        for r, cell in enumerate(simd.cell_addresses(builder, tile, *args[:3]))
    ]


@intrinsic
def load_square(typing: Any, pointer: Any, offset: Any, stride: Any, rows: Any, columns: Any) -> Any:
    """A square, of which only the first ``rows`` and ``columns`` are read; the rest are zero."""
    tile = Tile(pointer.dtype, (Tile(pointer.dtype).width, 1))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = [simd.masked_load(builder, tile, *row) for row in _corner(builder, tile, *args)]
        return cgutils.pack_array(builder, registers)

    return tile(pointer, *[types.intp] * 4), emit


@intrinsic
def store_square(
    typing: Any, pointer: Any, offset: Any, stride: Any, rows: Any, columns: Any, tile: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _corner(builder, tile, *args[:5])
        for (cell, mask), row in zip(places, registers_of(builder, tile, args[5]), strict=True):
            simd.masked_store(builder, tile, cell, mask, row)

    return types.void(pointer, *[types.intp] * 4, tile), emit


def _mix(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    """Pick numbers by their position in two registers side by side."""
    return builder.shuffle_vector(first, second, ir.VectorType(simd.I32, len(picks))(picks))


@intrinsic
def transposed(typing: Any, square: Any) -> Any:
    """Swap the off-diagonal quarters of every block of 2 x 2, then of 4 x 4, and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, n = registers_of(builder, square, args[0]), square.width
        for half in (1 << level for level in range(n.bit_length() - 1)):
            upper = [j + (n - half if j & half else 0) for j in range(n)]
            picks = upper, [j + half for j in upper]
            rows = [_mix(builder, rows[r & ~half], rows[r | half], picks[r & half > 0]) for r in range(n)]
        return cgutils.pack_array(builder, rows)

    return square(square), emit


@intrinsic
def triangles(typing: Any, lower: Any, upper: Any) -> Any:
    """One square's lower triangle and diagonal, with another's upper triangle."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, n = zip(*(registers_of(builder, lower, arg) for arg in args), strict=True), lower.width
        rows = [_mix(builder, a, b, [j + n * (j > r) for j in range(n)]) for r, (a, b) in enumerate(pairs)]
        return cgutils.pack_array(builder, rows)

    return lower(lower, upper), emit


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
        store_square(x, i * stride + i, stride, n - i, n - i, triangles(square, transposed(square)))


@simd.inlined
def into_lanes(x: Pointer, size: int, group: int, m: Pointer, lanes: int) -> None:
    """Interleave ``group`` matrices of ``size`` entries, one to a lane. Spare lanes keep what they held."""
    transpose(x, size, group, size, m, lanes)


@simd.inlined
def out_of_lanes(m: Pointer, lanes: int, size: int, group: int, y: Pointer) -> None:
    transpose(m, lanes, size, group, y, size)
