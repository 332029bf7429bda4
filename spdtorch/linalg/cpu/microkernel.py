"""The inner loops of matrix products.

As in BLIS, both factors are first packed into contiguous strips, one register wide and up to ``DEPTH`` long.
"""

from typing import Any

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, at, load, load_first, store, width
from spdtorch.linalg.cpu.transposing import transpose

ROWS = simd.REGISTER_BYTES // 8  # the sums fill half the registers
DEPTH = 128  # two strips stay in the first-level cache
STRIP = DEPTH + 2  # registers in a strip. Its first holds the range of rows that are not all zero.


def _tile(registers: int) -> Any:
    load_sums, load_right, splat_left = (
        simd.loader(ROWS, registers),
        simd.loader(1, registers),
        simd.splatter(ROWS, 1),
    )

    @simd.inlined
    def tile(
        c: Pointer, stride: int, left: Pointer, right: Pointer, step: int, hop: int, depth: int, fresh: bool
    ) -> None:
        """Add ``left^T right`` to a tile of ``c``. Rows are ``step`` apart, right's registers ``hop``."""
        sums = simd.zeros_like(load_sums(c, 0, 0))
        for k in range(depth):
            sums += splat_left(left, k * step, 1) * load_right(right, k * step, 0, hop)
        store(c, 0, stride, sums if fresh else sums + load_sums(c, 0, stride))

    return tile


wide_tile, narrow_tile = _tile(2), _tile(1)


@simd.inlined
def _is_zero(p: Pointer, offset: int) -> bool:
    return simd.first_lanes(simd.sum_lanes(abs(load(p, offset, 0))))[0] == 0


@simd.inlined
def read_strips(x: Pointer, depth: int, columns: int, down: int, right: int, strips: Pointer) -> None:
    """Pack a block with the strides ``down`` and ``right``, and record where each strip is not zero."""
    lanes = width(x)
    for j in range(0, columns, lanes):
        strip = at(strips, j * STRIP + lanes)
        if right == 1:
            for k in range(depth):
                store(strip, k * lanes, 0, load_first(x, k * down + j, columns - j))
        elif down == 1:
            transpose(at(x, j * right), right, min(lanes, columns - j), depth, strip, lanes)
        else:
            for lane in range(min(lanes, columns - j)):
                for k in range(depth):
                    strip[k * lanes + lane] = x[k * down + (j + lane) * right]
        first, last = 0, depth
        if depth >= 32:  # skipping zero rows halves the work for a triangular factor
            while first < last and _is_zero(strip, first * lanes):
                first += 1
            while first < last and _is_zero(strip, (last - 1) * lanes):
                last -= 1
        strips[j * STRIP], strips[j * STRIP + 1] = first, last


@simd.inlined
def add_product(
    c: Pointer, stride: int, rows: int, columns: int, left: Pointer, right: Pointer, fresh: bool, lower: bool
) -> None:
    """Add ``left^T right`` to ``c``, or overwrite it if ``fresh``; if ``lower``, only its lower triangle."""
    lanes = width(c)
    for j in range(0, columns, 2 * lanes):
        wide = columns - j > lanes
        second = (j + lanes if wide else j) * STRIP
        begin, end = min(right[j * STRIP], right[second]), max(right[j * STRIP + 1], right[second + 1])
        for i in range(j if lower else 0, rows, ROWS):
            strip = at(left, (i & -lanes) * STRIP)
            first = int(max(begin, strip[0]))
            depth, skip = int(min(end, strip[1])) - first, (first + 1) * lanes
            sums, a, b = at(c, i * stride + j), at(strip, skip + (i & lanes - 1)), at(right, j * STRIP + skip)
            if wide and not (lower and i + ROWS <= j + lanes):
                wide_tile(sums, stride, a, b, lanes, STRIP * lanes, depth, fresh)
            else:
                narrow_tile(sums, stride, a, b, lanes, 0, depth, fresh)
