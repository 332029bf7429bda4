"""Householder reduction ``A = Q T Q^T`` to a tridiagonal T, and the back-transformations by Q.

Reflector ``k`` is ``I - tau[k] v v^T``, with ``v`` in row ``k`` of a zero-padded matrix. It acts on the first
``k`` coordinates, so every loop starts at a register's boundary. Row 0 stays zero.
"""

import math

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, at, load, load_rows, store, where, width


@simd.routine
def _sweep(
    a: Pointer,
    stride: int,
    rows: int,
    columns: int,
    u: Pointer,
    w: Pointer,
    v: Pointer,
    tau: float,
    p: Pointer,
) -> None:
    """Finish one two-sided reflection and start the next, in one pass over the triangle.

    It does ``A -= u w^T + w u^T``, then sets ``w`` to what does the same for the reflector ``v``.
    ``u`` and ``v`` are zero from ``columns`` on, and ``p`` is zero before and after.
    """
    lanes = width(a)
    for i in range(0, rows, 4):
        ui, wi, vi = simd.splat_rows(u, i, 1), simd.splat_rows(w, i, 1), simd.splat_rows(v, i, 1)
        diagonal = i & -lanes
        if diagonal:
            dots = simd.zeros_like(vi)
            for j in range(0, min(diagonal, columns), lanes):
                vj = load(v, j, 0)
                block = load_rows(a, i * stride + j, stride) - ui * load(w, j, 0) - wi * load(u, j, 0)
                store(a, i * stride + j, stride, block)
                store(p, j, 0, simd.sum_registers(load(p, j, 0), block * vi))
                dots += block * vj
            sums = simd.first_lanes(simd.sum_lanes(dots))
            for r in range(4):
                p[stride + i + r] = sums[r]
        if diagonal < columns:
            j = diagonal
            block = load_rows(a, i * stride + j, stride) - ui * load(w, j, 0) - wi * load(u, j, 0)
            store(a, i * stride + j, stride, block)
            store(p, j, 0, simd.sum_registers(load(p, j, 0), block * vi))
    zero = dot = simd.zeros_like(load(v, 0, 0))
    for j in range(0, rows, lanes):
        product = (load(p, j, 0) + load(p, stride + j, 0)) * tau
        dot += product * load(v, j, 0)
        store(w, j, 0, product)
        store(p, j, 0, zero)
        store(p, stride + j, 0, zero)
    dot = simd.sum_lanes(dot) * (0.5 * tau)
    for j in range(0, rows, lanes):
        store(w, j, 0, load(w, j, 0) - dot * load(v, j, 0))


@simd.routine
def tridiagonalise(
    a: Pointer,
    n: int,
    stride: int,
    reflectors: Pointer,
    tau: Pointer,
    d: Pointer,
    e: Pointer,
    step: int,
    work: Pointer,
) -> None:
    """Reduce ``a``, scaled to entries of about 1, to the diagonal ``d`` and off-diagonal ``e`` of T.

    ``e[i]`` joins ``d[i]`` and ``d[i + 1]``. The entries of both lie ``step`` apart.
    """
    lanes = width(a)
    u, w, p = reflectors, work, at(work, stride)
    for k in range(n - 1, 0, -1):
        v = at(reflectors, k * stride)
        uk, wk = u[k], w[k]
        d[k * step] = a[k * stride + k] - 2 * uk * wk
        last = a[k * stride + k - 1] - uk * w[k - 1] - wk * u[k - 1]
        squares = simd.zeros_like(load(v, 0, 0))
        for j in range(0, k, lanes):
            row = load(a, k * stride + j, 0) - load(w, j, 0) * uk - load(u, j, 0) * wk
            row = where(simd.iota(v, j, 1) < k - 1, row, 0)
            store(v, j, 0, row)
            squares += row * row
        rest = simd.first_lanes(simd.sum_lanes(squares))[0]
        if rest > simd.epsilon(a) ** 4:
            norm = math.copysign(math.sqrt(rest + np.float64(last) * last), last)
            e[(k - 1) * step] = -norm
            j = (k - 1) & -lanes
            store(v, j, 0, where(simd.iota(v, j, 1) == k - 1, last + norm, load(v, j, 0)))
            tau[k] = 1 / (norm * (last + norm))
        else:
            e[(k - 1) * step] = last
            tau[k] = 0
        if k > 1:
            _sweep(a, stride, k, k, u, w, v, tau[k], p)
            u = v
    d[0] = a[0] - 2 * u[0] * w[0]


@simd.routine
def accumulate(reflectors: Pointer, tau: Pointer, n: int, stride: int, z: Pointer) -> None:
    """Set ``z`` to ``Q^T``. All reflectors are applied to four rows at a time."""
    lanes = width(z)
    for i in range(0, n, 4):
        for r in range(i, i + 4):
            for j in range(0, n, lanes):
                store(z, r * stride + j, 0, where(simd.iota(z, j, 1) == r, 1, 0))
        amounts = simd.zeros_like(load_rows(z, 0, 0))
        previous = reflectors
        for k in range(max(i, 2), n + 1):
            v = at(reflectors, k * stride if k < n else 0)
            dots = simd.zeros_like(amounts)
            for j in range(0, k, lanes):
                block = load_rows(z, i * stride + j, stride) - amounts * load(previous, j, 0)
                store(z, i * stride + j, stride, block)
                dots += block * load(v, j, 0)
            amounts, previous = simd.sum_lanes(dots) * tau[k], v


@simd.routine
def transform_back(f: Pointer, n: int, stride: int, reflectors: Pointer, tau: Pointer, work: Pointer) -> None:
    """Replace the symmetric ``f`` by ``Q f Q^T``."""
    u = reflectors
    for k in range(2, n + 1):
        v = at(reflectors, k * stride if k < n else 0)
        _sweep(f, stride, n, k, u, work, v, tau[k], at(work, stride))
        u = v
