"""The exponential of a tridiagonal matrix as a Chebyshev series, whose terms stay banded."""

import math

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, at, load, store, where, width
from spdtorch.linalg.cpu.workspace import fill, mirror_blocks

MAX_RADIUS = 64.0  # half the spectrum's width, beyond which an eigendecomposition is quicker
MAX_TERMS = 96


@simd.routine
def bounds(d: Pointer, e: Pointer, n: int) -> tuple[float, float]:
    """Return bounds on the eigenvalues; NaN if T is block diagonal, where QL is accurate block by block.

    The series is accurate relative to exp(high), so Gershgorin's ``high`` is tightened by bisection.
    """
    low, high = np.inf, -np.inf
    for i in range(n):
        above, below = abs(e[i - 1]) if i else 0.0, abs(e[i]) if i < n - 1 else 0.0
        if i and above == 0:
            return np.nan, np.nan
        low, high = min(low, d[i] - above - below), max(high, d[i] + above + below)
    gap = high - low
    for _ in range(3):
        gap /= width(d)
        trials = high - simd.iota(d, 1, 1) * gap
        pivots = trials - d[0]
        definite = pivots > 0
        for i in range(1, n):
            pivots = trials - d[i] - e[i - 1] * e[i - 1] / pivots
            definite = definite & (pivots > 0)
        high -= gap * simd.first_lanes(simd.sum_lanes(where(definite, 1, 0)))[0]
    return low, high


@simd.routine
def exponential(
    d: Pointer, e: Pointer, n: int, radius: float, f: Pointer, stride: int, work: Pointer
) -> float:
    """Set ``f`` to a multiple of ``exp(radius (T - I))``, for a spectrum in [-1, 1], and return that multiple.

    Clenshaw's recurrence sums the series, while Miller's backward recurrence gives its Bessel coefficients.
    Band ``b`` holds the entry ``(i, i - b)`` at ``i``. ``e[-1]`` and ``e[n - 1]`` are zero.
    """
    lanes, digits = width(d), -math.log(simd.epsilon(d))
    terms = min(int(math.sqrt(2 * digits * radius) + digits / 3) + 2, MAX_TERMS - 2)
    size = (min(terms, n) + 2) * stride
    fill(work, 2 * size + lanes, 0.0)
    newer, older = at(work, lanes), at(work, size + lanes)
    coefficient, following, total = 1.0, 0.0, 0.0
    for k in range(terms, -1, -1):
        twice = 2.0 if k else 1.0
        for band in range(min(terms - k, n - 1) + 1):
            row = band * stride
            above = row - stride - 1 if band else stride
            for i in range(0, n, lanes):
                product = load(e, i - 1, 0) * load(newer, above + i, 0)
                product += load(d, i, 0) * load(newer, row + i, 0)
                product += load(e, i, 0) * load(newer, row + stride + i + 1, 0)
                term = product * twice - load(older, row + i, 0) + (0.0 if band else twice * coefficient)
                store(older, row + i, 0, term)
        newer, older = older, newer
        total += twice * coefficient
        coefficient, following = following + 2 * k / radius * coefficient, coefficient
        if k and coefficient > 1e8:  # the recurrence grows quickly for a narrow spectrum
            for i in range(0, 2 * size + lanes, lanes):
                store(work, i, 0, load(work, i, 0) * (1 / coefficient))
            coefficient, following, total = 1.0, following / coefficient, total / coefficient
    for i in range(n):
        fill(at(f, i * stride), i, 0.0)
        for band in range(min(terms, i) + 1):
            f[i * stride + i - band] = newer[band * stride + i]
    mirror_blocks(f, n, stride)
    return total
