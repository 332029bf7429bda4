"""Geodesics, and the maps between matrices and tangent spaces.

All arguments broadcast. A tangent vector at ``base`` is a symmetric matrix: the velocity of a curve of
matrices through ``base``. ``logdet`` and ``kullback_sym`` have none of these maps.
"""

from torch import Tensor

from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.cholesky import identity
from spdtorch.linalg.packing import unpack
from spdtorch.linalg.tracing import public
from spdtorch.linalg.validation import as_floats, as_matrices, validated, without_overflow


@public
def geodesic(
    a: Tensor, b: Tensor, t: float | Tensor = 0.5, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Return ``exp_map(t * log_map(b, a), a)``, which is ``a`` at 0 and ``b`` at 1: ``(..., n, n)``.

    ``t`` is a number, or a tensor that broadcasts against the batch.

    >>> geodesic(torch.eye(1), 9 * torch.eye(1), 0.5, "riemann")
    tensor([[3.]])
    """
    a, b = as_matrices(a, b)
    result = get_metric(metric).geodesic(a, b, t, check).to(a.dtype)
    return without_overflow(result) if check else result


@public
def log_map(x: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return the velocity at ``base`` of the geodesic that reaches ``x`` at time 1: ``(..., n, n)``.

    For ``riemann`` that is ``base^1/2 log(base^-1/2 x base^-1/2) base^1/2``.

    >>> log_map(4 * torch.eye(1), 2 * torch.eye(1))
    tensor([[1.3863]])
    """
    x, base = as_matrices(x, base)
    return get_metric(metric).log_map(x, base, check).to(x.dtype)


@public
def exp_map(v: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return where the geodesic from ``base`` with velocity ``v`` is at time 1: ``(..., n, n)``.

    It inverts `log_map`. Under ``euclid`` and ``wasserstein`` a long step leaves the positive definite matrices.

    >>> exp_map(torch.eye(1), torch.eye(1))
    tensor([[2.7183]])
    """
    v, base = as_matrices(v, base)
    result = get_metric(metric).exp_map(validated(v, v) if check else v, base, check).to(v.dtype)
    return without_overflow(result) if check else result


@public
def transport(v: Tensor, a: Tensor, b: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Carry the tangent vector ``v`` from ``a`` to ``b`` along their geodesic, keeping lengths and angles.

    All are ``(..., n, n)``. For ``riemann`` it is ``e v e^T`` with ``e = (b a^-1)^1/2``. ``wasserstein`` has
    no closed form.

    >>> transport(torch.eye(1), torch.eye(1), 4 * torch.eye(1), "riemann")
    tensor([[4.]])
    """
    v, a, b = as_matrices(v, a, b)
    return get_metric(metric).transport(validated(v, v) if check else v, a, b, check).to(v.dtype)


@public
def to_tangent(
    x: Tensor, base: Tensor | None = None, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Return coordinates of ``log_map(x, base)``: ``(..., n, n) -> (..., n(n+1)/2)``.

    ``base`` defaults to the identity. The coordinates are orthonormal, so a vector's length is
    ``distance(x, base)``: ``pack(log x - log base)`` for ``logeuclid``, ``pack(log(base^-1/2 x base^-1/2))`` for
    ``riemann``. The exception is ``wasserstein``, which gives ``pack(log_map(x, base))`` as pyRiemann does.

    >>> to_tangent(torch.diag(torch.tensor([1.0, 2.0])))
    tensor([0.0000, 0.0000, 0.6931])
    """
    x, base = as_matrices(x, identity(as_matrices(x)[0]) if base is None else base)
    return get_metric(metric).to_tangent(x, base, check).to(x.dtype)


@public
def from_tangent(
    v: Tensor, base: Tensor | None = None, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Invert `to_tangent`: ``(..., n(n+1)/2) -> (..., n, n)``.

    >>> from_tangent(torch.zeros(3))
    tensor([[1., 0.],
            [0., 1.]])
    """
    step = unpack(as_floats(v))
    step, base = as_matrices(step, identity(step) if base is None else base)
    result = (
        get_metric(metric).from_tangent(validated(step, step) if check else step, base, check).to(step.dtype)
    )
    return without_overflow(result) if check else result
