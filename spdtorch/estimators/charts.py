"""Matrices as the vectors of a flat metric, which is how the estimators hold them."""

from torch import Tensor

from spdtorch.geometry import FlatMetric, get_metric
from spdtorch.runtime.errors import OptionError


def flat_metric(name: str) -> FlatMetric:
    """Return the flat metric called ``name``."""
    metric = get_metric(name)
    if not isinstance(metric, FlatMetric):
        raise OptionError(f"{name} is not a flat metric: use logeuclid, logchol or euclid")
    return metric


def embed(described: Tensor, chart: str) -> Tensor:
    """Turn ``(clips, n, n)`` matrices into the packed vectors of a flat metric. Vectors stay as they are."""
    return flat_metric(chart).embed(described) if described.ndim == 3 else described
