"""Means and medians of sets of matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spdtorch.geometry.means.implicit import centre
from spdtorch.geometry.metrics import get_metric
from spdtorch.geometry.weights import Weights
from spdtorch.linalg.tracing import public
from spdtorch.linalg.validation import as_matrices, require
from spdtorch.runtime.errors import OptionError

_TOLERANCE = {torch.float64: 1e-8, torch.float32: 1e-5}
_MAX_ITER = 500


@public
def mean(
    x: Tensor,
    metric: str = "logeuclid",
    weights: Tensor | Sequence[float] | None = None,
    dim: int = 0,
    *,
    groups: Tensor | Sequence[int] | None = None,
    tol: float | None = None,
    max_iter: int = _MAX_ITER,
    check: bool = True,
) -> Tensor:
    """Return the Karcher mean ``argmin_m sum_i w_i distance(m, x_i)^2`` over a batch dimension.

    Args:
        x: SPD matrices ``(..., n, n)``.
        metric: As for `distance`. For ``logeuclid`` the mean is ``exp(sum_i w_i log x_i)``.
        weights: Non-negative, ``(N,)`` along ``dim`` or with the batch's shape. They need not sum to one.
        dim: The batch dimension to average; negative ones count as in torch, so the last is -3.
        groups: Integers ``(N,)`` from 0. ``dim`` is then kept, with one mean for each group.
        tol: For ``riemann``, ``logdet`` and ``wasserstein``, which iterate: the largest norm of the loss's
            Riemannian gradient. It is 1e-8 for float64 and 1e-5 for float32.
        max_iter: `ConvergenceError` is raised if this many passes do not reach ``tol``.
        check: As for `logm`, and for the weights. Iterating synchronises a GPU regardless.

    Derivatives by ``x`` and ``weights`` are those of the exact minimiser, whatever the number of passes.

    >>> mean(torch.tensor([[[1.0]], [[16.0]]]), "riemann")
    tensor([[4.]])
    """
    return _average(False, x, metric, weights, dim, groups, tol, max_iter, check)


@public
def median(
    x: Tensor,
    metric: str = "logeuclid",
    weights: Tensor | Sequence[float] | None = None,
    dim: int = 0,
    *,
    groups: Tensor | Sequence[int] | None = None,
    tol: float | None = None,
    max_iter: int = _MAX_ITER,
    check: bool = True,
) -> Tensor:
    """Return the geometric median ``argmin_m sum_i w_i distance(m, x_i)`` over a batch dimension.

    Shapes and arguments are as for `mean`. ``tol`` bounds the length of the weighted sum of unit vectors
    towards the matrices. ``logdet`` and ``kullback_sym`` have no median.

    >>> median(torch.tensor([[[1.0]], [[2.0]], [[900.0]]]))
    tensor([[2.]])
    """
    return _average(True, x, metric, weights, dim, groups, tol, max_iter, check)


def _average(
    is_median: bool,
    x: Tensor,
    metric: str,
    weights: Tensor | Sequence[float] | None,
    dim: int,
    groups: Tensor | Sequence[int] | None,
    tol: float | None,
    max_iter: int,
    check: bool,
) -> Tensor:
    (x,) = as_matrices(x)
    geometry = get_metric(metric)
    if is_median and not geometry.has_median:
        geometry.undefined("median")
    axis = dim + x.ndim if dim < 0 else dim
    if not 0 <= axis < x.ndim - 2:
        raise OptionError(f"dim={dim} is no batch dimension of matrices of shape {tuple(x.shape)}")
    if x.shape[axis] == 0:
        raise OptionError("there are no matrices to average")
    if max_iter < 1 or not (tol is None or tol > 0):
        raise OptionError(f"tol and max_iter must be positive, not {tol} and {max_iter}")

    shares = _weights(x, axis, weights, groups, check)
    points = geometry.to_point(x, check).movedim(axis, -3)
    point = None if is_median else geometry.closed_mean(points, shares)
    if point is None:
        point = centre(geometry, points.double(), shares, is_median, tol or _TOLERANCE[x.dtype], max_iter)
    result = geometry.to_matrix(point).to(x.dtype)
    return result.squeeze(-3) if groups is None else result.movedim(-3, axis)


def _weights(
    x: Tensor,
    axis: int,
    weights: Tensor | Sequence[float] | None,
    groups: Tensor | Sequence[int] | None,
    check: bool,
) -> Weights:
    """Return weights that sum to one in each group, with the averaged dimension last."""
    size, batch, count = x.shape[axis], x.shape[:-2], 1
    if groups is not None:
        if not isinstance(groups, Tensor) and any(isinstance(group, str) for group in groups):
            raise OptionError(
                "groups must be integers: number labels with numpy.unique(labels, return_inverse=True)"
            )
        groups = torch.as_tensor(groups, device=x.device)
        if groups.shape != (size,) or groups.is_floating_point() or groups.min() < 0 or groups.max() >= size:
            raise OptionError(f"groups must be {size} integers, one for each matrix, that count up from 0")
        groups, count = groups.long(), int(groups.max()) + 1
    elif weights is None:
        return Weights(torch.full((size,), 1 / size, dtype=torch.float64, device=x.device))

    if weights is None:
        weights = torch.ones(size, device=x.device)
    values = (
        weights.to(x.device, torch.float64)
        if isinstance(weights, Tensor)
        else x.new_tensor(weights, dtype=torch.float64)
    )
    if values.shape == batch:
        values = values.movedim(axis, -1)
    elif values.shape != (size,):
        raise OptionError(f"weights must have shape ({size},) or {tuple(batch)}, not {tuple(values.shape)}")
    grouping = Weights(values, groups, count)
    totals = grouping.total(values)
    if check:
        values = values * require(
            (values >= 0) & values.isfinite(), "weights must be finite and not negative"
        )
        totals = totals * require(totals > 0, "a group is empty, or all its weights are zero")
    return Weights(values / grouping.spread(totals, -1), groups, count)
