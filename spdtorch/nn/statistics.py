"""The mathematics of batch normalisation: coordinates around each domain's mean, and running statistics."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.geometry import from_tangent, geodesic, to_tangent
from spdtorch.linalg import expm, invsqrtm, pack, rectified_log, unpack
from spdtorch.linalg.internal import factorise, invert_lower, project


class Statistics(NamedTuple):
    """One row for each domain."""

    mean: Tensor
    variance: Tensor  # the mean squared distance from the mean
    batches: Tensor  # how many batches have held the domain


@dataclass
class Domains:
    """Which of ``count`` domains each of N matrices is from. Without an ``index`` all are from the only one."""

    index: Tensor | None
    count: int

    def total(self, x: Tensor) -> Tensor:
        """``(N, ...) -> (count, ...)``"""
        if self.index is None:
            return x.sum(0, keepdim=True)
        return x.new_zeros(self.count, *x.shape[1:]).index_add(0, self.index, x)

    def spread(self, x: Tensor) -> Tensor:
        """``(count, ...)`` to a shape that broadcasts against ``(N, ...)``."""
        return x[0] if self.index is None else x.index_select(0, self.index)


@dataclass
class Chart:
    """A metric's tangent coordinates, as symmetric matrices. Means are float64, whatever the batch's dtype."""

    metric: str

    def log(self, x: Tensor, means: Tensor, domains: Domains) -> Tensor:
        """Return the coordinates of each matrix around its domain's mean."""
        return unpack(to_tangent(x.double(), domains.spread(means), self.metric, check=False)).to(x.dtype)

    def exp(self, v: Tensor, log_base: Tensor) -> Tensor:
        """Return the matrices with these coordinates around ``expm(log_base)``."""
        return from_tangent(pack(v), expm(log_base, check=False), self.metric, check=False)

    def squared_unit(self, means: Tensor) -> Tensor | float:
        """Return the mean squared coordinate of scaling by e, which under some metrics is in the data's units."""
        return to_tangent(math.e * means, means, self.metric, check=False).square().sum(-1) / means.shape[-1]

    def improve(self, x: Tensor, means: Tensor, domains: Domains, sizes: Tensor) -> Tensor:
        """Return the means after one Karcher step, which is exact for a flat metric."""
        step = domains.total(self.log(x, means, domains)) / sizes
        return from_tangent(pack(step.double()), means, self.metric, check=False)


class WhitenedChart(Chart):
    """The same for ``riemann``, where a mean acts by congruence: it is factorised once for all its matrices."""

    def _whitened_log(self, x: Tensor, whiteners: Tensor, domains: Domains) -> Tensor:
        # The floor catches what rounding does to a nearly singular matrix around a nearly singular mean.
        return rectified_log(project(x, domains.spread(whiteners)), torch.finfo(x.dtype).eps ** 2, False)

    def log(self, x: Tensor, means: Tensor, domains: Domains) -> Tensor:
        return self._whitened_log(x, invsqrtm(means, check=False), domains)

    def exp(self, v: Tensor, log_base: Tensor) -> Tensor:
        return project(expm(v, check=False), expm(log_base / 2, check=False))

    def squared_unit(self, means: Tensor) -> float:
        return 1.0

    def improve(self, x: Tensor, means: Tensor, domains: Domains, sizes: Tensor) -> Tensor:
        factor = factorise(means)
        step = domains.total(self._whitened_log(x, invert_lower(factor).mT, domains)) / sizes
        return project(expm(step.double(), check=False), factor.mT)


def chart_for(metric: str) -> Chart:
    return (WhitenedChart if metric == "riemann" else Chart)(metric)


def _squared_norms(v: Tensor) -> Tensor:
    return v.square().sum((-2, -1))


def observe(
    x: Tensor, domains: Domains, running: Statistics, chart: Chart, steps: int, momentum: float
) -> tuple[Tensor, Tensor, Statistics]:
    """Return a training batch's coordinates, each domain's variance, and the new running statistics.

    One matrix has no spread, and centring it on itself would erase it. So a domain's only matrix in a batch is
    measured from the running mean.
    """
    sizes = domains.total(x.new_ones(len(x)))
    present, several, divisor = sizes > 0, sizes > 1, sizes.clamp_min(1)
    # A plain average at first, so that the starting values, which are in no one's units, leave no trace.
    rate = (1 / (running.batches + 1).to(x.dtype)).clamp_min(momentum) * present

    means = domains.total(x.double()) / divisor[:, None, None]
    means = means.where(present[:, None, None], running.mean)
    for _ in range(steps):
        means = chart.improve(x, means, domains, divisor[:, None, None])
    first = running.batches == 0
    own = several | first
    v = chart.log(x, means.where(own[:, None, None], running.mean), domains)
    squares = domains.total(_squared_norms(v))

    with torch.no_grad():
        unbiased = squares / (sizes - 1).clamp_min(1)
        variance = running.variance.to(x.dtype).lerp(unbiased, rate * (several | ~first))
        moved = geodesic(running.mean, means.detach(), rate, chart.metric, check=False)
        kept = present & (variance + moved.sum((-2, -1))).isfinite()  # an unchecked NaN would stay for ever
        updated = Statistics(
            moved.where(kept[:, None, None], running.mean),
            variance.where(kept, running.variance),
            running.batches + kept,
        )
    return v, (squares / divisor).where(several, variance), updated


def with_pooled(running: Statistics, chart: Chart) -> Statistics:
    """Give the domains that training never saw the statistics of all the others together."""
    seen = running.batches > 0
    shares = (seen | ~seen.any()).double()
    shares = shares / shares.sum()
    logs = rectified_log(running.mean, torch.finfo(torch.float64).tiny, False)
    centre = expm((shares[:, None, None] * logs).sum(0, keepdim=True), check=False)
    between = _squared_norms(chart.log(running.mean, centre, Domains(None, 1)))
    variance = (shares * (running.variance + between)).sum().to(running.variance.dtype)
    return Statistics(
        running.mean.where(seen[:, None, None], centre),
        running.variance.where(seen, variance),
        running.batches,
    )
