"""Cholesky factorisation and triangular inversion, a block of rows at a time."""

import math

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.microkernel import ROWS, narrow_tile, wide_tile
from spdtorch.linalg.cpu.simd import Pointer, at, load, store, where, width
from spdtorch.linalg.cpu.transposing import load_square, store_square, transposed


@simd.routine
def read_lower(x: Pointer, n: int, r: Pointer, stride: int) -> None:
    """Set the upper triangle of ``r`` to ``-x^T``, as the routines below take it, from the lower triangle of ``x``."""
    for i in range(0, n, width(r)):
        for j in range(0, i + 1, width(r)):
            square = transposed(-load_square(x, i * n + j, n, n - i, n - j))
            store_square(r, j * stride + i, stride, n - j, width(r), square)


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


@simd.routine
def invert(r: Pointer, x: Pointer, n: int, stride: int) -> None:
    """Set the zeros ``x`` to the inverse of a lower triangular ``L``, by forward substitution. ``r`` is ``-L^T``."""
    lanes = width(r)
    for top in range(0, n, ROWS):
        for j in range(0, top, 2 * lanes):
            left, right = at(r, j * stride + top), at(x, j * stride + j)
            wide_tile(at(x, top * stride + j), stride, left, right, stride, lanes, top - j, False)
        for i in range(top, min(top + ROWS, n)):
            x[i * stride + i] = 1
            for j in range(0, i + 1, lanes):
                row = load(x, i * stride + j, 0)
                for k in range(top, i):
                    row += load(x, k * stride + j, 0) * r[k * stride + i]
                store(x, i * stride + j, 0, row / -r[i * stride + i])
