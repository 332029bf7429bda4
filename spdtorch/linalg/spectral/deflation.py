"""The eigendecomposition of ``factor @ factor.mT``, in which small eigenvalues are as accurate as large ones.

An eigensolver resolves only the eigenvalues near the largest. So the factor's columns are made orthogonal a window
of sizes at a time: rotate them by the eigenvectors of their inner products, set aside the longest, and project those
out of the rest. As in one-sided Jacobi (Demmel and Veselic 1992), no step mixes the factor's rows, so each row is
rounded at its own scale. Unlike Jacobi, it takes only a few batched decompositions and products.
"""

import torch
from torch import Tensor

from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.products import identity, matmul, symmetric_product
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.validation import EPS

# The span of the eigenvalues that one round settles, and so the digits that the last of them loses. Only a factor whose
# rows differ in scale has the digits to repay the narrow one.
_NARROW, _WIDE = 1e-3, 1e-7
_MOST_PROJECTIONS = 24  # each gains 13 digits, so these cross the whole range of float64


def in_order(w: Tensor, v: Tensor, descending: bool) -> Eigen:
    """Sort eigenvalues ``(B, n)``, and the eigenvectors in the rows of ``v`` with them."""
    w, order = w.sort(descending=descending)
    count, n = order.shape
    rows = order + torch.arange(0, count * n, n, device=v.device)[:, None]
    return Eigen(w, v.reshape(-1, n).index_select(0, rows.flatten()).view(v.shape))


def _rotate(rest: Tensor, settled: Tensor) -> tuple[Tensor, Tensor]:
    """Return rows that are nearly orthogonal, longest first, and their squared lengths over the largest."""
    products = symmetric_product(rest, rest.mT)
    diagonal = products.diagonal(0, -2, -1)
    products /= diagonal.sum(-1).clamp_min(torch.finfo(rest.dtype).tiny)[:, None, None]
    diagonal += 2 * settled[..., 0]  # above all the others, so that the settled rows keep the first places
    w, v = in_order(*backend_for(rest).decompose(products, False), descending=True)
    w = w[..., None].masked_fill(settled, 0)
    return matmul(v, rest), w / w.amax(-2, keepdim=True)


def gram_eigen(factor: Tensor, check: bool = True, semidefinite: bool = False) -> Eigen:
    """Decompose ``factor @ factor.mT`` for ordinary float64 ``(B, n, n)``: values falling, and vectors in rows.

    If the factor is well conditioned but for the scales of its rows, each eigenvalue, and each entry of each
    eigenvector, is accurate at its own size. Any other factor gets the accuracy of an SVD, or 9 digits.

    Args:
        factor: Such as a Cholesky factor.
        check: Whether a GPU may wait. If not, it does two rounds blindly. That leaves 9 digits,
            up to a condition of 1e14.
        semidefinite: Whether the factor may be singular. What only rounding keeps from zero is then zero.
    """
    blind, tiny = not (check or factor.is_cpu), torch.finfo(factor.dtype).tiny
    rest, columns = factor.mT, torch.zeros_like(factor)
    settled = torch.zeros_like(factor[..., :1], dtype=torch.bool)
    n, scales = factor.shape[-1], factor.norm(dim=-1)[:, None]
    rounding = scales * (4 * n * EPS[factor.dtype])
    graded = scales.amin(-1, keepdim=True) < _NARROW * scales.amax(-1, keepdim=True)
    window = _WIDE if blind else torch.where(graded, _NARROW, _WIDE)
    for rounds_left in reversed(range(2 if blind else n)):
        rest, sizes = _rotate(rest, settled)
        new = ~(settled | (sizes.abs() < window)) if rounds_left else ~settled  # which holds for NaN too
        columns, settled = rest.where(new, columns), settled | new
        w = columns.square().sum(-1, keepdim=True)
        if not rounds_left or (not blind and settled.all()):
            break
        rest = rest.masked_fill(settled, 0)
        for _ in range(1 if blind else _MOST_PROJECTIONS):
            overlaps = matmul(rest, columns.mT)
            rest -= matmul(overlaps / w.mT.clamp_min(tiny), columns)
            if semidefinite:
                rest.masked_fill_((rest.abs() <= rounding).all(-1, keepdim=True), 0)
            # Once an overlap is below the short row's own square, projecting it out leaves no trace at that scale.
            if blind or not (overlaps.abs().amax(-1) > rest.square().sum(-1)).any():
                break
    v = columns * w.clamp_min(tiny).rsqrt()
    if semidefinite and (blind or (w == 0).any()):  # a null vector is whatever the others leave
        leftover = backend_for(v).decompose(identity(v) - symmetric_product(v.mT, v), False)
        v = in_order(*leftover, descending=False).vectors.where(w == 0, v)
    return Eigen(w[..., 0], v)
