"""Batched operations on symmetric positive definite (SPD) matrices.

Names load at first use, so the readers and ``--help`` never wait for torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.geometry.distances import distance as distance, pairwise_distance as pairwise_distance
    from spdtorch.geometry.maps import (
        exp_map as exp_map,
        from_tangent as from_tangent,
        geodesic as geodesic,
        inner as inner,
        log_map as log_map,
        norm as norm,
        to_tangent as to_tangent,
        transport as transport,
    )
    from spdtorch.geometry.means.averages import mean as mean, median as median
    from spdtorch.geometry.statistics import kernel as kernel, sample as sample
    from spdtorch.linalg import (
        congruence as congruence,
        covariance as covariance,
        eigh as eigh,
        expm as expm,
        funm as funm,
        invsqrtm as invsqrtm,
        logm as logm,
        powm as powm,
        sqrtm as sqrtm,
        whiten as whiten,
    )
    from spdtorch.runtime.errors import (
        ConvergenceError as ConvergenceError,
        DataError as DataError,
        MatrixError as MatrixError,
        OptionError as OptionError,
        ResourceError as ResourceError,
        SpdtorchError as SpdtorchError,
    )
    from spdtorch.runtime.memory import memory_budget as memory_budget

__version__ = "0.3.0"

_HOMES = {
    "geometry.distances": "distance pairwise_distance",
    "geometry.maps": "exp_map from_tangent geodesic inner log_map norm to_tangent transport",
    "geometry.means.averages": "mean median",
    "geometry.statistics": "kernel sample",
    "linalg": "congruence covariance eigh expm funm invsqrtm logm powm sqrtm whiten",
    "runtime.errors": "ConvergenceError DataError MatrixError OptionError ResourceError SpdtorchError",
    "runtime.memory": "memory_budget",
}
_LAYERS = ("linalg", "geometry", "nn", "io", "motion", "synthetic", "models", "evaluation", "report")
__getattr__, __dir__, __all__ = lazy_exports(__name__, _HOMES, _LAYERS)

# An exported program needs our torch operators to load, and importing these layers registers them.
if "torch" in sys.modules:
    import_module("spdtorch.geometry")
