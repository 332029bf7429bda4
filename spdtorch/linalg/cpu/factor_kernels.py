"""Kernels for factors of small matrices. Each SIMD lane runs the scalar algorithm on one matrix."""

import math
from typing import Any

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load, load_pair, store, where, width
from spdtorch.linalg.cpu.transposing import into_lanes, out_of_lanes
from spdtorch.linalg.cpu.workspace import Array, aligned, fill, keep_alive


@simd.inlined
def _minus_products(total: Any, m: Pointer, first: int, second: int, count: int) -> Any:
    """Subtract the inner product of two runs of ``count`` entries."""
    for k in range(count):
        total -= load(m, (first + k) * width(m), 0) * load(m, (second + k) * width(m), 0)
    return total


@simd.routine
def _factorise(m: Pointer, n: int, shrink: float, limit: float) -> tuple[Any, Any, Any]:
    """Factorise in place, with the diagonal times ``shrink``.

    Return where that worked, where the matrix was symmetric too, and where its pivots were clear too: 1, or else 0.
    """
    lanes, zero = width(m), simd.zeros_like(load(m, 0, 0))
    skew, largest, clear, worked = zero, zero, zero + 1, zero + 1
    for j in range(n):
        diagonal = load(m, (j * n + j) * lanes, 0)
        pivot = _minus_products(diagonal * shrink, m, j * n, j * n, j)
        root = simd.sqrt(where((pivot > 0) & (pivot < np.inf), pivot, np.nan))
        store(m, (j * n + j) * lanes, 0, root)
        largest = where(diagonal > largest, diagonal, largest)
        clear, worked = where(pivot > diagonal * limit, clear, 0), where(root > 0, worked, 0)
        for i in range(j + 1, n):
            lower, upper = load(m, (i * n + j) * lanes, 0), load(m, (j * n + i) * lanes, 0)
            skew = where(abs(lower - upper) > skew, abs(lower - upper), skew)
            entry = _minus_products(lower * 0.5 + upper * 0.5, m, i * n, j * n, j)
            store(m, (i * n + j) * lanes, 0, entry / root)
            store(m, (j * n + i) * lanes, 0, zero)
    symmetric = where(skew <= largest * limit, worked, 0)
    return worked, symmetric, symmetric * clear


def small_cholesky(x: Array, factor: Array, valid: Array, limit: float, margin: float) -> bool:
    """`product_kernels.cholesky` for small matrices."""
    n, lanes = x.shape[1], width(address(x))
    memory = np.zeros((n * n + 3) * lanes, x.dtype)
    m = aligned(memory)
    verdicts, successes = at(m, n * n * lanes), at(m, (n * n + 1) * lanes)
    for start in range(0, len(x), lanes):
        group, matrices = min(lanes, len(x) - start), at(address(x), start * n * n)
        into_lanes(matrices, n * n, group, m, lanes)
        worked, symmetric, clear = _factorise(m, n, 1.0, limit)
        out_of_lanes(m, lanes, n * n, group, at(address(factor), start * n * n))
        if simd.largest_lane(where(simd.iota(m, 0, 1) < group, symmetric - clear, 0)):
            into_lanes(matrices, n * n, group, m, lanes)
            clear += symmetric * _factorise(m, n, 1 - margin, limit)[0]
        store(verdicts, 0, 0, clear)
        store(successes, 0, 0, worked)
        for lane in range(group):
            valid[start + lane] = verdicts[lane] > 0
            if not successes[lane]:
                fill(at(address(factor), (start + lane) * n * n), n * n, np.nan)
    keep_alive(memory)
    return bool(valid.all())


def small_inverse(factor: Array, result: Array) -> None:
    """Invert the lower triangles of ``factor``, by forward substitution."""
    n, lanes = factor.shape[1], width(address(factor))
    memory = np.zeros((n * n + 2) * lanes, factor.dtype)
    m = aligned(memory)
    for start in range(0, len(factor), lanes):
        group = min(lanes, len(factor) - start)
        into_lanes(at(address(factor), start * n * n), n * n, group, m, lanes)
        zero = simd.zeros_like(load(m, 0, 0))
        for i in range(n):  # the inverse's transpose grows in the upper triangle
            pivot = load(m, (i * n + i) * lanes, 0)
            for j in range(i):
                entry = _minus_products(zero, m, i * n + j, j * n + j, i - j)
                store(m, (j * n + i) * lanes, 0, entry / pivot)
            store(m, (i * n + i) * lanes, 0, 1 / pivot)
        for i in range(n):
            for j in range(i):
                store(m, (i * n + j) * lanes, 0, load(m, (j * n + i) * lanes, 0))
                store(m, (j * n + i) * lanes, 0, zero)
        out_of_lanes(m, lanes, n * n, group, at(address(result), start * n * n))
    keep_alive(memory)


def small_log_determinants(a: Array, rows: Array, b: Array, columns: Array, results: Array) -> None:
    """`product_kernels.log_determinants`, by Gaussian elimination."""
    n, lanes = a.shape[1], 2 * width(address(a))
    memory = np.zeros((n * n + 3) * lanes, a.dtype)
    m = aligned(memory)
    first, errors = at(m, n * n * lanes), at(m, (n * n + 1) * lanes)
    for start in range(0, len(rows), lanes):
        group = min(lanes, len(rows) - start)
        for lane in range(group):
            x, y = at(address(a), rows[start + lane] * n * n), at(address(b), columns[start + lane] * n * n)
            for i in range(n):
                for j in range(i * n, i * n + i + 1):
                    m[j * lanes + lane] = x[j] + y[j]
        # Pivots are multiplied as fractions of the first, which keeps the product in range in any units.
        corner = load_pair(m, 0, 0)
        unit, product, error = 1 / corner, simd.zeros_like(corner) + 1, simd.zeros_like(corner)
        for i in range(n):
            diagonal = pivot = load_pair(m, (i * n + i) * lanes, 0)
            for j in range(i):
                entry = load_pair(m, (i * n + j) * lanes, 0)
                for k in range(j):
                    entry -= load_pair(m, (i * n + k) * lanes, 0) * load_pair(m, (k * n + j) * lanes, 0)
                multiplier = entry * load_pair(m, (j * n + j) * lanes, 0)
                store(m, (i * n + j) * lanes, 0, entry)
                store(m, (j * n + i) * lanes, 0, multiplier)
                pivot -= entry * multiplier
            inverse = where(pivot > 0, 1 / pivot, np.nan)
            store(m, (i * n + i) * lanes, 0, inverse)
            product, error = product * (pivot * unit), error + diagonal * inverse
        store(first, 0, 0, product)
        store(errors, 0, 0, where((product > 1e-290) & (product < 1e290), error, np.nan))
        store(m, 0, 0, corner)
        for lane in range(group):
            results[start + lane, 0] = math.log(first[lane]) + n * math.log(m[lane])
            results[start + lane, 1] = errors[lane]
    keep_alive(memory)
