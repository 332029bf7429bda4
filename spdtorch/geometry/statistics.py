"""Statistics in a tangent space: a kernel between matrices, and random matrices around a centre."""

from numbers import Integral

import torch
from torch import Tensor

from spdtorch.geometry.arguments import accept_sets
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg import gram
from spdtorch.linalg.internal import (
    as_matrices,
    cast,
    hermitian,
    identity,
    per_matrix,
    public,
    require,
    without_overflow,
)
from spdtorch.runtime.errors import OptionError


def _with_inner_product(name: str) -> Metric:
    metric = get_metric(name)
    return metric if metric.defines("inner") else metric.undefined("inner product")


@public
@hermitian("a", "b", "base", scale=lambda _: 0.5)
def kernel(
    a: Tensor,
    b: Tensor | None = None,
    metric: str = "logeuclid",
    base: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """Return the table of ``inner(log_map(a_i, base), log_map(b_j, base), base)``, as a kernel for an SVM.

    ``a`` is ``(..., N, n, n)``, and ``b``, which defaults to ``a``, is ``(..., M, n, n)``. The result is
    ``(..., N, M)``. ``base`` ``(..., n, n)`` defaults to the identity; the training set's `mean` is usually better.

    >>> kernel(torch.tensor([[[1.0]], [[torch.e]], [[torch.e**2]]]))
    tensor([[0., 0., 0.],
            [0., 1., 2.],
            [0., 2., 4.]])
    """
    geometry = _with_inner_product(metric)
    *sets, base = accept_sets(geometry, check, a, b, identity(as_matrices(a)[0]) if base is None else base)
    base = base if base.ndim == 2 else base.unsqueeze(-3)
    return cast(gram(*(geometry.orthonormal_log(x, base, check) for x in sets)), base.dtype)


@public
@hermitian("noise", "centre")
def _wrapped(noise: Tensor, centre: Tensor, metric: str, check: bool) -> Tensor:
    result = cast(get_metric(metric).exp_of_noise(noise, centre, check), centre.dtype)
    return without_overflow(result) if check else result


@public
def sample(
    centre: Tensor,
    spread: float | Tensor,
    count: int,
    metric: str = "logeuclid",
    generator: torch.Generator | None = None,
    check: bool = True,
) -> Tensor:
    """Draw ``count`` matrices around each ``centre`` ``(..., n, n)`` from a wrapped Gaussian: ``(count, ..., n, n)``.

    Each is the `exp_map` of a tangent vector whose orthonormal coordinates are independent, with the standard
    deviation ``spread``: a number, or a tensor that broadcasts against the batch. So the mean squared distance from
    the centre is ``spread**2`` times the ``n(n+1)/2`` dimensions, or ``n**2`` if complex. Both get a gradient.

    >>> sample(torch.eye(3), 0.1, 5, "riemann").shape
    torch.Size([5, 3, 3])
    """
    _with_inner_product(metric)
    if not (isinstance(count, Integral) and count >= 0):
        raise OptionError(f"count must be a whole number from 0, not {count!r}")
    is_complex = isinstance(centre, Tensor) and centre.is_complex()
    (real,) = as_matrices(centre.real if is_complex else centre)
    centre, deviation = centre if is_complex else real, per_matrix(spread, real)
    if check:
        valid = (deviation >= 0) & deviation.isfinite()
        deviation = deviation * require(valid, "spread must be finite and not negative")
    shape = (count, *torch.broadcast_tensors(real, deviation)[0].shape)
    noise = torch.randn(shape, dtype=centre.dtype, device=centre.device, generator=generator)
    # Torch shares a complex number's unit variance between its two parts.
    return _wrapped(noise * deviation * (2**0.5 if is_complex else 1), centre, metric, check)
