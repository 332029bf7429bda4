"""Means and medians of sets of matrices."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from spdtorch.geometry.arguments import one_dtype
from spdtorch.geometry.means.implicit import centre
from spdtorch.geometry.means.power import power_mean
from spdtorch.geometry.means.unrolled import take_steps
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.internal import (
    Weights,
    as_matrices,
    cast,
    hermitian,
    identity,
    label_range,
    public,
    require,
    surely,
    symmetrise,
)
from spdtorch.runtime.errors import OptionError

_TOLERANCE = {torch.float64: 1e-8, torch.float32: 1e-5}
_MAX_ITER = 500
_MOST_GROUPS = 2**12  # beyond this and the number of matrices, a group's number is surely a label


@public
@hermitian("x", "init")
def mean(
    x: Tensor,
    metric: str = "logeuclid",
    weights: Tensor | Sequence[float] | None = None,
    dim: int = 0,
    *,
    power: float | None = None,
    groups: Tensor | Sequence[int] | None = None,
    init: Tensor | None = None,
    steps: int | None = None,
    tol: float | None = None,
    max_iter: int = _MAX_ITER,
    check: bool = True,
) -> Tensor:
    """Return the Karcher mean ``argmin_m sum_i w_i distance(x_i, m)^2`` over a batch dimension.

    Args:
        x: SPD matrices ``(..., n, n)``.
        metric: As for `distance`. For ``logeuclid`` the mean is ``exp(sum_i w_i log x_i)``. For
            ``thompson`` it is the inductive mean, where the log maps sum to zero, and no minimiser.
        weights: Non-negative, ``(N,)`` along ``dim`` or with the batch's shape. They need not sum to one.
            A zero masks its matrix, which may then hold anything. Neither gets a gradient.
        dim: The batch dimension to average; negative ones count as in torch, so the last is -3.
        power: Return the power mean, from the harmonic mean at -1, through this metric's at 0, to the arithmetic
            mean at 1. For ``riemann`` it is Lim and Palfia's, and for ``logeuclid`` ``(sum_i w_i x_i^p)^(1/p)``.
        groups: Integers ``(N,)`` from 0. ``dim`` is then kept, with one mean for each group.
        init: Where to start; it broadcasts against the result. A group that is empty or has no weight keeps
            its ``init``, and one matrix for each group sets their number.
        steps: Take just this many steps of the Karcher flow from ``init``, or else from a closed mean, with no
            test of convergence. Autograd follows the steps. A closed mean needs none.
        tol: For the metrics that iterate: the largest norm of the loss's Riemannian gradient.
            It is 1e-8 for float64 and 1e-5 for float32.
        max_iter: `ConvergenceError` is raised if this many passes do not reach ``tol``.
        check: As for `logm`, and for the weights. Iterating to ``tol`` reads values regardless.

    Without ``steps``, derivatives by ``x`` and ``weights`` are those of the exact minimiser.

    >>> mean(torch.tensor([[[1.0]], [[16.0]]]), "riemann")
    tensor([[4.]])
    """
    geometry = get_metric(metric)
    if power is not None:
        if steps is not None:
            raise OptionError("a power mean takes no steps=: give tol=")
        geometry = power_mean(geometry, power)
    return _average(False, x, geometry, weights, dim, groups, init, steps, tol, max_iter, check)


@public
@hermitian("x", "init")
def median(
    x: Tensor,
    metric: str = "logeuclid",
    weights: Tensor | Sequence[float] | None = None,
    dim: int = 0,
    *,
    groups: Tensor | Sequence[int] | None = None,
    init: Tensor | None = None,
    steps: int | None = None,
    tol: float | None = None,
    max_iter: int = _MAX_ITER,
    check: bool = True,
) -> Tensor:
    """Return the geometric median ``argmin_m sum_i w_i distance(m, x_i)`` over a batch dimension.

    Shapes and arguments are as for `mean`. ``tol`` bounds the length of the weighted sum of unit vectors
    towards the matrices, and ``steps`` are Weiszfeld's. ``logdet``, ``thompson`` and the two
    divergences have no median.

    >>> median(torch.tensor([[[1.0]], [[2.0]], [[900.0]]]))
    tensor([[2.]])
    """
    geometry = get_metric(metric)
    if not geometry.defines("inner"):  # without one, the length of a descent is not the distance
        geometry.undefined("median")
    return _average(True, x, geometry, weights, dim, groups, init, steps, tol, max_iter, check)


def _average(
    is_median: bool,
    x: Tensor,
    geometry: Metric,
    weights: Tensor | Sequence[float] | None,
    dim: int,
    groups: Tensor | Sequence[int] | None,
    init: Tensor | None,
    steps: int | None,
    tol: float | None,
    max_iter: int,
    check: bool,
) -> Tensor:
    (x,) = as_matrices(x)
    axis = dim + x.ndim if dim < 0 else dim
    if not 0 <= axis < x.ndim - 2:
        raise OptionError(f"dim={dim} is no batch dimension of matrices of shape {tuple(x.shape)}")
    if x.shape[axis] == 0 and init is None:
        raise OptionError("there are no matrices to average")
    if max_iter < 1 or not (tol is None or tol > 0):
        raise OptionError(f"tol and max_iter must be positive, not {tol} and {max_iter}")
    if steps is not None and not (isinstance(steps, Integral) and steps >= 0):
        raise OptionError(f"steps must be a whole number from 0, not {steps!r}")
    tol = tol or _TOLERANCE[x.dtype]

    is_closed = not is_median and geometry.defines("closed_mean")
    if is_closed and weights is None and groups is None and init is None:
        return cast(geometry.closed_mean(x, lambda terms: terms.mean(axis), check), x.dtype)
    init = None if init is None else as_matrices(init)[0]
    labels, count = (None, 1) if groups is None else _groups(x, axis, groups, init, check)
    shares, empty = _weights(x, axis, weights, labels, count, check, may_be_empty=init is not None)
    counted = shares.values != 0
    masks = weights is not None and not surely(counted, check)
    if masks:
        in_place = counted.expand(x.movedim(axis, -3).shape[:-2]).movedim(-1, axis)
        x = x.where(in_place[..., None, None], identity(x))
    start, centres = None, None if labels is None else count
    if init is not None:
        x, init = one_dtype(geometry, check, [x, init])
        start = _like_centres(geometry.to_point(init, check).double(), x, axis, centres)

    if is_closed:
        result = geometry.closed_mean(x, partial(_weighted_average, axis, shares, empty), check)
    else:
        points = geometry.to_point(x, check).movedim(axis, -3).double()
        if start is not None and empty is not None:
            points, shares = _fill_empty(points, shares, start, empty)
        if masks and points.numel():
            points = _replace_masked(points, shares)
        if (points.shape[-3] == 1 and start is None) or not points.numel():
            point = shares.sum(points)  # one matrix is its own centre, and an empty batch has none
        elif steps is None:
            point = centre(geometry, points, shares, start, is_median, tol, max_iter, check)
        else:
            point = take_steps(geometry, points, shares, start, is_median, steps, check)
        result = geometry.checked_matrix(point, check)
    result = cast(result, x.dtype)
    if init is not None and empty is not None:  # exactly, or a running mean would drift
        kept = _like_centres(symmetrise(init), x, axis, centres)
        result = kept.where(empty[..., None, None], result)
    return result.squeeze(-3) if groups is None else result.movedim(-3, axis)


def _weighted_average(axis: int, shares: Weights, empty: Tensor | None, terms: Tensor) -> Tensor:
    """Average along ``axis``. An empty group gets the identity, from which no mean or gradient comes out NaN."""
    total = shares.sum(terms.movedim(axis, -3))
    return total if empty is None else total + empty[..., None, None] * identity(total)


def _like_centres(init: Tensor, x: Tensor, axis: int, count: int | None) -> Tensor:
    """Broadcast ``init`` against the result, and lay it out as centres are: ``(..., G, n, n)``."""
    shape = (*x.shape[:axis], *([] if count is None else [count]), *x.shape[axis + 1 :])
    fits = all(own in (1, size) for own, size in zip(init.shape[::-1], shape[::-1], strict=False))
    if not fits or init.ndim > len(shape) or init.shape[-1] != shape[-1]:
        raise OptionError(f"init of shape {tuple(init.shape)} does not broadcast to the result's {shape}")
    return init.expand(shape).unsqueeze(-3) if count is None else init.expand(shape).movedim(axis, -3)


def _fill_empty(points: Tensor, shares: Weights, start: Tensor, empty: Tensor) -> tuple[Tensor, Weights]:
    """Add each group's start as an item that counts only if the group is empty, so that every centre exists."""
    values = torch.cat([shares.values, empty.to(shares.values.dtype)], -1)
    groups = shares.groups
    if groups is not None:
        groups = torch.cat([groups, torch.arange(shares.count, device=groups.device)])
    return torch.cat([points, start.detach()], -3), Weights(values, groups, shares.count)


def _replace_masked(points: Tensor, shares: Weights) -> Tensor:
    """Put its group's heaviest point in place of each masked one, which might be too far away to measure."""
    heaviest = shares.argmin(-shares.values.detach().expand(points.shape[:-2]))
    stand_ins = shares.spread(points.detach().take_along_dim(heaviest[..., None, None], -3))
    return points.where(shares.values[..., None, None] != 0, stand_ins)


def _groups(
    x: Tensor, axis: int, groups: Tensor | Sequence[int], init: Tensor | None, check: bool
) -> tuple[Tensor, int]:
    """Return each matrix's group and the number of groups, which is read from them only if ``init`` lacks it."""
    if not isinstance(groups, Tensor) and any(isinstance(group, str) for group in groups):
        raise OptionError(
            "groups must be integers: number labels with numpy.unique(labels, return_inverse=True)"
        )
    labels, size = torch.as_tensor(groups, device=x.device), x.shape[axis]
    problem = f"groups must be {size} integers, one for each matrix, that count up from 0"
    if labels.shape != (size,) or (labels.is_floating_point() and size):
        raise OptionError(problem)
    labels = labels.long()
    count = init.shape[axis - x.ndim] if init is not None and init.ndim >= x.ndim - axis else 0
    if count <= 1:  # one init may serve any number of groups
        if size == 0:
            raise OptionError(problem)
        low, high = label_range(labels, assumed=(0, 0) if count else None)
        if low < 0 or high >= max(size, _MOST_GROUPS):
            raise OptionError(problem)
        count = high + 1
    if check and init is not None:
        labels = labels * require((labels >= 0) & (labels < count), f"{problem} to init's {count - 1}")
    return labels, count


def _weights(
    x: Tensor,
    axis: int,
    weights: Tensor | Sequence[float] | None,
    groups: Tensor | None,
    count: int,
    check: bool,
    may_be_empty: bool,
) -> tuple[Weights, Tensor | None]:
    """Return weights ``(..., N)`` that sum to one in each group, and which groups are empty if any may be."""
    size, batch = x.shape[axis], x.shape[:-2]
    if weights is None and groups is None and size:
        return Weights(torch.full((size,), 1 / size, dtype=torch.float64, device=x.device)), None
    if weights is None:
        weights = torch.ones(size, device=x.device)
    if isinstance(weights, Tensor):
        values = weights.to(x.device, torch.float64)
    else:
        values = x.new_tensor(weights, dtype=torch.float64)
    if values.shape == batch:
        values = values.movedim(axis, -1)
    elif values.shape != (size,):
        raise OptionError(f"weights must have shape ({size},) or {tuple(batch)}, not {tuple(values.shape)}")
    values = values.masked_fill(values == 0, 0)  # which gives a masked matrix's weight no gradient
    grouping = Weights(values, groups, count)
    totals = grouping.total(values)
    empty = totals == 0
    if check:
        valid = (values >= 0) & values.isfinite()
        values = values * require(valid, "weights must be finite and not negative")
    if may_be_empty:
        totals = totals.masked_fill(empty, 1)
    elif check:
        problem = "a group is empty, or all its weights are zero: give init= for it to keep"
        totals = totals * require(~empty, problem)
    return Weights(values / grouping.spread(totals, -1), groups, count), empty if may_be_empty else None
