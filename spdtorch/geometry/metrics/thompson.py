"""The Thompson metric (Thompson 1963): ``d(a, b) = |log(a^-1/2 b a^-1/2)|_2``, the largest log-eigenvalue in size.

It has many shortest paths. These geodesics are Nussbaum's, which mix ``a`` and ``b`` alone, and the mean is the
inductive mean (Mostajeran et al. 2024): the matrix at which their velocities sum to zero. All depend only on
``low`` and ``high``, the extreme log-eigenvalues.
"""

import torch
from torch import Tensor

from spdtorch.geometry.metric import Descent, Terms
from spdtorch.geometry.metrics.riemann import AffineInvariant
from spdtorch.linalg import gram
from spdtorch.linalg.internal import (
    Operand,
    cholesky,
    extreme_eigenvalues,
    extreme_logs,
    identity,
    invert_lower,
    matmul,
    per_matrix,
    ratio,
    relative_factor,
    sandwich,
    squared_norm,
    symmetric_part,
)


def _exprel(x: Tensor) -> Tensor:
    """Return ``(exp x - 1) / x``, with its derivatives at zero."""
    small = x.abs() < 1e-3
    safe = x.masked_fill(small, 1)
    return torch.where(small, 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))), safe.expm1() / safe)


def _velocity(x: Tensor, base: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The log map. In whitened form it is the secant of log through the extreme eigenvalues."""
    return low * base + (x * (-low).exp() - base) / _exprel(high - low)


def _largest_size(low: Tensor, high: Tensor) -> Tensor:
    return high.maximum(-low)[..., 0, 0]


def _log_extremes(x: Tensor, base: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    return extreme_logs(ratio(x, base, check).lower, check)


def _wide(x: Tensor) -> Tensor:
    return symmetric_part(x, False, wide=True)


def _whitened(v: Tensor, base: Tensor, check: bool) -> Tensor:
    return sandwich(invert_lower(cholesky(base, check)), v.double())


class Thompson(AffineInvariant):
    is_additive = False
    is_smooth = False

    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        return _largest_size(*extreme_logs(relative_factor(a, b), a.check)).square()

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        lower = matmul(centre.inverse_factor, point)
        direction = _velocity(gram(lower), identity(point), *extreme_logs(lower, check))
        return Descent(direction, squared_norm(direction))

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        low, high = _log_extremes(b, a, check)
        a, b = _wide(a), _wide(b)
        t = per_matrix(t, a, b)
        span = high - low
        share, size = t * _exprel(t * span) / _exprel(span), (t * low).exp()
        return (size * (1 - share)) * a + (size * share / low.exp()) * b

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return _velocity(_wide(x), _wide(base), *_log_extremes(x, base, check))

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        low, high = extreme_eigenvalues(_whitened(v, base, check))
        base = _wide(base)
        return low.exp() * (base + _exprel(high - low) * (v - low * base))

    def norm(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return _largest_size(*extreme_eigenvalues(_whitened(v, base, check)))


METRIC = Thompson()
