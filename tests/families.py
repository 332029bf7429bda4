"""Families of hard but ordinary SPD matrices, and their functions and derivatives in high precision."""

from functools import cache

import mpmath
import numpy as np

from tests.matrices import precise, rotated, rounded

DIGITS = 80


def _correlated(n, rng):
    frames = rng.normal(size=(n, 4 * n))
    return frames @ frames.T / (4 * n)


def in_units(units):
    """A family that is well conditioned at unit diagonal, with its features shuffled among these units."""

    def make(n, seed):
        rng = np.random.default_rng(seed)
        scales = rng.permutation(np.resize(units, n))
        x = _correlated(n, rng) * np.outer(scales, scales)
        return (x + x.T) / 2

    return make


def _ridge(ridge):
    def make(n, seed):
        frames = np.random.default_rng(seed).normal(size=(n, n // 2))
        return frames @ frames.T / n + ridge * np.eye(n)

    return make


def _clusters(n, seed):
    """Three groups of eigenvalues: tied, 1e-13 apart and 1e-7 apart."""
    return rotated(np.resize([1.0, 3.0, 0.1], n) + np.arange(n) * np.resize([0, 1e-13, 1e-7], n), seed=seed)[
        0
    ]


def _integers(n, seed):
    frames = np.random.default_rng(seed).integers(-9, 10, size=(n, 3 * n))
    return (frames @ frames.T + np.eye(n)).astype(float)


# Each maps ``(n, seed)`` to a float64 array. Those for float32 stay within its range and precision.
FAMILIES = {
    "ridge": _ridge(1e-10),
    "two_units": in_units([1, 1e-7]),
    "three_units": in_units([1e3, 1e-5, 1e-13]),
    "clusters": _clusters,
    "integers": _integers,
}
FAMILIES_32 = FAMILIES | {
    "ridge": _ridge(1e-4),
    "two_units": in_units([1, 3e-3]),
    "three_units": in_units([1e3, 1e-2, 1e-7]),
}


def scales(x):
    """``sqrt(x_ii x_jj)``, the size at which each entry of an SPD matrix is rounded."""
    return np.sqrt(np.outer(np.diag(x), np.diag(x)))


def unit_condition(x):
    """The condition at unit diagonal: how many times eps any result may be off."""
    return np.linalg.cond(x / scales(x))


class Precise:
    """A symmetric array's eigendecomposition in `DIGITS` digits. ``f`` is a function of an mpmath number."""

    def __init__(self, x):
        self.x = x
        with mpmath.workdps(DIGITS):
            self.w, self.v = mpmath.eigsy(precise(x))

    def function(self, f):
        with mpmath.workdps(DIGITS):
            return rounded(self.v * mpmath.diag([f(value) for value in self.w]) * self.v.T)

    def derivative(self, f, direction):
        """``Df(x)[direction]``, which is also the gradient of ``sum(direction * f(x))``."""
        with mpmath.workdps(DIGITS):
            # Moving one side by a part in 1e30 makes a tie a difference quotient like any other.
            moved = [value + (abs(value) or 1) * mpmath.mpf(10) ** -30 for value in self.w]
            here, there = [f(value) for value in self.w], [f(value) for value in moved]
            inner = self.v.T * precise(direction) * self.v
            for i, j in np.ndindex(direction.shape):
                inner[i, j] *= (here[i] - there[j]) / (self.w[i] - moved[j])
            return rounded(self.v * inner * self.v.T)


@cache
def example(family, n, narrow=False, seed=0):
    """One matrix of a family as a `Precise`; if ``narrow``, with entries that float32 holds exactly."""
    x = (FAMILIES_32 if narrow else FAMILIES)[family](n, seed)
    return Precise(x.astype(np.float32).astype(float) if narrow else x)
