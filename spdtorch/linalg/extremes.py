"""The smallest and largest eigenvalues, with derivatives that stay finite when others tie."""

from torch import Tensor

from spdtorch.linalg.autograd import apply, of_gram
from spdtorch.linalg.gram_eigenvalues import accurate_eigen
from spdtorch.linalg.interop.tracing import tracked
from spdtorch.linalg.routes import Call
from spdtorch.linalg.spectral.dispatch import eigenvalues
from spdtorch.linalg.validation import EPS


def _largest(x: Tensor, w: Tensor) -> Tensor:
    top = w.amax(-1, keepdim=True)
    # With a floor between the top eigenvalues and the rest, only they move the trace of the rectified matrix.
    size = w.abs().amax(-1, keepdim=True)
    tied = w >= top - 64 * EPS[x.dtype] * size
    below = w.where(~tied, top - size - 1).amax(-1, keepdim=True)
    floor = (below + w.where(tied, top).amin(-1, keepdim=True))[..., 0] / 2
    trace = apply(Call("rectify"), x, floor).diagonal(0, -2, -1).sum(-1, keepdim=True)
    return (top + (trace - trace.detach()) / tied.sum(-1, keepdim=True))[..., None]


def extreme_eigenvalues(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the smallest and largest eigenvalues ``(..., 1, 1)``. At a tie, the derivative is their mean's."""
    w = eigenvalues(x.detach())
    if not tracked(x):
        return w.amin(-1)[..., None, None], w.amax(-1)[..., None, None]
    return -_largest(-x, -w), _largest(x, w)


def extreme_logs(lower: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `extreme_eigenvalues` of ``log(lower @ lower.mT)``, for lower triangular factors."""
    if tracked(lower):
        return extreme_eigenvalues(of_gram("log", lower))
    n, shape = lower.shape[-1], (*lower.shape[:-2], 1, 1)
    w = accurate_eigen(lower.reshape(-1, n, n), vectors=False).values
    return w.amin(-1).log().view(shape), w.amax(-1).log().view(shape)
