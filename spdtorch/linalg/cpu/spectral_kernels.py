"""Kernels for eigenvalues and matrix functions. Each loops over a batch and fills arrays that it is given."""

import math

import numpy as np

from spdtorch.linalg.cpu import chebyshev, householder, implicit_ql, resolvents, simd, workspace
from spdtorch.linalg.cpu.quadrature import MAX_POLES
from spdtorch.linalg.cpu.simd import Pointer, address, at, width
from spdtorch.linalg.cpu.workspace import Array, aligned, keep_alive, padded

_RECORDED = 32  # sweeps recorded before they are applied to the eigenvectors


def decompose(x: Array, w: Array, v: Array, skew_limit: float) -> None:
    """Find eigenvalues ``w``, NaN for a malformed matrix, and eigenvectors in the rows of ``v`` unless it is empty.

    Each matrix is reduced to a tridiagonal ``(d, e)`` with basis ``z``. QL sweeps then run on one matrix in each
    SIMD lane, and their Givens rotations are recorded, to be applied to ``z`` many at a time.
    """
    count, n, vectors = len(x), x.shape[1], v.size > 0
    lanes, (rows, stride) = 2 * width(address(x)), padded(n, address(x))
    size, record, kept = rows * stride, 2 * (n + 1) * lanes, _RECORDED if vectors else 1
    bases = min(count, lanes) * size if vectors else 0
    records = (kept + 1) * (record + 2 * lanes) + 2 * n * kept
    memory = np.zeros(2 * size + 4 * stride + bases + records + 4 * lanes, x.dtype)
    a = aligned(memory)
    reflectors, tau, work = at(a, size), at(a, 2 * size), at(a, 2 * size + stride)
    z = at(work, 3 * stride)
    d, e = at(z, bases + lanes), at(z, bases + (n + 2) * lanes)  # a sweep touches the row before the first
    givens, spans = at(z, bases + record + 2 * lanes), at(z, bases + (kept + 1) * record + 2 * lanes)
    scales = at(spans, 2 * kept * lanes)
    packed = at(scales, lanes)
    for start in range(0, count, lanes):
        group = min(lanes, count - start)
        workspace.fill(e, n * lanes, 0.0)
        for lane in range(group):
            matrix = at(address(x), (start + lane) * n * n)
            scales[lane] = workspace.read_symmetric(matrix, n, a, stride, skew_limit)
            householder.tridiagonalise(a, n, stride, reflectors, tau, at(d, lane), at(e, lane), lanes, work)
            if vectors:
                householder.accumulate(reflectors, tau, n, stride, at(z, lane * size))
        first = sweeps = 0
        for _ in range(40 * n):
            next_givens, next_span = at(givens, sweeps * record), at(spans, 2 * sweeps * lanes)
            first = implicit_ql.sweep(d, e, n, first, next_givens, next_span)
            if vectors:
                sweeps += 1 if first < n else 0
                if sweeps == kept or first == n:
                    for lane in range(group):
                        basis, span = at(z, lane * size), at(spans, lane)
                        implicit_ql.rotate(basis, n, stride, at(givens, lane), span, sweeps, packed)
                    sweeps = 0
            if first == n:
                break
        for lane in range(group):
            for i in range(n):
                w[start + lane, i] = d[i * lanes + lane] * (scales[lane] if first == n else np.nan)
            if vectors:
                result = at(address(v), (start + lane) * n * n)
                workspace.write(at(z, lane * size), stride, n, n, 1.0, result, False)
    keep_alive(memory)


@simd.routine
def _by_series(
    d: Pointer, e: Pointer, n: int, scale: float, f: Pointer, stride: int, work: Pointer
) -> tuple[float, float, float]:
    """`_of_tridiagonal` for exp, by a Chebyshev series."""
    low, high = chebyshev.bounds(d, e, n)
    half = max(high - low, 1 / scale) / 2
    if not half * scale < chebyshev.MAX_RADIUS or not abs(high * scale) < 40:
        return np.nan, np.nan, np.nan
    for i in range(n):
        d[i], e[i] = (d[i] - (high - half)) / half, e[i] / half
    return math.exp(high * scale) / chebyshev.exponential(d, e, n, half * scale, f, stride, work), low, high


@simd.inlined
def _work_size(n: int, stride: int, rules: Array, like: Pointer) -> int:
    """How many numbers `_of_tridiagonal` works in."""
    return MAX_POLES * (2 * n + 2 + width(like)) if len(rules) else 2 * (chebyshev.MAX_TERMS + 1) * stride


@simd.routine
def _of_tridiagonal(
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
    if not len(rules):
        return _by_series(d, e, n, scale, f, stride, work)
    low, high = resolvents.bounds(d, e, n, work)
    if not high / low < 4.0 ** len(rules):
        return np.nan, np.nan, np.nan
    level, centre = min(int(math.log(high / low) / math.log(4)), len(rules) - 1), math.sqrt(low * high)
    for q in range(2 * MAX_POLES):
        work[q] = rules[level, 2 + q] * centre
    constant = rules[level, 1] + (math.log(centre * scale) if power == 0 else 0.0)
    resolvents.rational(d, e, n, int(rules[level, 0]), constant, f, stride, work)
    return (centre * scale) ** power, low, high


def tridiagonal_function(
    x: Array, y: Array, bounds: Array, rules: Array, power: float, skew_limit: float
) -> bool:
    """Set ``y = Q f(T) Q^T`` for ``x = Q T Q^T`` with T tridiagonal, and ``bounds`` around the eigenvalues.

    f is the function that the quadrature ``rules`` approximate, or exp if there are none. Where this would be
    inaccurate the bounds are NaN and ``y`` is untouched: that matrix needs an eigendecomposition, and the
    kernel returns False.
    """
    n, (rows, stride) = x.shape[1], padded(x.shape[1], address(x))
    size = rows * stride
    memory = np.zeros(2 * size + 7 * stride + _work_size(n, stride, rules, address(x)), x.dtype)
    a = aligned(memory)
    reflectors, tau, work = at(a, size), at(a, 2 * size), at(a, 2 * size + stride)
    d, e, spare = at(work, 3 * stride), at(work, 4 * stride), at(work, 5 * stride)
    complete = True
    for index in range(len(x)):
        scale = workspace.read_symmetric(at(address(x), index * n * n), n, a, stride, skew_limit)
        householder.tridiagonalise(a, n, stride, reflectors, tau, d, e, 1, work)
        factor, low, high = _of_tridiagonal(d, e, n, scale, rules, power, a, stride, spare)
        bounds[index, 0], bounds[index, 1] = low * scale, high * scale
        complete &= not math.isnan(low * scale)
        if not math.isnan(low):
            householder.transform_back(a, n, stride, reflectors, tau, work)
            workspace.write(a, stride, n, n, factor, at(address(y), index * n * n), True)
    keep_alive(memory)
    return complete


# The steps of `tridiagonal_function` that `blocked` does not leave to LAPACK. ``a`` and ``f`` have padded rows.


def read_matrix(x: Array, a: Array, skew_limit: float) -> float:
    return workspace.read_symmetric(address(x), len(x), address(a), a.shape[1], skew_limit)


def of_tridiagonal(
    d: Array, e: Array, scale: float, rules: Array, power: float, f: Array
) -> tuple[float, float, float]:
    n, stride = f.shape
    memory = np.zeros(4 * stride + _work_size(n, stride, rules, address(f)), f.dtype)
    diagonal = aligned(memory)
    beside, work = at(diagonal, stride), at(diagonal, 2 * stride)
    for i in range(n):
        diagonal[i], beside[i] = d[i], e[i] if i < n - 1 else 0
    result = _of_tridiagonal(diagonal, beside, n, scale, rules, power, address(f), stride, work)
    keep_alive(memory)
    return result


def write_matrix(f: Array, factor: float, y: Array) -> None:
    workspace.write(address(f), f.shape[1], len(y), len(y), factor, address(y), True)
