"""The backend that runs the Numba kernels. Where one cannot be loaded, torch stands in.

A small call's time goes on the steps around its kernel, so these methods take few: each torch call costs a microsecond.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import MIN_CHUNK, broadcast_matrices
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Backend, Evaluation, Factorisation, Spread
from spdtorch.linalg.cpu import quadrature
from spdtorch.linalg.cpu.loading import get_kernel
from spdtorch.linalg.cpu.team import product_cost
from spdtorch.linalg.validation import EPS, SKEW, cast
from spdtorch.runtime.devices import allocate

_SMALL = 16  # below this order, a row of a matrix fills too little of the SIMD registers
_LANE_EIGEN = 32  # up to this order, the eigensolver is quicker with one matrix in each SIMD lane
_TAYLOR, _TRIDIAGONAL = 8, 25  # up to and from these orders, a function is quicker without eigenvectors
_IN_CACHE = 40  # up to this order, a group of factors stays near the first-level cache
_UNPACKED = 64  # up to this order, packing the factors does not pay for one product
_UNPACKED_CHAIN = 128  # nor for several, whose intermediate results then stay in the cache
_JACOBI_ORDER = 64  # up to here, Jacobi's SVD beats LAPACK's
_HUGE_PAGES = 2**19  # numbers in a result from which `allocate` is quicker than torch
_SHORT, _FEW_GAPS = 100, 2**20  # for vectors this short, or this few differences, they beat a matrix product
_MOST_ROWS = 512  # a taller product is left to BLAS
_ENTRY = 16  # the cost of reading one entry, in the units of `product_cost`
_EIGEN, _JACOBI = 10, 30  # an eigendecomposition, and Jacobi's SVD, cost as much as so many products
_NO_WEIGHTS = {torch.float32: np.empty((0, 0), np.float32), torch.float64: np.empty((0, 0))}


def _array(x: Tensor) -> Any:
    """View a tensor as a contiguous array, copying only if it is not contiguous."""
    return x.contiguous().numpy(force=True)


def _as_stack(array: Any) -> Any:
    """Flatten the batch: ``(B, rows, columns)``."""
    if array.ndim < 4:
        return array if array.ndim == 3 else array[None]
    return array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])


def _stack(x: Tensor) -> Any:
    return _as_stack(_array(x))


def _new(like: Tensor, *shape: int) -> Tensor:
    if math.prod(shape) < _HUGE_PAGES:
        return like.new_empty(*shape)
    return allocate(shape, like.dtype, like.device)


def _empty(like: Tensor, *shape: int) -> tuple[Tensor, Any]:
    """Return a new tensor of matrices, and its memory as a stack for a kernel to fill."""
    result = _new(like, *shape)
    return result, _as_stack(result.numpy())


def _flat_batches(a: Tensor, b: Tensor) -> tuple[tuple[int, ...], Any, Any]:
    """Return the batch that two tensors broadcast to, and each as an array ``(B or 1, rows, columns)``."""
    left, right = a.numpy(force=True), b.numpy(force=True)
    first, second = left.shape[:-2], right.shape[:-2]
    if first != second and first and second:
        if len(first) == len(second) == 1 and 1 in first + second:
            return (first[0] * second[0],), left, right
        return _flat_batches(*broadcast_matrices(a, b))
    return first or second, _as_stack(left), _as_stack(right)


def _distinct(stack: Any) -> Any:
    """Make a stack contiguous. Of a matrix that was only expanded, one is kept."""
    return np.ascontiguousarray(stack if stack.strides[0] else stack[:1])


def _product_kernel(dtype: torch.dtype, largest_side: int) -> Any:
    return get_kernel("small_multiply" if largest_side <= _UNPACKED else "multiply", dtype)


def _skew_limit(x: Tensor, check: bool) -> float:
    return SKEW[x.dtype] if check else math.inf


class NumbaBackend(Backend):
    """Kernels for the CPU. Each shares its batch among threads, and releases the GIL."""

    largest_first = False
    svd_order = 8
    least_chunk = MIN_CHUNK

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        count, n, _ = x.shape
        if not (kernel := get_kernel("small_decompose" if n <= _LANE_EIGEN else "decompose", x.dtype)):
            return super().decompose(x, check, vectors)
        w, (v, out) = x.new_empty(count, n), _empty(x, count, n if vectors else 0, n)
        kernel(count, _EIGEN * product_cost(n, n, n), _array(x), w.numpy(), out, _skew_limit(x, check))
        return Eigen(w, v)

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        count, n, _ = x.shape
        small = n < _TRIDIAGONAL
        direct = (name == "exp" and n <= _TAYLOR) if small else (name == "exp" or name in quadrature.POWERS)
        kernel_name = "small_exponential" if small else "tridiagonal_function"
        if vectors or not direct or not (kernel := get_kernel(kernel_name, x.dtype)):
            return super().function(name, x, p, check, True)
        (y, out), bounds, cost = _empty(x, count, n, n), x.new_empty(count, 2), _EIGEN * product_cost(n, n, n)
        rules = () if small else (quadrature.table(name, EPS[x.dtype]), quadrature.POWERS.get(name, 0.0))
        if not kernel(count, cost, _array(x), out, bounds.numpy(), *rules, _skew_limit(x, check)):
            skipped = bounds[:, 0].isnan()  # the matrices that the kernel would not get right
            y[skipped], w, _ = super().function(name, x[skipped], p, check, True)
            bounds[skipped] = torch.stack([w.amin(-1), w.amax(-1)], -1)
        return Evaluation(y, bounds)

    def compose(self, values: Tensor, v: Tensor) -> Tensor:
        count, n, _ = v.shape
        if not (multiply := _product_kernel(v.dtype, n)):
            return super().compose(values, v)
        (y, out), rows = _empty(v, count, n, n), v.numpy()
        multiply(count, product_cost(n, n, n), rows.swapaxes(1, 2), rows, _array(values), out, True)
        return y

    def multiply(self, a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
        first, second, dtype = a.shape, b.shape, a.dtype
        rows, depth, columns = first[-2], first[-1], second[-1]
        fits = depth == second[-2] and 1 < rows <= _MOST_ROWS and 0 not in first and 0 not in second
        kernel: Any = (
            fits and dtype is b.dtype and a.is_cpu and _product_kernel(dtype, max(rows, depth, columns))
        )
        if not kernel:
            return super().multiply(a, b, known_symmetric)
        batch, left, right = _flat_batches(a, b)
        product, out = _empty(a, *batch, rows, columns)
        cost = product_cost(rows, depth, columns)
        kernel(len(out), cost, left, right, _NO_WEIGHTS[dtype], out, known_symmetric)
        return product

    def congruence(self, x: Tensor, w: Tensor) -> Tensor:
        (*_, m, n), dtype = w.shape, x.dtype
        fits = 0 < m <= _UNPACKED_CHAIN and 0 < n <= _UNPACKED_CHAIN and x.shape[-2:] == (n, n)
        if not (fits and dtype is w.dtype and w.is_cpu and (kernel := get_kernel("small_congruence", dtype))):
            return super().congruence(x, w)
        batch, left, right = _flat_batches(x, w)
        result, out = _empty(x, *batch, m, m)
        kernel(len(out), 2 * product_cost(m, n, n), left, right, out)
        return result

    def differential(self, h: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        n, dtype = v.shape[-1], v.dtype
        fits = n <= _UNPACKED_CHAIN and h.dtype is dtype and h.is_cpu
        if not (fits and (kernel := get_kernel("small_differential", dtype))):
            return super().differential(h, v, slopes)
        batch, directions, vectors = _flat_batches(h, v)
        if len(vectors) * n * n != slopes.numel():  # they were broadcast
            return super().differential(h, v, slopes)
        result, out = _empty(v, *batch, n, n)
        cost = 4 * product_cost(n, n, n)
        kernel(len(out), cost, _distinct(directions), _distinct(vectors), _stack(slopes), out)
        return result

    def cholesky(self, x: Tensor, dtype: torch.dtype, check: bool) -> Factorisation:
        shape = x.shape
        n = shape[-1]
        if not (kernel := get_kernel("small_cholesky" if n <= _IN_CACHE else "cholesky", dtype)):
            return super().cholesky(x, dtype, check)
        precise = cast(x, dtype)
        factor, out = _empty(precise, *shape)
        valid = np.empty(len(out), bool)
        # Wider than that of `validation.singular`, by the factor's own error.
        margin = 4 * (EPS[x.dtype] + n * n * EPS[dtype])
        if kernel(len(out), product_cost(n, n, n), _stack(precise), out, valid, SKEW[x.dtype], margin):
            return Factorisation(factor, None)
        return Factorisation(factor, torch.from_numpy(valid.reshape(shape[:-2])))

    def spread(self, spectrum: Tensor) -> Spread:
        kernel = get_kernel("spread", spectrum.dtype)
        return kernel(_array(spectrum)) if kernel else super().spread(spectrum)

    def gram_eigen(self, factor: Tensor) -> Eigen:
        count, n, _ = factor.shape
        fits = n <= _JACOBI_ORDER and factor.dtype is torch.float64  # the kernel takes fourth powers
        if not (fits and (kernel := get_kernel("small_gram_eigen", factor.dtype))):
            return super().gram_eigen(factor)
        if n >= _SMALL:  # columns that are nearly orthogonal already need a third of the sweeps
            right = self.decompose(self.multiply(factor.mT, factor, True), False).vectors
            factor = self.multiply(factor, right.mT, False)
        w, (v, out) = factor.new_empty(count, n), _empty(factor, count, n, n)
        if not kernel(count, _JACOBI * product_cost(n, n, n), _array(factor), w.numpy(), out):
            skipped = w.sum(-1).isnan()  # the kernel gives up on singular factors
            w[skipped], v[skipped] = super().gram_eigen(factor[skipped])
        return Eigen(w, v)

    def reduce_rows(self, x: Tensor, largest: bool) -> Tensor:
        shape = x.shape  # for few rows, torch's one call is quicker
        fits = len(shape) == 2 and shape[0] >= 64 and 0 < shape[1] <= 2 * _SMALL
        if not (fits and (kernel := get_kernel("reduce_rows", x.dtype))):
            return super().reduce_rows(x, largest)
        kernel(x.numpy(force=True), (results := x.new_empty(shape[0])).numpy(), largest)
        return results

    def gather(self, x: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
        *batch, size = x.shape
        if not (size and (kernel := get_kernel("gather", x.dtype))):
            return super().gather(x, positions, weights)
        rows, length = _array(x).reshape(-1, size), positions.shape[0]
        result = _new(x, *batch, length)
        out = result.numpy().reshape(-1, length)
        kernel(len(rows), _ENTRY * length, rows, positions.numpy(), weights.numpy(), out)
        return result

    def symmetrise(self, x: Tensor) -> Tensor:
        shape = x.shape
        if shape[-1] != shape[-2] or not shape[-1] or not (kernel := get_kernel("symmetric_part", x.dtype)):
            return super().symmetrise(x)
        part, out = _empty(x, *shape)
        kernel(len(out), _ENTRY * shape[-1] ** 2, _stack(x), out, math.inf)
        return part

    def invert_lower(self, factor: Tensor) -> Tensor:
        shape = factor.shape
        n = shape[-1]
        if not (kernel := get_kernel("small_inverse" if n <= _IN_CACHE else "inverse", factor.dtype)):
            return super().invert_lower(factor)
        inverse, out = _empty(factor, *shape)
        kernel(len(out), product_cost(n, n, n), _stack(factor), out)
        return inverse

    def frobenius(self, u: Tensor, v: Tensor, of_gap: bool) -> Tensor:
        alike = u.dtype is v.dtype and v.is_cpu and u.numel() and v.numel()
        if not (alike and (kernel := get_kernel("frobenius", u.dtype))):
            return super().frobenius(u, v, of_gap)
        batch, left, right = _flat_batches(u, v)
        if left.shape[1:] != right.shape[1:]:
            return super().frobenius(u, v, of_gap)
        sums, cost = np.empty(batch), _ENTRY * left.shape[1] * left.shape[2]
        kernel(sums.size, cost, _distinct(left), _distinct(right), sums.reshape(-1), of_gap)
        return torch.from_numpy(sums)

    def if_well_formed(self, x: Tensor, wide: bool) -> Tensor | None:
        if not (is_exact := get_kernel("exactly_symmetric", x.dtype)):
            return None
        precise, stack = x.double() if wide else x, _stack(x)
        count, n, _ = stack.shape
        if is_exact(count, _ENTRY * n * n, stack):
            return precise
        kernel, (part, out) = get_kernel("symmetric_part", precise.dtype), _empty(precise, *x.shape)
        return part if kernel and kernel(count, _ENTRY * n * n, _stack(precise), out, SKEW[x.dtype]) else None

    def fused_slopes(self, name: str, w: Tensor, p: Tensor | None) -> Tensor | None:
        known = name in ("log", "exp", "rectify", "rectified_log") and (p is None or p.shape == w.shape[:-1])
        if not (known and (kernel := get_kernel("divided_differences", w.dtype))):
            return None
        n = w.shape[-1]
        (slopes, out), values = _empty(w, *w.shape, n), _array(w).reshape(-1, n)
        floors = values[:0, 0].copy() if p is None else _array(p).reshape(-1)
        kernel(len(out), 2 * _ENTRY * n * (n + 20), values, floors, out, name.endswith("log"), name == "exp")
        return slopes

    def fused_covariance(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        def run(frames: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
            count, n, sizes = starts.shape[0], frames.shape[1], _array(lengths)
            result, out = _empty(frames, count, n, n)
            cost = product_cost(n, int(sizes[0]) if count else 0, n)
            kernel(count, cost, _array(frames), _array(starts), sizes, out)
            return result

        kernel = get_kernel("covariance", dtype)
        return run if kernel else None

    def fused_log_determinants(self, a: Tensor) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None:
        def run(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> Tensor:
            result = a.new_empty(count := rows.shape[0], 2)
            kernel(count, product_cost(n, n, n), *map(_array, (a, rows, b, columns, result)))
            return result

        n = a.shape[-1]
        kernel = get_kernel("small_log_determinants" if n < _SMALL else "log_determinants", a.dtype)
        return run if kernel else None

    def fused_distances(self, u: Tensor, v: Tensor) -> Callable[[Tensor, Tensor, bool], Tensor] | None:
        def run(u: Tensor, v: Tensor, squared: bool) -> Tensor:
            (count, depth), others = u.shape, v.shape[0]
            table, (out,) = _empty(u, count, others)
            kernel(count, 4 * others * (depth + 10), _array(u), _array(v.mT), out, not squared)
            return table

        few = u.numel() * (v.shape[0] + 8) <= _FEW_GAPS
        kernel: Any = (few or u.shape[1] <= _SHORT) and get_kernel("distances", u.dtype)
        return run if kernel else None
