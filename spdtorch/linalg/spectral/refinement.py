"""A second pass, in float64, for the few matrices that need one: in mixed units, singular, near overflow, or invalid.

The first pass treats all alike, and is accurate relative to each matrix's largest eigenvalue. Where the diagonal spans
much, that is too coarse for the rows in small units, and `gram_eigen` decomposes a factor of the matrix instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import map_chunks
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.backends.torch_products import evaluate
from spdtorch.linalg.products import gram, try_factorise
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral.deflation import gram_eigen, in_order
from spdtorch.linalg.spectral.newton_schulz import by_products
from spdtorch.linalg.validation import (
    EPS,
    SKEW,
    examine,
    examine_semidefinite,
    precision,
    refuse,
    refuse_spectrum,
    singular,
)

# The most that a diagonal may span for the first pass to stand. It then errs by up to 3e-5 and 2e-10.
SPAN = {torch.float32: 256.0, torch.float64: 1e6}
_LARGEST_LOG = {dtype: math.log(torch.finfo(dtype).max) for dtype in EPS}


def _extremes(x: Tensor) -> list[float]:
    """Return the least and the greatest entry, with one wait for a GPU."""
    return torch.stack(x.aminmax()).tolist()


def either(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first | second


def ill_conditioned(spectrum: Tensor, limit: float) -> Tensor | None:
    """Return which matrices, if any, are malformed, or not definite with a condition below ``limit``."""
    if not spectrum.numel():
        return None
    low, high = _extremes(spectrum)
    if low > high / limit:  # one test of the whole batch usually settles it
        return None
    columns = spectrum.mT.contiguous()  # torch is slow to reduce short rows
    passed = columns.amin(0) > columns.amax(0) / limit
    return None if passed.all() else ~passed


def _only(chosen: Tensor, kept: Tensor) -> Tensor | None:
    """Narrow the mask ``chosen`` to those of its members that are ``kept``; to None if none is."""
    return chosen.masked_scatter(chosen, kept) if kept.any() else None


def spans_much(diagonal: Tensor) -> Tensor:
    """Return which diagonals ``(..., n)`` span more than `SPAN`. A zero is a dead channel, which is in no unit."""
    return diagonal.where(diagonal > 0, math.inf).amin(-1) < diagonal.amax(-1) / SPAN[diagonal.dtype]


def in_mixed_units(x: Tensor, floors: Tensor | None = None) -> Tensor | None:
    """Return which of ``(B, n, n)``, if any, have a diagonal that `spans_much` above their ``floors``."""
    diagonal = x.diagonal(0, -2, -1)
    diagonal = diagonal.contiguous() if floors is None else diagonal.maximum(floors[:, None])
    mixed = ill_conditioned(diagonal, SPAN[x.dtype])
    return None if mixed is None else _only(mixed, spans_much(diagonal[mixed]))


def _overflowing_power(spectrum: Tensor, p: Tensor, low: float, high: float) -> Tensor | None:
    if low > 0 and max(-math.log(low), math.log(high)) * float(p.abs().max()) < _LARGEST_LOG[p.dtype] - 1:
        return None
    finite = (spectrum ** p[:, None]).isfinite().all(-1)
    return None if finite.all() else ~finite


def _too_coarse(
    call: Call, x: Tensor, p: Tensor | None, first: Evaluation, low: float, high: float
) -> Tensor | None:
    """Return which matrices are in mixed units, or have such an exponential. ``low`` and ``high`` bound all spectra."""
    span = SPAN[x.dtype]
    # The eigenvalues span at least as much as the diagonal does, and are quicker to look at.
    if call.name == "exp":
        narrow = high - low < math.log(span)
        return None if narrow else ill_conditioned(first.value.diagonal(0, -2, -1), span)
    if low > high / span or (mixed := in_mixed_units(x, None if call.positive else p)) is None:
        return None
    # The diagonal of a matrix that is plainly indefinite says nothing of units.
    least, greatest = first.spectrum[mixed].aminmax(dim=-1)
    return _only(mixed, ~(least < -SKEW[x.dtype] * greatest))


def doubtful(call: Call, x: Tensor, p: Tensor | None, first: Evaluation) -> Tensor | None:
    """Return which of ``(B, n, n)``, if any, need `SecondPass`. Unchecked, only those in mixed units do."""
    spectrum = first.spectrum
    if not spectrum.numel():
        return None
    low, high = _extremes(spectrum)
    redo = _too_coarse(call, x, p, first, low, high)
    if not call.check:
        return redo
    if not call.positive:
        ceiling = _LARGEST_LOG[x.dtype] if call.name == "exp" else math.inf
        return redo if high < ceiling else either(redo, ~(spectrum.amax(-1) < ceiling))
    limit = 1 / (4 * EPS[x.dtype])
    if not low > high / limit:
        redo = either(redo, ill_conditioned(spectrum, limit))
    return redo if p is None else either(redo, _overflowing_power(spectrum, p, low, high))


def from_eigen(name: str, w: Tensor, v: Tensor, p: Tensor | None) -> Evaluation:
    """Return the function of the matrices with these eigenvalues and eigenvectors."""
    value = v[:, :0] if name == "eigen" else backend_for(v).compose(evaluate(name, w, p), v)
    return Evaluation(value, w, v)


def pick(p: Tensor | None, at: Tensor) -> Tensor | None:
    return None if p is None else p[at]


def overwrite(result: Evaluation, at: Tensor, redone: Evaluation) -> None:
    result.value[at] = redone.value.to(result.value.dtype)
    if result.vectors is not None and redone.vectors is not None:
        result.spectrum[at] = redone.spectrum.to(result.value.dtype)
        result.vectors[at] = redone.vectors.to(result.value.dtype)


def _decompose(x: Tensor) -> Eigen:
    return Eigen(*map_chunks(lambda part: backend_for(x).decompose(part, False), x))


def _without_rounding(x: Tensor, eigen: Eigen, eps: Tensor) -> Tensor:
    """Return the eigenvalues of singular matrices with zero for those of rounding's size, which a root magnifies."""
    w, v = eigen
    of_entries = eps[:, None] * (v.square() * x.diagonal(0, -2, -1)[:, None]).sum(-1)
    of_solver = EPS[torch.float64] * w.amax(-1, keepdim=True)
    noise = (4 * (of_entries + of_solver)).maximum(-2 * w.amin(-1, keepdim=True))
    return w.masked_fill(w <= noise, 0)


def _redo_at_unit_diagonal(x: Tensor, eps: Tensor, eigen: Eigen) -> None:
    """Replace ``eigen`` for those singular matrices that are in mixed units, and semi-definite at unit diagonal."""
    if (mixed := in_mixed_units(x)) is None:
        return
    scales, eps = x[mixed].diagonal(0, -2, -1).clamp_min(0).sqrt()[..., None], eps[mixed]
    unit = (x[mixed] / scales / scales.mT).nan_to_num_(0, 0, 0)
    w, v = found = _decompose(unit)
    factor = scales * v.mT * _without_rounding(unit, found, eps).sqrt()[:, None]
    # Otherwise the small rows are only what rounding left of large ones, as after a projection.
    usable = w.amin(-1) >= -8 * eps * w.amax(-1)
    at = mixed.masked_scatter(mixed, usable)
    eigen.values[at], eigen.vectors[at] = gram_eigen(factor[usable], semidefinite=True)


def _exponential(x: Tensor, vectors: bool) -> Evaluation:
    """Scaling and squaring rounds each entry at its own size, and gives a factor of the result on the way."""
    w, v = in_order(*_decompose(x), descending=True)
    # Each squaring doubles the error. A spectrum that is wider than float64's range is not one of units anyway.
    moderate = (w.abs().amax(-1) < 2 * _LARGEST_LOG[x.dtype])[:, None, None]
    factor = by_products(x.where(moderate, 0) / 2, "exp", None, None)[0]
    value = gram(factor).where(moderate, from_eigen("exp", w, v, None).value)
    if not vectors:
        return Evaluation(value, w)
    exponentials, finer = gram_eigen(factor)
    # A result that is ill-conditioned even at unit diagonal has lost its small eigenvalues.
    agree = ((exponentials.log() - w).abs() < 1e-9).all(-1)
    return Evaluation(value, w, finer.where(agree[:, None, None], v))


@dataclass
class SecondPass:
    """Redoes matrices of a batch, and raises for those that are invalid."""

    call: Call
    result: Evaluation  # of the first pass, for the whole flattened batch; it is mended in place
    batch: Sequence[int]
    in_float64: Callable[[Tensor, Tensor | None], Evaluation]  # both passes, unchecked

    def run(self, x: Tensor, p: Tensor | None, at: Tensor) -> None:
        """Redo ``x``, which are found ``at`` these positions."""
        call, p = self.call, None if p is None else p.double()
        if call.check and not backend_for(x).exactly_symmetric(x):
            # Near zero, exp x is I + x, so there asymmetry is judged against 1.
            examine(x, at, self.batch, positive=False, scale=1.0 if call.name == "exp" else 0.0)
        if call.method == "matmul" and call.bounds:
            self._refuse_broken_bounds(x, at)
        if call.name == "exp":
            wide, vectors = x.dtype is torch.float64, self.result.vectors is not None
            self._keep(_exponential(x, vectors) if wide else self.in_float64(x.double(), None), at)
            return
        factor, clear = try_factorise(x)
        if clear is not None and not clear.all():
            # A root takes these as they are. Any other function has to know on which side of zero they lie.
            needs_definite = call.name in ("log", "invsqrt") if p is None else (p < 0) & call.positive
            strict = ~clear & needs_definite
            outside = strict & ~factor[:, -1, -1].isfinite()
            if (unsure := strict & ~outside).any():
                outside[unsure] = singular(x[unsure])
            if call.check:
                refuse_spectrum(x, outside, at, self.batch, "definite")
            if (edge := ~clear & ~strict).any():
                self._redo_semidefinite(x[edge], pick(p, edge), at[edge])
            rest = ~(edge | outside)
            x, factor, p, at = x[rest], factor[rest], pick(p, rest), at[rest]
        if len(x) and x.dtype is torch.float64:
            self._keep(from_eigen(call.name, *gram_eigen(factor), p), at)
        elif len(x):
            self._keep(self.in_float64(x.double(), p), at)

    def _redo_semidefinite(self, x: Tensor, p: Tensor | None, at: Tensor) -> None:
        call = self.call
        wide, eps = x.double(), precision(x).double()
        eigen = _decompose(wide)
        if call.positive:
            if call.check:
                examine_semidefinite(x, eigen.values, at, self.batch)
            eigen = Eigen(_without_rounding(wide, eigen, eps), eigen.vectors)
        _redo_at_unit_diagonal(wide, eps, eigen)
        self._keep(from_eigen(call.name, *eigen, p), at, definite=False)

    def _keep(self, redone: Evaluation, at: Tensor, definite: bool = True) -> None:
        overwrite(self.result, at, redone)
        if not self.call.check:
            return
        dtype, w = self.result.value.dtype, redone.spectrum
        if definite and self.call.positive:  # a derivative divides the largest eigenvalue by the smallest
            beyond = ~(w.amax(-1) / w.amin(-1) < torch.finfo(dtype).max)
            self._refuse_any(beyond, at, f"has a condition beyond the range of {dtype}: rescale its rows")
        overflow = ~redone.value.diagonal(0, -2, -1).to(dtype).isfinite().all(-1)  # any overflow shows there
        if overflow.any():
            problem = f"overflows {dtype}: its largest eigenvalue is {w[overflow][0].max():.3g}"
            cure = "Scale it, use a wider dtype, or check the exponent"
            self._refuse_any(overflow, at, f"has a result that {problem}. {cure}")

    def _refuse_broken_bounds(self, x: Tensor, at: Tensor) -> None:
        failed = self.result.value[at, 0, 0].isnan()
        if failed.any():
            low, high = torch.linalg.eigvalsh(x[failed][0].double()).aminmax()
            problem = f"has eigenvalues from {low:.3g} to {high:.3g}, which method='matmul' cannot take in {x.dtype}"
            cure = "Widen them, or give none"
            self._refuse_any(failed, at, f"{problem} with bounds={self.call.bounds}. {cure}")

    def _refuse_any(self, wrong: Tensor, at: Tensor, problem: str) -> None:
        if wrong.any():
            refuse(int(at[wrong][0]), self.batch, problem)
