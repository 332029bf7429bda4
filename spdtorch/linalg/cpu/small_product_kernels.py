"""Kernels for products of matrices that stay in cache, and so need no packing. Each fills an array that it is given."""

from typing import Any

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load_first, splat_rows, store_first, width
from spdtorch.linalg.cpu.transposing import mirror, transpose
from spdtorch.linalg.cpu.workspace import Array, aligned, keep_alive, steps, symmetrise

_WIDEST = simd.REGISTER_BYTES // 16  # registers in a row of a tile, whose four rows then fill half of them


def _tile(registers: int) -> Any:
    load_row = simd.first_loader(registers)

    @simd.inlined
    def tile(
        a: Pointer,
        down: int,
        across: int,
        b: Pointer,
        step: int,
        c: Pointer,
        n: int,
        depth: int,
        columns: int,
    ) -> None:
        """Set four rows of ``c`` to those of ``a @ b``, in as many of the ``columns`` as the registers hold."""
        sums = splat_rows(a, 0, down) * load_row(b, 0, columns)
        for k in range(1, depth):
            sums += splat_rows(a, k * across, down) * load_row(b, k * step, columns)
        store_first(c, 0, n, columns, sums)

    return tile


_tile_1, _tile_2, _tile_3, _tile_4 = map(_tile, (1, 2, 3, 4))


@simd.routine
def _product(
    a: Pointer,
    down: int,
    across: int,
    b: Pointer,
    step: int,
    c: Pointer,
    m: int,
    depth: int,
    n: int,
    symmetric: bool,
) -> None:
    """Set the contiguous ``c`` to ``a @ b``. Strides are ``(down, across)`` in a, and ``(step, 1)`` in b."""
    lanes = width(a)
    if m < 4:
        for i in range(m):
            for j in range(0, n, lanes):
                row = simd.zeros_like(simd.splat(a, 0, 0))
                for k in range(depth):
                    row += simd.splat(a, i * down + k * across, 0) * load_first(b, k * step + j, n - j)
                store_first(c, i * n + j, 0, n - j, row)
        if symmetric:
            mirror(c, m, n)
        return
    for i in range(0, m, 4):
        top = min(i, m - 4)  # the last four rows may overlap earlier ones
        end = top + 4 if symmetric else n
        for j in range(0, end, _WIDEST * lanes):
            left, right, result = at(a, top * down), at(b, j), at(c, top * n + j)
            columns = min(end - j, _WIDEST * lanes)
            if columns > 3 * lanes:
                _tile_4(left, down, across, right, step, result, n, depth, columns)
            elif columns > 2 * lanes:
                _tile_3(left, down, across, right, step, result, n, depth, columns)
            elif columns > lanes:
                _tile_2(left, down, across, right, step, result, n, depth, columns)
            else:
                _tile_1(left, down, across, right, step, result, n, depth, columns)
    if symmetric:
        mirror(c, m, n)


@simd.inlined
def _three_by_three(
    a: Pointer, a1: int, a2: int, b: Pointer, b1: int, b2: int, c: Pointer, symmetric: bool
) -> None:
    """`_product` for the commonest size that is too small to fill a register. The compiler unrolls it."""
    for i in range(3):
        x, y, z = a[i * a1], a[i * a1 + a2], a[i * a1 + 2 * a2]
        for j in range(3):
            c[3 * i + j] = x * b[j * b2] + y * b[b1 + j * b2] + z * b[2 * b1 + j * b2]
    if symmetric:
        c[1], c[2], c[5] = c[3], c[6], c[7]


@simd.routine
def _copy_rows(b: Pointer, down: int, across: int, rows: int, columns: int, c: Pointer) -> None:
    """Make a matrix with these strides contiguous."""
    if down == 1:
        transpose(b, across, columns, rows, c, columns)
        return
    for i in range(rows):
        for j in range(columns):
            c[i * columns + j] = b[i * down + j * across]


def small_multiply(a: Array, b: Array, weights: Array, c: Array, symmetric: bool) -> None:
    """`product_kernels.multiply` without packing."""
    m, depth, n = a.shape[1], a.shape[2], b.shape[2]
    (a0, a1, a2), (b0, b1, b2) = steps(a), steps(b)
    tiny = m == depth == n == 3
    memory = np.empty(2 * depth * n + 1, c.dtype)
    copy, weighted = address(memory), at(address(memory), depth * n)
    for index in range(len(c)):
        x, y, z = at(address(a), index * a0), at(address(b), index * b0), at(address(c), index * m * n)
        down, across = b1, b2
        if b2 != 1 and (weights.size or not tiny):  # rows of b must be contiguous
            if index == 0 or b0:
                _copy_rows(y, b1, b2, depth, n, copy)
            y, down, across = copy, n, 1
        if weights.size:
            for k in range(depth):
                for j in range(0, n, width(y)):
                    row = load_first(y, k * down + j, n - j) * weights[index, k]
                    store_first(weighted, k * n + j, 0, n - j, row)
            y, down = weighted, n
        if tiny:
            _three_by_three(x, a1, a2, y, down, across, z, symmetric)
        else:
            _product(x, a1, a2, y, down, z, m, depth, n, symmetric)
    keep_alive(memory)


@simd.inlined
def _congruence(
    x: Pointer,
    down: int,
    across: int,
    w: Pointer,
    transposed: Pointer,
    half: Pointer,
    c: Pointer,
    m: int,
    n: int,
) -> None:
    """Set ``c`` to ``w @ x @ w.T``, from contiguous copies of ``w`` ``(m, n)`` and its transpose."""
    if m == n == 3:
        _three_by_three(x, down, across, transposed, 3, 1, half, False)
        _three_by_three(w, 3, 1, half, 3, 1, c, True)
    else:
        _product(x, down, across, transposed, m, half, n, n, m, False)
        _product(w, n, 1, half, m, c, m, n, m, True)


def small_congruence(x: Array, w: Array, c: Array) -> None:
    """Set ``c`` to ``w @ x @ w.T``, exactly symmetric, with no intermediate batch."""
    m, n = w.shape[1], w.shape[2]
    (x0, x1, x2), (w0, w1, w2) = steps(x), steps(w)
    memory = np.empty(3 * m * n + width(address(c)), c.dtype)
    half = aligned(memory)
    rows, columns = at(half, m * n), at(half, 2 * m * n)
    for index in range(len(c)):
        matrix, result = at(address(x), index * x0), at(address(c), index * m * m)
        if index == 0 or w0:
            _copy_rows(at(address(w), index * w0), w1, w2, m, n, rows)
            _copy_rows(rows, 1, n, n, m, columns)
        _congruence(matrix, x1, x2, rows, columns, half, result, m, n)
    keep_alive(memory)


def small_differential(h: Array, v: Array, slopes: Array, c: Array) -> None:
    """`Backend.differential`, with no intermediate batch."""
    n, size = c.shape[1], c.shape[1] ** 2
    h0, v0, slopes0 = size * (len(h) > 1), size * (len(v) > 1), size * (len(slopes) > 1)
    memory = np.empty(4 * size + width(address(c)), c.dtype)
    half = aligned(memory)
    transposed, direction, rotated = at(half, size), at(half, 2 * size), at(half, 3 * size)
    for index in range(len(c)):
        vectors, factors = at(address(v), index * v0), at(address(slopes), index * slopes0)
        if index == 0 or v0:
            transpose(vectors, n, n, n, transposed, n)
        if index == 0 or h0:
            symmetrise(at(address(h), index * h0), n, direction, n)
            mirror(direction, n, n)
        _congruence(direction, n, 1, vectors, transposed, half, rotated, n, n)
        for i in range(0, size, width(half)):
            scaled = load_first(rotated, i, size - i) * load_first(factors, i, size - i)
            store_first(rotated, i, 0, size - i, scaled)
        _congruence(rotated, n, 1, transposed, vectors, half, at(address(c), index * size), n, n)
    keep_alive(memory)
