"""Scikit-learn estimators that need no labels: clusters of SPD matrices, and outliers among them."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, OutlierMixin, TransformerMixin
from sklearn.utils import check_random_state
from torch import Tensor

from spdtorch.estimators.inputs import as_array, as_batch, like
from spdtorch.estimators.matrix_estimator import MatrixEstimator
from spdtorch.estimators.outliers import Spread
from spdtorch.geometry import distance, mean, pairwise_distance
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import Count, Number


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, MatrixEstimator):
    """Lloyd's k-means of ``(samples, n, n)`` SPD matrices, with the means and distances of ``metric``.

    Args:
        init: ``(n_clusters, n, n)`` centres to start from. With None, the best of ``n_init`` k-means++ starts is kept.
        max_iter: The most rounds of one start. It ends sooner when no matrix changes its cluster.

    After ``fit`` it has ``cluster_centers_``, ``labels_``, ``n_iter_`` and ``inertia_``, the sum of the squared
    distances to the nearest centre.

    >>> labels = KMeans(2, random_state=0).fit_predict([[[1.0]], [[2.0]], [[90.0]]]).tolist()
    >>> labels[0] == labels[1] != labels[2]
    True
    """

    def __init__(
        self,
        n_clusters: int = 2,
        metric: str = "riemann",
        *,
        init: Any = None,
        n_init: int = 3,
        max_iter: int = 100,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters, self.metric, self.init = n_clusters, metric, init
        self.n_init, self.max_iter, self.random_state = n_init, max_iter, random_state

    def fit(self, X: Any, y: object = None) -> Self:
        for name in ("n_clusters", "n_init", "max_iter"):
            Count("a count").check(name, getattr(self, name))
        x, random = as_batch(self, X, fitting=True), check_random_state(self.random_state)
        if len(x) < self.n_clusters:
            raise DataError(f"n_samples={len(x)} matrices cannot fill n_clusters={self.n_clusters}: lower it")
        if self.init is None:
            starts = [self._seeds(x, random) for _ in range(self.n_init)]
        else:
            starts = [x.new_tensor(as_array(self.init).copy())]
            if starts[0].shape != (self.n_clusters, *x.shape[1:]):
                raise OptionError(f"init must be {self.n_clusters} matrices of the samples' size, or None")
        runs = (self._lloyd(x, centres) for centres in starts)
        self.inertia_, centres, labels, self.n_iter_ = min(runs, key=lambda run: run[0])
        self.cluster_centers_, self.labels_ = centres.numpy(force=True), labels.numpy(force=True)
        self._n_features_out = self.n_clusters
        return self

    def _seeds(self, x: Tensor, random: np.random.RandomState) -> Tensor:
        """Draw each centre with a chance proportional to its squared distance from those before: k-means++."""
        chosen, nearest = [random.randint(len(x))], np.full(len(x), np.inf)
        while len(chosen) < self.n_clusters:
            squares = distance(x, x[chosen[-1]], self.metric).double().square().numpy(force=True)
            nearest = np.minimum(nearest, squares)
            chosen.append(random.choice(len(x), p=nearest / nearest.sum() if nearest.any() else None))
        return x[chosen]

    def _lloyd(self, x: Tensor, centres: Tensor) -> tuple[float, Tensor, Tensor, int]:
        labels, rounds, settled = pairwise_distance(x, centres, self.metric).argmin(1), 0, False
        while not settled and rounds < self.max_iter:
            centres, before = mean(x, self.metric, groups=labels, init=centres), labels
            nearest, labels = pairwise_distance(x, centres, self.metric).min(1)
            rounds, settled = rounds + 1, torch.equal(labels, before)
        return float(nearest.double().square().sum()), centres, labels, rounds

    def _distances(self, X: Any) -> Tensor:
        x = as_batch(self, X, fitting=False)
        return pairwise_distance(x, x.new_tensor(self.cluster_centers_), self.metric)

    def transform(self, X: Any) -> Any:
        """Return the ``(samples, n_clusters)`` distances to the centres."""
        return like(X, self._distances(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the number of each matrix's nearest centre."""
        return self._distances(X).argmin(1).numpy(force=True)

    def score(self, X: Any, y: object = None) -> float:
        """Return minus the inertia of these matrices."""
        return -float(self._distances(X).amin(1).double().square().sum())


class Potato(OutlierMixin, MatrixEstimator):
    """The Riemannian potato (Barachant et al., 2013): matrices far from the mean are outliers, such as artefacts.

    A matrix is an outlier if the z-score of its log distance from ``reference_`` is ``threshold`` or more. Fitting
    drops the outliers and takes the mean again, until none is left or for ``max_iter`` rounds. As in
    scikit-learn, ``predict`` gives 1 to an inlier and -1 to an outlier.

    >>> potato = Potato().fit(np.linspace(1, 2, 20)[:, None, None])
    >>> potato.predict([[[1.2]], [[1e6]]]).tolist()
    [1, -1]
    """

    def __init__(self, metric: str = "riemann", threshold: float = 3.0, max_iter: int = 100) -> None:
        self.metric, self.threshold, self.max_iter = metric, threshold, max_iter

    def fit(self, X: Any, y: object = None) -> Self:
        Number("a z-score").check("threshold", self.threshold)
        Count("a count").check("max_iter", self.max_iter)
        clean, self.n_iter_, self.offset_ = as_batch(self, X, fitting=True), 0, -self.threshold
        if len(clean) < 3:
            raise DataError(f"a spread of distances needs three matrices or more, not n_samples={len(clean)}")
        while self.n_iter_ < self.max_iter:
            reference = mean(clean, self.metric)
            distances = distance(clean, reference, self.metric).double().numpy(force=True)
            self.reference_, self.spread_ = reference.numpy(force=True), Spread.of(distances)
            self.n_iter_ += 1
            inside = np.flatnonzero(self.spread_.z_scores(distances) < self.threshold)
            if len(inside) == len(clean):
                break
            if len(inside) < 3:
                raise OptionError(f"a threshold of {self.threshold} rejects nearly every matrix: raise it")
            clean = clean[inside.tolist()]
        return self

    def z_scores(self, X: Any) -> np.ndarray:
        """Return how many standard deviations each matrix's log distance is above the clean matrices' mean."""
        x = as_batch(self, X, fitting=False)
        distances = distance(x, x.new_tensor(self.reference_), self.metric)
        return self.spread_.z_scores(distances.double().numpy(force=True))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus the z-scores: the lower, the more unusual."""
        return -self.z_scores(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the threshold less the z-scores, which is positive for an inlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self.decision_function(X) > 0, 1, -1)
