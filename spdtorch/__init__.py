"""Batched operations on symmetric positive definite (SPD) matrices.

Names load at first use, so the readers and ``--help`` never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spdtorch.geometry.distances import distance, pairwise_distance
    from spdtorch.geometry.maps import exp_map, from_tangent, geodesic, log_map, to_tangent, transport
    from spdtorch.geometry.means.averages import mean, median
    from spdtorch.linalg.covariances import covariance
    from spdtorch.linalg.functions import expm, invsqrtm, logm, powm, sqrtm
    from spdtorch.runtime.errors import (
        ConvergenceError,
        DataError,
        MatrixError,
        OptionError,
        ResourceError,
        SpdtorchError,
    )
    from spdtorch.runtime.memory import memory_budget

__version__ = "0.1.0"

__all__ = [
    "ConvergenceError",
    "DataError",
    "MatrixError",
    "OptionError",
    "ResourceError",
    "SpdtorchError",
    "covariance",
    "distance",
    "exp_map",
    "expm",
    "from_tangent",
    "geodesic",
    "invsqrtm",
    "log_map",
    "logm",
    "mean",
    "median",
    "memory_budget",
    "pairwise_distance",
    "powm",
    "sqrtm",
    "to_tangent",
    "transport",
]

_HOMES = ("runtime.errors", "runtime.memory", "linalg", "geometry")  # lightest first
_LAYERS = ("linalg", "geometry", "nn", "io", "motion", "synthetic", "models", "evaluation", "report")


def __getattr__(name: str) -> Any:
    if name in _LAYERS:
        return import_module(f"spdtorch.{name}")
    if name in __all__:
        homes = (import_module(f"spdtorch.{home}") for home in _HOMES)
        globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
        return globals()[name]
    raise AttributeError(f"module 'spdtorch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LAYERS]
