"""The base of the models that compare descriptors under one of the library's metrics."""

import torch
from torch import Tensor

from spdtorch.estimators.base import Model
from spdtorch.estimators.options import MetricOptions
from spdtorch.estimators.rows import Rows
from spdtorch.geometry import FlatMetric, euclidean_distances, get_metric, pairwise_distance
from spdtorch.linalg import unpack
from spdtorch.runtime.devices import room
from spdtorch.runtime.options import check_options

# The side of one tile of a table of distances: enough for the matrix product to run at full speed.
TILE = 512


class MetricModel(Model, MetricOptions):
    """Under a flat metric, rows are vectors whose Euclidean distance is the metric's; else packed matrices."""

    @property
    def flat(self) -> bool:
        return isinstance(get_metric(self.metric), FlatMetric)

    @property
    def chart(self) -> str:
        return self.metric if self.flat else "euclid"

    def check(self) -> None:
        get_metric(self.metric)  # which also knows metrics that are defined outside the package
        check_options(self, "model.", skip=["metric"])

    def pair_work(self, width: int) -> float:
        """Return the cost of one distance under a curved metric, which decomposes a matrix."""
        return width**1.5 / 4

    def distances(self, rows: Rows, others: Rows | None = None) -> Tensor:
        """Return the ``(len(rows), len(others))`` distances; without ``others``, those among ``rows``."""
        if others is None and 2 * rows.nbytes <= room(rows.device):
            return self._between(rows.tensor(), None)
        others = rows if others is None else others
        most = TILE if len(others) > 64 else None
        columns = [
            torch.cat([self._between(block, other) for _, block in rows.blocks(most)])
            for _, other in others.blocks(TILE)
        ]
        return torch.cat(columns, 1)

    def _between(self, u: Tensor, v: Tensor | None) -> Tensor:
        if self.flat:
            return euclidean_distances(u, v)
        return pairwise_distance(unpack(u), None if v is None else unpack(v), self.metric)
