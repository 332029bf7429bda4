"""Functions of symmetric matrices on ordinary tensors: run a backend in chunks, then check the result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import COPIES, Tensors, is_small, map_batch, map_chunks
from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.backends.torch_products import compose, evaluate
from spdtorch.linalg.backends.tuning import fastest
from spdtorch.linalg.interop.tracing import operator
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral import newton_schulz
from spdtorch.linalg.spectral.deflation import gram_eigen
from spdtorch.linalg.spectral.refinement import (
    SPAN,
    SecondPass,
    doubtful,
    either,
    from_eigen,
    ill_conditioned,
    in_mixed_units,
    overwrite,
    pick,
)
from spdtorch.linalg.validation import examine_semidefinite, well_formed
from spdtorch.runtime.memory import chunks

Algorithm = Callable[[Call, Tensor, Tensor | None, bool], Evaluation]

_GRAM_LIMIT = 1e8  # above this condition, a Gram matrix is decomposed through its factor


def compute(call: Call, x: Tensor, p: Tensor | None, factor: Tensor | None, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``(..., n, n)`` and, with ``vectors``, the eigenvalues and eigenvectors.

    ``p`` ``(...)`` is the exponent or floor. A ``factor`` with ``factor @ factor.mT = x`` adds accuracy, and
    then nothing is refused. Without ``call.check`` a GPU does not wait.
    """
    batch, n = x.shape[:-2], x.shape[-1]
    if len(batch) != 1:
        x, p = x.reshape(-1, n, n), None if p is None else p.reshape(-1)
    if factor is not None:
        result = _of_factor(call, x, p, factor.reshape(-1, n, n), vectors)
    elif call.check or (x.is_cpu and not call.bounds):
        result = _two_passes(call, batch, vectors, x, p)
    else:
        result = _run(_choose(call, x, vectors), call, x, p, vectors)
    if len(batch) == 1:
        return result
    return Evaluation(*(part.reshape(*batch, *part.shape[1:]) for part in result if part is not None))


def _two_passes(call: Call, batch: Sequence[int], vectors: bool, x: Tensor, p: Tensor | None) -> Evaluation:
    result = _run(_choose(call, x, vectors), call, x, p, vectors)
    if (redo := doubtful(call, x, p, result)) is not None:
        second = SecondPass(call, result, batch, partial(_two_passes, Call(call.name), (), vectors))
        at = redo.nonzero()[:, 0]
        for part in chunks(len(at), 2 * COPIES * x[0].numel() * torch.float64.itemsize):
            second.run(x[at[part]], pick(p, at[part]), at[part])
    return result


def _of_factor(call: Call, x: Tensor, p: Tensor | None, factor: Tensor, vectors: bool) -> Evaluation:
    """Return ``f(x)`` for ``x = factor @ factor.mT``: from the factor, where ``x`` is too ill-conditioned."""
    if not (call.check or x.is_cpu):
        return _run(_by_deflation, call, factor, p, vectors)
    result = _run(_by_backend, Call(call.name), x, p, vectors)
    if ill_conditioned(result.spectrum, SPAN[x.dtype]) is None:
        return result
    lost = ill_conditioned(result.spectrum, _GRAM_LIMIT)
    if (redo := either(lost, in_mixed_units(x))) is not None:
        overwrite(result, redo, _run(_by_deflation, call, factor[redo], pick(p, redo), vectors))
    return result


def _by_deflation(call: Call, factor: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    w, v = gram_eigen(factor.double(), call.check, semidefinite=call.name == "sqrt")
    return from_eigen(call.name, w.to(factor.dtype), v.to(factor.dtype), p)


def _by_backend(call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    if call.name == "eigen":
        return from_eigen(call.name, *backend_for(x).decompose(x, call.check), p)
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
    # Products have to be told the spectrum's bounds or to read them, and so does the race.
    products_serve = call.check and not vectors and call.name in ("log", "exp", "sqrt", "invsqrt")
    if products_serve and backend_for(x).tries_products:
        return fastest([_by_backend, _by_products], x, call)
    return _by_backend


def _run(algorithm: Algorithm, call: Call, x: Tensor, p: Tensor | None, vectors: bool) -> Evaluation:
    """Run an algorithm chunk by chunk, keeping eigenvectors only on request."""

    def run(x: Tensor, p: Tensor | None = None) -> Any:
        return algorithm(call, x, p, vectors)[: 3 if vectors else 2]

    copies = newton_schulz.COPIES if algorithm is _by_products else COPIES
    if is_small(x, copies):
        return Evaluation(*run(x, p))
    least = backend_for(x).least_chunk if call.method == "auto" and algorithm is not _by_products else 1
    return Evaluation(*map_chunks(run, x, *([] if p is None else [p]), copies=copies, least=least))


def _empty_eigen(x: Tensor, vectors: bool) -> Tensors:
    """Return empty eigenvalues and eigenvectors: of no size unless they are wanted."""
    shape = (*x.shape[:-2], x.shape[-1] if vectors else 0)
    return x.new_empty(shape), x.new_empty((*shape, x.shape[-1]))


@operator(
    "(Tensor x, Tensor? p, Tensor? factor, str name, str method, bool check, float[]? bounds, bool vectors)"
    " -> (Tensor, Tensor, Tensor)",
    lambda x, *options: (x.new_empty(x.shape), *_empty_eigen(x, options[-1])),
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
    y, w, v = compute(Call(name, method, check, bounds), x, p, factor, vectors)
    eigen = _empty_eigen(x, False) if v is None else (w.contiguous(), v.contiguous())
    # Detached, because autograd forbids changing in place a view that was made in here.
    return y.contiguous().detach(), *eigen


@operator(
    "(Tensor x, bool check, float? rtol) -> (Tensor, Tensor)",
    lambda x, *_: (x.new_empty(x.shape[:-1]), x.new_empty(x.shape)),
)
def eigenpairs(x: Tensor, check: bool, rtol: float | None) -> Tensors:
    """Return ascending eigenvalues, and eigenvectors in rows. Given ``rtol``, ``x`` is semi-definite to that."""
    flat = x.reshape(-1, *x.shape[-2:])
    _, w, v = compute(Call("eigen", check=check), x, p=None, factor=None, vectors=True)
    assert v is not None
    w, v = backend_for(x).sort_eigen(w.reshape(flat.shape[:-1]), v.reshape(flat.shape))
    if check and rtol is not None:
        examine_semidefinite(flat, w + rtol * w[:, -1:], torch.arange(len(w), device=x.device), x.shape[:-2])
    return w.contiguous().view(x.shape[:-1]), v.contiguous().view(x.shape)


@operator("(Tensor x) -> Tensor", lambda x: x.new_empty(x.shape[:-1]))
def eigenvalues(x: Tensor) -> Tensor:
    """Return the eigenvalues, in any order and with no derivative, of symmetric ``(..., n, n)``; NaN if not finite."""
    (w,) = map_batch(lambda part: [backend_for(x).decompose(part, False, False).values], x.shape[:-2], x)
    return w.contiguous()
