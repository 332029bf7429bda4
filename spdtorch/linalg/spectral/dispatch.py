"""Functions of symmetric matrices on ordinary tensors: run a backend in chunks, then check the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import COPIES, Tensors, is_small, map_batch, map_chunks
from spdtorch.linalg.backends.eigensolver import compose, evaluate
from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.backends.tuning import fastest
from spdtorch.linalg.interop.tracing import operator
from spdtorch.linalg.products import gram
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral import newton_schulz
from spdtorch.linalg.spectral.refinement import (
    GRADED,
    Solver,
    by_singular_values,
    doubtful,
    graded,
    in_sorted_order,
    overwrite,
    pick,
    plainly_fine,
    redo_in_float64,
    refuse_failed_products,
)
from spdtorch.linalg.validation import EPS, well_formed

Algorithm = Callable[[Call, Tensor, Tensor | None, bool], Evaluation]

_GRAM_LIMIT = 1e-8  # below this reciprocal condition, a Gram matrix is decomposed through its factor


def compute(call: Call, x: Tensor, p: Tensor | None, factor: Tensor | None, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``(..., n, n)`` and, with ``vectors``, the eigenvalues and eigenvectors.

    ``p`` ``(...)`` is the exponent or floor. A ``factor`` with ``factor @ factor.mT = x`` adds accuracy.
    """
    shape, n = x.shape, x.shape[-1]
    if len(shape) != 3:
        x, p = x.reshape(-1, n, n), None if p is None else p.reshape(-1)
    if factor is not None:
        result = _of_factor(call, x, p, factor if len(shape) == 3 else factor.reshape(-1, n, n), vectors)
    else:
        algorithm = _choose(call, x, vectors)
        result = _run(algorithm, call, x, p, vectors)
        if _reads_spectrum(algorithm, call, x) and not plainly_fine(
            call, result.spectrum, p, GRADED[x.dtype]
        ):
            _refine(result, algorithm, call, x, p, shape[:-2])
    if len(shape) == 3:
        return result
    if result.vectors is None:
        return Evaluation(result.value.view(*shape), result.spectrum)
    return Evaluation(
        result.value.view(*shape), result.spectrum.reshape(*shape[:-1]), result.vectors.reshape(*shape)
    )


def by_svd(factor: Tensor) -> bool:
    """Whether `compute` works from this square factor alone."""
    return factor.dtype is torch.float64 and factor.shape[-1] <= backend_for(factor).svd_order


def _of_factor(call: Call, x: Tensor, p: Tensor | None, factor: Tensor, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``x = factor @ factor.mT``: from the factor, where ``x`` is too ill-conditioned."""
    rounding = x.shape[-1] * EPS[x.dtype] if call.name == "sqrt" else 0.0  # only a root may be singular
    if call.method == "auto" and by_svd(factor):
        result = by_singular_values(call.name, factor, p, rounding)
        return result if vectors else Evaluation(result.value, result.spectrum)
    result = _run(_choose(call, x, vectors), call, x, p, vectors)
    if (at := doubtful(call, result.spectrum, p, _GRAM_LIMIT)) is not None:
        overwrite(result, at, by_singular_values(call.name, factor[at], pick(p, at), rounding))
    return result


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
    if (
        backend_for(x).tries_products
        and not vectors
        and call.name not in ("power", "rectify", "rectified_log")
    ):
        return fastest([_by_backend, _by_products], x, call)
    return _by_backend


def _run(algorithm: Algorithm, call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    """Run an algorithm chunk by chunk, keeping eigenvectors only on request."""

    def run(x: Tensor, p: Tensor | None = None) -> Any:
        return algorithm(call, x, p, vectors)[: 3 if vectors else 2]

    if is_small(x):
        return Evaluation(*run(x, p))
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
    vectors = result.vectors is not None
    if call.positive and algorithm is not _by_products and (at := graded(x)) is not None:
        redone = _sorted_solver(algorithm, call, x, vectors)(x[at], pick(p, at))
        if vectors:  # a matrix that the first pass found malformed stays marked
            redone.spectrum.masked_fill_(result.spectrum[at].isnan(), torch.nan)
        overwrite(result, at, redone)
    if not call.check and algorithm is not _by_products:
        return
    if (at := doubtful(call, result.spectrum, p, 4 * EPS[x.dtype])) is None:
        return
    if call.method == "matmul":
        refuse_failed_products(call, x[at], result.value[at], at, batch)
        redone = _run(algorithm, replace(call, check=False), x[at], pick(p, at), vectors)
    else:
        solve = _sorted_solver(_by_backend if call.method == "auto" else _by_eigh, call, x, True)
        redone = redo_in_float64(solve, call, x[at], pick(p, at), at, batch)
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


def of_gram_or_nan(name: str, factor: Tensor) -> Tensor:
    """Return ``f(factor @ factor.mT)``, or NaN where `compute` would need the factor: it then reads no value."""
    value, spectrum, _ = compute(Call(name), gram(factor).flatten(0, -3), None, None, False)
    low, high = spectrum.aminmax(dim=-1)
    return value.where((low > _GRAM_LIMIT * high)[:, None, None], torch.nan).view(factor.shape)
