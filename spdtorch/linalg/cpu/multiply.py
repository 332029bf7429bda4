"""The inner loops of matrix products.

Both factors are read as strips: one register of columns over up to ``DEPTH`` terms, contiguous in memory.
"""

from typing import Any

from spdtorch.linalg.cpu.tiles import (
    REGISTER_BYTES,
    Pointer,
    across,
    at,
    heads,
    inlined,
    load,
    load_first,
    loader,
    spreader,
    store,
    width,
    zeros_like,
)

ROWS = REGISTER_BYTES // 8  # the sums fill half the registers
DEPTH = 128  # two strips stay in the first-level cache
HOP = DEPTH + 2  # registers from strip to strip. The first holds the range of terms that are not zero.


def _tile(registers: int) -> Any:
    load_sums, load_right, spread_left = loader(ROWS, registers), loader(1, registers), spreader(ROWS, 1)

    @inlined
    def tile(
        c: Pointer, stride: int, left: Pointer, right: Pointer, step: int, hop: int, depth: int, fresh: bool
    ) -> None:
        """Add ``left^T right`` to a tile of ``c``. Terms lie ``step`` apart, and right's registers ``hop``."""
        sums = zeros_like(load_sums(c, 0, 0))
        for k in range(depth):
            sums += spread_left(left, k * step, 1) * load_right(right, k * step, 0, hop)
        store(c, 0, stride, sums if fresh else sums + load_sums(c, 0, stride))

    return tile


wide_tile, narrow_tile = _tile(2), _tile(1)


@inlined
def read_strips(x: Pointer, depth: int, columns: int, down: int, right: int, strips: Pointer) -> None:
    """Copy a block whose entries lie ``down`` and ``right`` apart, and note where each strip is not zero."""
    lanes = width(x)
    for j in range(0, columns, lanes):
        strip = at(strips, j * HOP + lanes)
        if right == 1:
            for k in range(depth):
                store(strip, k * lanes, 0, load_first(x, k * down + j, columns - j))
        else:
            for lane in range(min(lanes, columns - j)):
                for k in range(depth):
                    strip[k * lanes + lane] = x[k * down + (j + lane) * right]
        first, last = 0, depth
        if depth >= 32:  # triangular factors are common
            while first < last and heads(across(abs(load(strip, first * lanes, 0))))[0] == 0:
                first += 1
            while first < last and heads(across(abs(load(strip, (last - 1) * lanes, 0))))[0] == 0:
                last -= 1
        strips[j * HOP], strips[j * HOP + 1] = first, last


@inlined
def add_product(
    c: Pointer, stride: int, rows: int, columns: int, left: Pointer, right: Pointer, fresh: bool, lower: bool
) -> None:
    """Add ``left^T right`` to ``c``, or overwrite it if ``fresh``; if ``lower``, only its lower triangle."""
    lanes = width(c)
    for j in range(0, columns, 2 * lanes):
        wide = columns - j > lanes
        second = (j + lanes if wide else j) * HOP
        begin, end = min(right[j * HOP], right[second]), max(right[j * HOP + 1], right[second + 1])
        for i in range(j if lower else 0, rows, ROWS):
            strip = at(left, (i & -lanes) * HOP)
            first = int(max(begin, strip[0]))
            depth, skip = int(min(end, strip[1])) - first, (first + 1) * lanes
            sums, a, b = at(c, i * stride + j), at(strip, skip + (i & lanes - 1)), at(right, j * HOP + skip)
            if wide and not (lower and i + ROWS <= j + lanes):
                wide_tile(sums, stride, a, b, lanes, HOP * lanes, depth, fresh)
            else:
                narrow_tile(sums, stride, a, b, lanes, 0, depth, fresh)
