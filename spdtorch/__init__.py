"""Batched operations on symmetric positive definite (SPD) matrices.

Names load at first use, so the readers and ``--help`` never wait for torch.
"""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.geometry.distances import distance, pairwise_distance
    from spdtorch.geometry.maps import (
        exp_map,
        from_tangent,
        geodesic,
        inner,
        log_map,
        norm,
        to_tangent,
        transport,
    )
    from spdtorch.geometry.means.averages import mean, median
    from spdtorch.linalg import congruence, covariance, expm, invsqrtm, logm, powm, sqrtm, whiten
    from spdtorch.runtime.errors import (
        ConvergenceError,
        DataError,
        MatrixError,
        OptionError,
        ResourceError,
        SpdtorchError,
    )
    from spdtorch.runtime.memory import memory_budget

__version__ = "0.2.0"

__all__ = [
    "ConvergenceError",
    "DataError",
    "MatrixError",
    "OptionError",
    "ResourceError",
    "SpdtorchError",
    "congruence",
    "covariance",
    "distance",
    "exp_map",
    "expm",
    "from_tangent",
    "geodesic",
    "inner",
    "invsqrtm",
    "log_map",
    "logm",
    "mean",
    "median",
    "memory_budget",
    "norm",
    "pairwise_distance",
    "powm",
    "sqrtm",
    "to_tangent",
    "transport",
    "whiten",
]

_LAYERS = ("linalg", "geometry", "nn", "io", "motion", "synthetic", "models", "evaluation", "report")
__getattr__, __dir__ = lazy_exports(__name__, _LAYERS)
