"""Functions of symmetric matrices on ordinary tensors: run a backend in chunks, then check the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg import newton_schulz
from spdtorch.linalg.backend import Evaluation
from spdtorch.linalg.batching import COPIES, Tensors, map_batch, map_chunks
from spdtorch.linalg.cholesky import factorise, log_determinant
from spdtorch.linalg.eigensolver import compose, evaluate
from spdtorch.linalg.products import gram
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.tracing import operator
from spdtorch.linalg.tuning import fastest
from spdtorch.linalg.validation import EPS, examine, refuse, well_formed

Algorithm = Callable[[Call, Tensor, Tensor | None, bool], Evaluation]

_GRAM_LIMIT = 1e-8  # below this reciprocal condition, a Gram matrix is decomposed through its factor
_LARGEST_LOG = {dtype: math.log(torch.finfo(dtype).max) for dtype in EPS}


def compute(call: Call, x: Tensor, p: Tensor | None, factor: Tensor | None, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``(..., n, n)`` and, with ``vectors``, the eigenvalues and eigenvectors.

    ``p`` ``(...)`` is the exponent or floor. A ``factor`` with ``factor @ factor.mT = x`` adds accuracy.
    """
    shape, n = x.shape, x.shape[-1]
    if len(shape) != 3:
        x, p = x.reshape(-1, n, n), None if p is None else p.reshape(-1)
    algorithm = _choose(call, x, vectors)
    result = _run(algorithm, call, x, p, vectors)

    if call.check or factor is not None or (algorithm is _by_products and call.method == "auto"):
        at = _doubtful(call.name, result.spectrum, p, 4 * EPS[x.dtype] if factor is None else _GRAM_LIMIT)
        if at is not None:
            exponent = None if p is None else p[at]
            if call.method == "matmul":
                _refuse_failed(call, x[at], result.value[at], at, shape[:-2])
                redone = _run(algorithm, replace(call, check=False), x[at], exponent, vectors)
            elif factor is None:
                redone = _redo_in_float64(call, x[at], exponent, at, shape[:-2])
            else:
                redone = _by_singular_values(call.name, factor.reshape(x.shape)[at], exponent)
            _overwrite(result, at, redone)
    if len(shape) == 3:
        return result
    if result.vectors is None:
        return Evaluation(result.value.view(shape), result.spectrum)
    return Evaluation(
        result.value.view(shape), result.spectrum.reshape(shape[:-1]), result.vectors.reshape(shape)
    )


def _by_backend(call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    return backend_for(x).function(call.name, x, p, call.check, vectors)


def _by_eigh(call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    w, v = backend_for(x).eigh(x, call.check)
    return Evaluation(compose(evaluate(call.name, w, p), v), w, v)


def _by_products(call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    y, bounds = newton_schulz.by_products(x, call.name, p, call.bounds)
    bounds = bounds.where(well_formed(x)[:, None], torch.nan) if call.check else bounds
    if not vectors:
        return Evaluation(y, bounds)
    w, v = backend_for(x).decompose(x, False)
    return Evaluation(y, w.masked_fill(bounds[:, :1].isnan(), torch.nan), v)


def _choose(call: Call, x: Tensor, vectors: bool) -> Algorithm:
    if call.method != "auto":
        return _by_products if call.method == "matmul" else _by_eigh
    if backend_for(x).tries_products and not vectors and call.name not in ("power", "rectify"):
        return fastest([_by_backend, _by_products], x, call)
    return _by_backend


def _run(algorithm: Algorithm, call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    """Run an algorithm chunk by chunk, keeping eigenvectors only on request."""

    def run(x: Tensor, p: Tensor | None = None) -> Any:
        return algorithm(call, x, p, vectors)[: 3 if vectors else 2]

    copies = newton_schulz.COPIES if algorithm is _by_products else COPIES
    least = backend_for(x).least_chunk if algorithm is _by_backend else 1
    return Evaluation(*map_chunks(run, x, *([] if p is None else [p]), copies=copies, least=least))


def _doubtful(name: str, spectrum: Tensor, p: Tensor | None, margin: float) -> Tensor | None:
    """Return the positions, if any, of matrices that are malformed, near overflow or not clearly definite."""

    def fine(low: Any, high: Any) -> Any:  # of numbers or of tensors; False for NaN
        if name in ("exp", "rectify"):
            return high < (_LARGEST_LOG[spectrum.dtype] if name == "exp" else math.inf)
        return low > margin * high if p is None else (low > margin * high) & (low**p + high**p < math.inf)

    if p is None and spectrum.numel() and fine(*map(float, spectrum.aminmax())):
        return None  # the extremes of the whole batch pass, which is the usual case and the cheapest test
    passed = fine(spectrum.amin(-1), spectrum.amax(-1))
    return None if passed.all() else (~passed).nonzero()[:, 0]


def _overwrite(result: Evaluation, at: Tensor, redone: Evaluation) -> None:
    result.value[at] = redone.value.to(result.value.dtype)
    if result.vectors is not None and redone.vectors is not None:
        result.spectrum[at] = redone.spectrum.to(result.value.dtype)
        result.vectors[at] = redone.vectors.to(result.value.dtype)


def _by_singular_values(name: str, factor: Tensor, p: Tensor | None) -> Evaluation:
    """Return ``f(factor @ factor.mT)`` from an SVD of the factor, whose condition is the root of the matrix's."""

    def run(factor: Tensor, p: Tensor | None = None) -> Tensors:
        u, singular, _ = torch.linalg.svd(factor.nan_to_num(0, 0, 0))
        w = singular.square().where(factor.sum((-2, -1)).isfinite()[:, None], torch.nan)
        return compose(evaluate(name, w, p), u.mT), w, u.mT

    return Evaluation(*map_chunks(run, factor, *([] if p is None else [p])))


def _natural_scale(call: Call) -> float:
    """The size against which asymmetry is at least judged: near zero, ``exp x`` is ``I + x``."""
    return 1.0 if call.name == "exp" else 0.0


def _redo_in_float64(call: Call, x: Tensor, p: Tensor | None, at: Tensor, batch: Sequence[int]) -> Evaluation:
    """Redo doubtful matrices, and raise for those that are invalid. ``at`` is their position in the batch."""
    if call.check:
        examine(x, at, batch, positive=False, scale=_natural_scale(call))
    precise, exponent = x.double(), None if p is None else p.double()
    algorithm = _by_backend if call.method == "auto" else _by_eigh
    result = _run(algorithm, replace(call, check=False), precise, exponent, vectors=True)
    if not call.check:
        return result

    def refuse_any(wrong: Tensor, positions: Tensor, problem: str) -> None:
        if wrong.any():
            refuse(int(positions[wrong][0]), batch, problem)

    if call.positive:
        low, high = result.spectrum.aminmax(dim=-1)
        unresolved = ~(low > 4 * EPS[torch.float64] * high)
        unsure = unresolved | ~(low > 4 * EPS[x.dtype] * x.diagonal(0, -2, -1).amax(-1))
        examine(x[unsure], at[unsure], batch, positive=True)
        if unresolved.any():  # definite, but the rows' scales differ by more than float64 resolves
            factor = factorise(precise[unresolved])
            graded = _by_singular_values(
                call.name, factor, None if exponent is None else exponent[unresolved]
            )
            agrees = (graded.spectrum.log().sum(-1) - log_determinant(factor)).abs() < 1e-3
            refuse_any(~agrees, at[unresolved], "is too ill-conditioned to decompose: rescale its rows")
            _overwrite(result, unresolved, graded)
        fits = result.spectrum.amax(-1) / result.spectrum.amin(-1) < torch.finfo(x.dtype).max
        refuse_any(~fits, at, f"has a condition beyond the range of {x.dtype}: rescale its rows")
    overflow = ~result.value.to(x.dtype).isfinite().all((-2, -1))
    if overflow.any():
        largest = result.spectrum[overflow][0].max()
        problem = f"has a result that overflows {x.dtype}: its largest eigenvalue is {largest:.3g}"
        refuse_any(overflow, at, f"{problem}. Scale it, use a wider dtype, or check the exponent")
    return result


def _refuse_failed(call: Call, x: Tensor, y: Tensor, at: Tensor, batch: Sequence[int]) -> None:
    """Raise for a matrix that is invalid, or for which ``method="matmul"`` did not converge."""
    examine(x, at, batch, call.positive, _natural_scale(call))
    failed = y[:, 0, 0].isnan()
    if failed.any():
        low, high = torch.linalg.eigvalsh(x[failed][0].double()).aminmax()
        problem = f"has eigenvalues from {low:.3g} to {high:.3g}, which method='matmul' cannot take"
        cure = "Widen them, or use method='eigh'"
        refuse(int(at[failed][0]), batch, f"{problem} in {x.dtype} with bounds={call.bounds}. {cure}")


def _shapes(x: Tensor, *options: Any) -> Tensors:
    batch, n = x.shape[:-2], x.shape[-1]
    rows = n if options[-1] else 0  # the last option asks for eigenvectors
    return x.new_empty(x.shape), x.new_empty(*batch, rows), x.new_empty(*batch, rows, n)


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
    """`compute` as a torch operator, for autograd, vmap and compile."""
    result = compute(Call(name, method, check, bounds and tuple(bounds)), x, p, factor, vectors)
    eigen = _shapes(x, False)[1:] if result.vectors is None else (result.spectrum, result.vectors)
    # Detached, because autograd forbids changing in place a view that was made in here.
    return tuple(part.contiguous().detach() for part in (result.value, *eigen))


def _eigenvalues(x: Tensor) -> Tensor:
    """Return the eigenvalues, in any order, of symmetric matrices ``(..., n, n)``; NaN if not finite."""
    return map_batch(lambda part: [backend_for(x).decompose(part, False, False).values], x.shape[:-2], x)[0]


def eigenvectors(x: Tensor) -> Tensor:
    """Return the eigenvectors, in rows and in any order, of symmetric matrices ``(B, n, n)``."""
    return backend_for(x).decompose(x, False).vectors


class Eigenvalues(NamedTuple):
    values: Tensor
    errors: Tensor  # relative, in units of eps


def gram_eigenvalues(factor: Tensor, inverse: Tensor | None) -> Eigenvalues:
    """Return the eigenvalues of ``factor @ factor.mT``.

    A solver is accurate relative to the largest eigenvalue. So the factor's ``inverse``, if given, supplies the
    small ones.
    """
    w = _eigenvalues(gram(factor))
    if inverse is None:
        return Eigenvalues(w, (w.amax(-1, keepdim=True) / w).abs_())
    w, reciprocals = w.sort().values, _eigenvalues(gram(inverse)).sort(descending=True).values
    errors, other_errors = (w[..., -1:] / w).abs_(), (reciprocals[..., :1] / reciprocals).abs_()
    return Eigenvalues(w.where(errors < other_errors, 1 / reciprocals), errors.minimum(other_errors))
