"""Cholesky factorisation, a block of rows at a time."""

import math

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.microkernel import ROWS, narrow_tile, wide_tile
from spdtorch.linalg.cpu.simd import Pointer, at, load, store, where, width


@simd.routine
def factorise(r: Pointer, n: int, stride: int) -> bool:
    """Replace the upper triangle of ``-A`` by ``R``, where ``A = R^T R``, and say whether that worked."""
    lanes = width(r)
    for top in range(0, n, ROWS):
        start = top & -lanes
        for j in range(start, n if top else 0, 2 * lanes):
            if n - j > lanes:
                wide_tile(at(r, top * stride + j), stride, at(r, top), at(r, j), stride, lanes, top, False)
            else:
                narrow_tile(at(r, top * stride + j), stride, at(r, top), at(r, j), stride, 0, top, False)
        for i in range(top, min(top + ROWS, n)):
            pivot = -r[i * stride + i]
            for k in range(top, i):
                pivot -= r[k * stride + i] * r[k * stride + i]
            if not 0 < pivot < math.inf:
                return False
            scale = -1 / math.sqrt(pivot)
            for j in range(start, n, lanes):
                row = load(r, i * stride + j, 0)
                for k in range(top, i):
                    row += load(r, k * stride + j, 0) * r[k * stride + i]
                store(r, i * stride + j, 0, where(simd.iota(r, j, 1) < i, 0, row * scale))
    return True
