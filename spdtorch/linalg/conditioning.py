"""One rule for the layers and estimators that accept rank-deficient covariances.

It works at unit diagonal, so nothing depends on the units of any feature.
"""

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import public, surely
from spdtorch.linalg.products import factorise
from spdtorch.linalg.validation import SKEW, as_matrices, validated

# The smallest eigenvalue at unit diagonal that a computed covariance can tell from zero.
RESOLUTION = {torch.float32: 2e-6, torch.float64: 1e-12}
# The share of its diagonal that a singular covariance gains. With a ridge near the rounding, the logarithm in the
# null space is noise. With one under about 0.03, it leaps whenever that space turns, as it does behind a weight.
RIDGE = 0.1


def _variances(x: Tensor) -> Tensor:
    """Return the diagonal, in which a feature that never varies has the mean of the others."""
    diagonal = x.diagonal(0, -2, -1)
    level = diagonal.mean(-1, keepdim=True)
    is_dead = (diagonal <= 0) & (diagonal >= -RESOLUTION[x.dtype] * level)
    return diagonal.where(~is_dead, level.masked_fill(level == 0, 1))


def is_singular(x: Tensor, resolution: float | None = None) -> Tensor:
    """Return which of ``(..., n, n)`` have an eigenvalue below ``resolution`` at unit diagonal."""
    lowered = x.detach().clone()
    lowered.diagonal(0, -2, -1).mul_(1 - (resolution or RESOLUTION[x.dtype]))
    return ~(factorise(lowered)[..., -1, -1] > 0)


def require_semidefinite(x: Tensor) -> Tensor:
    """Return ``x`` if it is finite, symmetric and, with a wide margin for rounding, semi-definite."""
    (x,) = as_matrices(x)
    lifted = with_ridge(x.detach(), share=4 * SKEW[torch.float32])
    return validated(x, lifted, factorise(lifted))


@public
def with_ridge(x: Tensor, which: Tensor | None = None, share: float = RIDGE) -> Tensor:
    """Add ``share`` of its diagonal to each matrix, or to those for ``which`` ``(...)`` holds."""
    if which is not None and surely(~which):
        return x
    ridge = share * _variances(x)
    return x + torch.diag_embed(ridge if which is None else ridge * which[..., None])
