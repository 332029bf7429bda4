"""Factors of matrices that may be singular, and the rotation that aligns two factors."""

from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from spdtorch.linalg.autograd import lyapunov
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.factors import diagonal, in_like_units, of_factor, sorted_cholesky, unsorted
from spdtorch.linalg.functions import sqrtm
from spdtorch.linalg.gram_eigenvalues import gram_eigenvalues, nuclear_norm
from spdtorch.linalg.implicit import tied_to, with_derivatives
from spdtorch.linalg.interop.tracing import differentiated, opaque, operator, surely, tracked
from spdtorch.linalg.pairs import Estimate, Operand, first_accurate
from spdtorch.linalg.products import (
    cholesky,
    factorise,
    gram,
    identity,
    invert_lower,
    matmul,
    squared_norm,
    try_factorise,
)
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.spectral.deflation import gram_eigen, in_order
from spdtorch.linalg.validation import EPS, validated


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


def _definite_terms(x: Tensor, check: bool, lower: Tensor | None = None) -> SimpleNamespace:
    """Factorise with the largest rows first, so that a product of two factors keeps the small ones."""
    lower = cholesky(x, False) if lower is None or tracked(x) else lower
    if in_like_units(diagonal(x).detach(), check):
        return SimpleNamespace(factor=lower, inverse_factor=invert_lower(lower))
    order = diagonal(x).detach().argsort(descending=True)
    factor, inverse_factor = unsorted(sorted_cholesky(x, order), order)
    return SimpleNamespace(factor=factor, inverse_factor=inverse_factor)


def definite_terms(x: Tensor, check: bool) -> SimpleNamespace:
    """`semidefinite_terms` for matrices that have to be definite."""
    lower = cholesky(x.detach(), check)
    terms = _definite_terms(x, check, lower)
    terms.factor = tied_to(terms.factor, lower)
    return terms


def semidefinite_terms(x: Tensor, check: bool) -> SimpleNamespace:
    """Return a float64 ``factor`` of each matrix, and its ``inverse_factor`` unless it is marked ``singular``."""
    lower, clear = _clear_factor(x.detach())
    if surely(clear, check):
        return _definite_terms(x, check, lower)
    x, eye, clear = validated(x, x) if check else x, identity(x), clear[..., None, None]
    terms = _definite_terms(x.where(clear, eye), check)
    terms.factor = terms.factor.where(clear, sqrtm(eye.where(clear, x).double(), check=check))
    terms.singular = ~clear
    return terms


def factor_terms(factor: Tensor) -> SimpleNamespace:
    """`semidefinite_terms` for ``factor @ factor.mT``, with the ``rotation`` from its own factor to this one."""
    x = gram(factor)
    lower, clear = _clear_factor(x.detach())
    if surely(clear):
        terms = _definite_terms(x, False, lower)
        terms.rotation = matmul(terms.inverse_factor, factor)
        return terms
    eye, clear = identity(x), clear[..., None, None]
    terms = _definite_terms(x.where(clear, eye), False)
    terms.rotation = matmul(terms.inverse_factor, factor).where(clear, eye)
    terms.factor, terms.singular = terms.factor.where(clear, factor), ~clear
    return terms


def _singular_vectors(m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """An SVD of ``(B, n, n)`` at any rank, by the eigensolver: torch's own is serial on a GPU, and waits for it."""
    w, left = gram_eigen(m, check=False, semidefinite=True)
    values = w.sqrt()[..., None]
    null = values <= 4 * m.shape[-1] * EPS[m.dtype] * values[:, :1]
    right = (matmul(left, m) / values).masked_fill(null, 0)
    leftover = in_order(*backend_for(m).decompose(gram(right.mT), False), descending=True).vectors
    right = leftover.where(null, right)
    # Gram-Schmidt takes out of the small values' vectors what rounding left of the large ones'.
    return left, values.masked_fill(null, 0), matmul(invert_lower(factorise(gram(right))), right)


@operator(
    "(Tensor m, Tensor needed) -> (Tensor, Tensor, Tensor)",
    lambda m, _: (m.new_empty(m.shape), m.new_empty(*m.shape[:-1], 1), m.new_empty(m.shape)),
)
def _svd(m: Tensor, needed: Tensor) -> tuple[Tensor, ...]:
    """Return the left vectors in rows, the values in a column, and the right vectors in rows, where ``needed``."""
    n = m.shape[-1]
    results = m.new_zeros(m.shape), m.new_zeros(*m.shape[:-1], 1), m.new_zeros(m.shape)
    chosen = needed.flatten() if m.is_cpu else slice(None)
    for result, part in zip(results, _singular_vectors(m.reshape(-1, n, n)[chosen]), strict=True):
        result.view(-1, *part.shape[1:])[chosen] = part
    return results


def _polar_rotation(m: Tensor, needed: Tensor) -> Tensor:
    """Return, where ``needed`` ``(..., 1, 1)``, an orthogonal ``Q`` that maximises ``tr(Q^T m)``, at any rank.

    Its first derivative is right, and so the second of whatever ``Q`` optimises. It is zero within a null space.
    """
    left, values, right = _svd(m.detach(), needed[..., 0, 0].expand(m.shape[:-2]))
    if not differentiated(m):
        return matmul(left.mT, right)
    change = matmul(matmul(left, m - m.detach()), right.mT)
    sums = values + values.mT
    turn = (change - change.mT) / sums.masked_fill(sums == 0, torch.inf)
    return matmul(matmul(left.mT, identity(m) + turn + matmul(turn, turn) / 2), right)


def _suits_newton(factor: Tensor, other: Tensor, check: bool) -> bool:
    """Whether two factors are known to be triangular, and their product so ill-conditioned that it pays."""
    if (
        other.shape[-1] <= backend_for(other).svd_order
        or opaque(factor, other)
        or not (check or other.is_cpu)
    ):
        return False
    pivots = diagonal(factor).detach() * diagonal(other).detach()
    spread = pivots.amax(-1) > thresholds.NEWTON_POLAR_SPAN * pivots.amin(-1)
    return bool(spread.any() and pivots.min() > 0) and not (factor.triu(1).any() or other.triu(1).any())


def _polar_by_newton(m: Tensor, inverse_transposed: Tensor, check: bool) -> Tensor:
    """Return the rotation nearest to ``m``. One Newton step keeps it, and leaves the root of the condition."""
    scale = (squared_norm(inverse_transposed.detach()) / squared_norm(m.detach())).sqrt()
    better = inverse_transposed.addcmul(scale[..., None, None], m)
    return matmul(of_factor("invsqrt", better, check), better)


def procrustes_gap(a: SimpleNamespace | Operand, other: Tensor, check: bool) -> Tensor:
    """Return ``B Q - A`` for the best orthogonal ``Q``. For an invertible ``A``, ``B Q`` is ``A^-T (A^T b A)^1/2``."""
    factor, singular = a.factor, getattr(a, "singular", None)
    product = matmul(factor.mT, other)
    if singular is None and _suits_newton(factor, other, check):
        return (
            matmul(
                other, _polar_by_newton(product.mT, matmul(invert_lower(other), a.inverse_factor.mT), check)
            )
            - factor
        )
    if singular is None:
        return matmul(a.inverse_factor.mT, of_factor("sqrt", product, check)) - factor
    aligned = matmul(other, _polar_rotation(product.mT, singular))
    if not surely(singular, check):
        root = of_factor("sqrt", identity(product).where(singular, product), check)
        aligned = aligned.where(singular, matmul(a.inverse_factor.mT, root))
    return aligned - factor


def _by_singular_values(with_inverse: bool, a: Operand, b: Operand) -> Estimate:
    with_inverse &= "singular" not in a.terms and "singular" not in b.terms
    inverse = matmul(b.inverse_factor, a.inverse_factor.mT) if with_inverse else None
    eigenvalues, errors = gram_eigenvalues(matmul(a.factor.mT, b.factor), inverse)
    roots, traces = eigenvalues.sqrt(), a.trace + b.trace
    return Estimate(traces - 2 * roots.sum(-1), (roots * errors).amax(-1) + 2 * traces)


def _by_gap(a: Operand, b: Operand) -> Tensor:
    return squared_norm(procrustes_gap(a, b.factor, a.check))


def squared_procrustes_distance(a: Operand, b: Operand) -> Tensor:
    """Return the least ``|B Q - A|_F^2``: the traces, less twice the sum of the singular values of ``A^T B``."""
    if not differentiated(a.terms["factor"], b.terms["factor"]):
        return first_accurate([partial(_by_singular_values, flag) for flag in (False, True)], _by_gap, a, b)
    # The terms of this formula cancel for near pairs, but its derivatives are the accurate ones.
    traces = a.trace + b.trace
    squared = traces - 2 * nuclear_norm(matmul(a.factor.mT, b.factor), a.check)
    constants = (
        Operand({k: x.detach() for k, x in side.terms.items()}, side.rows, side.check) for side in (a, b)
    )
    value = first_accurate([lambda *_: Estimate(squared.detach(), 10 * traces.detach())], _by_gap, *constants)
    return value + (squared - squared.detach())


def solve_lyapunov(x: Tensor, v: Tensor, check: bool) -> Tensor:
    """`lyapunov`, whose first derivative by ``x`` is another such solve, and so as accurate."""

    def expansion(higher: bool, solution: Tensor, x: Tensor, v: Tensor) -> Tensor:
        if higher:
            return lyapunov(x, v, check)
        return lyapunov(x.detach(), v - 2 * matmul(x - x.detach(), solution, symmetric=True), check)

    return with_derivatives(expansion, lyapunov(x.detach(), v.detach(), check), x, v)
