"""Euclidean distances between few or short vectors, from every difference and not from inner products."""

from torch import Tensor

from spdtorch.linalg.interop.tracing import tracked
from spdtorch.linalg.routes import backend_for


def prefers_differences(u: Tensor, v: Tensor) -> bool:
    """Whether `distances_by_differences` is the quickest way to a table of distances between these rows."""
    return not tracked(u, v) and backend_for(u).fused_distances(u, v) is not None


def distances_by_differences(u: Tensor, v: Tensor, squared: bool) -> Tensor:
    """Return ``|u_i - v_j|``, or its square, for rows that `prefers_differences` accepts."""
    distances = backend_for(u).fused_distances(u, v)
    assert distances
    return distances(u, v, squared)
