"""The kernels that Python calls. Each loops over a batch and writes into arrays that it is given."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdtorch.linalg.cpu import chebyshev, householder, layout, resolvents, rotations
from spdtorch.linalg.cpu.multiply import DEPTH, add_product
from spdtorch.linalg.cpu.poles import MOST_POLES
from spdtorch.linalg.cpu.tiles import (
    REGISTER_BYTES,
    Pointer,
    address,
    at,
    load,
    load_first,
    routine,
    store,
    width,
)

Array = NDArray[Any]
_RECORDED = 32  # sweeps recorded before they are applied to the eigenvectors


@routine
def _padded(n: int, like: Pointer) -> tuple[int, int]:
    """Return rows for whole tiles, and a stride with an odd count of registers, which spreads over cache sets."""
    pair = 2 * width(like)
    return (n + 7) & -8, ((n + pair - 1) & -pair) + width(like)


@routine
def _aligned(memory: Array) -> Pointer:
    return at(address(memory), (-np.int64(memory.ctypes.data) & REGISTER_BYTES - 1) // memory.itemsize)


@routine
def _keep(memory: Array) -> None:
    """Use the workspace once more: Numba frees an array after its last use, whatever points into it."""
    memory[0] = 0


def decompose(x: Array, w: Array, v: Array, skew_limit: float) -> None:
    """Find eigenvalues ``w``, NaN for a malformed matrix, and eigenvectors in the rows of ``v`` unless it is empty."""
    count, n, vectors = len(x), x.shape[1], v.size > 0
    lanes, (rows, stride) = 2 * width(address(x)), _padded(n, address(x))
    size, record, kept = rows * stride, 2 * (n + 1) * lanes, _RECORDED if vectors else 1
    bases = min(count, lanes) * size if vectors else 0
    memory = np.zeros(
        2 * size + 4 * stride + bases + (kept + 1) * (record + 2 * lanes) + 2 * n * kept + 4 * lanes, x.dtype
    )
    a = _aligned(memory)
    reflectors, tau, work = at(a, size), at(a, 2 * size), at(a, 2 * size + stride)
    z = at(work, 3 * stride)
    d, e = at(z, bases + lanes), at(z, bases + (n + 2) * lanes)  # a sweep touches the row before the first
    turns, spans = at(z, bases + record + 2 * lanes), at(z, bases + (kept + 1) * record + 2 * lanes)
    scales = at(spans, 2 * kept * lanes)
    own = at(scales, lanes)
    for start in range(0, count, lanes):
        group = min(lanes, count - start)
        layout.clear(e, n * lanes)
        for lane in range(group):
            scales[lane] = layout.read_symmetric(
                at(address(x), (start + lane) * n * n), n, a, stride, skew_limit
            )
            householder.tridiagonalise(a, n, stride, reflectors, tau, at(d, lane), at(e, lane), lanes, work)
            if vectors:
                householder.accumulate(reflectors, tau, n, stride, at(z, lane * size))
        first = sweeps = 0
        for _ in range(40 * n):
            first = rotations.sweep(d, e, n, first, at(turns, sweeps * record), at(spans, 2 * sweeps * lanes))
            if vectors:
                sweeps += first < n
                if sweeps == kept or first == n:
                    for lane in range(group):
                        rotations.rotate(
                            at(z, lane * size), n, stride, at(turns, lane), at(spans, lane), sweeps, own
                        )
                    sweeps = 0
            if first == n:
                break
        for lane in range(group):
            for i in range(n):
                w[start + lane, i] = d[i * lanes + lane] * (scales[lane] if first == n else np.nan)
            if vectors:
                layout.write(
                    at(z, lane * size), stride, n, n, 1.0, at(address(v), (start + lane) * n * n), False
                )
    _keep(memory)


@routine
def _by_poles(
    d: Pointer,
    e: Pointer,
    n: int,
    scale: float,
    rules: Array,
    power: float,
    f: Pointer,
    stride: int,
    work: Pointer,
) -> tuple[float, float, float]:
    """Set ``f`` to a function of ``scale * T``, up to a factor. Return that factor and bounds on T's spectrum."""
    low, high = resolvents.bounds(d, e, n, work)
    if not high / low < 4.0 ** len(rules):
        return np.nan, np.nan, np.nan
    level, centre = min(int(math.log(high / low) / math.log(4)), len(rules) - 1), math.sqrt(low * high)
    for q in range(2 * MOST_POLES):
        work[q] = rules[level, 2 + q] * centre
    constant = rules[level, 1] + (math.log(centre * scale) if power == 0 else 0.0)
    resolvents.rational(d, e, n, int(rules[level, 0]), constant, f, stride, work)
    return (centre * scale) ** power, low, high


@routine
def _by_series(
    d: Pointer, e: Pointer, n: int, scale: float, f: Pointer, stride: int, work: Pointer
) -> tuple[float, float, float]:
    """The same for exp."""
    low, high = chebyshev.bounds(d, e, n)
    half = max(high - low, 1 / scale) / 2
    if not half * scale < chebyshev.WIDEST or not abs(high * scale) < 40:
        return np.nan, np.nan, np.nan
    for i in range(n):
        d[i], e[i] = (d[i] - (high - half)) / half, e[i] / half
    return math.exp(high * scale) / chebyshev.exponential(d, e, n, half * scale, f, stride, work), low, high


def resolve(x: Array, y: Array, ends: Array, rules: Array, power: float, skew_limit: float) -> None:
    """Set ``y`` to the function that ``rules`` approximate, or without any to exp, and ``ends`` to spectral bounds.

    The bounds are NaN, and ``y`` is untouched, for a matrix that needs its eigenvalues instead.
    """
    n, (rows, stride) = x.shape[1], _padded(x.shape[1], address(x))
    size = rows * stride
    extra = (
        MOST_POLES * (2 * n + 2 + width(address(x)))
        if len(rules)
        else 2 * (chebyshev.MOST_TERMS + 1) * stride
    )
    memory = np.zeros(2 * size + 7 * stride + extra, x.dtype)
    a = _aligned(memory)
    reflectors, tau, work = at(a, size), at(a, 2 * size), at(a, 2 * size + stride)
    d, e, spare = at(work, 3 * stride), at(work, 4 * stride), at(work, 5 * stride)
    for index in range(len(x)):
        scale = layout.read_symmetric(at(address(x), index * n * n), n, a, stride, skew_limit)
        householder.tridiagonalise(a, n, stride, reflectors, tau, d, e, 1, work)
        if len(rules):
            factor, low, high = _by_poles(d, e, n, scale, rules, power, a, stride, spare)
        else:
            factor, low, high = _by_series(d, e, n, scale, a, stride, spare)
        ends[index, 0], ends[index, 1] = low * scale, high * scale
        if low == low:
            householder.transform_back(a, n, stride, reflectors, tau, work)
            layout.write(a, stride, n, n, factor, at(address(y), index * n * n), True)
    _keep(memory)


def multiply(a: Array, b: Array, weights: Array, c: Array, symmetric: bool) -> None:
    """Set ``c`` to ``a @ diag(weights) @ b``, or ``a @ b`` if there are no weights. Strides may be any."""
    m, total, n, item = a.shape[1], a.shape[2], b.shape[2], a.itemsize
    rows, stride = _padded(max(m, n), address(c))
    block = min(DEPTH, total) * stride
    memory = np.zeros((rows + 1) * stride + 2 * block, c.dtype)
    left = _aligned(memory)
    right, sums = at(left, block), at(left, 2 * block)
    a0, a1, a2 = a.strides[0] // item, a.strides[1] // item, a.strides[2] // item
    b0, b1, b2 = b.strides[0] // item, b.strides[1] // item, b.strides[2] // item
    same = a.ctypes.data == b.ctypes.data and (m, a0, a1, a2) == (n, b0, b2, b1)
    for index in range(len(c)):
        for k in range(0, total, DEPTH):
            depth = min(DEPTH, total - k)
            layout.read(at(address(b), index * b0 + k * b1), depth, n, b1, b2, right, stride)
            source = right if same else left
            if not same:
                layout.read(at(address(a), index * a0 + k * a2), depth, m, a2, a1, left, stride)
            if weights.size:
                for i in range(depth):
                    for j in range(i * stride, i * stride + m, width(left)):
                        store(left, j, 0, load(source, j, 0) * weights[index, k + i])
                source = left
            add_product(sums, m, n, source, right, stride, depth, k == 0, symmetric)
        layout.write(sums, stride, m, n, 1.0, at(address(c), index * m * n), symmetric)
    _keep(memory)


def covariance(x: Array, starts: Array, lengths: Array, c: Array) -> None:
    """Set each ``c`` to the covariance of a stretch of the rows of ``x``."""
    n, (rows, stride) = x.shape[1], _padded(x.shape[1], address(x))
    memory = np.zeros((rows + DEPTH + 3) * stride, x.dtype)
    mean = _aligned(memory)
    rest, block, sums = at(mean, stride), at(mean, 2 * stride), at(mean, (DEPTH + 2) * stride)
    lanes = width(mean)
    for index in range(len(c)):
        frames, total = at(address(x), starts[index] * n), lengths[index]
        layout.clear(mean, 2 * stride)
        for k in range(0, total, 16):
            for j in range(0, n, lanes):
                first, offsets = load_first(frames, j, n - j), load(mean, j, 0)
                for i in range(k, min(k + 16, total)):
                    offsets += load_first(frames, i * n + j, n - j) - first
                store(mean, j, 0, offsets if k + 16 < total else first + offsets / total)
        for k in range(0, total, DEPTH):
            depth = min(DEPTH, total - k)
            for j in range(0, n, lanes):
                centre, left_over = load(mean, j, 0), load(rest, j, 0)
                for i in range(depth):
                    centred = load_first(frames, (k + i) * n + j, n - j) - centre
                    store(block, i * stride + j, 0, centred)
                    left_over += centred
                store(rest, j, 0, left_over)
            add_product(sums, n, n, block, block, stride, depth, k == 0, True)
        for j in range(0, n, lanes):  # take out what the mean's rounding error has added
            store(block, j, 0, load(rest, j, 0) / -total)
        add_product(sums, n, n, block, rest, stride, 1, False, True)
        layout.write(
            sums, stride, n, n, 1 / (total - 1) if total > 1 else np.nan, at(address(c), index * n * n), True
        )
    _keep(memory)


# {f} is the dtype.
SIGNATURES = {
    decompose: "void({f}[:, :, ::1], {f}[:, ::1], {f}[:, :, ::1], f8)",
    resolve: "void({f}[:, :, ::1], {f}[:, :, ::1], {f}[:, ::1], f8[:, ::1], f8, f8)",
    multiply: "void({f}[:, :, :], {f}[:, :, :], {f}[:, ::1], {f}[:, :, ::1], b1)",
    covariance: "void({f}[:, ::1], i8[::1], i8[::1], {f}[:, :, ::1])",
}
