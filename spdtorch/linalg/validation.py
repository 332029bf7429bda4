"""What counts as a valid matrix, and the errors for those that do not."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NoReturn

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import map_batch, map_lapack
from spdtorch.linalg.backends.torch_products import symmetrise
from spdtorch.linalg.interop.torch_private import autocast_enabled
from spdtorch.linalg.interop.tracing import opaque, operator
from spdtorch.runtime.errors import MatrixError, OptionError

EPS = {torch.float32: 2.0**-23, torch.float64: 2.0**-52}
SKEW = {dtype: math.sqrt(eps) for dtype, eps in EPS.items()}  # allowed |x - x.mT|, over the largest entry


def as_floats(x: object) -> Tensor:
    """Accept a tensor of float32, float64 or integers, or one that autocast has narrowed."""
    if not isinstance(x, Tensor):
        cures = {
            "str": "pass a metric as metric=",
            "list": "join matrices with torch.stack or numpy.stack, or use torch.as_tensor",
        }
        cure = cures.get(type(x).__name__, "convert it with torch.as_tensor")
        raise OptionError(f"expected a tensor or an array of numbers, not {type(x).__name__}: {cure}")
    if x.dtype in EPS:
        return x
    if x.is_complex():
        raise OptionError(f"expected real numbers here, not {x.dtype}")
    if not x.is_floating_point():
        return x.double()
    if autocast_enabled():
        return x.float()
    raise OptionError(f"expected float32 or float64, not {x.dtype}: convert it with .float() or .double()")


def broadcasts(first: Sequence[int], second: Sequence[int]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(reversed(first), reversed(second), strict=False))


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """``x.to(dtype)``, without torch's parsing of arguments when there is nothing to do."""
    return x if x.dtype is dtype else x.to(dtype)


def _as_square(given: Tensor) -> Tensor:
    x = as_floats(given)
    shape = x.shape
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
        raise OptionError(f"expected square matrices of shape (..., n, n), not {tuple(x.shape)}")
    if x is given or not given.is_floating_point():
        return x
    # Half precision leaves more asymmetry than a later check, of float32, would allow.
    rounded = _skew(x) <= math.sqrt(torch.finfo(given.dtype).eps) * _largest(x)
    return symmetrise(x).where(rounded[..., None, None], x)


def as_matrices(*tensors: Tensor) -> list[Tensor]:
    """Accept square matrices of one size whose batches broadcast. Each keeps its precision, to be judged at."""
    matrices = list(map(_as_square, tensors))
    for first, second in combinations(matrices, 2):
        a, b = first.shape, second.shape
        if a[-1] != b[-1] or not broadcasts(a, b):
            raise OptionError(f"matrices of shapes {tuple(a)} and {tuple(b)} do not broadcast")
    return matrices


def _skew(x: Tensor) -> Tensor:
    return (x - x.mT).amax((-2, -1))


def _largest(x: Tensor) -> Tensor:
    return x.abs().amax((-2, -1))


def well_formed(x: Tensor) -> Tensor:
    """Return which matrices are finite and clearly symmetric."""
    return _skew(x).sub_(_largest(x), alpha=SKEW[x.dtype]) <= 0  # NaN for any NaN or infinity


def _fits_float32(x: Tensor) -> Tensor:
    return (x.float() == x).all((-2, -1))


def precision(x: Tensor) -> Tensor:
    """Return each matrix's eps: float32's also for float64 that was rounded to it and widened again.

    Exact input, such as whole numbers or halves, fits float32 too. But rounding leaves marks: entries that use all
    24 bits or, where terms cancel off the diagonal, fine fractions.
    """
    eps = x.new_full(x.shape[:-2], EPS[x.dtype])
    if x.dtype is torch.float32 or not (fits := _fits_float32(x)).any():
        return eps
    is_whole = (x == x.round()) & (x.abs() <= 2**24)
    is_long = (x.float().view(torch.int32) & 0xFF != 0) & ~is_whole  # it needs the last 8 of the 24 bits
    is_fine = (x * 256 != (x * 256).round()) & ~torch.eye(x.shape[-1], dtype=torch.bool, device=x.device)
    mostly_marked = 2 * (is_long | is_fine).sum((-2, -1)) >= (x != 0).sum((-2, -1))
    has_residue = (is_fine & (x.abs() <= 8 * EPS[torch.float32] * _largest(x)[..., None, None])).any((-2, -1))
    return eps.masked_fill_(fits & (mostly_marked | has_residue), EPS[torch.float32])


def _allowance(x: Tensor) -> Tensor:
    """Return how far rounding may have moved each matrix, over its size: the root of the eps that made it."""
    eps = precision(x)
    if autocast_enabled() and torch.is_autocast_enabled(x.device.type):
        eps.masked_fill_(_fits_float32(x), torch.finfo(torch.get_autocast_dtype(x.device.type)).eps)
    return eps.sqrt_()


def clear_pivots(x: Tensor, factor: Tensor) -> Tensor:
    """Return which matrices are clearly positive definite, judging by the pivots of their Cholesky factors."""
    return (factor.diagonal(0, -2, -1).square() > SKEW[x.dtype] * x.diagonal(0, -2, -1)).all(-1)


def refuse(position: int, batch: Sequence[int], problem: str) -> NoReturn:
    """Raise for the matrix at a flat ``position`` of a batch."""
    index = tuple(position // math.prod(batch[axis + 1 :]) % size for axis, size in enumerate(batch))
    name = f"matrix {index[0] if len(index) == 1 else index}" if index else "the matrix"
    raise MatrixError(f"{name} {problem}", index)


def examine(x: Tensor, positions: Tensor, batch: Sequence[int], positive: bool, scale: float = 0.0) -> None:
    """Raise for the first of ``x``, found at ``positions`` of a batch, that is invalid.

    Quick tests send only their doubtful matrices here. A tangent vector may vanish while the rounding of its
    terms does not, so asymmetry is judged against at least ``scale``.
    """
    size, allowance = _largest(x).clamp_min(scale), _allowance(x)
    formed = _skew(x) - allowance * size <= 0
    if not formed.all():
        first = int((~formed).nonzero()[0])
        bad, position = x[first], int(positions[first])
        if not bad.isfinite().all():
            refuse(position, batch, "is not finite: remove or fill the NaN or infinite values it came from")
        skew = f"{_skew(bad) / size[first]:.1e} of its size, and the limit is {allowance[first]:.1e}"
        cure = "Pass (x + x.mT) / 2, or make it with congruence or whiten"
        refuse(position, batch, f"is not symmetric: off by {skew}. {cure}")
    if positive:
        refuse_spectrum(x, singular(x), positions, batch, "definite")


def singular(x: Tensor) -> Tensor:
    """Return which of the symmetric ``(B, n, n)`` are not positive definite at their precision.

    It is judged in float64 at unit diagonal, where rounding moves an eigenvalue by about eps whatever the units.
    """
    precise = symmetrise(x.double())
    scale = precise.diagonal(0, -2, -1).rsqrt()
    unit = (precise * scale[:, None] * scale[..., None]).nan_to_num_(0, 0, 0).clamp_(-2, 2)
    (values,) = map_lapack(lambda part: [torch.linalg.eigvalsh(part)], unit)
    return values[:, 0] <= 2 * (EPS[x.dtype] + EPS[torch.float64] * values[:, -1])


def examine_semidefinite(x: Tensor, spectrum: Tensor, positions: Tensor, batch: Sequence[int]) -> None:
    """Raise for the first of ``x`` with an eigenvalue that is more negative than rounding can explain."""
    low, high = spectrum.amin(-1), spectrum.amax(-1)
    suspect = low < -SKEW[x.dtype] * high
    if suspect.any():
        refuse_spectrum(x, suspect & (low < -_allowance(x) * high), positions, batch, "semi-definite")


def refuse_spectrum(x: Tensor, wrong: Tensor, positions: Tensor, batch: Sequence[int], kind: str) -> None:
    if wrong.any():
        first = int(wrong.nonzero()[0])
        if not x[first].any():
            problem = "is not positive definite but zero, as the covariance of a flat signal is"
            refuse(int(positions[first]), batch, f"{problem}: drop it, since no shrinkage can help")
        low, high = torch.linalg.eigvalsh(symmetrise(x[first].double())).aminmax()
        refuse(
            int(positions[first]),
            batch,
            f"is not positive {kind} in {x.dtype}: its smallest eigenvalue is {low:.3g} and its largest "
            f"{high:.3g}. Add a ridge (x + c * I), or for a covariance use more frames or shrinkage",
        )


def examine_rest(x: Tensor, valid: Tensor, positive: bool, scale: float = 0.0) -> None:
    """`examine` the matrices that a quick test did not find ``valid``."""
    if not valid.all():
        examine(x[~valid], (~valid).flatten().nonzero(), valid.shape, positive, scale)


@operator("(Tensor x, Tensor? factor, Tensor? beside) -> Tensor", lambda x, *_: x.new_empty(x.shape[:-2]))
def _validate(x: Tensor, factor: Tensor | None, beside: Tensor | None) -> Tensor:
    batch = x.shape[:-2]
    if factor is not None or not x.numel() or (x - x.mT).max() != 0:
        (valid,) = map_batch(lambda part: [well_formed(part)], batch, x)
        if factor is not None:
            valid &= clear_pivots(x, factor)
        scale = 0.0 if beside is None or not beside.numel() else float(beside.abs().nan_to_num_(0, 0).max())
        examine_rest(x, valid, factor is not None, scale)
    return x.new_zeros(batch)


@operator("(Tensor x, str problem) -> Tensor", lambda x, _: x.new_empty(x.shape[:-2]))
def _finite(x: Tensor, problem: str) -> Tensor:
    finite = x.diagonal(0, -2, -1).isfinite().all(-1)
    if not finite.all():
        position = int((~finite).flatten().nonzero()[0])
        refuse(position, finite.shape, problem)
    return x.new_zeros(finite.shape)


def after(check: Tensor, result: Tensor) -> Tensor:
    """Make ``result`` depend on the zeros ``(...)`` that a check returned, or a compiler would drop the check."""
    return result + check[..., None, None] if opaque(result) else result


def clearly_finite(x: Tensor) -> bool:
    """A quick test of semi-definite matrices, where any overflow shows on the diagonal. It makes a GPU wait."""
    return not opaque(x) and math.isfinite(x.diagonal(0, -2, -1).sum().item())


def without_overflow(result: Tensor, problem: str = "") -> Tensor:
    """Return matrices that were just computed, unless one's diagonal is not finite: that has the ``problem``."""
    problem = problem or f"has a result that overflows {result.dtype}: take a shorter, finite step"
    return result if clearly_finite(result) else after(_finite(result.detach(), problem), result)


def validated(
    result: Tensor, x: Tensor, factor: Tensor | None = None, beside: Tensor | None = None
) -> Tensor:
    """Return ``result`` if ``x`` is finite, symmetric and, given its Cholesky ``factor``, positive definite.

    For a tangent vector, ``beside`` is its base: see `examine`.
    """
    constants = (None if t is None else t.detach() for t in (factor, beside))
    return after(_validate(x.detach(), *constants), result)


@operator("(Tensor ok, str message) -> Tensor", lambda ok, message: ok.new_empty(ok.shape))
def require(ok: Tensor, message: str) -> Tensor:
    """Raise unless all of ``ok`` holds. Multiply by the result, all ones, to keep the check in a graph."""
    if not ok.all():
        index = (~ok).nonzero()[0].tolist()
        raise OptionError(message + (f" (at index {', '.join(map(str, index))})" if index else ""))
    return ok.new_ones(ok.shape)
