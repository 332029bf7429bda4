"""The backend that runs the Numba kernels. Where one cannot be loaded, torch stands in."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import broadcast_matrices
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Backend, Evaluation, Factorisation
from spdtorch.linalg.cpu import blocked, quadrature
from spdtorch.linalg.cpu.loading import Kernel, get_kernel
from spdtorch.linalg.validation import EPS, SKEW
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.threads import thread_count, thread_map

_LANES = 32  # the most matrices that a kernel takes at once
_NO_WEIGHTS = {torch.float32: np.empty((0, 0), np.float32), torch.float64: np.empty((0, 0))}


def _product_cost(rows: int, depth: int, columns: int) -> int:
    """The cost of one matrix product, in units of about 0.02 ns."""
    return rows * depth * (columns + 20)


def _run(kernel: Kernel, cost: int, **arguments: Any) -> bool:
    """Run a kernel on as many threads as repay its ``cost`` for each item. Return False if any run of it did."""
    count = max([len(arguments[name]) for name in kernel.batched])
    threads = min(count, count * cost // thresholds.KERNEL_THREAD_COST, thread_count())
    if threads < 2:
        return kernel.compiled(**arguments) is not False
    length = math.ceil(count / threads)
    if length > 4 * _LANES:
        length = _LANES * math.ceil(length / _LANES)
    shared_out = [name for name in kernel.batched if len(arguments[name]) > 1]
    parts = [
        arguments | {name: arguments[name][start : start + length] for name in shared_out}
        for start in range(0, count, length)
    ]
    return False not in thread_map(lambda part: kernel.compiled(**part), parts, native=True)


def _view(x: Tensor) -> Any:
    """View a tensor as an array, by way of an alias: after its own ``numpy()``, it could never be resized."""
    return torch.from_dlpack(to_dlpack(x.resolve_neg())).numpy()


def _array(x: Tensor) -> Any:
    """View a tensor as a contiguous array, copying only if it is not contiguous."""
    return _view(x.contiguous())


def _stack(array: Any) -> Any:
    """Flatten the batch: ``(B, rows, columns)``."""
    return array if array.ndim == 3 else array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])


def _empty(like: Tensor, *shape: int) -> tuple[Tensor, Any]:
    """Return a new tensor of matrices, and its memory as a stack for a kernel to fill."""
    result = allocate(shape, like.dtype, like.device)
    return result, _stack(_view(result))


def _flat_batches(a: Tensor, b: Tensor) -> tuple[tuple[int, ...], Any, Any]:
    """Return the batch that two tensors broadcast to, and each as an array ``(B or 1, rows, columns)``."""
    left, right = _view(a), _view(b)
    first, second = left.shape[:-2], right.shape[:-2]
    if second and first in ((), (1,)):
        return second, _stack(left), _stack(right)
    if second in ((), (1,), first):
        return first, _stack(left), _stack(right)
    return _flat_batches(*broadcast_matrices(a, b))


def _distinct(stack: Any) -> Any:
    """Make a stack contiguous. Of a matrix that was only expanded, one is kept."""
    return np.ascontiguousarray(stack if stack.strides[0] else stack[:1])


def _product_kernel(dtype: torch.dtype, largest_side: int) -> Kernel | None:
    return get_kernel("small_multiply" if largest_side <= thresholds.UNPACKED_ORDER else "multiply", dtype)


def _skew_limit(x: Tensor, check: bool) -> float:
    return SKEW[x.dtype] if check else math.inf


def _rational_power(name: str, p: Tensor | None, n: int) -> float | None:
    """Return the function's exponent, which for the logarithm is 0, if `quadrature` has rules for it."""
    if name != "power" or p is None or n < thresholds.TRIDIAGONAL_POWER_ORDER:
        return quadrature.POWERS.get(name)
    exponents = p.unique().tolist()
    return exponents[0] if len(exponents) == 1 and quadrature.approximates(exponents[0]) else None


def _tridiagonal_route(x: Tensor) -> Callable[..., bool] | None:
    """Return `spectral_kernels.tridiagonal_function`, with a matrix for each thread or each matrix on all."""
    count, n, _ = x.shape
    if n < thresholds.TRIDIAGONAL_ORDER:
        return None
    if n > (thresholds.KERNEL_ORDER if count < thread_count() else thresholds.BLOCKED_ORDER):
        steps = [kernel.compiled for name in blocked.Steps._fields if (kernel := get_kernel(name, x.dtype))]
        complete = len(steps) == len(blocked.Steps._fields)
        return partial(blocked.tridiagonal_function, blocked.Steps(*steps)) if complete else None
    kernel = get_kernel("tridiagonal_function", x.dtype)
    return partial(_run, kernel, thresholds.EIGEN_PRODUCTS * _product_cost(n, n, n)) if kernel else None


class LargeBackend(Backend):
    """The kernels that pay at any order, even beyond the cache. For the rest, torch's blocked algorithms."""

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        count, n, _ = x.shape
        power = _rational_power(name, p, n)
        if vectors or (power is None and name != "exp") or not (run := _tridiagonal_route(x)):
            return super().function(name, x, p, check, vectors)
        (y, out), bounds, limit = _empty(x, count, n, n), x.new_empty(count, 2), _skew_limit(x, check)
        rules = np.zeros((0, 0)) if power is None else quadrature.table(power, EPS[x.dtype])
        if run(x=_array(x), y=out, bounds=_view(bounds), rules=rules, power=power or 0.0, skew_limit=limit):
            return Evaluation(y, bounds)
        skipped = bounds[:, 0].isnan()  # the matrices that it would not get right
        if check and power is not None:  # a second pass redoes all but the diagonal ones
            skipped &= x.count_nonzero((1, 2)) <= n
        y[skipped], w, _ = super().function(name, x[skipped], p if p is None else p[skipped], check, True)
        bounds[skipped] = torch.stack([w.amin(-1), w.amax(-1)], -1)
        return Evaluation(y, bounds)

    def sort_eigen(self, w: Tensor, v: Tensor) -> Eigen:
        if not (kernel := get_kernel("sort_eigen", w.dtype)):
            return super().sort_eigen(w, v)
        w, v, n = w.contiguous(), v.contiguous(), w.shape[-1]
        _run(kernel, _product_cost(n, n, 60), w=_view(w), v=_view(v))
        return Eigen(w, v)

    def symmetric_part(self, x: Tensor, limit: float) -> tuple[Tensor, Tensor]:
        if not (kernel := get_kernel("symmetric_part", x.dtype)):
            return super().symmetric_part(x, limit)
        (y, out), valid, n = _empty(x, *x.shape), np.empty(len(x), bool), x.shape[-1]
        _run(kernel, _product_cost(n, n, 0), x=_array(x), y=out, valid=valid, limit=limit)
        return y, torch.from_numpy(valid)

    def exactly_symmetric(self, x: Tensor) -> bool:
        kernel, n = get_kernel("exactly_symmetric", x.dtype), x.shape[-1]
        return kernel is not None and _run(kernel, _product_cost(n, n, 0), x=_stack(_array(x)))

    def fused_slopes(self, name: str, w: Tensor, p: Tensor | None) -> Tensor | None:
        known = name in ("log", "exp", "rectify", "rectified_log") and (p is None or p.shape == w.shape[:-1])
        if not (known and (kernel := get_kernel("divided_differences", w.dtype))):
            return None
        n = w.shape[-1]
        (slopes, out), values = _empty(w, *w.shape, n), _array(w).reshape(-1, n)
        floors = np.empty(0, values.dtype) if p is None else _array(p).reshape(-1)
        cost = _product_cost(n, _LANES, n)
        _run(kernel, cost, w=values, floors=floors, slopes=out, log=name.endswith("log"), exp=name == "exp")
        return slopes


class NumbaBackend(LargeBackend):
    """Kernels for matrices that fit the cache. No result depends on how many threads share its batch."""

    least_chunk = thresholds.LEAST_CHUNK

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        count, n, _ = x.shape
        kernel = get_kernel("small_decompose" if n <= thresholds.LANE_ORDER else "decompose", x.dtype)
        if not kernel:
            return super().decompose(x, check, vectors)
        w, (v, out) = x.new_empty(count, n), _empty(x, count, n if vectors else 0, n)
        cost = thresholds.EIGEN_PRODUCTS * _product_cost(n, n, n)
        _run(kernel, cost, x=_array(x), w=_view(w), v=out, skew_limit=_skew_limit(x, check))
        return Eigen(w, v)

    def compose(self, values: Tensor, v: Tensor) -> Tensor:
        count, n, _ = v.shape
        if not (kernel := _product_kernel(v.dtype, n)):
            return super().compose(values, v)
        (y, out), rows, cost = _empty(v, count, n, n), _view(v), _product_cost(n, n, n)
        _run(kernel, cost, a=rows.swapaxes(1, 2), b=rows, weights=_array(values), c=out, symmetric=True)
        return y

    def multiply(self, a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
        (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.dtype
        compatible = depth == b.shape[-2] and dtype is b.dtype and a.is_cpu and a.numel() and b.numel()
        suits = compatible and 1 < rows <= thresholds.PRODUCT_ROWS
        if not (suits and (kernel := _product_kernel(dtype, max(rows, depth, columns)))):
            return super().multiply(a, b, known_symmetric)
        batch, left, right = _flat_batches(a, b)
        (product, out), cost = _empty(a, *batch, rows, columns), _product_cost(rows, depth, columns)
        _run(kernel, cost, a=left, b=right, weights=_NO_WEIGHTS[dtype], c=out, symmetric=known_symmetric)
        return product

    def congruence(self, x: Tensor, w: Tensor) -> Tensor:
        m, n = w.shape[-2:]
        compatible = x.shape[-2:] == (n, n) and x.dtype is w.dtype and w.is_cpu and min(m, n) > 0
        suits = compatible and max(m, n) <= thresholds.UNPACKED_CHAIN_ORDER
        if not (suits and (kernel := get_kernel("small_congruence", x.dtype))):
            return super().congruence(x, w)
        batch, matrices, maps = _flat_batches(x, w)
        result, out = _empty(x, *batch, m, m)
        _run(kernel, 2 * _product_cost(m, n, n), x=matrices, w=maps, c=out)
        return result

    def differential(self, h: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        n = v.shape[-1]
        suits = n <= thresholds.UNPACKED_CHAIN_ORDER and h.dtype is v.dtype and h.is_cpu
        if not (suits and (kernel := get_kernel("small_differential", v.dtype))):
            return super().differential(h, v, slopes)
        batch, directions, vectors = _flat_batches(h, v)
        if len(vectors) * n * n != slopes.numel():  # they were broadcast
            return super().differential(h, v, slopes)
        (result, out), factors = _empty(v, *batch, n, n), _stack(_array(slopes))
        cost = 4 * _product_cost(n, n, n)
        _run(kernel, cost, h=_distinct(directions), v=_distinct(vectors), slopes=factors, c=out)
        return result

    def cholesky(self, x: Tensor, dtype: torch.dtype, check: bool) -> Factorisation:
        n = x.shape[-1]
        kernel = get_kernel("small_cholesky" if n <= thresholds.LANE_ORDER else "cholesky", dtype)
        if not kernel:
            return super().cholesky(x, dtype, check)
        precise = x.to(dtype)
        factor, out = _empty(precise, *x.shape)
        valid, stack = np.empty(len(out), bool), _stack(_array(precise))
        # Wider than that of `validation.singular`, by the factor's own error.
        margin = 4 * (EPS[x.dtype] + n * n * EPS[dtype])
        cost = _product_cost(n, n, n)
        if _run(kernel, cost, x=stack, factor=out, valid=valid, limit=SKEW[x.dtype], margin=margin):
            return Factorisation(factor, None)
        return Factorisation(factor, torch.from_numpy(valid.reshape(x.shape[:-2])))

    def invert_lower(self, factor: Tensor) -> Tensor:
        n = factor.shape[-1]
        kernel = get_kernel("small_inverse" if n <= thresholds.LANE_ORDER else "inverse", factor.dtype)
        if not kernel:
            return super().invert_lower(factor)
        inverse, out = _empty(factor, *factor.shape)
        _run(kernel, _product_cost(n, n, n), factor=_stack(_array(factor)), result=out)
        return inverse

    def fused_covariance(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        if not (kernel := get_kernel("covariance", dtype)):
            return None

        def run(frames: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
            count, n, sizes = len(starts), frames.shape[1], _array(lengths)
            result, out = _empty(frames, count, n, n)
            cost = _product_cost(n, int(sizes[0]) if count else 0, n)
            _run(kernel, cost, x=_array(frames), starts=_array(starts), lengths=sizes, c=out)
            return result

        return run

    def fused_log_determinants(self, a: Tensor) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None:
        n = a.shape[-1]
        name = "small_log_determinants" if n < thresholds.LANE_DETERMINANT_ORDER else "log_determinants"
        if not (kernel := get_kernel(name, a.dtype)):
            return None

        def run(a: Tensor, rows: Tensor, b: Tensor, columns: Tensor) -> Tensor:
            results = a.new_empty(len(rows), 2)
            operands = {"a": _array(a), "rows": _array(rows), "b": _array(b), "columns": _array(columns)}
            _run(kernel, _product_cost(n, n, n), **operands, results=_view(results))
            return results

        return run

    def fused_distances(self, u: Tensor, v: Tensor) -> Callable[[Tensor, Tensor, bool], Tensor] | None:
        differences = u.numel() * (len(v) + 8)
        suits = u.shape[1] <= thresholds.SHORT_VECTOR or differences <= thresholds.FEW_DIFFERENCES
        if not (suits and (kernel := get_kernel("distances", u.dtype))):
            return None

        def run(u: Tensor, v: Tensor, squared: bool) -> Tensor:
            (table, (out,)), cost = _empty(u, len(u), len(v)), 4 * len(v) * (u.shape[1] + 10)
            _run(kernel, cost, u=_array(u), v=_array(v.mT), table=out, root=not squared)
            return table

        return run
