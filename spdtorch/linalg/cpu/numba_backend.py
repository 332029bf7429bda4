"""The backend that runs the Numba kernels. Each is loaded when it is first needed; without it, torch stands in."""

import math
import os
import warnings
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from spdtorch.linalg.backend import Backend, Evaluation, Factorisation
from spdtorch.linalg.batching import MIN_CHUNK, broadcast_matrices, split, worth_threads
from spdtorch.linalg.cpu import quadrature
from spdtorch.linalg.eigensolver import Eigen, evaluate
from spdtorch.linalg.validation import EPS, SKEW
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.threads import thread_map

_SMALL = 16  # below this order, each SIMD lane takes a matrix of its own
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


def _skew_limit(x: Tensor, check: bool) -> float:
    return SKEW[x.dtype] if check else math.inf


class NumbaBackend(Backend):
    """Kernels for the CPU. They release the GIL, so `batching` can run them on several threads."""

    largest_first = False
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
            return self._by_eigenvectors(name, x, p, check)
        y, bounds = x.new_empty(x.shape), x.new_empty(x.shape[0], 2)
        rules = () if small else (quadrature.table(name, EPS[x.dtype]), quadrature.POWERS.get(name, 0.0))
        kernel(_array(x), y.numpy(), bounds_array := bounds.numpy(), *rules, _skew_limit(x, check))
        if math.isnan(bounds_array.min(initial=0)):  # the kernel skips matrices that it would not get right
            skipped = bounds[:, 0].isnan()
            y[skipped], w, _ = self._by_eigenvectors(name, x[skipped], p, check)
            bounds[skipped] = torch.stack([w.amin(-1), w.amax(-1)], -1)
        return Evaluation(y, bounds)

    def _by_eigenvectors(self, name: str, x: Tensor, p: Tensor | None, check: bool) -> Evaluation:
        if not (multiply := _kernel("multiply", x.dtype)):
            return super().function(name, x, p, check, True)
        w, v = self.decompose(x, check)
        y, rows = x.new_empty(x.shape), v.numpy()
        multiply(rows.swapaxes(1, 2), rows, _array(evaluate(name, w, p)), y.numpy(), True)
        return Evaluation(y, w, v)

    def multiply(self, a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        fits = depth == b.shape[-2] > 0 and columns and 1 < rows <= _MOST_ROWS
        if not (fits and a.dtype == b.dtype and a.is_cpu and (kernel := _kernel("multiply", a.dtype))):
            return super().multiply(a, b, known_symmetric)
        if a.ndim != 3 or a.shape[:-2] != b.shape[:-2]:
            a, b = broadcast_matrices(a, b)
            flat = a.reshape(-1, rows, depth), b.reshape(-1, depth, columns)
            return self.multiply(*flat, known_symmetric).view(*a.shape[:-1], columns)
        count, cost = a.shape[0], a.numel() * (columns + 40) // 6
        product = allocate((count, rows, columns), a.dtype, a.device)
        left, right, out = a.numpy(force=True), b.numpy(force=True), product.numpy()
        no_weights = out[:0, 0]
        if worth_threads(count, cost):
            parts = split(count, 1, cost)
            thread_map(lambda i: kernel(left[i], right[i], no_weights, out[i], known_symmetric), parts)
        else:
            kernel(left, right, no_weights, out, known_symmetric)
        return product

    def cholesky(self, x: Tensor, dtype: torch.dtype, check: bool) -> Factorisation:
        if not (kernel := _kernel("cholesky", dtype)):
            return super().cholesky(x, dtype, check)
        factor, valid = x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape[0], dtype=torch.bool)
        kernel(_array(x.to(dtype)), factor.numpy(), valid.numpy(), SKEW[x.dtype])
        return Factorisation(factor, valid)

    def fused_covariance(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        def run(frames: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
            result = frames.new_empty(len(starts), frames.shape[1], frames.shape[1])
            kernel(*map(_array, (frames, starts, lengths, result)))
            return result

        kernel = _kernel("covariance", dtype)
        return run if kernel else None

    def fused_log_determinants(self, a: Tensor) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None:
        def run(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> Tensor:
            result = a.new_empty(len(rows), 2)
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
