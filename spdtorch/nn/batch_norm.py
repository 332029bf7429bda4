"""Riemannian batch normalisation (Brooks et al. 2019), with dispersion and domains (Kobler et al. 2022)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.types import Device

from spdtorch.geometry import get_metric
from spdtorch.linalg import expm
from spdtorch.linalg.internal import (
    RESOLUTION,
    TorchBatchNorm,
    as_matrices,
    identity,
    is_singular,
    public,
    require,
    require_semidefinite,
    store,
    surely,
    symmetrise,
    validated,
    with_ridge,
)
from spdtorch.nn.checks import accept, require_counts
from spdtorch.nn.covariances import load_scalar_as_vector
from spdtorch.nn.statistics import Domains, Observation, Statistics, chart_for, with_pooled
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number

Domain = Tensor | Sequence[int] | int | None


def widened(x: Tensor) -> Tensor:
    """Accept matrices. Those that autocast has narrowed are rounded too coarsely to have a log without a ridge."""
    (wide,) = as_matrices(x)
    return with_ridge(wide) if x.dtype in (torch.float16, torch.bfloat16) else wide


def _made_definite(
    x: Tensor, domains: Domains, running: Statistics, training: bool, check: bool
) -> tuple[Tensor, Domains, Statistics]:
    """Give a ridge to all matrices of a domain that has had a singular one, so that they stay comparable.

    A zero matrix, as of a flat epoch, has no units to give it one in, and is left out of the statistics.
    """
    # Behind a weight that moves, float64 helps a nearly singular matrix no more than float32 does.
    singular = is_singular(x, RESOLUTION[torch.float32 if training else x.dtype])
    if surely(~singular & domains.spread(running.singular == 0)):
        return validated(x, x) if check else x, domains, running
    x = require_semidefinite(x) if check else x
    domains = Domains(domains.index, domains.count, x.detach().diagonal(0, -2, -1).any(-1))
    if training:
        total = running.singular + domains.total((singular & x.isfinite().all((-2, -1))).long())
        starts_anew = (running.singular == 0) & (total > 0)
        running = running._replace(singular=total, batches=running.batches.masked_fill(starts_anew, 0))
    return with_ridge(x, singular | domains.spread(running.singular > 0)), domains, running


@public
def _normalise(
    x: Tensor,
    index: Tensor | None,
    state: tuple[Tensor, ...],
    log_bias: Tensor,
    log_scale: Tensor | None,
    *,
    training: bool,
    metric: str,
    steps: int,
    momentum: float,
    eps: float,
    check: bool,
) -> tuple[Tensor, ...]:
    """Return the normalised ``x`` ``(N, n, n)``, and the running statistics after it."""
    x, chart, count = widened(x), chart_for(metric), len(state[0])
    running = Statistics(state[0].to(torch.float64, copy=True), *(values.clone() for values in state[1:]))
    if check and index is not None:
        problem = (
            f"a domain must be 0 to {count - 1}: count in domains= those that appear only after training"
        )
        index = index * require((index >= 0) & (index < count), problem)  # or a compiler would drop the check
    domains, log_bias = Domains(index, count), symmetrise(log_bias).to(x.dtype)
    if not training and index is not None and not surely(running.batches[index] > 0, check):
        running = with_pooled(running, chart)
    if metric != "euclid":
        x, domains, running = _made_definite(x, domains, running, training, check)
    elif check:
        x = validated(x, x)

    seen = Observation(x, domains, running, chart, steps, momentum) if training else None
    centres = seen.centres if seen else running.mean
    if log_scale is None:
        y = chart.move(x, centres, domains, log_bias)
    else:
        v = chart.log(x, centres, domains)
        variance = seen.variance(v) if seen else running.variance
        deviation = (variance + eps * chart.squared_unit(centres.detach())).sqrt()
        y = chart.exp(v * domains.spread((log_scale.exp() / deviation).to(x.dtype)[:, None, None]), log_bias)
    return y, *(seen.running if seen else running)


class BatchNorm(Module):
    """Move a batch's mean to a learned ``bias``, and its standard deviation to a learned ``scale``.

    Under ``riemann`` that is ``bias^1/2 (mean^-1/2 x mean^-1/2)^(scale / deviation) bias^1/2``; in general it is
    ``from_tangent(to_tangent(x, mean) * scale / deviation, bias)``. Gradients flow through both statistics.
    ``eval()`` uses their running averages, so a result then depends on no other matrix of the batch.

    Args:
        size: The matrices are ``(..., size, size)``, and all leading dimensions are the batch.
        domains: How many subjects or sessions keep statistics of their own. Each call then names each matrix's.
        metric: Any that has `to_tangent`.
        momentum: The weight of a new batch in the running statistics. With None they are a plain average.
        steps: Karcher steps from the arithmetic mean.
        affine: Whether to learn ``bias`` and ``scale``, which start as the identity and 1.
        eps: Added to the variance; relative to the mean's size, under a metric that has units.
        check: Refuse matrices that are not finite, symmetric and semi-definite, and unknown domains.
        dispersion: If False, only the mean is moved, as by Brooks et al.

    >>> BatchNorm(1, affine=False)(torch.tensor([[[1e-9]], [[4e-9]]])).log().flatten().round()
    tensor([-1.,  1.])
    """

    running_mean: Tensor
    running_variance: Tensor
    batches: Tensor
    singular: Tensor

    def __init__(
        self,
        size: int,
        domains: int | None = None,
        metric: str = "riemann",
        momentum: float | None = 0.1,
        steps: int = 1,
        affine: bool = True,
        eps: float = 1e-5,
        check: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dispersion: bool = True,
    ) -> None:
        super().__init__()
        count = 1 if domains is None else domains
        require_counts(size=size, domains=count, steps=steps)
        Number("a share", (None,), zero=True, most=1).check("momentum", momentum)
        Number("a variance").check("eps", eps)
        if not get_metric(metric).defines("log_map"):
            get_metric(metric).undefined("tangent space to normalise in")
        self.size, self.domains, self.metric, self.affine = int(size), domains, metric, affine
        self.steps, self.eps, self.check, self.dispersion = int(steps), eps, check, dispersion
        # `update_bn` resets only torch's own batch norms and sets their momentum. This idle one passes both on.
        self.averaging = TorchBatchNorm(1, momentum=momentum, affine=False, track_running_stats=False)
        self.averaging.reset_running_stats = self.reset_running_stats  # type: ignore[method-assign]

        # As logarithms they need no constraint, and weight decay draws them to where they started.
        like = torch.empty((), device=device, dtype=dtype)
        self.log_bias = Parameter(like.new_empty(size, size), requires_grad=affine)
        self.log_scale = Parameter(like.new_empty(1), requires_grad=affine and dispersion)
        self.register_buffer("running_mean", like.new_empty(count, size, size))
        self.register_buffer("running_variance", like.new_empty(count))
        self.register_buffer("batches", like.new_empty(count, dtype=torch.long))
        self.register_buffer("singular", like.new_empty(count, dtype=torch.long))
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        self.running_mean.copy_(identity(self.running_mean))
        self.running_variance.fill_(1)
        self.batches.zero_()
        self.singular.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        torch.nn.init.zeros_(self.log_bias)
        torch.nn.init.zeros_(self.log_scale)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Also take the states of version 0.2, in which the scale was a scalar and no ridge was recorded."""
        load_scalar_as_vector(state, prefix + "log_scale")
        means = state.get(prefix + "running_mean")
        if means is not None and prefix + "singular" not in state:
            wide = means if means.dtype in RESOLUTION else means.float()
            singular = is_singular(wide) & (self.metric != "euclid")
            state[prefix + "running_mean"] = with_ridge(wide, singular).to(means.dtype)
            state[prefix + "singular"] = singular.long()
        super()._load_from_state_dict(state, prefix, *args)

    @property
    def momentum(self) -> float | None:
        return self.averaging.momentum

    @momentum.setter
    def momentum(self, momentum: float | None) -> None:
        self.averaging.momentum = momentum

    @property
    def bias(self) -> Tensor:
        return expm(symmetrise(self.log_bias))

    @property
    def scale(self) -> Tensor:
        return self.log_scale.exp()[0]

    def extra_repr(self) -> str:
        return f"{self.size}, domains={self.domains}, metric={self.metric!r}"

    def forward(self, x: Tensor, domain: Domain = None) -> Tensor:
        """``domain`` holds integers over the first dimensions of ``x``, or is one for the whole batch."""
        return self._run(x, domain, self.training, self.momentum or 0.0)

    @torch.no_grad()
    def adapt(self, x: Tensor, domain: Domain = None) -> Tensor:
        """Replace the statistics of these domains by those of ``x``, and return it normalised. It needs no labels."""
        return self._run(x, domain, True, 1.0)

    def _run(self, x: Tensor, domain: Domain, training: bool, momentum: float) -> Tensor:
        accept(self, x, self.size)
        state = self.running_mean, self.running_variance, self.batches, self.singular
        y, *updated = _normalise(
            x.reshape(-1, self.size, self.size),
            self._index(x, domain),
            state,
            self.log_bias,
            self.log_scale if self.dispersion else None,
            training=training,
            metric=self.metric,
            steps=self.steps,
            momentum=momentum,
            eps=self.eps,
            check=self.check,
        )
        if training:
            for buffer, value in zip(state, updated, strict=True):
                store(buffer, value)
        return y.reshape(x.shape)

    def _index(self, x: Tensor, domain: Domain) -> Tensor | None:
        """Return each matrix's domain, flat."""
        if (domain is None) != (self.domains is None):
            raise OptionError(f"{self} takes {'no' if self.domains is None else 'a'} domain with each batch")
        if domain is None:
            return None
        # Copying a number to a GPU would wait for it.
        given = torch.full((), domain, device=x.device) if isinstance(domain, int) else domain
        index, batch = torch.as_tensor(given, device=x.device), x.shape[:-2]
        if index.is_floating_point() or index.shape != batch[: index.ndim]:
            raise OptionError(f"domain must be integers of shape {tuple(batch)}, one for each matrix")
        return index.long().reshape(index.shape + (1,) * (len(batch) - index.ndim)).expand(batch).flatten()
