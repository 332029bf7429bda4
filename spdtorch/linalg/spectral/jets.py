"""Second and higher derivatives of the matrix functions, in the eigenbasis of their argument."""

from collections.abc import Callable

import torch
from torch import Tensor

from spdtorch.linalg.products import matmul, symmetrise
from spdtorch.runtime.errors import OptionError

FIXED_POWERS = {"sqrt": 0.5, "invsqrt": -0.5}
_SQUARINGS = 36  # the Taylor start is then off by (2**-36 * spread)**2, below eps for any finite spectrum

# They use Taylor-mode differentiation. A jet maps each non-empty subset of the directions, as a
# bit mask, to the mixed derivative in those directions at a diagonal matrix.
Jet = dict[int, Tensor]


def _cross(jet: Jet, subset: int) -> Tensor | float:
    """The terms of the jet's square that pair two non-empty parts of ``subset``."""
    parts = [part for part in jet if part & subset == part and subset ^ part in jet and part < subset ^ part]
    terms = [matmul(jet[part], jet[subset ^ part]) for part in parts]
    return sum((term + term.mT for term in terms), 0.0)


def _exp_jet(w: Tensor, jet: Jet, full: int) -> Jet:
    """Propagate a jet at ``diag(w)`` through exp by scaling and squaring, in which no terms cancel."""
    step = 2.0**-_SQUARINGS
    subsets = [subset for subset in range(1, full + 1) if subset & full == subset]
    slope = step + step**2 / 2 * (w[..., :, None] + w[..., None, :])
    state = {s: slope * jet.get(s, 0.0) + step**2 / 2 * _cross(jet, s) for s in subsets}
    for level in range(_SQUARINGS):
        diagonal = (w * (step * 2**level)).exp()
        sides = diagonal[..., :, None] + diagonal[..., None, :]
        state = {s: sides * state[s] + _cross(state, s) for s in subsets}
    return state


def _absolute_jet(w: Tensor, jet: Jet, full: int) -> Jet:
    """Propagate a jet at ``diag(w)`` through the absolute value, by matching the squares order by order."""
    sizes = w.abs()[..., :, None] + w.abs()[..., None, :]
    result: Jet = {}
    for s in range(1, full + 1):
        square = (w[..., :, None] + w[..., None, :]) * jet.get(s, 0.0) + _cross(jet, s)
        result[s] = ((square - _cross(result, s)) / sizes).masked_fill_(sizes == 0, 0)
    return result


def _second_derivative(w: Tensor, slopes: Tensor, curvatures: Tensor, h: Tensor, k: Tensor) -> Tensor:
    """Return ``sum_l f[wi, wl, wj] (h_il k_lj + k_il h_lj)`` from the divided differences and ``f''``."""

    def weighted(weights: Tensor) -> Tensor:
        return matmul(weights * h, k) + matmul(weights * k, h)

    a, b, own = w[..., :, None], w[..., None, :], slopes.diagonal(0, -2, -1)[..., None]
    # Below this gap, a quotient of quotients would lose more digits than treating the pair as a tie does.
    gaps, limit = a - b, torch.finfo(w.dtype).eps ** 0.25
    straight = ((own - own.mT).abs() <= limit * own.abs()) & (gaps.abs() <= limit * a.abs().amax(-2, True))
    close = straight | (gaps.abs() <= limit * a.abs())
    close = close & close.mT
    tied = ((2 * curvatures.mT + curvatures) / 6).where(close, (own - slopes) / gaps)
    apart = weighted(slopes)
    return symmetrise(weighted(tied)).where(close, (apart - apart.mT) / gaps)


def higher_derivative(
    name: str,
    w: Tensor,
    p: Tensor | None,
    directions: list[Tensor],
    divided_differences: Callable[..., Tensor],
) -> Tensor:
    """Return the mixed derivative at ``diag(w)`` in two or more symmetric directions, given the first derivative."""
    if name == "remainder":
        assert p is not None
        if len(directions) > 2:
            raise OptionError("funm and rtol= have derivatives up to the second only: use logm, expm or powm")
        return _second_derivative(w, p[..., :-1, :], p[..., -1:, :], *directions)
    dtype, w = w.dtype, w.double()
    jet = {1 << i: direction.double() for i, direction in enumerate(directions)}
    full = 2 ** len(directions) - 1
    if name == "exp":
        return _exp_jet(w, jet, full)[full].to(dtype)
    if name in ("rectify", "rectified_log"):  # max(x, p) = (x + p + |x - p|) / 2
        assert p is not None
        absolute = _absolute_jet(w - p[..., None], jet, full)
        if name == "rectify":
            return (absolute[full] / 2).to(dtype)
        w, jet = w.maximum(p[..., None]), {s: (jet.get(s, 0.0) + term) / 2 for s, term in absolute.items()}
    # exp(log x) = x gives log's jet order by order, and a power is exp(p log x).
    slopes, logs = divided_differences("log", w, None), w.log()
    log_jet: Jet = {}
    for subset in range(1, full + 1):
        of_lower_orders = _exp_jet(logs, log_jet, subset)[subset] if subset.bit_count() > 1 else 0.0
        log_jet[subset] = slopes * (jet.get(subset, 0.0) - of_lower_orders)
    if name in ("log", "rectified_log"):
        return log_jet[full].to(dtype)
    power = w.new_full((), FIXED_POWERS[name]) if p is None else p
    # For p > 1 that suffers cancellation, so the product rule is applied to x @ x**(p - 1), and each entry is
    # taken from the triangle in which x contributes the smaller eigenvalue.
    steep = power > 1
    power = power - steep.double()
    scaled = {subset: power[..., None, None] * term for subset, term in log_jet.items()}
    result = _exp_jet(power[..., None] * logs, scaled, full)
    product = w[..., None] * result[full] + sum(
        matmul(term, result[full ^ subset]) for subset, term in jet.items()
    )
    product = product.where(w[..., :, None] <= w[..., None, :], product.mT)
    return product.where(steep[..., None, None], result[full]).to(dtype)
