"""The eigensolver for small matrices. Each SIMD lane runs the scalar algorithm on one matrix.

A QL sweep waits on square roots, so it takes two registers of matrices at once, and its arrays have two registers an
entry. Every other step takes one, whose matrices then stay in the first-level cache.
"""

from typing import Any

import numpy as np

from spdtorch.linalg.cpu import implicit_ql, simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load, store, where, width
from spdtorch.linalg.cpu.transposing import into_lanes, out_of_lanes
from spdtorch.linalg.cpu.workspace import Array, aligned, fill, keep_alive, power_of_two


@simd.inlined
def _get(m: Pointer, entry: int) -> Any:
    return load(m, entry * width(m), 0)


@simd.inlined
def _set(m: Pointer, entry: int, value: Any) -> None:
    store(m, entry * width(m), 0, value)


@simd.routine
def _normalise(a: Pointer, n: int, skew_limit: float, scales: Pointer) -> None:
    """`workspace.read_symmetric`, in place, in the lower triangle. Its results go to ``scales``."""
    largest = skew = total = simd.zeros_like(_get(a, 0))
    for i in range(n):
        for j in range(i + 1):
            lower, upper = _get(a, i * n + j), _get(a, j * n + i)
            middle, gap = lower * 0.5 + upper * 0.5, abs(lower - upper)
            _set(a, i * n + j, middle)
            largest, skew = where(abs(middle) > largest, abs(middle), largest), where(gap > skew, gap, skew)
            total += middle - middle  # NaN unless it is finite
    _set(scales, 0, largest)
    for lane in range(width(a)):
        scales[lane] = power_of_two(scales[lane], a)
    scale = where(skew > largest * skew_limit, np.nan, _get(scales, 0) + total)
    _set(scales, 0, scale)
    inverse = 1 / scale
    for i in range(n):
        for j in range(i + 1):
            _set(a, i * n + j, where(scale > 0, _get(a, i * n + j) * inverse, 0))


@simd.routine
def _tridiagonalise(a: Pointer, n: int, d: Pointer, e: Pointer, w: Pointer) -> None:
    """`householder.tridiagonalise`. Row ``k`` of ``a`` keeps reflector ``k``, with its ``tau`` on the diagonal."""
    zero = simd.zeros_like(_get(a, 0))
    for k in range(n - 1, 0, -1):
        v, rest = at(a, k * n * width(a)), zero
        for j in range(k - 1):
            rest += _get(v, j) * _get(v, j)
        last, needed = _get(v, k - 1), rest > simd.epsilon(a) ** 4
        norm = simd.copysign(simd.sqrt(rest + last * last), last)
        tau = where(needed, 1 / (norm * (last + norm)), 0)
        _set(d, 2 * k, _get(v, k))
        _set(e, 2 * (k - 1), where(needed, -norm, last))
        _set(v, k - 1, last + norm)
        _set(v, k, tau)
        for i in range(k):  # w = A v
            vi = _get(v, i)
            total = _get(a, i * n + i) * vi
            for j in range(i):
                total += _get(a, i * n + j) * _get(v, j)
                _set(w, j, _get(w, j) + _get(a, i * n + j) * vi)
            _set(w, i, total)
        dot = zero
        for i in range(k):
            dot += _get(w, i) * _get(v, i)
        dot *= tau * 0.5
        for i in range(k):  # A -= v w^T + w v^T
            vi = _get(v, i)
            wi = (_get(w, i) - dot * vi) * tau
            _set(w, i, wi)
            for j in range(i + 1):
                _set(a, i * n + j, _get(a, i * n + j) - vi * _get(w, j) - wi * _get(v, j))
    _set(d, 0, _get(a, 0))
    _set(e, 2 * (n - 1), zero)


@simd.routine
def _accumulate(a: Pointer, n: int) -> None:
    """Replace the reflectors by ``Q^T``. Reflector ``k`` acts on the rows before it, and is then no longer needed."""
    zero = simd.zeros_like(_get(a, 0))
    for k in range(n):
        for i in range(k):
            dot = zero
            for j in range(k):
                dot += _get(a, i * n + j) * _get(a, k * n + j)
            dot *= _get(a, k * n + k)
            for j in range(k):
                _set(a, i * n + j, _get(a, i * n + j) - dot * _get(a, k * n + j))
        for j in range(n):
            _set(a, k * n + j, zero + (1.0 if j == k else 0.0))


@simd.inlined
def _rotation(givens: Pointer, i: int, top: Any, bottom: Any) -> tuple[Any, Any]:
    """Return the cosine and sine that mix rows ``i`` and ``i + 1``: those of the identity outside a lane's block."""
    active = (top <= i) & (bottom > i)
    return where(active, _get(givens, 4 * i), 1), where(active, _get(givens, 4 * i + 2), 0)


@simd.routine
def _rotate(z: Pointer, n: int, first: int, givens: Pointer, span: Pointer) -> None:
    """Apply a sweep's rotations to the rows of ``z``."""
    top, bottom, last = _get(span, 0), _get(span, 2), int(simd.largest_lane(_get(span, 2)))
    for i in range(last - 1, first - 1, -2):  # two rotations a pass, which share a row
        c, s = _rotation(givens, i, top, bottom)
        next_c, next_s = _rotation(givens, i - 1, top, bottom)
        above = -n if i > first else 0  # without a second rotation, the identity is applied to this row
        for j in range(i * n, (i + 1) * n):
            row, below = _get(z, j), _get(z, j + n)
            _set(z, j + n, simd.fma(s, row, c * below))
            row, upper = simd.fma(-s, below, c * row), _get(z, j + above)
            _set(z, j + above, simd.fma(-next_s, row, next_c * upper))
            _set(z, j, simd.fma(next_s, upper, next_c * row))


def small_decompose(x: Array, w: Array, v: Array, skew_limit: float) -> None:
    """`spectral_kernels.decompose` for small matrices."""
    n, lanes = x.shape[1], width(address(x))
    memory = np.zeros((n * n + 4 * n + 8) * 2 * lanes, x.dtype)
    matrices = aligned(memory)
    d = at(matrices, (n * n + 1) * 2 * lanes)  # a sweep touches the entry before the first
    e, givens = at(d, (n + 1) * 2 * lanes), at(d, (2 * n + 3) * 2 * lanes)
    span, scales = at(givens, 4 * n * lanes), at(givens, (4 * n + 4) * lanes)
    for start in range(0, len(x), 2 * lanes):
        used = min(2 * lanes, len(x) - start)
        fill(e, 2 * n * lanes, 0.0)  # spare lanes must need no sweeps
        for lane in range(0, used, lanes):
            a, group = at(matrices, lane * n * n), min(lanes, used - lane)
            if group < lanes:
                fill(a, n * n * lanes, 0.0)
            into_lanes(at(address(x), (start + lane) * n * n), n * n, group, a, lanes)
            _normalise(a, n, skew_limit, at(scales, lane))
            _tridiagonalise(a, n, at(d, lane), at(e, lane), givens)
            if v.size:
                _accumulate(a, n)
        first = 0
        for _ in range(40 * n):
            first = implicit_ql.sweep(d, e, n, first, givens, span)
            if first == n:
                break
            if v.size:
                for lane in range(0, used, lanes):
                    _rotate(at(matrices, lane * n * n), n, first, at(givens, lane), at(span, lane))
        scale = simd.load_pair(scales, 0, 0) * (1.0 if first == n else np.nan)
        for i in range(0, 2 * n * lanes, 2 * lanes):
            store(d, i, 0, simd.load_pair(d, i, 0) * scale)
        out_of_lanes(d, 2 * lanes, n, used, at(address(w), start * n))
        if v.size:
            for lane in range(0, used, lanes):
                result = at(address(v), (start + lane) * n * n)
                out_of_lanes(at(matrices, lane * n * n), lanes, n * n, min(lanes, used - lane), result)
    keep_alive(memory)
