"""A second pass for the few matrices that need one: graded, singular, near overflow, or invalid.

The first pass treats all alike, and its spectrum tells which to send here.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.backends.torch_products import compose, evaluate
from spdtorch.linalg.products import factorise, log_determinant
from spdtorch.linalg.routes import Call
from spdtorch.linalg.validation import (
    EPS,
    examine,
    examine_semidefinite,
    precision,
    refuse,
    refuse_spectrum,
    singular,
)

Solver = Callable[[Tensor, Tensor | None], Evaluation]

GRADED = {torch.float32: 1e-4, torch.float64: 1e-6}  # a diagonal that spans more is worth sorting


def graded(x: Tensor) -> Tensor | None:
    """Return the positions, if any, of matrices whose rows differ widely in scale."""
    low, high = x.diagonal(0, -2, -1).aminmax(dim=-1)
    at = (low < GRADED[x.dtype] * high).nonzero()[:, 0]
    return at if len(at) else None


def pick(p: Tensor | None, at: Tensor) -> Tensor | None:
    return None if p is None else p[at]


def overwrite(result: Evaluation, at: Tensor, redone: Evaluation) -> None:
    result.value[at] = redone.value.to(result.value.dtype)
    if result.vectors is not None and redone.vectors is not None:
        result.spectrum[at] = redone.spectrum.to(result.value.dtype)
        result.vectors[at] = redone.vectors.to(result.value.dtype)


def _permute(x: Tensor, order: Tensor) -> Tensor:
    return x.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2)


def in_sorted_order(solve: Solver, largest_first: bool, x: Tensor, p: Tensor | None) -> Evaluation:
    """Solve with rows and columns sorted by the diagonal.

    A Householder reduction keeps small eigenvalues to full relative accuracy if it meets the large rows first.
    """
    order = x.diagonal(0, -2, -1).argsort(descending=largest_first)
    back = order.argsort()
    y, w, v = solve(_permute(x, order), p)
    return Evaluation(_permute(y, back), w, None if v is None else v.take_along_dim(back[:, None], 2))


def natural_scale(call: Call) -> float:
    """The size against which asymmetry is at least judged: near zero, ``exp x`` is ``I + x``."""
    return 1.0 if call.name == "exp" else 0.0


def _at_true_rank(name: str, x: Tensor, w: Tensor, v: Tensor, p: Tensor | None) -> Evaluation:
    """Evaluate at singular matrices, whose eigenvalues of rounding's size become zero: a root would magnify them."""
    of_entries = precision(x)[:, None] * (v.square() * x.diagonal(0, -2, -1)[:, None]).sum(-1)
    of_solver = EPS[torch.float64] * w.amax(-1, keepdim=True)
    noise = (4 * (of_entries + of_solver)).maximum(-2 * w.amin(-1, keepdim=True))
    w = w.masked_fill(w <= noise, 0)
    return Evaluation(compose(evaluate(name, w, p), v), w, v)


def _refuse_any(wrong: Tensor, at: Tensor, batch: Sequence[int], problem: str) -> None:
    if wrong.any():
        refuse(int(at[wrong][0]), batch, problem)


def _settle_definiteness(
    of_factor: Solver,
    call: Call,
    result: Evaluation,
    x: Tensor,
    p: Tensor | None,
    at: Tensor,
    batch: Sequence[int],
) -> None:
    """Raise for matrices outside the function's domain, and mend ``result`` for those at its edge."""
    assert result.vectors is not None
    low, high = result.spectrum.aminmax(dim=-1)
    resolution = 4 * EPS[torch.float64] * high
    unresolved, is_singular = ~(low > resolution), low < -x.shape[-1] * resolution
    unsure = ~is_singular & (unresolved | ~(low > 4 * EPS[x.dtype] * x.diagonal(0, -2, -1).amax(-1)))
    is_singular[unsure] = singular(x[unsure])
    if is_singular.any():
        if call.name != "sqrt":
            refuse_spectrum(x, is_singular if p is None else is_singular & (p < 0), at, batch, "definite")
        w, v = result.spectrum[is_singular], result.vectors[is_singular]
        examine_semidefinite(x[is_singular], w, at[is_singular], batch)
        overwrite(result, is_singular, _at_true_rank(call.name, x[is_singular], w, v, pick(p, is_singular)))
    unresolved &= ~is_singular
    if unresolved.any():  # definite, but the rows' scales differ by more than float64 resolves
        factor = factorise(x[unresolved].double())
        redone = of_factor(factor, pick(p, unresolved))
        agrees = (redone.spectrum.log().sum(-1) - log_determinant(factor)).abs() < 1e-3
        _refuse_any(~agrees, at[unresolved], batch, "is too ill-conditioned to decompose: rescale its rows")
        overwrite(result, unresolved, redone)
    fits = is_singular | (result.spectrum.amax(-1) / result.spectrum.amin(-1) < torch.finfo(x.dtype).max)
    _refuse_any(~fits, at, batch, f"has a condition beyond the range of {x.dtype}: rescale its rows")


def redo_in_float64(
    solve: Solver,
    of_factor: Solver,
    call: Call,
    x: Tensor,
    p: Tensor | None,
    at: Tensor,
    batch: Sequence[int],
) -> Evaluation:
    """Redo doubtful matrices, and raise for those that are invalid. ``at`` is their position in the batch."""
    if call.check:
        examine(x, at, batch, positive=False, scale=natural_scale(call))
    p = None if p is None else p.double()
    result = solve(x.double(), p)
    if not call.check:
        return result
    if call.positive:
        _settle_definiteness(of_factor, call, result, x, p, at, batch)
    overflow = ~result.value.to(x.dtype).isfinite().all((-2, -1))
    if overflow.any():
        largest = result.spectrum[overflow][0].max()
        problem = f"has a result that overflows {x.dtype}: its largest eigenvalue is {largest:.3g}"
        _refuse_any(overflow, at, batch, f"{problem}. Scale it, use a wider dtype, or check the exponent")
    return result


def refuse_failed_products(call: Call, x: Tensor, y: Tensor, at: Tensor, batch: Sequence[int]) -> None:
    """Raise for a matrix that is invalid, or for which ``method="matmul"``, which needs it definite, failed."""
    examine(x, at, batch, call.positive, natural_scale(call))
    failed = y[:, 0, 0].isnan()
    if failed.any():
        low, high = torch.linalg.eigvalsh(x[failed][0].double()).aminmax()
        problem = f"has eigenvalues from {low:.3g} to {high:.3g}, which method='matmul' cannot take"
        cure = "Widen them, or use method='eigh'"
        refuse(int(at[failed][0]), batch, f"{problem} in {x.dtype} with bounds={call.bounds}. {cure}")
