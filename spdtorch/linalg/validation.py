"""What counts as a valid matrix, and the errors for those that do not."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NoReturn

import torch
from torch import Tensor

from spdtorch.linalg.batching import map_batch
from spdtorch.linalg.torch_private import autocast_enabled
from spdtorch.linalg.torch_products import symmetrise
from spdtorch.linalg.tracing import opaque, operator
from spdtorch.runtime.errors import MatrixError, OptionError

EPS = {torch.float32: 2.0**-23, torch.float64: 2.0**-52}
SKEW = {dtype: math.sqrt(eps) for dtype, eps in EPS.items()}  # allowed |x - x.mT|, over the largest entry


def as_floats(x: object) -> Tensor:
    """Accept a float32 or float64 tensor, or one that autocast has narrowed."""
    if not isinstance(x, Tensor):
        cures = {
            "str": "pass a metric as metric=",
            "list": "join tensors with torch.stack, or use torch.as_tensor",
        }
        cure = cures.get(type(x).__name__, "convert it with torch.as_tensor")
        raise OptionError(f"expected a tensor, not {type(x).__name__}: {cure}")
    if x.dtype in EPS:
        return x
    if x.is_floating_point() and autocast_enabled():
        return x.float()
    raise OptionError(f"expected float32 or float64, not {x.dtype}: convert it with .float() or .double()")


def broadcasts(first: Sequence[int], second: Sequence[int]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def as_matrices(*tensors: Tensor) -> list[Tensor]:
    """Accept square matrices of one size whose batches broadcast, and give them one dtype."""
    matrices = [as_floats(x) for x in tensors]
    for x in matrices:
        if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
            raise OptionError(f"expected square matrices of shape (..., n, n), not {tuple(x.shape)}")
    if len(matrices) == 1:
        return matrices
    for a, b in combinations([tuple(x.shape) for x in matrices], 2):
        if a[-1] != b[-1] or not broadcasts(a, b):
            raise OptionError(f"matrices of shapes {a} and {b} do not broadcast")
    return matrices if len({x.dtype for x in matrices}) == 1 else [x.double() for x in matrices]


def well_formed(x: Tensor) -> Tensor:
    """Return which matrices are finite and symmetric."""
    skew = (x - x.mT).amax((-2, -1))
    return skew.sub_(x.abs().amax((-2, -1)), alpha=SKEW[x.dtype]) <= 0  # NaN for any NaN or infinity


def clear_pivots(x: Tensor, factor: Tensor) -> Tensor:
    """Return which matrices are clearly positive definite, judging by the pivots of their Cholesky factors."""
    return (factor.diagonal(0, -2, -1).square() > SKEW[x.dtype] * x.diagonal(0, -2, -1)).all(-1)


def refuse(position: int, batch: Sequence[int], problem: str) -> NoReturn:
    """Raise for the matrix at a flat ``position`` of a batch."""
    index = tuple(position // math.prod(batch[axis + 1 :]) % size for axis, size in enumerate(batch))
    name = f"matrix {index[0] if len(index) == 1 else index}" if index else "the matrix"
    raise MatrixError(f"{name} {problem}", index)


def examine(x: Tensor, positions: Tensor, batch: Sequence[int], positive: bool) -> None:
    """Raise for the first of ``x``, found at ``positions`` of a batch, that is invalid.

    Quick tests send only their doubtful matrices here. Definiteness is judged in float64 at unit
    diagonal, where rounding of the entries moves an eigenvalue by about eps whatever the units.
    """
    formed = well_formed(x)
    if not formed.all():
        first = int((~formed).nonzero()[0])
        bad, position = x[first], int(positions[first])
        if not bad.isfinite().all():
            refuse(position, batch, "is not finite: remove or fill the NaN or infinite values it came from")
        skew = f"{(bad - bad.mT).max() / bad.abs().max():.1e} of its largest entry"
        limit = f"the limit is {SKEW[x.dtype]:.1e}"
        refuse(position, batch, f"is not symmetric: off by {skew}, and {limit}. Pass (x + x.mT) / 2")
    if not positive:
        return
    precise = symmetrise(x.double())
    scale = precise.diagonal(0, -2, -1).rsqrt()
    unit = (precise * scale[:, None] * scale[..., None]).nan_to_num_(0, 0, 0).clamp_(-2, 2)
    (values,) = map_batch(lambda part: [torch.linalg.eigvalsh(part)], [len(x)], unit)
    singular = values[:, 0] <= 2 * (EPS[x.dtype] + EPS[torch.float64] * values[:, -1])
    if singular.any():
        first = int(singular.nonzero()[0])
        low, high = torch.linalg.eigvalsh(precise[first]).aminmax()
        refuse(
            int(positions[first]),
            batch,
            f"is not positive definite in {x.dtype}: its smallest eigenvalue is {low:.3g} and its largest "
            f"{high:.3g}. Add a ridge (x + c * I), or for a covariance use more frames or shrinkage",
        )


def examine_rest(x: Tensor, valid: Tensor, positive: bool) -> None:
    """`examine` the matrices that a quick test did not find ``valid``."""
    if not valid.all():
        examine(x[~valid], (~valid).flatten().nonzero(), valid.shape, positive)


@operator("(Tensor x, Tensor? factor) -> Tensor", lambda x, factor: x.new_empty(x.shape[:-2]))
def _validate(x: Tensor, factor: Tensor | None) -> Tensor:
    batch = x.shape[:-2]
    if factor is not None or not x.numel() or (x - x.mT).max() != 0:
        (valid,) = map_batch(lambda part: [well_formed(part)], batch, x, cost=4 * x.numel())
        if factor is not None:
            valid &= clear_pivots(x, factor)
        examine_rest(x, valid, factor is not None)
    return x.new_zeros(batch)


@operator("(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape[:-2]))
def _finite(x: Tensor) -> Tensor:
    finite = x.diagonal(0, -2, -1).isfinite().all(-1)
    if not finite.all():
        position = int((~finite).flatten().nonzero()[0])
        refuse(position, finite.shape, f"has a result that overflows {x.dtype}: take a shorter, finite step")
    return x.new_zeros(finite.shape)


def after(check: Tensor, result: Tensor) -> Tensor:
    """Make ``result`` depend on the zeros ``(...)`` that a check returned, or a compiler would drop the check."""
    return result + check[..., None, None] if opaque(result) else result


def without_overflow(result: Tensor) -> Tensor:
    """Return positive definite matrices that were just computed, unless one is not finite."""
    return after(_finite(result.detach()), result)


def validated(result: Tensor, x: Tensor, factor: Tensor | None = None) -> Tensor:
    """Return ``result`` if ``x`` is finite, symmetric and, given its Cholesky ``factor``, positive definite."""
    return after(_validate(x.detach(), None if factor is None else factor.detach()), result)


@operator("(Tensor ok, str message) -> Tensor", lambda ok, message: ok.new_empty(ok.shape))
def require(ok: Tensor, message: str) -> Tensor:
    """Raise unless all of ``ok`` holds. Multiply by the result, all ones, to keep the check in a graph."""
    if not ok.all():
        index = (~ok).nonzero()[0].tolist()
        raise OptionError(message + (f" (at index {', '.join(map(str, index))})" if index else ""))
    return ok.new_ones(ok.shape)
