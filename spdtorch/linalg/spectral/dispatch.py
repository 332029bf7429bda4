"""Functions of symmetric matrices on ordinary tensors: run a backend in chunks, then check the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import COPIES, Tensors, map_batch, map_chunks
from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.backends.torch_products import compose, evaluate
from spdtorch.linalg.backends.tuning import fastest
from spdtorch.linalg.interop.tracing import operator
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral import newton_schulz
from spdtorch.linalg.spectral.refinement import (
    GRADED,
    Solver,
    graded,
    in_sorted_order,
    overwrite,
    pick,
    redo_in_float64,
    refuse_failed_products,
)
from spdtorch.linalg.validation import EPS, well_formed

Algorithm = Callable[[Call, Tensor, Tensor | None, bool], Evaluation]

_GRAM_LIMIT = 1e-8  # below this reciprocal condition, a Gram matrix is decomposed through its factor
_LARGEST_LOG = {dtype: math.log(torch.finfo(dtype).max) for dtype in EPS}


def compute(call: Call, x: Tensor, p: Tensor | None, factor: Tensor | None, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``(..., n, n)`` and, with ``vectors``, the eigenvalues and eigenvectors.

    ``p`` ``(...)`` is the exponent or floor. A ``factor`` with ``factor @ factor.mT = x`` adds accuracy.
    """
    batch, n = x.shape[:-2], x.shape[-1]
    x, p = x.reshape(-1, n, n), None if p is None else p.reshape(-1)
    if factor is not None:
        result = _of_factor(call, x, p, factor.reshape(-1, n, n), vectors)
    else:
        algorithm = _choose(call, x, vectors)
        result = _run(algorithm, call, x, p, vectors)
        if _reads_spectrum(algorithm, call, x):
            _refine(result, algorithm, call, x, p, batch)
    return Evaluation(*(part.reshape(*batch, *part.shape[1:]) for part in result if part is not None))


def _doubtful(call: Call, spectrum: Tensor, p: Tensor | None, margin: float) -> Tensor | None:
    """Return the positions, if any, of matrices that are malformed, near overflow or not clearly definite."""

    def fine(low: Any, high: Any, exponent: Any) -> Any:  # of numbers or tensors; False for NaN
        if not call.positive:
            return high < (_LARGEST_LOG[spectrum.dtype] if call.name == "exp" else math.inf)
        if exponent is None:
            return low > margin * high
        return (low > margin * high) & (low**exponent + high**exponent < math.inf)

    if not spectrum.numel():
        return None
    # One test of the whole batch usually settles it, and torch is slow to reduce short rows.
    low, high = spectrum.aminmax()
    if fine(low.item(), high.item(), None) if p is None else fine(low, high, torch.stack(p.aminmax())).all():
        return None
    passed = fine(spectrum.amin(-1), spectrum.amax(-1), p)
    return None if passed.all() else (~passed).nonzero()[:, 0]


def _of_factor(call: Call, x: Tensor, p: Tensor | None, factor: Tensor, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``x = factor @ factor.mT``: from the factor, where ``x`` is too ill-conditioned."""
    if call.method == "auto" and x.shape[-1] <= backend_for(x).svd_order and x.dtype is torch.float64:
        return _run(_by_singular_values, call, factor, p, vectors)
    result = _run(_choose(call, x, vectors), call, x, p, vectors)
    if (at := _doubtful(call, result.spectrum, p, _GRAM_LIMIT)) is not None:
        overwrite(result, at, _run(_by_singular_values, call, factor[at], pick(p, at), vectors))
    return result


def _by_singular_values(call: Call, factor: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    """Return ``f(factor @ factor.mT)`` from an SVD of the factor, whose condition is the root of the matrix's."""
    backend = backend_for(factor)
    w, v = backend.gram_eigen(factor)
    if call.name == "sqrt":  # only a root may be singular, and it would magnify values of rounding's size
        w = w.masked_fill(w < (w.shape[-1] * EPS[w.dtype]) ** 2 * w.amax(-1, keepdim=True), 0)
    return Evaluation(backend.compose(evaluate(call.name, w, p), v), w, v)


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
    products_serve = not vectors and call.name in ("log", "exp", "sqrt", "invsqrt")
    if products_serve and backend_for(x).tries_products:
        return fastest([_by_backend, _by_products], x, call)
    return _by_backend


def _run(algorithm: Algorithm, call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    """Run an algorithm chunk by chunk, keeping eigenvectors only on request."""

    def run(x: Tensor, p: Tensor | None = None) -> Any:
        return algorithm(call, x, p, vectors)[: 3 if vectors else 2]

    copies = newton_schulz.COPIES if algorithm is _by_products else COPIES
    least = backend_for(x).least_chunk if call.method == "auto" and algorithm is not _by_products else 1
    return Evaluation(*map_chunks(run, x, *([] if p is None else [p]), copies=copies, least=least))


def _reads_spectrum(algorithm: Algorithm, call: Call, x: Tensor) -> bool:
    """Whether to look for matrices that need a second pass. Unchecked, that must not make a GPU wait."""
    if algorithm is _by_products:
        return call.check or call.method == "auto"
    return call.check or (call.positive and x.is_cpu)


def _sorted_solver(algorithm: Algorithm, call: Call, x: Tensor, vectors: bool) -> Solver:
    """Return the algorithm, unchecked, on matrices in the order of rows that it is most accurate for."""
    largest_first = algorithm is _by_eigh or backend_for(x).largest_first

    def sorted_algorithm(call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
        return in_sorted_order(lambda x, p: algorithm(call, x, p, vectors), largest_first, x, p)

    return partial(_run, sorted_algorithm, replace(call, check=False), vectors=vectors)


def _refine(
    result: Evaluation, algorithm: Algorithm, call: Call, x: Tensor, p: Tensor | None, batch: Sequence[int]
) -> None:
    """Look again at the matrices that are not plainly valid and well conditioned."""
    if _doubtful(call, result.spectrum, p, GRADED[x.dtype]) is None:
        return
    vectors = result.vectors is not None
    if call.positive and algorithm is not _by_products and (at := graded(x)) is not None:
        redone = _sorted_solver(algorithm, call, x, vectors)(x[at], pick(p, at))
        if vectors:  # a matrix that the first pass found malformed stays marked
            redone.spectrum.masked_fill_(result.spectrum[at].isnan(), torch.nan)
        overwrite(result, at, redone)
    if not call.check and algorithm is not _by_products:
        return
    if (at := _doubtful(call, result.spectrum, p, 4 * EPS[x.dtype])) is None:
        return
    if call.method == "matmul":
        refuse_failed_products(call, x[at], result.value[at], at, batch)
        redone = _run(algorithm, replace(call, check=False), x[at], pick(p, at), vectors)
    else:
        solve = _sorted_solver(_by_backend if call.method == "auto" else _by_eigh, call, x, True)
        of_factor = partial(_run, _by_singular_values, call, vectors=True)
        redone = redo_in_float64(solve, of_factor, call, x[at], pick(p, at), at, batch)
    overwrite(result, at, redone)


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


@operator("(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape[:-1]))
def eigenvalues(x: Tensor) -> Tensor:
    """Return the eigenvalues, in any order and with no derivative, of symmetric ``(..., n, n)``; NaN if not finite."""
    (w,) = map_batch(lambda part: [backend_for(x).decompose(part, False, False).values], x.shape[:-2], x)
    return w.contiguous()


def eigenvectors(x: Tensor) -> Tensor:
    """Return the eigenvectors, in rows and in any order, of symmetric matrices ``(B, n, n)``."""
    return backend_for(x).decompose(x, False).vectors
