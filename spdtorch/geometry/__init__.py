"""Distances, means and maps under any of the metrics in ``metrics/``."""

from spdtorch.geometry.statistics import kernel, sample
from spdtorch.geometry.distances import distance, pairwise_distance
from spdtorch.geometry.flat import FlatMetric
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
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.metrics import METRICS, get_metric
from spdtorch.linalg.internal import euclidean_distances

__all__ = [
    "METRICS",
    "FlatMetric",
    "Metric",
    "distance",
    "euclidean_distances",
    "exp_map",
    "from_tangent",
    "geodesic",
    "get_metric",
    "inner",
    "kernel",
    "log_map",
    "mean",
    "median",
    "norm",
    "pairwise_distance",
    "sample",
    "to_tangent",
    "transport",
]
