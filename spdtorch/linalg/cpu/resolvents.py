"""A function of a positive definite tridiagonal matrix as a sum of shifted inverses, each O(n^2)."""

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.quadrature import MAX_POLES
from spdtorch.linalg.cpu.simd import Pointer, at, load, load_pair, load_rows, store, where, width
from spdtorch.linalg.cpu.workspace import mirror_blocks


@simd.routine
def bounds(d: Pointer, e: Pointer, n: int, work: Pointer) -> tuple[float, float]:
    """Return bounds on the eigenvalues. The lower is NaN unless the matrix is positive definite and not diagonal.

    With its off-diagonals made negative, the matrix keeps its spectrum and has a positive inverse, whose
    largest row sum one solve gives.
    """
    high = coupling = above = carried = 0.0
    pivot = 1.0
    for i in range(n):
        below = abs(e[i]) if i < n - 1 else 0.0
        high, coupling = max(high, d[i] + above + below), max(coupling, below)
        ratio = above / pivot
        pivot, carried = d[i] - ratio * above, 1 + ratio * carried
        if not pivot > 0:
            return np.nan, np.nan
        work[2 * i], work[2 * i + 1] = carried / pivot, below / pivot
        above = below
    largest = solved = 0.0
    for i in range(n - 1, -1, -1):
        solved = work[2 * i] + work[2 * i + 1] * solved
        largest = max(largest, solved)
    return 1 / largest if coupling > 0 else np.nan, high


@simd.routine
def rational(
    d: Pointer, e: Pointer, n: int, poles: int, constant: float, f: Pointer, stride: int, work: Pointer
) -> None:
    """Set ``f`` to ``constant + sum(weight (T + shift)^-1)``. ``work`` starts with the shifts and the weights.

    Below the diagonal, each row of a tridiagonal matrix's inverse is a multiple of the row above.
    """
    lanes, flush = width(d), simd.epsilon(d) ** 3  # decayed entries must not turn subnormal, which is slow
    size = MAX_POLES
    factors = at(work, 2 * size)
    diagonals = at(factors, n * size)
    state = at(diagonals, n * size)
    for q in range(0, poles, 2 * lanes):
        shift, weight = load_pair(work, q, 0), load_pair(work, size + q, 0)
        pivot = shift + d[n - 1]
        for i in range(n - 1, -1, -1):
            off = e[i - 1] if i else 0.0
            inverse = 1 / pivot
            store(factors, i * size + q, 0, inverse * -off)
            store(diagonals, i * size + q, 0, inverse * weight)
            pivot = shift + d[i - 1 if i else 0] - inverse * (off * off)
        diagonal = simd.zeros_like(shift)
        for i in range(n):
            factor = load_pair(factors, i * size + q, 0)
            diagonal = load_pair(diagonals, i * size + q, 0) + factor * factor * diagonal
            store(diagonals, i * size + q, 0, diagonal)

    for j in range(0, n, lanes):
        nothing = simd.zeros_like(load_rows(state, 0, 0))
        for q in range(0, poles, 4):
            store(state, q * lanes, lanes, nothing)
        for i in range(j, n):
            on_diagonal, total = simd.iota(d, j, 1) == i, nothing
            for q in range(0, poles, 4):
                rows = load_rows(state, q * lanes, lanes) * simd.splat_rows(factors, i * size + q, 1)
                if i < j + lanes:
                    rows = where(on_diagonal, simd.splat_rows(diagonals, i * size + q, 1), rows)
                rows = where(abs(rows) > flush, rows, 0)
                store(state, q * lanes, lanes, rows)
                total += rows
            start = where(on_diagonal, constant, simd.zeros_like(load(d, 0, 0)))
            store(f, i * stride + j, 0, simd.sum_registers(start, total))
    mirror_blocks(f, n, stride)
