"""Geodesics, and the maps between matrices and tangent spaces.

All arguments broadcast. A tangent vector at ``base`` is a symmetric matrix: the velocity of a curve of
matrices through ``base``. ``logdet``, ``kullback`` and ``kullback_sym`` have none of these maps.
"""

from typing import Any

from torch import Tensor

from spdtorch.geometry.arguments import accept_points, accept_vectors
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg import unpack
from spdtorch.linalg.internal import (
    as_floats,
    as_matrices,
    cast,
    hermitian,
    identity,
    packed_to_complex,
    packed_to_real,
    public,
    without_overflow,
)


def _norm_scale(given: dict[str, Any]) -> float:
    return 0.5**0.5 if get_metric(given["metric"]).is_additive else 1


@public
@hermitian("a", "b", itemwise=True)
def geodesic(
    a: Tensor, b: Tensor, t: float | Tensor = 0.5, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Return ``exp_map(t * log_map(b, a), a)``, which is ``a`` at 0 and ``b`` at 1: ``(..., n, n)``.

    ``t`` is a number, or a tensor that broadcasts against the batch.

    >>> geodesic(torch.eye(1), 9 * torch.eye(1), 0.5, "riemann")
    tensor([[3.]])
    """
    geometry = get_metric(metric)
    a, b = accept_points(geometry, check, a, b)
    result = cast(geometry.geodesic(a, b, t, check), a.dtype)
    return without_overflow(result) if check else result


@public
@hermitian("x", "base", itemwise=True)
def log_map(x: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return the velocity at ``base`` of the geodesic that reaches ``x`` at time 1: ``(..., n, n)``.

    For ``riemann`` that is ``base^1/2 log(base^-1/2 x base^-1/2) base^1/2``.

    >>> log_map(4 * torch.eye(1), 2 * torch.eye(1))
    tensor([[1.3863]])
    """
    geometry = get_metric(metric)
    x, base = accept_points(geometry, check, x, base)
    return cast(geometry.log_map(x, base, check), x.dtype)


@public
@hermitian("v", "base", itemwise=True)
def exp_map(v: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return where the geodesic from ``base`` with velocity ``v`` is at time 1: ``(..., n, n)``.

    It inverts `log_map`. Under ``euclid``, ``chol``, ``harmonic`` and ``wasserstein`` only a short step is sure
    to stay among the positive definite matrices.

    >>> exp_map(torch.eye(1), torch.eye(1))
    tensor([[2.7183]])
    """
    geometry = get_metric(metric)
    v, base = accept_vectors(geometry, check, [v], base)
    result = cast(geometry.exp_map(v, base, check), v.dtype)
    return without_overflow(result) if check else result


@public
@hermitian("v", "a", "b", itemwise=True)
def transport(v: Tensor, a: Tensor, b: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Carry the tangent vector ``v`` from ``a`` to ``b`` along their geodesic, keeping lengths and angles.

    All are ``(..., n, n)``. For ``riemann`` it is ``e v e^T`` with ``e = (b a^-1)^1/2``. ``wasserstein`` and
    ``thompson`` have none.

    >>> transport(torch.eye(1), torch.eye(1), 4 * torch.eye(1), "riemann")
    tensor([[4.]])
    """
    geometry = get_metric(metric)
    v, a, b = accept_vectors(geometry, check, [v], a, b)
    return cast(geometry.transport(v, a, b, check), v.dtype)


@public
@hermitian("u", "v", "base", scale=lambda _: 0.5, itemwise=True)
def inner(u: Tensor, v: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return the metric's inner product of tangent vectors at ``base``: ``(..., n, n) -> (...)``.

    For ``riemann`` it is ``tr(base^-1 u base^-1 v)``.

    >>> inner(torch.eye(1), 8 * torch.eye(1), 2 * torch.eye(1), "riemann")
    tensor(2.)
    """
    geometry = get_metric(metric)
    u, v, base = accept_vectors(geometry, check, [u, v], base)
    return cast(geometry.inner(u, v, base, check), u.dtype)


@public
@hermitian("v", "base", scale=_norm_scale, itemwise=True)
def norm(v: Tensor, base: Tensor, metric: str = "logeuclid", check: bool = True) -> Tensor:
    """Return the length of a tangent vector at ``base``: ``(..., n, n) -> (...)``.

    The length of ``log_map(x, base)`` is ``distance(x, base)``. A zero vector has a zero gradient.

    >>> norm(6 * torch.eye(1), 2 * torch.eye(1), "riemann")
    tensor(3.)
    """
    geometry = get_metric(metric)
    v, base = accept_vectors(geometry, check, [v], base)
    return cast(geometry.norm(v, base, check), v.dtype)


@public
@hermitian("x", "base", result=packed_to_complex, itemwise=True)
def to_tangent(
    x: Tensor, base: Tensor | None = None, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Return coordinates of ``log_map(x, base)``: ``(..., n, n) -> (..., n(n+1)/2)``.

    ``base`` defaults to the identity. The coordinates are orthonormal, so a vector's length is
    ``distance(x, base)``: ``pack(log x - log base)`` for ``logeuclid``, ``pack(log(base^-1/2 x base^-1/2))`` for
    ``riemann``. The exceptions are ``wasserstein``, as in pyRiemann, and ``thompson``: ``pack(log_map(x, base))``.

    >>> to_tangent(torch.diag(torch.tensor([1.0, 2.0])))
    tensor([0.0000, 0.0000, 0.6931])
    """
    geometry = get_metric(metric)
    x, base = accept_points(geometry, check, x, identity(as_matrices(x)[0]) if base is None else base)
    return cast(geometry.to_tangent(x, base, check), x.dtype)


@public
@hermitian("base", v=packed_to_real)
def from_tangent(
    v: Tensor, base: Tensor | None = None, metric: str = "logeuclid", check: bool = True
) -> Tensor:
    """Invert `to_tangent`: ``(..., n(n+1)/2) -> (..., n, n)``.

    >>> from_tangent(torch.zeros(3))
    tensor([[1., 0.],
            [0., 1.]])
    """
    geometry, step = get_metric(metric), unpack(as_floats(v))
    step, base = accept_vectors(geometry, check, [step], identity(step) if base is None else base)
    result = cast(geometry.from_tangent(step, base, check), step.dtype)
    return without_overflow(result) if check else result
