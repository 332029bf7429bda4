"""The one place that picks an algorithm for a function of symmetric matrices, and vouches for the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from spdtorch.linalg import eigen, iterations, routes
from spdtorch.linalg.batching import COPIES, LANES, Tensors, map_batch, map_chunks, work
from spdtorch.linalg.cholesky import factorise, log_determinant
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import expect, loaded
from spdtorch.linalg.products import gram
from spdtorch.linalg.routes import Call
from spdtorch.linalg.scalars import evaluate
from spdtorch.linalg.tracing import operator
from spdtorch.linalg.tuning import fastest
from spdtorch.linalg.validation import EPS, examine, refuse

Route = Callable[..., Tensors]

_GRAM_LIMIT = 1e-8  # below this reciprocal condition, a Gram matrix is decomposed through its factor
_LARGEST_LOG = {dtype: math.log(torch.finfo(dtype).max) for dtype in EPS}


def _choose(call: Call, x: Tensor, vectors: bool) -> Route:
    count, n, _ = x.shape
    if call.method != "auto":
        return routes.products if call.method == "matmul" else routes.plain
    if not routes.on_host(x):
        if vectors or call.name in ("power", "rectify"):
            return routes.plain
        return fastest([routes.plain, routes.products], x, call)
    expect(x, count, work(count, n))
    if not loaded(x):
        return routes.plain
    if calls.can_resolve(call.name, n) and not vectors:
        return routes.direct
    return routes.lanes


def _run(route: Route, call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Tensors:
    """Return ``f(x)``, lower and upper bounds on the spectra, and on request eigenvalues and eigenvectors."""

    def run(*inputs: Tensor) -> Tensors:
        y, ends, *v = route(call, *inputs)
        if not vectors:
            return y, ends.amin(-1), ends.amax(-1)
        return y, ends.amin(-1), ends.amax(-1), *((ends, *v) if v else routes.solve(inputs[0], False))

    copies = iterations.COPIES if route is routes.products else COPIES
    return map_chunks(
        run, x, *([] if p is None else [p]), copies=copies, least=LANES if route is routes.lanes else 1
    )


def _through_factor(name: str, factor: Tensor, p: Tensor | None) -> Tensors:
    """`_run` for ``factor @ factor.mT``, by singular values, whose condition is the root of the matrix's."""

    def run(factor: Tensor, p: Tensor | None = None) -> Tensors:
        u, singular, _ = torch.linalg.svd(factor.nan_to_num(0, 0, 0))
        w = singular.square().where(factor.sum((-2, -1)).isfinite()[:, None], torch.nan)
        return eigen.compose(evaluate(name, w, p), u.mT), w[:, -1], w[:, 0], w, u.mT

    return map_chunks(run, factor, *([] if p is None else [p]))


def _second_look(
    call: Call, x: Tensor, p: Tensor | None, vectors: bool, at: Tensor, batch: Sequence[int]
) -> Tensors:
    """Redo doubtful matrices in float64, and raise for those that are invalid. ``at`` is where they stand."""
    if call.check:
        examine(x, at, batch, positive=False)
    precise, exponent = x.double(), None if p is None else p.double()
    again = replace(call, check=False, method=call.method if routes.on_host(x) else "eigh")
    results = _run(_choose(again, precise, vectors), again, precise, exponent, vectors)
    if not call.check:
        return results
    y, low, high = results[:3]
    if call.positive:
        lost = ~(low > 4 * EPS[torch.float64] * high)
        unsure = lost | ~(low > 4 * EPS[x.dtype] * x.diagonal(0, -2, -1).amax(-1))
        examine(x[unsure], at[unsure], batch, positive=True)
        if lost.any():  # definite, but graded beyond float64's range
            factor = factorise(precise[lost])
            graded = _through_factor(call.name, factor, None if exponent is None else exponent[lost])
            wrong = ~((graded[3].log().sum(-1) - log_determinant(factor)).abs() < 1e-3)
            if wrong.any():
                refuse(
                    int(at[lost][wrong][0]), batch, "is too ill-conditioned to decompose: rescale its rows"
                )
            for result, part in zip(results, graded, strict=False):
                result[lost] = part
        if (wide := ~(high / low < torch.finfo(x.dtype).max)).any():
            refuse(
                int(at[wide][0]), batch, f"has a condition beyond the range of {x.dtype}: rescale its rows"
            )
    overflow = ~y.to(x.dtype).isfinite().all((-2, -1))
    if overflow.any():
        problem = f"has a result that overflows {x.dtype}: its largest eigenvalue is {high[overflow][0]:.3g}"
        refuse(int(at[overflow][0]), batch, f"{problem}. Scale it, use a wider dtype, or check the exponent")
    return results


def _sound(name: str, low: Tensor, high: Tensor, p: Tensor | None, margin: float) -> Tensor:
    """Which matrices are well formed, clearly definite if they must be, and far from overflow."""
    if name == "exp":
        return high < _LARGEST_LOG[high.dtype]
    if name == "rectify":
        return high.isfinite()
    definite = low > margin * high
    return definite if p is None else definite & (low.pow(p) + high.pow(p)).isfinite()


def _shapes(x: Tensor, *options: Any) -> Tensors:
    rows = x.shape[-1] if options[-1] else 0
    return (
        x.new_empty(x.shape),
        x.new_empty(*x.shape[:-2], rows),
        x.new_empty(*x.shape[:-2], rows, x.shape[-1]),
    )


def compute(call: Call, x: Tensor, p: Tensor | None, factor: Tensor | None, vectors: bool) -> list[Tensor]:
    """Return ``f(x)`` and, on request, eigenvalues and eigenvectors in rows, for plain tensors ``(..., n, n)``."""
    batch, n = x.shape[:-2], x.shape[-1]
    if len(batch) != 1:
        x, p = x.reshape(-1, n, n), None if p is None else p.reshape(-1)
    route = _choose(call, x, vectors)
    y, low, high, *spectrum = _run(route, call, x, p, vectors)
    results = [y, *spectrum]

    if call.check or factor is not None or (route is routes.products and call.method == "auto"):
        sound = _sound(call.name, low, high, p, 4 * EPS[x.dtype] if factor is None else _GRAM_LIMIT)
        if not sound.all():
            (at,) = (~sound).nonzero(as_tuple=True)
            exponent = None if p is None else p[at]
            if call.method == "matmul":
                _refuse_failed(call, x[at], y[at], at, batch)
            else:
                if factor is None:
                    redone = _second_look(call, x[at], exponent, vectors, at, batch)
                else:
                    redone = _through_factor(call.name, factor.reshape(x.shape)[at], exponent)
                for result, part in zip(results, (redone[0], *redone[3:]), strict=False):
                    result[at] = part.to(x.dtype)
    if len(batch) == 1:
        return results
    return [result.reshape((*batch, *result.shape[1:])) for result in results]


def _refuse_failed(call: Call, x: Tensor, y: Tensor, at: Tensor, batch: Sequence[int]) -> None:
    examine(x, at, batch, positive=call.positive)
    failed = y[:, 0, 0].isnan()
    if failed.any():
        low, high = torch.linalg.eigvalsh(x[failed][0].double()).aminmax()
        problem = (
            f"has eigenvalues from {low:.3g} to {high:.3g}, which method='matmul' cannot take in {x.dtype}"
        )
        refuse(
            int(at[failed][0]),
            batch,
            f"{problem} with bounds={call.bounds}. Widen them, or use method='eigh'",
        )


@operator(
    "(Tensor x, Tensor? p, Tensor? factor, str name, str method, bool check, float[]? bounds, bool vectors)"
    " -> (Tensor, Tensor, Tensor)",
    _shapes,
)
def spectral(
    x: Tensor,
    p: Tensor | None,
    factor: Tensor | None,
    name: str,
    method: str,
    check: bool,
    bounds: Any,
    vectors: bool,
) -> Tensors:
    """`compute` under any transform."""
    results = compute(Call(name, method, check, bounds and tuple(bounds)), x, p, factor, vectors)
    # A view made in here would forbid changing the result in place.
    return tuple(result.contiguous().detach() for result in results) + (
        () if vectors else _shapes(x, False)[1:]
    )


def _eigenvalues(x: Tensor) -> Tensor:
    """Return the eigenvalues, in any order, of plain symmetric matrices ``(..., n, n)``; NaN if not finite."""
    kernels = loaded(x)

    def run(part: Tensor) -> Tensors:
        return (calls.decompose(kernels, part, False) if kernels else routes.solve(part, False, False))[:1]

    return map_batch(run, x.shape[:-2], x)[0]


def eigenvectors(x: Tensor) -> Tensor:
    """Return the eigenvectors, in rows and in any order, of symmetric matrices ``(B, n, n)``."""
    return routes.solve(x, False)[1]


def gram_eigenvalues(factor: Tensor, inverse: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues of ``factor @ factor.mT``, and their relative errors in units of eps.

    A solver is accurate relative to the largest eigenvalue. So the factor's ``inverse``, if given, supplies the
    small ones.
    """
    w = _eigenvalues(gram(factor))
    if inverse is None:
        return w, (w.amax(-1, keepdim=True) / w).abs_()
    w, reciprocals = w.sort().values, _eigenvalues(gram(inverse)).sort(descending=True).values
    errors, other_errors = (w[..., -1:] / w).abs_(), (reciprocals[..., :1] / reciprocals).abs_()
    return w.where(errors < other_errors, 1 / reciprocals), errors.minimum(other_errors)
