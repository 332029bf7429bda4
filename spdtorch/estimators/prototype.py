"""Daoudi et al.'s classifier: the nearest of the classes' Karcher means."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from torch import Tensor

from spdtorch.estimators.base import State, Tested, Trained, Work
from spdtorch.estimators.charts import flat_metric
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.inputs import as_batch, as_targets, as_weights, like
from spdtorch.estimators.metric_model import MetricModel
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets, number
from spdtorch.geometry import mean
from spdtorch.linalg import pack, unpack
from spdtorch.linalg.internal import torch_matmul
from spdtorch.runtime.devices import upload


def cross_means(rows: Rows, classes: np.ndarray, folds: Sequence[Fold]) -> Iterator[Tensor]:
    """Yield the class means of each fold's training rows, without reading them all for each fold."""
    count = classes.max() + 1
    totals = rows.sums(classes, count)
    for _, train, _ in folds:
        rest = np.delete(np.arange(len(rows)), train)
        if len(rest) < len(train):
            sums = totals - rows[rest].sums(classes[rest], count)
            present, sizes = np.unique(classes[train], return_counts=True)
            yield sums[present.tolist()] / torch.as_tensor(sizes[:, None], device=rows.device)
        else:
            yield rows[train].means(number(classes[train]))


class Prototype(TransformerMixin, MetricModel):
    """Give each clip the label of the nearest class mean. The scores are minus the distances.

    A prototype is the class's Riemannian centre of mass (Daoudi et al., eq. 5). Under ``metric="logeuclid"``,
    their log-Euclidean Riemannian metric (LERM), it is ``exp(mean(log C))`` (eq. 6) and the distance is
    ``|log C1 - log C2|`` (eq. 2). Flat metrics stream, so the data set may be larger than memory.

    >>> x = torch.tensor([1.0, 2.0, 50.0, 90.0])[:, None, None] * torch.eye(3)
    >>> Prototype().fit(x, ["sad", "sad", "joy", "joy"]).predict(40 * x[:1]).tolist()
    ['joy']
    """

    name = "prototype"

    def memory(self, count: int, width: int) -> int:
        # Iterative means hold the full matrices, and their eigenvectors.
        return 0 if self.flat else 6 * count * width

    def work(self, count: int, width: int) -> Work:
        if self.flat:
            return Work(count * width, 3 * width)
        return Work(40 * count * self.pair_work(width), 5 * self.pair_work(width))

    def fit(
        self, X: Any, y: ArrayLike, groups: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """As for any model. ``sample_weight`` weighs each clip in its class's mean, and 0 leaves it out."""
        if sample_weight is None:
            return super().fit(X, y, groups)
        x = as_batch(self, X, fitting=True, ranks=(2, 3))
        weights = as_weights(len(x), sample_weight)
        targets, kept = replace(as_targets(len(x), y, groups), weights=weights), np.flatnonzero(weights)
        return self.fit_targets(self._rows(x[upload(kept, x.device)]), targets[kept])

    def transform(self, X: Any) -> Any:
        """Return the ``(clips, classes)`` distances to the class means."""
        x = as_batch(self, X, fitting=False, ranks=(2, 3))
        return like(X, -x.new_tensor(self.predict_rows(self._rows(x))))

    def train(self, rows: Rows, targets: Targets) -> Trained:
        classes, weights = targets.classes, targets.weights
        if not self.flat:  # eq. 5
            given = None if weights is None else upload(weights, rows.device, rows.dtype)
            means = pack(mean(unpack(rows.tensor()), self.metric, given, groups=upload(classes, rows.device)))
        elif weights is None:
            means = rows.means(classes)  # eq. 6: the rows are the logs
        else:
            shares = targets.values.T * weights / np.bincount(classes, weights)[:, None]
            means = torch_matmul(upload(shares, rows.device, rows.dtype), rows.tensor())
        return Trained({"prototypes": means})

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        return -self.distances(rows, Rows.of(state["prototypes"]))

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        if not self.flat or targets.weights is not None:
            yield from super().cross_validate(rows, targets, folds)
            return
        for fold, means in zip(folds, cross_means(rows, targets.classes, folds), strict=True):
            yield Tested(self.score_rows({"prototypes": means}, rows[fold.test]))

    @property
    def prototypes_(self) -> Tensor:
        """The ``(classes, n, n)`` class means of a fitted model."""
        return flat_metric(self.chart).restore(self.state_["prototypes"])
