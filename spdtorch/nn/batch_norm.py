"""Riemannian batch normalisation (Brooks et al. 2019), with dispersion and domains (Kobler et al. 2022)."""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.types import Device

from spdtorch.geometry import get_metric
from spdtorch.linalg import expm
from spdtorch.linalg.internal import (
    SKEW,
    TorchBatchNorm,
    as_matrices,
    factorise,
    identity,
    public,
    require,
    symmetrise,
    validated,
)
from spdtorch.nn.covariances import mean_eigenvalue
from spdtorch.nn.statistics import Domains, Statistics, chart_for, observe, with_pooled
from spdtorch.runtime.errors import OptionError

Domain = Tensor | Sequence[int] | int | None


def ridged(x: Tensor, share: float = 0.0) -> Tensor:
    """Add ``share`` of the trace to each eigenvalue, and at least what rounding can take, so that ``x`` has a log."""
    (wide,) = as_matrices(x)  # autocast may have narrowed x
    share = max(share, 2 * torch.finfo(wide.dtype).eps, torch.finfo(x.dtype).eps / 2)
    return wide.addcmul(mean_eigenvalue(wide), identity(wide), value=share * x.shape[-1])


def _refuse_indefinite(x: Tensor) -> Tensor:
    """Return ``x`` if it is finite, symmetric and, with a wide margin for rounding, semi-definite."""
    lifted = ridged(x.detach(), 2 * SKEW[x.dtype])
    return validated(x, lifted, factorise(lifted))


@public
def _normalise(
    x: Tensor,
    index: Tensor | None,
    state: tuple[Tensor, Tensor, Tensor],
    log_bias: Tensor,
    log_scale: Tensor,
    *,
    training: bool,
    metric: str,
    steps: int,
    momentum: float,
    eps: float,
    check: bool,
) -> tuple[Tensor, ...]:
    """Return the normalised ``x`` ``(N, n, n)``, and the three running statistics after it."""
    x, chart, count = ridged(x), chart_for(metric), len(state[0])
    running = Statistics(state[0].to(torch.float64, copy=True), state[1].clone(), state[2].clone())
    if check:
        x = validated(x, x) if metric == "euclid" else _refuse_indefinite(x)
    if check and index is not None:
        advice = "count in domains= those that appear only after training"
        index = index * require(
            (index >= 0) & (index < count), f"a domain must be 0 to {count - 1}: {advice}"
        )
    domains = Domains(index, count)

    if training:
        v, variance, running = observe(x, domains, running, chart, steps, momentum)
    else:
        if index is not None:
            running = with_pooled(running, chart)
        v, variance = chart.log(x, running.mean, domains), running.variance
    deviation = (variance + eps * chart.squared_unit(running.mean)).sqrt()
    if check:
        problem = "the batch is indefinite by more than rounding: put ReEig or Shrinkage before BatchNorm"
        deviation = deviation * require(deviation.isfinite().all(), problem)
    scale = domains.spread((log_scale.exp() / deviation).to(x.dtype)[:, None, None])
    y = chart.exp(scale * v, symmetrise(log_bias).to(x.dtype))
    return y, *running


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

    >>> BatchNorm(1, affine=False)(torch.tensor([[[1e-9]], [[4e-9]]])).log().flatten().round()
    tensor([-1.,  1.])
    """

    running_mean: Tensor
    running_variance: Tensor
    batches: Tensor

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
    ) -> None:
        super().__init__()
        count = 1 if domains is None else domains
        for name, value in {"size": size, "domains": count, "steps": steps}.items():
            if not isinstance(value, Integral) or value < 1:
                raise OptionError(f"{name} must be a whole number from 1, not {value!r}")
        if not (0 <= (momentum or 0) <= 1 and 0 < eps < math.inf):
            raise OptionError(f"momentum must be from 0 to 1 and eps above 0, not {momentum} and {eps}")
        if not get_metric(metric).defines("log_map"):
            get_metric(metric).undefined("tangent space to normalise in")
        self.size, self.domains, self.metric, self.affine = int(size), domains, metric, affine
        self.steps, self.eps, self.check = int(steps), eps, check
        # `update_bn` resets only torch's own batch norms and sets their momentum. This idle one passes both on.
        self.averaging = TorchBatchNorm(1, momentum=momentum, affine=False, track_running_stats=False)
        self.averaging.reset_running_stats = self.reset_running_stats  # type: ignore[method-assign]

        # As logarithms they need no constraint, and weight decay draws them to where they started.
        like = torch.empty((), device=device, dtype=dtype)
        self.log_bias = Parameter(like.new_empty(size, size), requires_grad=affine)
        self.log_scale = Parameter(like.new_empty(()), requires_grad=affine)
        self.register_buffer("running_mean", like.new_empty(count, size, size))
        self.register_buffer("running_variance", like.new_empty(count))
        self.register_buffer("batches", like.new_empty(count, dtype=torch.long))
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        self.running_mean.copy_(identity(self.running_mean))
        self.running_variance.fill_(1)
        self.batches.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        torch.nn.init.zeros_(self.log_bias)
        torch.nn.init.zeros_(self.log_scale)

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
        return self.log_scale.exp()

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
        if as_matrices(x)[0].shape[-1] != self.size:
            raise OptionError(f"{self} takes shape (..., {self.size}, {self.size}), not {tuple(x.shape)}")
        state = self.running_mean, self.running_variance, self.batches
        y, *updated = _normalise(
            x.reshape(-1, self.size, self.size),
            self._index(x, domain),
            state,
            self.log_bias,
            self.log_scale,
            training=training,
            metric=self.metric,
            steps=self.steps,
            momentum=momentum,
            eps=self.eps,
            check=self.check,
        )
        if training:
            for buffer, value in zip(state, updated, strict=True):
                buffer.copy_(value.detach())
        return y.reshape(x.shape)

    def _index(self, x: Tensor, domain: Domain) -> Tensor | None:
        """Return each matrix's domain, flat."""
        if (domain is None) != (self.domains is None):
            raise OptionError(f"{self} takes {'no' if self.domains is None else 'a'} domain with each batch")
        if domain is None:
            return None
        index, batch = torch.as_tensor(domain, device=x.device), x.shape[:-2]
        if index.is_floating_point() or index.shape != batch[: index.ndim]:
            raise OptionError(f"domain must be integers of shape {tuple(batch)}, one for each matrix")
        return index.long().reshape(index.shape + (1,) * (len(batch) - index.ndim)).expand(batch).flatten()
