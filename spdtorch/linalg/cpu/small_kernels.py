"""Kernels for matrices too small to fill a register. Each SIMD lane runs the scalar algorithm on one matrix."""

import math
from typing import Any

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.chebyshev import MAX_RADIUS
from spdtorch.linalg.cpu.simd import Pointer, address, at, load_pair, store, where, width
from spdtorch.linalg.cpu.transposing import out_of_lanes
from spdtorch.linalg.cpu.workspace import Array, aligned, keep_alive


@simd.inlined
def _entry(a: Pointer, b: Pointer, n: int, i: int, j: int) -> Any:
    """Entry ``(i, j)`` of the product of symmetric matrices."""
    lanes = 2 * width(a)
    total = simd.zeros_like(load_pair(a, 0, 0))
    for k in range(n):
        total += load_pair(a, (i * n + k) * lanes, 0) * load_pair(b, (j * n + k) * lanes, 0)
    return total


def small_exponential(x: Array, y: Array, bounds: Array, skew_limit: float) -> bool:
    """`spectral_kernels.tridiagonal_function` for exp, by scaling and squaring with a Taylor series."""
    n, lanes, complete = x.shape[1], 2 * width(address(x)), True
    size = n * n * lanes
    memory = np.zeros(3 * size + 2 * lanes, x.dtype)
    a = aligned(memory)
    power, spare, scales = at(a, size), at(a, 2 * size), at(a, 3 * size)
    degree = 14 if simd.epsilon(a) < 1e-10 else 8  # for a norm up to a half
    for start in range(0, len(x), lanes):
        group, least = min(lanes, len(x) - start), 1.0
        for lane in range(group):
            norm = total = skew = largest = 0.0
            for i in range(n):
                row = 0.0
                for j in range(n):
                    here, mirrored = x[start + lane, i, j], x[start + lane, j, i]
                    a[(i * n + j) * lanes + lane] = 0.5 * here + 0.5 * mirrored
                    row, skew, largest = row + abs(here), max(skew, here - mirrored), max(largest, abs(here))
                norm, total = max(norm, row), total + row
            taken, scale = total < np.inf and norm <= MAX_RADIUS and not skew > skew_limit * largest, 1.0
            while taken and norm * scale > 0.5:
                scale *= 0.5
            scales[lane], least, complete = scale, min(least, scale), complete and taken
            bounds[start + lane, 0], bounds[start + lane, 1] = (-norm, norm) if taken else (np.nan, np.nan)
        scale_each = load_pair(scales, 0, 0)
        for i in range(n * n):
            store(power, i * lanes, 0, simd.zeros_like(scale_each) + (0.0 if i % (n + 1) else 1.0))
        for step in range(degree - round(math.log2(least))):
            factor, squaring = scale_each / max(degree - step, 1), step >= degree
            for i in range(n):
                for j in range(i + 1):
                    if squaring:
                        finished = load_pair(power, (i * n + j) * lanes, 0)
                        entry = where(scale_each < 1, _entry(power, power, n, i, j), finished)
                    else:
                        entry = _entry(a, power, n, i, j) * factor + (1.0 if i == j else 0.0)
                    store(spare, (i * n + j) * lanes, 0, entry)
                    store(spare, (j * n + i) * lanes, 0, entry)
            power, spare, scale_each = spare, power, scale_each * (2.0 if squaring else 1.0)
        out_of_lanes(power, lanes, n * n, group, at(address(y), start * n * n))
    keep_alive(memory)
    return complete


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
