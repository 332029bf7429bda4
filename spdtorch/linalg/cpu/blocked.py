"""`spectral_kernels.tridiagonal_function` with each matrix on all cores: blocks of reflectors go through BLAS.

It calls SciPy's BLAS and LAPACK, since torch has neither a reduction nor products that keep to one triangle, and by
their C addresses, since SciPy's wrappers copy any part of a matrix. Matrices here are column-major, and of a symmetric
one the upper triangle is stored: in memory, that is the kernels' lower triangle.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spdtorch.linalg.backends import thresholds
from spdtorch.runtime.threads import no_fork

Array = NDArray[Any]


class Steps(NamedTuple):
    """The kernels of these names, which do what LAPACK does not."""

    read_matrix: Callable[..., float]
    of_tridiagonal: Callable[..., tuple[float, float, float]]
    write_matrix: Callable[..., None]


@cache
def _routine(name: str, count: int) -> Any:
    from numba.extending import get_cython_function_address  # Numba is slow to import

    module = "cython_lapack" if name[1:] in ("sytrd", "larft") else "cython_blas"
    address = get_cython_function_address(f"scipy.linalg.{module}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


def _call(name: str, *arguments: str | int | float | Array) -> None:
    """Call a Fortran routine in the precision of its arrays. A matrix stands for itself and its leading dimension."""
    dtype = next(argument.dtype for argument in arguments if isinstance(argument, np.ndarray))
    kinds: dict[type, Any] = {str: "S1", int: np.intc, float: dtype}
    cells = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            cells.append(argument)
            if argument.ndim == 2:  # NumPy's stride is arbitrary if there is one column
                cells.append(np.array(max(argument.strides[1] // argument.itemsize, len(argument)), np.intc))
        else:
            cells.append(np.array(argument, kinds[type(argument)]))
    prefix = "d" if dtype == np.float64 else "s"
    _routine(prefix + name, len(cells))(*(cell.ctypes.data for cell in cells))


def _product(a: Array, b: Array, transpose_a: bool = False, subtract_from: Array | None = None) -> Array:
    """Return ``a @ b`` or ``a.T @ b``, or subtract it from a matrix in place."""
    rows, (depth, columns) = a.shape[1 if transpose_a else 0], b.shape
    c = np.empty((rows, columns), a.dtype, order="F") if subtract_from is None else subtract_from
    sign, kept = (1.0, 0.0) if subtract_from is None else (-1.0, 1.0)
    _call("gemm", "T" if transpose_a else "N", "N", rows, columns, depth, sign, a, b, kept, c)
    return c


def _tridiagonalise(a: Array, d: Array, e: Array) -> Array:
    """Replace ``a`` by the reflectors of ``a = Q T Q^T``, and return their scales. T goes to ``d`` and ``e``."""
    n = len(a)
    tau, work, status = np.empty(n, a.dtype), np.empty(64 * n, a.dtype), 0
    _call("sytrd", "U", n, a, d, e, tau, work, len(work), status)
    return tau


def _transform_back(f: Array, reflectors: Array, tau: Array) -> None:
    """Replace the symmetric ``f`` by ``Q f Q^T``, in half the operations of two one-sided products."""
    n = len(f)
    for start in range(1, n, thresholds.REFLECTOR_BLOCK):
        # The reflectors in these columns act on the first k coordinates. Together they are I - y v^T.
        stop = min(start + thresholds.REFLECTOR_BLOCK, n)
        k, size = stop - 1, stop - start
        v, t = reflectors[:k, start:stop], np.zeros((size, size), f.dtype, order="F")
        v[-size:] = np.triu(v[-size:], 1) + np.eye(size)
        _call("larft", "B", "C", k, size, v, tau[start - 1 :], t)
        y, corner, beside = _product(v, t), f[:k, :k], f[:k, k:]

        z = np.empty_like(y)  # corner -= y z^T + z y^T, for z = corner v - y (v^T corner v) / 2
        _call("symm", "L", "U", k, size, 1.0, corner, v, 0.0, z)
        _product(y, _product(v, z, transpose_a=True) / 2, subtract_from=z)
        _call("syr2k", "U", "N", k, size, -1.0, y, z, 1.0, corner)
        _product(y, _product(v, beside, transpose_a=True), subtract_from=beside)


def tridiagonal_function(
    steps: Steps, x: Array, y: Array, bounds: Array, rules: Array, power: float, skew_limit: float
) -> bool:
    """Do as the kernel of this name does."""
    n = x.shape[1]
    # Rows hold whole registers. An odd number of them avoids conflicts in the cache.
    (a, f), (d, e) = np.zeros((2, n, 32 * math.ceil(n / 32) + 16), x.dtype), np.zeros((2, n), x.dtype)
    for index, matrix in enumerate(x):
        with no_fork:  # which also keeps two callers from competing for BLAS's threads
            scale = steps.read_matrix(matrix, a, skew_limit)
            tau = _tridiagonalise(a.T[:n], d, e)
            factor, low, high = steps.of_tridiagonal(d, e, scale, rules, power, f)
            bounds[index] = low * scale, high * scale
            if not math.isnan(low):
                _transform_back(f.T[:n], a.T[:n], tau)
                steps.write_matrix(f, factor, y[index])
    return not np.isnan(bounds).any()
