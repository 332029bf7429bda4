"""The kernel for `autograd.divided_differences`. It takes a logarithm or exponential of each eigenvalue alone."""

import math
from typing import Any

import numpy as np

from spdtorch.linalg.cpu import simd
from spdtorch.linalg.cpu.simd import Pointer, address, at, load, splat, where, width
from spdtorch.linalg.cpu.workspace import Array, keep_alive, power_of_two


@simd.inlined
def _both(values: Pointer, i: int, j: int) -> tuple[Any, Any]:
    return splat(values, i, 0), load(values, j, 0)


@simd.inlined
def _log_slopes(w: Pointer, logs: Pointer, exponents: Pointer, i: int, j: int) -> Any:
    """Close eigenvalues take the series of ``2 atanh(z) / (a - b)``, for ``z = (a - b) / (a + b)``."""
    (a, b), (log_a, log_b), (of_a, of_b) = _both(w, i, j), _both(logs, i, j), _both(exponents, i, j)
    middle = a * 0.5 + b * 0.5
    close = abs(a - b) < middle * 0.34
    inverse = 1 / where(close, middle, a - b)
    z, series = (a - b) * inverse * 0.5, simd.zeros_like(a)
    for k in range(10 if simd.epsilon(w) < 1e-10 else 4, -1, -1):
        series = series * (z * z) + 1 / (2 * k + 1)
    return where(close, series, (of_a - of_b) * math.log(2) + (log_a - log_b)) * inverse


@simd.inlined
def _exp_slopes(w: Pointer, exps: Pointer, i: int, j: int) -> Any:
    """Close eigenvalues take the series of ``(1 - exp(-gap)) / gap``."""
    (a, b), (exp_a, exp_b) = _both(w, i, j), _both(exps, i, j)
    gap, series = abs(a - b), simd.zeros_like(a)
    for k in range(16 if simd.epsilon(w) < 1e-10 else 10, 1, -1):
        series = 1 - series * (gap * (1 / k))
    return where(gap < 0.5, series * where(a > b, exp_a, exp_b), (exp_a - exp_b) / (a - b))


@simd.inlined
def _share_above(over: Pointer, i: int, j: int) -> Any:
    """The share of the interval between two eigenvalues that is above the floor."""
    a, b = _both(over, i, j)
    above = where(a > 0, a, 0) + where(b > 0, b, 0)
    return where(above > 0, above / (abs(a) + abs(b)), 0)


def divided_differences(w: Array, floors: Array, slopes: Array, log: bool, exp: bool) -> None:
    """Set the ``slopes`` of ``log``, ``exp`` or neither, taken after ``max(w, floor)`` if there are ``floors``."""
    n, lanes = w.shape[1], width(address(w))
    memory = np.zeros(4 * (n + lanes), w.dtype)
    raised, over = address(memory), at(address(memory), n + lanes)
    values, exponents = at(over, n + lanes), at(over, 2 * (n + lanes))
    for index in range(len(w)):
        for i in range(n):
            raised[i] = w[index, i]
            if floors.size:
                over[i] = raised[i] - floors[index]
                raised[i] = floors[index] if over[i] < 0 else raised[i]
            if log:  # the exponent is kept apart, so that a difference of logs is as accurate in any units
                power = power_of_two(raised[i], raised)
                values[i], exponents[i] = math.log(raised[i] / power), np.float64(power).view(np.int64) >> 52
            elif exp:
                values[i] = math.exp(raised[i])
        for i in range(n):
            for j in range(0, n, lanes):
                row = _share_above(over, i, j) if floors.size else simd.zeros_like(load(over, 0, 0)) + 1
                if log:
                    row *= _log_slopes(raised, values, exponents, i, j)
                elif exp:
                    row *= _exp_slopes(raised, values, i, j)
                simd.store_first(address(slopes), (index * n + i) * n + j, 0, n - j, row)
    keep_alive(memory)
