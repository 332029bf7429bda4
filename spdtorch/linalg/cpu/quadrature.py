"""Rational approximations ``f(x) = constant + sum(weight / (x + shift))`` on a spectrum centred on 1.

log x and x^-1/2 are integrals of 1 / (x + s) over s > 0. Mapping s through a Jacobi elliptic function makes
the number of quadrature nodes grow only with the log of the condition (Hale, Higham and Trefethen 2008).
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

POWERS = {"log": 0.0, "sqrt": 0.5, "invsqrt": -0.5}  # how each scales with its argument
MAX_POLES = 64


def _rule(name: str, condition: float, eps: float) -> tuple[float, NDArray[np.float64], NDArray[np.float64]]:
    from scipy.special import ellipj, ellipk  # slow to import, and small matrices never need it

    parameter = ((math.sqrt(condition) - 1) / (math.sqrt(condition) + 1)) ** 2
    quarter = ellipk(parameter)
    count = math.ceil(math.log(16 * condition) * math.log(4 / eps) / (2 * math.pi**2)) + 1
    if name == "log":
        nodes, gauss = np.polynomial.legendre.leggauss(count)
        angles, lengths = np.arcsin(nodes) / (math.pi / 2), gauss / np.sqrt(1 - nodes**2) / (math.pi / 2)
    else:
        angles, lengths = (2 * np.arange(count) + 1) / count - 1, np.full(count, 2 / count)
    sn, cn, dn, _ = ellipj(quarter * np.abs(angles), parameter)
    near, far = cn**2 / (1 + sn), 1 + sn  # 1 - |t| and 1 + |t|
    minus, plus = np.where(angles > 0, near, far), np.where(angles > 0, far, near)
    shifts, weights = minus / plus, quarter * lengths * dn / plus
    if name == "log":
        return float((weights * cn).sum()), shifts, -weights * cn * (1 + shifts)
    weights *= 2 / math.pi
    return (float(weights.sum()), shifts, -weights * shifts) if name == "sqrt" else (0.0, shifts, weights)


@cache
def table(name: str, eps: float) -> NDArray[np.float64]:
    """Return rules for conditions up to 4, 16, 64, ...: rows of count, constant, shifts and weights.

    exp has none.
    """
    if name not in POWERS:
        return np.zeros((0, 0))
    rules = np.zeros((min(21, int(-math.log(eps, 4)) + 2), 2 + 2 * MAX_POLES))
    for level, row in enumerate(rules, 1):
        constant, shifts, weights = _rule(name, 4.0**level, eps)
        row[:2] = len(shifts), constant
        row[2:][: len(shifts)], row[2 + MAX_POLES :][: len(shifts)] = shifts, weights
    return rules
