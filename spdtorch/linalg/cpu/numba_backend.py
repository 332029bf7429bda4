"""The backend that runs the Numba kernels. Each is loaded when it is first needed; without it, torch stands in."""

import math
import os
import warnings
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg.backend import Backend, Evaluation, Factorisation, Spread
from spdtorch.linalg.batching import MIN_CHUNK, broadcast_matrices, split, worth_threads
from spdtorch.linalg.cpu import quadrature
from spdtorch.linalg.eigensolver import Eigen
from spdtorch.linalg.validation import EPS, SKEW, cast
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.threads import thread_map

_SMALL = 16  # below this order, each SIMD lane takes a matrix of its own
_IN_CACHE = 40  # up to this order, a product or a group of factors stays near the first-level cache
_JACOBI_ORDER = 64  # up to here, Jacobi's SVD beats LAPACK's
_HUGE_PAGES = 2**19  # numbers in a result from which `allocate` is quicker than torch
_SHORT = 100  # for vectors this short, taking every difference beats a matrix product
_MOST_ROWS = 512  # a taller product is left to BLAS

_loading = Lock()
if hasattr(os, "register_at_fork"):  # a child forked in mid-load would inherit Numba's locks, held for ever
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


@cache
def _kernel(name: str, dtype: torch.dtype) -> Any:
    """Return a compiled kernel, or None if there is none for this dtype or machine."""
    with _loading:
        return _load(name, str(dtype).removeprefix("torch.")) if dtype in EPS else None


@cache  # again, so that threads that waited for the lock reuse the first one's work
def _load(name: str, dtype: str) -> Any:
    try:
        from spdtorch.linalg.cpu import build  # Numba is slow to import

        return build.build(name, dtype)
    except Exception as error:  # torch gives the same results
        warnings.warn(f"spdtorch runs without its fast CPU kernels: {error}", RuntimeWarning, stacklevel=2)
        return None


def load_kernels() -> None:
    """Load every CPU kernel now, compiling those that this machine lacks, so that no later call waits for one.

    >>> load_kernels()
    """
    from spdtorch.linalg.cpu.build import KERNELS

    for dtype in EPS:
        for name in KERNELS:
            _kernel(name, dtype)


def _array(x: Tensor) -> Any:
    """View a tensor as a contiguous array, copying only if it is not contiguous."""
    return x.contiguous().numpy(force=True)


def _like(x: Tensor) -> Tensor:
    """A contiguous, empty tensor like ``x``. Parsing a shape would cost more than a small kernel."""
    return torch.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)


def _stack(x: Tensor) -> Any:
    """`_array` with the batch flattened: ``(B, rows, columns)``."""
    array = _array(x)
    return array if array.ndim == 3 else array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])


def _flat_batches(a: Tensor, b: Tensor) -> tuple[tuple[int, ...], Any, Any]:
    """Return the batch that two tensors broadcast to, and each as an array ``(B or 1, rows, columns)``."""
    left, right = a.numpy(force=True), b.numpy(force=True)
    first, second = left.shape[:-2], right.shape[:-2]
    if first and second and first != second:
        return _flat_batches(*broadcast_matrices(a, b))
    if len(first) != 1:
        left = left.reshape(math.prod(first), *left.shape[-2:])
    if len(second) != 1:
        right = right.reshape(math.prod(second), *right.shape[-2:])
    return first or second, left, right


def _run_product(
    kernel: Callable[..., None], a: Tensor, b: Tensor, rows: int, columns: int, cost: int
) -> Tensor:
    """Fill products ``(..., rows, columns)`` by ``kernel(a, b, out)``, on all threads if they ``cost`` enough."""
    batch, left, right = _flat_batches(a, b)
    count = math.prod(batch)
    if count * rows * columns < _HUGE_PAGES:
        product = a.new_empty(*batch, rows, columns)
    else:
        product = allocate((*batch, rows, columns), a.dtype, a.device)
    out = product.numpy().reshape(count, rows, columns)
    if not worth_threads(count, count * cost):
        kernel(left, right, out)
        return product

    def run(part: slice) -> None:
        kernel(*(x if len(x) == 1 else x[part] for x in (left, right)), out[part])

    thread_map(run, split(count, 1, count * cost))
    return product


def _rows(stack: Any) -> Any:
    """Flatten each matrix to a contiguous row. Of a matrix that was only expanded, one is kept."""
    distinct = stack if stack.strides[0] else stack[:1]
    return np.ascontiguousarray(distinct).reshape(len(distinct), -1)


def _product_kernel(dtype: torch.dtype, largest_side: int) -> Any:
    return _kernel("small_multiply" if largest_side <= _IN_CACHE else "multiply", dtype)


def _skew_limit(x: Tensor, check: bool) -> float:
    return SKEW[x.dtype] if check else math.inf


class NumbaBackend(Backend):
    """Kernels for the CPU. They release the GIL, so `batching` can run them on several threads."""

    largest_first = False
    svd_order = 8
    least_chunk = MIN_CHUNK

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        if not (kernel := _kernel("decompose", x.dtype)):
            return super().decompose(x, check, vectors)
        count, n, _ = x.shape
        w, v = x.new_empty(count, n), x.new_empty(count, n if vectors else 0, n)
        kernel(_array(x), w.numpy(), v.numpy(), _skew_limit(x, check))
        return Eigen(w, v)

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        small = x.shape[-1] < _SMALL
        needs_eigenvectors = vectors or not (name == "exp" or (name in quadrature.POWERS and not small))
        kernel_name = "small_exponential" if small else "tridiagonal_function"
        if needs_eigenvectors or not (kernel := _kernel(kernel_name, x.dtype)):
            return super().function(name, x, p, check, True)
        y, bounds = _like(x), x.new_empty(x.shape[0], 2)
        rules = () if small else (quadrature.table(name, EPS[x.dtype]), quadrature.POWERS.get(name, 0.0))
        kernel(_array(x), y.numpy(), bounds_array := bounds.numpy(), *rules, _skew_limit(x, check))
        if math.isnan(bounds_array.min(initial=0)):  # the kernel skips matrices that it would not get right
            skipped = bounds[:, 0].isnan()
            y[skipped], w, _ = super().function(name, x[skipped], p, check, True)
            bounds[skipped] = torch.stack([w.amin(-1), w.amax(-1)], -1)
        return Evaluation(y, bounds)

    def compose(self, values: Tensor, v: Tensor) -> Tensor:
        if not (multiply := _product_kernel(v.dtype, v.shape[-1])):
            return super().compose(values, v)
        y, rows = _like(v), v.numpy()
        multiply(rows.swapaxes(1, 2), rows, _array(values), y.numpy(), True)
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

        def run(left: Any, right: Any, out: Any) -> None:
            kernel(left, right, out[:0, 0], out, known_symmetric)  # with no weights

        return _run_product(run, a, b, rows, columns, rows * depth * (columns + 20) // 8)

    def congruence(self, x: Tensor, w: Tensor) -> Tensor:
        *_, m, n = w.shape
        fits = 0 < m <= _IN_CACHE and 0 < n <= _IN_CACHE and x.shape[-1] == x.shape[-2] == n
        if not (
            fits and x.dtype is w.dtype and w.is_cpu and (kernel := _kernel("small_congruence", x.dtype))
        ):
            return super().congruence(x, w)
        return _run_product(kernel, x, w, m, m, m * n * (n + 20) // 6)

    def cholesky(self, x: Tensor, dtype: torch.dtype, check: bool) -> Factorisation:
        if not (kernel := _kernel("small_cholesky" if x.shape[-1] <= _IN_CACHE else "cholesky", dtype)):
            return super().cholesky(x, dtype, check)
        precise = cast(x, dtype)
        factor, valid = _like(precise), np.empty(x.shape[:-2], bool)
        kernel(_stack(precise), _stack(factor), valid.reshape(-1), SKEW[x.dtype])
        return Factorisation(factor, torch.from_numpy(valid))

    def spread(self, spectrum: Tensor) -> Spread:
        kernel = _kernel("spread", spectrum.dtype)
        return kernel(_array(spectrum)) if kernel else super().spread(spectrum)

    def gram_eigen(self, factor: Tensor) -> Eigen:
        count, n, _ = factor.shape
        fits = n <= _JACOBI_ORDER and factor.dtype is torch.float64  # the kernel takes fourth powers
        if not (fits and (kernel := _kernel("small_gram_eigen", factor.dtype))):
            return super().gram_eigen(factor)
        if n >= _SMALL:  # columns that are nearly orthogonal already need a third of the sweeps
            right = self.decompose(self.multiply(factor.mT, factor, True), False).vectors
            factor = self.multiply(factor, right.mT, False)
        w, v = factor.new_empty(count, n), _like(factor)
        kernel(_array(factor), values := w.numpy(), v.numpy())
        if math.isnan(values.sum()):  # the kernel gives up on singular factors
            skipped = w.sum(-1).isnan()
            w[skipped], v[skipped] = super().gram_eigen(factor[skipped])
        return Eigen(w, v)

    def row_sums(self, x: Tensor) -> Tensor:
        if x.ndim != 2 or x.shape[1] >= _SMALL or not (kernel := _kernel("row_sums", x.dtype)):
            return super().row_sums(x)
        kernel(x.numpy(force=True), (sums := x.new_empty(x.shape[0])).numpy())
        return sums

    def symmetrise(self, x: Tensor) -> Tensor:
        if x.shape[-1] != x.shape[-2] or not (kernel := _kernel("symmetric_part", x.dtype)):
            return super().symmetrise(x)
        kernel(_stack(x), _stack(part := _like(x)), math.inf)
        return part

    def invert_lower(self, factor: Tensor) -> Tensor:
        if not (
            kernel := _kernel("small_inverse" if factor.shape[-1] <= _IN_CACHE else "inverse", factor.dtype)
        ):
            return super().invert_lower(factor)
        kernel(_stack(factor), _stack(inverse := _like(factor)))
        return inverse

    def frobenius(self, u: Tensor, v: Tensor, of_gap: bool) -> Tensor:
        alike = u.dtype is v.dtype and v.is_cpu and u.numel() and v.numel()
        if not (alike and (kernel := _kernel("row_products", u.dtype))):
            return super().frobenius(u, v, of_gap)
        batch, left, right = _flat_batches(u, v)
        if left.shape[1:] != right.shape[1:]:
            return super().frobenius(u, v, of_gap)
        sums = np.empty(batch)
        kernel(_rows(left), _rows(right), sums.reshape(-1), of_gap)
        return torch.from_numpy(sums)

    def if_well_formed(self, x: Tensor, wide: bool) -> Tensor | None:
        if not (is_exact := _kernel("exactly_symmetric", x.dtype)):
            return None
        precise = x.double() if wide else x
        if is_exact(_stack(x)):
            return precise
        kernel, part = _kernel("symmetric_part", precise.dtype), _like(precise)
        return part if kernel and kernel(_stack(precise), _stack(part), SKEW[x.dtype]) else None

    def fused_covariance(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        def run(frames: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
            result = frames.new_empty(starts.shape[0], frames.shape[1], frames.shape[1])
            kernel(*map(_array, (frames, starts, lengths, result)))
            return result

        kernel = _kernel("covariance", dtype)
        return run if kernel else None

    def fused_log_determinants(self, a: Tensor) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None:
        def run(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> Tensor:
            result = a.new_empty(rows.shape[0], 2)
            kernel(*map(_array, (a, rows, b, columns, result)))
            return result

        kernel = _kernel("small_log_determinants" if a.shape[-1] < _SMALL else "log_determinants", a.dtype)
        return run if kernel else None

    def fused_distances(self, u: Tensor) -> Callable[[Tensor, Tensor, bool], Tensor] | None:
        def run(u: Tensor, v: Tensor, squared: bool) -> Tensor:
            table = allocate((len(u), len(v)), u.dtype, u.device)
            rows, columns, out = _array(u), _array(v.mT), table.numpy()
            parts = split(len(u), 1, table.numel() * (u.shape[1] + 10) // 4)
            thread_map(lambda i: kernel(rows[i], columns, out[i], not squared), parts)
            return table

        kernel: Any = u.shape[1] <= _SHORT and _kernel("distances", u.dtype)
        return run if kernel else None
