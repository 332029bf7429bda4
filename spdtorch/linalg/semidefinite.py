"""Factors of matrices that may be singular, for the Wasserstein geometry, in which any factor will do."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg.autograd import gram_evaluation, lyapunov
from spdtorch.linalg.factors import sorted_cholesky, unsorted
from spdtorch.linalg.functions import sqrtm
from spdtorch.linalg.implicit import tied_to, with_derivatives
from spdtorch.linalg.interop.tracing import operator, surely, tracked
from spdtorch.linalg.products import (
    cholesky,
    diagonal,
    gram,
    identity,
    in_like_units,
    invert_lower,
    matmul,
    sandwich,
    squared_norm,
    try_factorise,
)
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.validation import EPS, SKEW, precision
from spdtorch.runtime.threads import no_fork


@operator(
    "(Tensor x) -> (Tensor, Tensor)",
    lambda x: (x.new_empty(x.shape, dtype=torch.float64), x.new_empty(x.shape[:-2], dtype=torch.bool)),
)
def _clear_factor(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Cholesky factors, and which matrices are clearly symmetric and definite."""
    factor, clear = try_factorise(x)
    return factor.contiguous(), x.new_ones(x.shape[:-2], dtype=torch.bool) if clear is None else clear


def clearly_definite(x: Tensor) -> Tensor:
    return _clear_factor(x.detach())[1]


def _definite(x: Tensor, lower: Tensor | None, check: bool, invert: bool) -> SimpleNamespace:
    """Factorise with the largest rows first, so that a product of two factors keeps the small ones."""
    if in_like_units(diagonal(x).detach(), check):
        factor = cholesky(x, False) if lower is None or tracked(x) else lower
        inverse = invert_lower(factor) if invert else None
    else:
        order = diagonal(x).detach().argsort(descending=True)
        factor, inverse = unsorted(sorted_cholesky(x, order), order)
    return SimpleNamespace(factor=factor, inverse_factor=inverse)


def definite_terms(x: Tensor, check: bool) -> SimpleNamespace:
    """`semidefinite_terms` for matrices that have to be definite."""
    lower = cholesky(x.detach(), check)
    terms = _definite(x, lower, check, invert=True)
    terms.factor = lower if terms.factor is lower else tied_to(terms.factor, lower)
    return terms


def _where_definite(x: Tensor, check: bool, invert: bool) -> SimpleNamespace:
    """`_definite`, with the identity in place of any matrix that it marks as ``singular``."""
    lower, clear = _clear_factor(x.detach())
    if surely(clear, check):
        return _definite(x, lower, check, invert)
    terms = _definite(x.where(clear[..., None, None], identity(x)), None, check, invert)
    terms.singular = ~clear[..., None, None]
    return terms


def semidefinite_terms(x: Tensor, check: bool, invert: bool = True) -> SimpleNamespace:
    """Return a float64 ``factor`` of each matrix, and its ``inverse_factor`` unless it is marked ``singular``."""
    terms = _where_definite(x, check, invert)
    if hasattr(terms, "singular"):
        roots = sqrtm(x.where(terms.singular, identity(x)).double(), check=check)
        terms.factor = roots.where(terms.singular, terms.factor)
    return terms


def factor_terms(factor: Tensor, check: bool) -> SimpleNamespace:
    """`semidefinite_terms` for ``factor @ factor.mT``, with the ``rotation`` from its own factor to this one."""
    terms = _where_definite(gram(factor), check, invert=True)
    terms.rotation = matmul(terms.inverse_factor, factor)
    if hasattr(terms, "singular"):
        terms.factor = factor.where(terms.singular, terms.factor)
        terms.rotation = identity(factor).where(terms.singular, terms.rotation)
    return terms


def _pivoted_factors(x: Tensor) -> Tensor | None:
    """Return factors ``(B, n, rank)`` of symmetric matrices by Cholesky's method with pivoting, if they have any."""
    from scipy.linalg.lapack import dpstrf  # slow to import, and torch has none

    count, n, _ = x.shape
    # The last test covers a wrong guess at the precision, so a corner of the matrix can stand for it.
    noise, x = 8 * precision(x[:, :32, :32]).double() + n * EPS[torch.float64], x.double()
    scales = diagonal(x).sqrt().where(diagonal(x) > 0, 1)[:, None]
    upper, order, ranks = (x / scales).div_(scales.mT).contiguous(), np.empty((count, n), int), []
    with no_fork:
        for matrix, least_pivot, pivots in zip(upper.numpy(), noise.tolist(), order, strict=True):
            _, pivots[:], rank, _ = dpstrf(matrix.T, least_pivot, lower=True, overwrite_a=True)
            matrix[rank:] = 0
            ranks.append(rank)
    batch, rows = torch.arange(count, device=x.device)[:, None], torch.from_numpy(order - 1)
    upper = upper[:, : max(1, *ranks)].triu_()
    factor = upper.gather(-1, rows.argsort()[:, None].expand_as(upper)).mul_(scales).mT
    rest = rows[:, min(ranks) :]  # only among these rows can anything be left out, as of an indefinite matrix
    below, left_out = factor[batch, rest], x[batch, rest].take_along_dim(rest[:, None], -1)
    left_out.baddbmm_(below, below.mT, alpha=-1)
    return factor if (squared_norm(left_out).sqrt_() <= noise * diagonal(x).sum(-1)).all() else None


def as_square(factor: Tensor) -> Tensor:
    """Fill up a narrow factor with columns of zeros."""
    missing = factor.shape[-2] - factor.shape[-1]
    return torch.nn.functional.pad(factor, (0, missing)) if missing else factor


def distance_factor(x: Tensor, check: bool) -> Tensor:
    """Return any factor of each matrix, by the quickest way. If all are singular, it may be narrow."""
    if x.is_cpu and not tracked(x):
        factor, clear = _clear_factor(x)
        if clear.all():
            return factor
        doubtful = x[~clear] if clear.any() else x.reshape(-1, *x.shape[-2:])
        symmetric, valid = backend_for(x).symmetric_part(doubtful, SKEW[x.dtype])
        if valid.all() and (narrow := _pivoted_factors(symmetric)) is not None:
            if clear.any():
                return factor.index_put_((~clear,), as_square(narrow))
            return narrow.reshape(*x.shape[:-1], -1)
    return semidefinite_terms(x, check, invert=False).factor


def solve_lyapunov(x: Tensor, v: Tensor, check: bool) -> Tensor:
    """`lyapunov`, whose first derivative by ``x`` is another such solve, and so as accurate."""

    def expansion(higher: bool, solution: Tensor, x: Tensor, v: Tensor) -> Tensor:
        if higher:
            return lyapunov(x, v, check)
        return lyapunov(x.detach(), v - 2 * matmul(x - x.detach(), solution, symmetric=True), check)

    return with_derivatives(expansion, lyapunov(x.detach(), v.detach(), check), x, v)


def transported(x: Tensor, v: Tensor, check: bool) -> Tensor:
    """Return ``(I + s) x (I + s)`` for a user's SPD ``x``, where ``s x + x s = v``."""

    def by_definition(_: bool, __: Tensor, factor: Tensor, v: Tensor) -> Tensor:
        return gram(factor + matmul(solve_lyapunov(gram(factor), v, check), factor))

    factor, v = cholesky(x, check), v.double()
    # In the eigenbasis the equation is a division and the factor is diagonal, which saves half of the products.
    _, w, vectors = gram_evaluation("sqrt", factor.detach(), True, check)
    roots = w.sqrt()[..., None, :]
    moved = sandwich(vectors, v.detach()) * (roots / (w[..., None] + w[..., None, :]))
    diagonal(moved).add_(roots[..., 0, :])
    return with_derivatives(by_definition, gram(matmul(vectors.mT, moved)), factor, v)
