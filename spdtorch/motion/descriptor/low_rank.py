"""The logarithm of ``level I + A^T A`` when ``A`` has few rows, as a short clip has fewer frames than features."""

import torch
from torch import Tensor

from spdtorch.linalg import gram
from spdtorch.linalg.interop.tracing import tracked
from spdtorch.linalg.products import matmul
from spdtorch.linalg.spectral.dispatch import eigenvectors

# With more rows than this share of the columns, the full matrix's logarithm is as quick.
_MOST_ROWS = 0.65
# The error is about the condition number times the precision. Past this, `logm` decides what can be resolved.
_MOST_CONDITION = 1e9


def suits(a: Tensor, level: Tensor) -> bool:
    """Say whether ``log_shifted_gram`` is the quicker way for these, and as accurate."""
    rows, columns = a.shape[-2:]
    if rows > _MOST_ROWS * columns or not a.is_cpu or a.dtype != torch.float64 or tracked(a):
        return False
    return bool((torch.linalg.matrix_norm(a).square() < _MOST_CONDITION * level).all())


def log_shifted_gram(a: Tensor, level: Tensor) -> Tensor:
    """Return ``log(level I + a^T a)`` for ``(..., rows, n)`` and ``(...)``, by decomposing the small ``a a^T``.

    Its eigenvectors mix the rows of ``a`` into orthogonal rows ``b`` with the same Gram matrix, so the result is
    ``log(level) I + sum(log(1 + |b|^2 / level) b b^T / |b|^2)``.

    >>> log_shifted_gram(torch.tensor([[0.0, 2.0]]), torch.tensor(1.0)).diagonal().exp().round()
    tensor([1., 5.])
    """
    small = gram(a)
    b = matmul(eigenvectors(small.reshape(-1, *small.shape[-2:])).reshape(small.shape), a)
    level = level[..., None, None]
    ratios = torch.linalg.vector_norm(b, dim=-1, keepdim=True).square() / level
    ratios.clamp_min_(torch.finfo(a.dtype).eps)  # a row of zeros adds nothing, whatever its weight
    logs = gram(b.mul_((ratios.log1p() / (ratios * level)).sqrt()).mT)
    logs.diagonal(0, -2, -1).add_(level[..., 0].log())
    return logs
