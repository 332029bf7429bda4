"""Euclidean distances between short vectors, from every difference."""

from torch import Tensor

from spdtorch.linalg.batching import split
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import loaded
from spdtorch.linalg.tracing import tracked
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.threads import thread_map

_SHORT = 100  # for vectors this short, taking every difference beats a matrix product


def prefers_differences(u: Tensor, v: Tensor) -> bool:
    """Whether `distances_by_differences` is the quickest way to a table of distances between these rows."""
    return bool(loaded(u)) and u.shape[1] <= _SHORT and not tracked(u, v)


def distances_by_differences(u: Tensor, v: Tensor, squared: bool) -> Tensor:
    """Return ``|u_i - v_j|``, or its square, for rows that `prefers_differences` accepts."""
    kernels = loaded(u)
    assert kernels
    table, columns = allocate((len(u), len(v)), u.dtype, u.device), v.mT.contiguous()
    parts = split(len(u), 1, table.numel() * (u.shape[1] + 10) // 4)
    thread_map(lambda part: calls.distances(kernels, u[part], columns, table[part], not squared), parts)
    return table
