"""The mathematics of batch normalisation: coordinates around each domain's mean, and running statistics."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.geometry import from_tangent, geodesic, to_tangent
from spdtorch.linalg import expm, invsqrtm, pack, rectified_log, unpack
from spdtorch.linalg.internal import factorise, identity, invert_lower, project


class Statistics(NamedTuple):
    """One row for each domain."""

    mean: Tensor
    variance: Tensor  # the mean squared distance from the mean
    batches: Tensor  # how many batches have held the domain
    singular: Tensor  # how many of its matrices have been singular


@dataclass
class Domains:
    """Which of ``count`` domains each of N matrices is from. Without an ``index`` all are from the only one.

    A matrix that is not ``counted`` has no part in the statistics. Without that mask all are counted.
    """

    index: Tensor | None
    count: int
    counted: Tensor | None = None

    def total(self, x: Tensor) -> Tensor:
        """``(N, ...) -> (count, ...)``"""
        if self.counted is not None:
            x = x.where(self.counted.view(-1, *[1] * (x.ndim - 1)), 0)
        if self.index is None:
            return x.sum(0, keepdim=True)
        return x.new_zeros(self.count, *x.shape[1:]).index_add(0, self.index, x)

    def fill(self, x: Tensor, stand_in: Tensor) -> Tensor:
        """Replace the matrices that are not counted."""
        return x if self.counted is None else x.where(self.counted[:, None, None], stand_in)

    def spread(self, x: Tensor) -> Tensor:
        """``(count, ...)`` to a shape that broadcasts against ``(N, ...)``."""
        return x[0] if self.index is None else x.index_select(0, self.index)


@dataclass
class Chart:
    """A metric's tangent coordinates, as symmetric matrices. Means are float64, whatever the batch's dtype."""

    metric: str

    def log(self, x: Tensor, means: Tensor, domains: Domains) -> Tensor:
        """Return the coordinates of each matrix around its domain's mean."""
        bases = domains.spread(means)
        vectors = to_tangent(domains.fill(x.double(), bases), bases, self.metric, check=False)
        return unpack(vectors).to(x.dtype)

    def exp(self, v: Tensor, log_base: Tensor) -> Tensor:
        """Return the matrices with these coordinates around ``expm(log_base)``."""
        return from_tangent(pack(v), expm(log_base, check=False), self.metric, check=False)

    def move(self, x: Tensor, means: Tensor, domains: Domains, log_base: Tensor) -> Tensor:
        """Return the matrices with the same coordinates around ``expm(log_base)``."""
        return self.exp(self.log(x, means, domains), log_base)

    def squared_unit(self, means: Tensor) -> Tensor | float:
        """Return the mean squared coordinate of scaling by e, which under some metrics is in the data's units."""
        return to_tangent(math.e * means, means, self.metric, check=False).square().sum(-1) / means.shape[-1]

    def improve(self, x: Tensor, means: Tensor, domains: Domains, sizes: Tensor) -> Tensor:
        """Return the means after one Karcher step, which is exact for a flat metric."""
        step = domains.total(self.log(x, means, domains)) / sizes
        return from_tangent(pack(step.double()), means, self.metric, check=False)


class WhitenedChart(Chart):
    """The same for ``riemann``, where a mean acts by congruence: it is factorised once for all its matrices."""

    def _whiten(self, x: Tensor, whiteners: Tensor, domains: Domains) -> Tensor:
        return domains.fill(project(x, domains.spread(whiteners)), identity(x))

    def _whitened_log(self, x: Tensor, whiteners: Tensor, domains: Domains) -> Tensor:
        # The floor catches what rounding does to a nearly singular matrix around a nearly singular mean.
        return rectified_log(self._whiten(x, whiteners, domains), torch.finfo(x.dtype).eps ** 2, False)

    def log(self, x: Tensor, means: Tensor, domains: Domains) -> Tensor:
        return self._whitened_log(x, invsqrtm(means, check=False), domains)

    def exp(self, v: Tensor, log_base: Tensor) -> Tensor:
        return project(expm(v, check=False), expm(log_base / 2, check=False))

    def move(self, x: Tensor, means: Tensor, domains: Domains, log_base: Tensor) -> Tensor:
        whitened = self._whiten(x, invsqrtm(means, check=False), domains)
        return project(whitened, expm(log_base / 2, check=False))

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


class Observation:
    """What a training batch tells of each domain, and the running statistics after it.

    One matrix has no spread, and centring it on itself would erase it. So a domain's only matrix in a batch is
    measured from the running mean: ``centres`` is what each domain's matrices are measured from.
    """

    def __init__(
        self, x: Tensor, domains: Domains, running: Statistics, chart: Chart, steps: int, momentum: float
    ) -> None:
        self.domains, self.sizes = domains, domains.total(torch.ones_like(x[:, 0, 0]))
        present, self.several, self.first = self.sizes > 0, self.sizes > 1, running.batches == 0
        # A plain average at first, so that the starting values, which are in no one's units, leave no trace.
        self.rate = (1 / (running.batches + 1).to(x.dtype)).clamp_min(momentum).where(present, 0)

        divisor = self.sizes.clamp_min(1)[:, None, None]
        means = (domains.total(x.double()) / divisor).where(present[:, None, None], running.mean)
        for _ in range(steps):
            means = chart.improve(x, means, domains, divisor)
        self.centres = means.where((self.several | self.first)[:, None, None], running.mean)

        moved = geodesic(running.mean, means.detach(), self.rate, chart.metric, check=False)
        kept = present & moved.sum((-2, -1)).isfinite()  # an unchecked NaN would stay for ever
        self.running = running._replace(
            mean=moved.where(kept[:, None, None], running.mean), batches=running.batches + kept
        )

    def variance(self, v: Tensor) -> Tensor:
        """Return each domain's variance, given the batch's coordinates, and add it to the running statistics."""
        squares, before = self.domains.total(_squared_norms(v)), self.running.variance.to(v.dtype)
        unbiased = squares.detach() / (self.sizes - 1).clamp_min(1)
        after = before.lerp(unbiased, self.rate.where(self.several | ~self.first, 0))
        self.running = self.running._replace(variance=after.where(after.isfinite(), before))
        return (squares / self.sizes.clamp_min(1)).where(self.several, after)


def with_pooled(running: Statistics, chart: Chart) -> Statistics:
    """Give the domains that training never saw the statistics of all the others together."""
    seen = running.batches > 0
    shares = (seen | ~seen.any()).double()
    shares = shares / shares.sum()
    logs = rectified_log(running.mean, torch.finfo(torch.float64).tiny, False)
    centre = expm((shares[:, None, None] * logs).sum(0, keepdim=True), check=False)
    between = _squared_norms(chart.log(running.mean, centre, Domains(None, 1)))
    variance = (shares * (running.variance + between)).sum().to(running.variance.dtype)
    return running._replace(
        mean=running.mean.where(seen[:, None, None], centre),
        variance=running.variance.where(seen, variance),
        singular=running.singular.where(seen, running.singular.sum()),
    )
