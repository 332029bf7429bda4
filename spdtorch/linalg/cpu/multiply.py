"""The inner loop of matrix products, on padded workspace."""

from typing import Any

from spdtorch.linalg.cpu.tiles import (
    REGISTER_BYTES,
    Pointer,
    at,
    loader,
    routine,
    spreader,
    store,
    width,
    zeros_like,
)

ROWS = REGISTER_BYTES // 8  # the sums fill half the registers
DEPTH = 128  # terms summed at a time: a strip of the right factor stays in the first-level cache


def _strip(registers: int) -> Any:
    load_sums, load_right, spread_left = loader(ROWS, registers), loader(1, registers), spreader(ROWS, 1)

    @routine
    def strip(
        c: Pointer, first: int, rows: int, left: Pointer, right: Pointer, stride: int, depth: int, fresh: bool
    ) -> None:
        for i in range(first, rows, ROWS):
            sums = zeros_like(load_sums(c, 0, 0))
            for k in range(depth):
                sums += spread_left(left, k * stride + i, 1) * load_right(right, k * stride, 0)
            store(c, i * stride, stride, sums if fresh else sums + load_sums(c, i * stride, stride))

    return strip


_wide, _narrow = _strip(2), _strip(1)


@routine
def add_product(
    c: Pointer,
    rows: int,
    columns: int,
    left: Pointer,
    right: Pointer,
    stride: int,
    depth: int,
    fresh: bool,
    lower: bool,
) -> None:
    """Add ``left^T right`` to ``c``, or overwrite it if ``fresh``; if ``lower``, only its lower triangle."""
    for j in range(0, columns, 2 * width(c)):
        if columns - j > width(c):
            _wide(at(c, j), j if lower else 0, rows, left, at(right, j), stride, depth, fresh)
        else:
            _narrow(at(c, j), j if lower else 0, rows, left, at(right, j), stride, depth, fresh)
