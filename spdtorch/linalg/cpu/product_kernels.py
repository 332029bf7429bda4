"""Kernels for products, covariances, Cholesky factors and distances. Each fills arrays that it is given."""

import math

import numpy as np

from spdtorch.linalg.cpu import simd, triangular, workspace
from spdtorch.linalg.cpu.microkernel import DEPTH, STRIP, add_product, read_strips
from spdtorch.linalg.cpu.simd import address, at, load, load_first, store, width
from spdtorch.linalg.cpu.transposing import transpose
from spdtorch.linalg.cpu.workspace import Array, aligned, keep_alive, padded, steps


def multiply(a: Array, b: Array, weights: Array, c: Array, symmetric: bool) -> None:
    """Set ``c`` to ``a @ diag(weights) @ b``, or ``a @ b`` if there are no weights, for any strides.

    A single matrix serves for all. With ``symmetric`` only the lower triangle is computed, and copied to the upper.
    """
    m, total, n, lanes = a.shape[1], a.shape[2], b.shape[2], width(address(c))
    rows, stride = padded(m, address(c))[0], padded(n, address(c))[1]
    memory = np.zeros(rows * stride + (rows + stride + lanes) * STRIP, c.dtype)
    sums = aligned(memory)
    right, left = at(sums, rows * stride), at(sums, (rows + STRIP) * stride)
    (a0, a1, a2), (b0, b1, b2) = steps(a), steps(b)
    mirrored = a.ctypes.data == b.ctypes.data and (m, a0, a1, a2) == (n, b0, b2, b1) and not weights.size
    if mirrored:
        left = right  # a is the transpose of b, so one packed copy serves as both
    for index in range(len(c)):
        for k in range(0, total, DEPTH):
            depth = min(DEPTH, total - k)
            again = index > 0 and total <= DEPTH and not weights.size  # a shared factor is packed already
            if b0 or not again:
                read_strips(at(address(b), index * b0 + k * b1), depth, n, b1, b2, right)
            if not mirrored and (a0 or not again):
                read_strips(at(address(a), index * a0 + k * a2), depth, m, a2, a1, left)
            if weights.size:
                for j in range(0, m, lanes):
                    for i in range(depth):
                        term = j * STRIP + (i + 1) * lanes
                        store(left, term, 0, load(left, term, 0) * weights[index, k + i])
            add_product(sums, stride, m, n, left, right, k == 0, symmetric)
        workspace.write(sums, stride, m, n, 1.0, at(address(c), index * m * n), symmetric)
    keep_alive(memory)


def covariance(x: Array, starts: Array, lengths: Array, c: Array) -> None:
    """Set each ``c`` to the covariance of a range of rows of ``x``, in one pass over them.

    Each block of frames is centred on its own mean, taken relative to the first frame so that nothing large
    cancels. A rank-one correction merges it with the earlier blocks (Chan, Golub and LeVeque 1983).
    """
    n, (rows, stride), lanes = x.shape[1], padded(x.shape[1], address(x)), width(address(x))
    memory = np.zeros((rows + STRIP + 3) * stride, x.dtype)
    mean = aligned(memory)
    block, strips, sums = at(mean, stride), at(mean, 2 * stride), at(mean, (STRIP + 2) * stride)
    for index in range(len(c)):
        frames, total = at(address(x), starts[index] * n), lengths[index]
        for seen in range(0, total, DEPTH):
            depth = min(DEPTH, total - seen)
            share = depth / (seen + depth)
            for k in range(0, depth, 16):  # a few rows at a time, which memory streams best
                for j in range(0, n, lanes):
                    first = load_first(frames, j, n - j)
                    offsets = load(block, j, 0) if k else simd.zeros_like(first)
                    for i in range(k, min(k + 16, depth)):
                        offset = load_first(frames, (seen + i) * n + j, n - j) - first
                        store(strips, j * STRIP + (i + 1) * lanes, 0, offset)
                        offsets += offset
                    store(block, j, 0, offsets)
            for j in range(0, n, lanes):
                strip, centre = at(strips, j * STRIP + lanes), load(block, j, 0) / depth
                before = load(mean, j, 0) if seen else simd.zeros_like(centre)
                for k in range(depth):
                    store(strip, k * lanes, 0, load(strip, k * lanes, 0) - centre)
                store(strip, depth * lanes, 0, (centre - before) * math.sqrt(seen * share))
                store(mean, j, 0, before + (centre - before) * share)
                strips[j * STRIP], strips[j * STRIP + 1] = 0, depth + 1
            add_product(sums, stride, n, n, strips, strips, seen == 0, True)
        scale = 1 / (total - 1) if total > 1 else np.nan
        workspace.write(sums, stride, n, n, scale, at(address(c), index * n * n), True)
    keep_alive(memory)


def cholesky(x: Array, factor: Array, valid: Array, limit: float, margin: float) -> bool:
    """Set ``factor`` to the lower Cholesky factors of the symmetric parts of ``x``, or to NaN.

    A matrix is ``valid`` if its asymmetry is below ``limit`` of its size, and either every pivot is above ``limit``
    of its diagonal entry, or it still has a factor when its diagonal loses the share ``margin``. Say whether all are.
    """
    n, (rows, stride) = x.shape[1], padded(x.shape[1], address(x))
    memory = np.zeros((rows + 1) * stride + n * n, x.dtype)
    r = aligned(memory)
    for index in range(len(x)):
        a, result = at(address(x), index * n * n), at(address(factor), index * n * n)
        largest, skew = workspace.symmetrise(a, n, result, n)
        triangular.read_lower(result, n, r, stride)
        worked = triangular.factorise(r, n, stride)
        clear = True
        for i in range(n):
            clear &= r[i * stride + i] ** 2 > limit * a[i * n + i]
        transpose(r, stride, n, n, result, n)
        if not worked:
            workspace.fill(result, n * n, np.nan)
        valid[index] = worked and skew <= limit * largest
        if valid[index] and not clear:
            spare = at(r, rows * stride)
            workspace.symmetrise(a, n, spare, n)
            for i in range(n):
                spare[i * n + i] *= 1 - margin
            triangular.read_lower(spare, n, r, stride)
            valid[index] = triangular.factorise(r, n, stride)
    keep_alive(memory)
    return bool(valid.all())


def inverse(factor: Array, result: Array) -> None:
    """Invert the lower triangles of ``factor``."""
    n, (rows, stride) = factor.shape[1], padded(factor.shape[1], address(factor))
    memory = np.zeros((2 * rows + 1) * stride, factor.dtype)
    r = aligned(memory)
    x = at(r, rows * stride)
    for index in range(len(factor)):
        triangular.read_lower(at(address(factor), index * n * n), n, r, stride)
        workspace.fill(x, rows * stride, 0.0)
        triangular.invert(r, x, n, stride)
        workspace.write(x, stride, n, n, 1.0, at(address(result), index * n * n), False)
    keep_alive(memory)


def log_determinants(a: Array, rows: Array, b: Array, columns: Array, results: Array) -> None:
    """Give each ``a[row] + b[column]`` its log-determinant and an error estimate, ``sum(diagonal / pivots)``."""
    n, (height, stride), lanes = a.shape[1], padded(a.shape[1], address(a)), width(address(a))
    memory = np.zeros((height + 1) * stride, a.dtype)
    r = aligned(memory)
    for index in range(len(rows)):
        x, y = at(address(a), rows[index] * n * n), at(address(b), columns[index] * n * n)
        for i in range(n):
            for j in range(i & -lanes, n, lanes):
                negated = -load_first(x, i * n + j, n - j) - load_first(y, i * n + j, n - j)
                store(r, i * stride + j, 0, negated)
        total, product, error = 0.0 if triangular.factorise(r, n, stride) else np.nan, 1.0, 0.0
        for i in range(n):
            product *= r[i * stride + i]
            error += (x[i * n + i] + y[i * n + i]) / (r[i * stride + i] * r[i * stride + i])
            if not 1e-100 < product < 1e100 or i == n - 1:
                total, product = total + math.log(product), 1.0
        results[index, 0], results[index, 1] = 2 * total, error
    keep_alive(memory)


def distances(u: Array, v: Array, table: Array, root: bool) -> None:
    """Set ``table`` to the distances, or their squares, from the rows of ``u`` to the columns of ``v``."""
    (count, depth), others, lanes = u.shape, v.shape[1], width(address(u))
    # Four rows at a time: the last four may overlap earlier ones. With under four, each is taken four times over.
    height, step = (4, 1) if count >= 4 else (1, 0)
    for i in range(0, count, height):
        row = min(i, count - height)
        for j in range(0, others, lanes):
            squares = simd.zeros_like(simd.splat_rows(address(u), 0, 0))
            for block in range(0, depth, DEPTH):  # summing in blocks keeps a long sum accurate
                some = simd.zeros_like(squares)
                for k in range(block, min(block + DEPTH, depth)):
                    gap = simd.splat_rows(address(u), row * depth + k, step * depth)
                    gap -= load_first(address(v), k * others + j, others - j)
                    some += gap * gap
                squares += some
            result = simd.sqrt(squares) if root else squares
            simd.store_first(address(table), row * others + j, step * others, others - j, result)
