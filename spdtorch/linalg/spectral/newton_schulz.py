"""Matrix functions from batched products alone, which a GPU does best: Newton-Schulz roots and Chebyshev series.

The steps depend only on the ratio of the spectral bounds, so nothing waits for the device. Each matrix is
scaled by a norm of its own, and one that has not converged after those steps comes out as NaN.
"""

import math
from functools import cache

import torch
from torch import Tensor

from spdtorch.linalg.products import factorise, identity, invert_lower, matmul, symmetrise
from spdtorch.linalg.routes import Bounds
from spdtorch.linalg.validation import EPS

COPIES = 48  # of the input, held at once by the longest polynomial
_SERIES_FROM = 2e-3  # for eigenvalues further below 1, another root takes fewer products than a longer series


def _tolerance(low: float, n: int, eps: float) -> float:
    """What rounding can leave of ``|ZY - I|`` when the roots of the eigenvalues lie in [low, 1]."""
    return min(4 * eps * math.sqrt(n) * (1 / low + math.sqrt(n) + 8), 0.1)


@cache
def _schedule(low: float, n: int, eps: float) -> tuple[tuple[float, ...], float]:
    """Return each step's scaling, to take [low, 1] to 1, and a lower bound that passing the residual test proves."""

    def step(x: float, gain: float) -> float:
        return 1.5 * gain * x - 0.5 * (gain * x) ** 3

    gains, x = [], low
    while 1 - x > eps:
        eased = max(x, 0.1)  # the full gain sends the largest eigenvalue to almost zero, which cancels
        gains.append(math.sqrt(3 / (1 + eased + eased**2)))
        x = step(x, gains[-1])
    proven = low
    while True:
        x = proven = proven * 0.8
        for gain in gains:
            x = step(x, gain)
        if 1 - x * x > 2 * _tolerance(low, n, eps):
            return tuple(gains), proven


def _roots(a: Tensor, low: float) -> tuple[Tensor, Tensor, Tensor]:
    """Coupled Newton-Schulz steps for eigenvalues in [low^2, 1]: the root, its inverse, and which converged."""
    eye, n, eps = identity(a), a.shape[-1], EPS[a.dtype]
    y, z, product = a, None, a
    for gain in _schedule(low, n, eps)[0]:
        correction = torch.add(1.5 * gain * eye, product, alpha=-0.5 * gain**3)
        y = matmul(y, correction)
        z = correction if z is None else matmul(correction, z)  # z @ correction is unstable
        product = matmul(z, y)
    assert z is not None
    return symmetrise(y), z, torch.linalg.matrix_norm(product - eye) <= _tolerance(low, n, eps)


def _log_series(low: float, eps: float) -> list[float]:
    """Chebyshev coefficients of log on [low, 1]."""
    decay = (1 - math.sqrt(low)) / (1 + math.sqrt(low))
    degree = max(3, math.ceil(math.log(eps / 2) / math.log(decay)))
    return [2 * math.log((1 + math.sqrt(low)) / 2), *(-2 * (-decay) ** k / k for k in range(1, degree + 1))]


def _exp_series(eps: float) -> list[float]:
    """Chebyshev coefficients of exp on [-1, 1], which are Bessel functions."""
    bessel = [
        sum(0.5 ** (2 * m + k) / math.factorial(m) / math.factorial(m + k) for m in range(12))
        for k in range(16)
    ]
    return [bessel[0], *(2 * value for value in bessel[1:] if value > eps / 16)]


@cache  # without a size limit: a captured CUDA graph keeps the address
def _blocks(low: float | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Regroup the series of log on [low, 1], or of exp, as ``sum_j T_j(T_s) sum_i blocks[j, i] T_i``."""
    series = _exp_series(EPS[dtype]) if low is None else _log_series(low, EPS[dtype])
    size = math.ceil(math.sqrt(len(series)))
    series += [0.0] * (-len(series) % size)
    for start in range(len(series) - size, 0, -size):  # 2 T_i T_k = T_(k+i) + T_(k-i)
        for i in range(1, size):
            series[start - i] -= series[start + i]
            series[start + i] *= 2
    return torch.tensor(series, dtype=dtype, device="cpu").view(-1, size).to(device, non_blocking=True)


def _polynomial(x: Tensor, blocks: Tensor) -> Tensor:
    """Sum a Chebyshev series of degree m in about 2 sqrt(m) products (Paterson and Stockmeyer)."""
    basis = [identity(x).expand_as(x), x]
    while len(basis) <= blocks.shape[1]:
        basis.append(matmul(x, basis[-1]).mul_(2).sub_(basis[-2]))
    block_power = basis.pop()
    parts = matmul(blocks, torch.stack(basis).flatten(1)).unflatten(1, x.shape)
    newer, older = parts[-1], torch.zeros_like(x)
    for j in range(len(parts) - 2, -1, -1):
        newer, older = torch.add(parts[j] - older, matmul(block_power, newer), alpha=2 if j else 1), newer
    return newer


def _norm(x: Tensor) -> Tensor:
    """A bound ``(B, 1, 1)`` on the largest eigenvalue's size, at most sqrt(n) times too large."""
    rows = x.abs().sum(-1, keepdim=True).amax(-2, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)
    return rows * torch.linalg.matrix_norm(x / rows, keepdim=True).clamp(0.5 / math.sqrt(x.shape[-1]), 1)


def _worst(values: Tensor) -> float:
    """The largest finite value. This synchronises, and is reached only without bounds."""
    return float(values.nan_to_num(0, 0, 0).max()) if values.numel() else 0.0


def _exp(x: Tensor, norm_bound: float | None) -> tuple[Tensor, Tensor]:
    """Scaling and squaring, given a bound on `_norm`. Each matrix is squared only as often as it needs."""
    needed = _norm(x).log2().ceil().clamp_min(0)
    most = int(_worst(needed)) if norm_bound is None else math.ceil(math.log2(max(1.01 * norm_bound, 1)))
    y = _polynomial(x * (-needed).exp2(), _blocks(None, x.dtype, x.device))
    for done in range(most):
        y = torch.where(needed > done, matmul(y, y), y)
    return y, (needed <= most).flatten()


def _positive(x: Tensor, name: str, ratio: float | None) -> tuple[Tensor, Tensor, Tensor]:
    """log, sqrt or invsqrt and spectral bounds, given a bound on `_norm` over the smallest eigenvalue."""
    n, eps, scale = x.shape[-1], EPS[x.dtype], _norm(x)
    a = x / scale
    if ratio is None:  # the trace of the inverse bounds it
        ratio = _worst(invert_lower(factorise(a)).square().sum((-2, -1)))
    low = 2 ** (-math.ceil(math.log2(min(max(ratio, 2), n / eps))) / 2)  # rounded, so that plans are reused
    root, inverse, valid = _roots(a, low)
    spectrum = torch.cat([scale / _norm(inverse).square(), scale], 1)[..., 0]
    if name != "log":
        return root * scale.sqrt() if name == "sqrt" else inverse * scale.rsqrt(), valid, spectrum
    count = 1 + int(math.log(low) / math.log(_SERIES_FROM))  # of square roots, before the series
    for _ in range(count - 1):
        low = math.sqrt(_schedule(low, n, eps)[1])
        root, _, converged = _roots(root, low)
        valid &= converged
    low, eye = _schedule(low, n, eps)[1], identity(x)
    series = _polynomial((2 * root - (1 + low) * eye) / (1 - low), _blocks(low, x.dtype, x.device))
    return 2**count * series + scale.log() * eye, valid, spectrum


def by_products(x: Tensor, name: str, p: Tensor | None, bounds: Bounds | None) -> tuple[Tensor, Tensor]:
    """Return ``f(x)`` and bounds on the spectra, both NaN for a matrix that is invalid or breaks ``bounds``."""
    x, slack = symmetrise(x), math.sqrt(x.shape[-1])
    if name == "exp":
        y, valid = _exp(x, slack * max(map(abs, bounds)) if bounds else None)
        spectrum = y.diagonal(0, -2, -1).amax(-1, keepdim=True).log()
    else:
        ratio = slack * bounds[1] / bounds[0] if bounds else None
        y, valid, spectrum = _positive(x, name if p is None else "log", ratio)
    if p is not None:
        y, finished = _exp(symmetrise(y).where(valid[:, None, None], 0) * p[:, None, None], None)
        valid &= finished
    if bounds:  # a diagonal entry outside the bounds proves them wrong, even if the steps converged
        margin = 16 * x.shape[-1] * EPS[x.dtype] * max(map(abs, bounds))
        low, high = x.diagonal(0, -2, -1).aminmax(dim=-1)
        valid &= (low >= bounds[0] - margin) & (high <= bounds[1] + margin)
    valid &= y.isfinite().all((-2, -1))
    return symmetrise(y).where(valid[:, None, None], torch.nan), spectrum.where(valid[:, None], torch.nan)
