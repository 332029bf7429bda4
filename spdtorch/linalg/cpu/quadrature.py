"""Rational approximations ``f(x) = constant + sum(weight / (x + shift))`` on a spectrum centred on 1.

log x and x^-a, for 0 < a < 1, are integrals of 1 / (x + s) over s > 0. Mapping s through a Jacobi elliptic function
makes the number of quadrature nodes grow only with the log of the condition (Hale, Higham and Trefethen 2008).
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

POWERS = {"log": 0.0, "sqrt": 0.5, "invsqrt": -0.5}  # the logarithm counts as the power 0
MAX_POLES = 64


def approximates(power: float) -> bool:
    """Whether there are rules for this power. Nearer to -1, 0 or 1, the outermost nodes lose digits."""
    return -0.9 <= power <= -0.1 or 0.1 <= power <= 0.6


def _gauss_jacobi(count: int, a: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return nodes and weights for ``(1 - t)^-a (1 + t)^(a - 1)`` (Golub and Welsch 1969): SciPy's lose digits."""
    k = np.arange(count)
    diagonal = (1 - 2 * a) / (4 * k**2 - 1)
    below = np.sqrt((k[1:] - a) * (k[1:] + a - 1)) / (2 * k[1:] - 1)
    below[0] *= math.sqrt(2)
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(below, -1))
    return nodes, vectors[0] ** 2 * math.pi / math.sin(a * math.pi)


def _rule(
    power: float, condition: float, eps: float
) -> tuple[float, NDArray[np.float64], NDArray[np.float64]]:
    from scipy.special import ellipj, ellipk  # slow to import, and small matrices never need it

    parameter = ((math.sqrt(condition) - 1) / (math.sqrt(condition) + 1)) ** 2
    quarter = ellipk(parameter)
    count = math.ceil(math.log(16 * condition) * math.log(4 / eps) / (2 * math.pi**2)) + 1
    # A positive power is x times x^-a. Gauss-Jacobi nodes absorb the integrand's singularities at both ends.
    a = -power % 1
    alpha, beta = (-a, a - 1) if power else (0, 0)
    nodes, gauss = _gauss_jacobi(count, a) if power else np.polynomial.legendre.leggauss(count)
    angles = np.arcsin(nodes) / (math.pi / 2)
    lengths = gauss / ((1 - nodes) ** (alpha + 0.5) * (1 + nodes) ** (beta + 0.5)) / (math.pi / 2)
    sn, cn, dn, _ = ellipj(quarter * np.abs(angles), parameter)
    near, far = cn**2 / (1 + sn), 1 + sn  # 1 - |t| and 1 + |t|
    minus, plus = np.where(angles > 0, near, far), np.where(angles > 0, far, near)
    shifts, weights = minus / plus, quarter * lengths * dn / plus
    if not power:
        return float((weights * cn).sum()), shifts, -weights * cn * (1 + shifts)
    weights *= 2 / math.pi * math.sin(a * math.pi) * shifts ** (0.5 - a)
    return (float(weights.sum()), shifts, -weights * shifts) if power > 0 else (0.0, shifts, weights)


@lru_cache(64)
def table(power: float, eps: float) -> NDArray[np.float64]:
    """Return rules for conditions up to 4, 16, 64, ...: rows of count, constant, shifts and weights."""
    rules = np.zeros((min(21, int(-math.log(eps, 4)) + 2), 2 + 2 * MAX_POLES))
    for level, row in enumerate(rules, 1):
        constant, shifts, weights = _rule(power, 4.0**level, eps)
        row[:2] = len(shifts), constant
        row[2:][: len(shifts)], row[2 + MAX_POLES :][: len(shifts)] = shifts, weights
    return rules
