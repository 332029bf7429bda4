"""Kernels for products of matrices that stay in the first-level cache. Each fills an array that it is given."""

from typing import Any

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load_first, splat_rows, store_first, width
from spdtorch.linalg.cpu.transposing import mirror, transpose
from spdtorch.linalg.cpu.workspace import Array, keep_alive


@simd.inlined
def _four_rows(a: Pointer, down: int, across: int, b: Pointer, step: int, columns: int, depth: int) -> Any:
    """Return up to two registers' width of four rows of ``a @ b``."""
    left = right = simd.zeros_like(splat_rows(a, 0, 0))
    if columns > width(a):
        for k in range(depth):
            factors = splat_rows(a, k * across, down)
            left += factors * simd.load(b, k * step, 0)
            right += factors * load_first(b, k * step + width(a), columns - width(a))
    else:
        for k in range(depth):
            left += splat_rows(a, k * across, down) * load_first(b, k * step, columns)
    return left, right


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
    for i in range(0, m if m >= 4 else 0, 4):
        top = min(i, m - 4)  # the last four rows may overlap earlier ones
        end = top + 4 if symmetric else n
        for j in range(0, end, 2 * lanes):
            left, right = _four_rows(at(a, top * down), down, across, at(b, j), step, end - j, depth)
            store_first(c, top * n + j, n, end - j, left)
            if end - j > lanes:
                store_first(c, top * n + j + lanes, n, end - j - lanes, right)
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


@simd.inlined
def _steps(x: Array) -> tuple[int, int, int]:
    """Return the strides in numbers. A single matrix serves for a whole batch."""
    return x.strides[0] // x.itemsize * (len(x) > 1), x.strides[1] // x.itemsize, x.strides[2] // x.itemsize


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
    (a0, a1, a2), (b0, b1, b2) = _steps(a), _steps(b)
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
                    store_first(
                        weighted, k * n + j, 0, n - j, load_first(y, k * down + j, n - j) * weights[index, k]
                    )
            y, down = weighted, n
        if tiny:
            _three_by_three(x, a1, a2, y, down, across, z, symmetric)
        else:
            _product(x, a1, a2, y, down, z, m, depth, n, symmetric)
    keep_alive(memory)


def small_congruence(x: Array, w: Array, c: Array) -> None:
    """Set ``c`` to ``w @ x @ w.T``, exactly symmetric, with no intermediate batch."""
    m, n = w.shape[1], w.shape[2]
    (x0, x1, x2), (w0, w1, w2) = _steps(x), _steps(w)
    memory = np.empty(2 * m * n + 1, c.dtype)
    transposed, half = address(memory), at(address(memory), m * n)
    for index in range(len(c)):
        a, b, result = at(address(x), index * x0), at(address(w), index * w0), at(address(c), index * m * m)
        if m == n == 3:
            _three_by_three(a, x1, x2, b, w2, w1, half, False)
            _three_by_three(b, w1, w2, half, 3, 1, result, True)
            continue
        if index == 0 or w0:
            _copy_rows(b, w2, w1, n, m, transposed)
        _product(a, x1, x2, transposed, m, half, n, n, m, False)
        _product(b, w1, w2, half, m, result, m, n, m, True)
    keep_alive(memory)
