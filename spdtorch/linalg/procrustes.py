"""The rotation that best aligns two factors, and the distance that it leaves between them."""

from types import SimpleNamespace

import torch
from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import map_lapack
from spdtorch.linalg.factors import of_factor
from spdtorch.linalg.gram_eigenvalues import gram_eigenvalues, nuclear_norm
from spdtorch.linalg.interop.tracing import differentiated, opaque, operator, surely
from spdtorch.linalg.pairs import Estimate, Operand, quick_or_exact
from spdtorch.linalg.products import diagonal, factorise, gram, identity, invert_lower, matmul, squared_norm
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.semidefinite import as_square, semidefinite_terms
from spdtorch.linalg.spectral.deflation import gram_eigen, in_order
from spdtorch.linalg.validation import EPS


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
    if opaque(factor, other) or not (check or other.is_cpu):
        return False
    pivots = diagonal(factor).detach() * diagonal(other).detach()
    spread = pivots.amax(-1) > thresholds.NEWTON_POLAR_SPAN * pivots.amin(-1)
    return bool(spread.any() and pivots.min() > 0) and not (factor.triu(1).any() or other.triu(1).any())


def _polar_by_newton(m: Tensor, inverse_transposed: Tensor, check: bool) -> Tensor:
    """Return the rotation nearest to ``m``. One Newton step keeps it, and leaves the root of the condition."""
    scale = (squared_norm(inverse_transposed.detach()) / squared_norm(m.detach())).sqrt()
    better = inverse_transposed.addcmul(scale[..., None, None], m)
    return matmul(of_factor("invsqrt", better, check), better)


def procrustes_gap(a: SimpleNamespace, other: Tensor, check: bool) -> Tensor:
    """Return ``B Q - A`` for the best orthogonal ``Q``. For an invertible ``A``, ``B Q`` is ``A^-T (A^T b A)^1/2``."""
    factor, singular = a.factor, getattr(a, "singular", None)
    product = matmul(factor.mT, other)
    if singular is None and _suits_newton(factor, other, check):
        inverse_transposed = matmul(invert_lower(other), a.inverse_factor.mT)
        return matmul(other, _polar_by_newton(product.mT, inverse_transposed, check)) - factor
    if singular is None:
        return matmul(a.inverse_factor.mT, of_factor("sqrt", product, check)) - factor
    aligned = matmul(other, _polar_rotation(product.mT, singular))
    if not surely(singular, check):
        root = of_factor("sqrt", identity(product).where(singular, product), check)
        aligned = aligned.where(singular, matmul(a.inverse_factor.mT, root))
    return aligned - factor


def _by_singular_values(a: Operand, b: Operand) -> Estimate:
    """Take them as the roots of eigenvalues, which is much quicker than an SVD, where those keep enough digits."""
    narrow, wide = sorted((a.factor, b.factor), key=lambda factor: factor.shape[-1])
    product, traces = matmul(narrow.mT, wide), a.trace + b.trace
    values = gram_eigenvalues(product).sqrt_()
    estimate = Estimate(traces - 2 * values.sum(-1), values.amax(-1).square() / values.amin(-1) + 2 * traces)
    if product.is_cpu and (redo := ~estimate.is_accurate(a.terms["matrix"].dtype)).any():
        (values,) = map_lapack(lambda part: [torch.linalg.svdvals(part)], product[redo].nan_to_num_(0, 0, 0))
        estimate.squared[redo], estimate.error[redo] = traces[redo] - 2 * values.sum(-1), 10 * traces[redo]
    return estimate


def _by_gap(a: Operand, b: Operand) -> Tensor:
    first, second = (semidefinite_terms(side.matrix.detach(), side.check) for side in (a, b))
    return squared_norm(procrustes_gap(first, second.factor, a.check))


def squared_procrustes_distance(a: Operand, b: Operand) -> Tensor:
    """Return the least ``|B Q - A|_F^2``: the traces, less twice the sum of the singular values of ``A^T B``."""
    if not differentiated(a.terms["factor"], b.terms["factor"]):
        return quick_or_exact(_by_singular_values, _by_gap, a, b)
    # The terms of this formula cancel for near pairs, but its derivatives are the accurate ones.
    traces = a.trace + b.trace
    squared = traces - 2 * nuclear_norm(matmul(as_square(a.factor).mT, as_square(b.factor)), a.check)
    value = quick_or_exact(lambda *_: Estimate(squared.detach(), 10 * traces.detach()), _by_gap, a, b)
    return value + (squared - squared.detach())
