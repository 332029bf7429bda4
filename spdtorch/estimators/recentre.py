"""Aligning subjects or sessions by their means."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.estimators.charts import flat_metric
from spdtorch.estimators.inputs import as_batch, as_names, like
from spdtorch.estimators.matrix_estimator import MatrixEstimator, refuse_one_matrix, require_shape
from spdtorch.geometry import geodesic, mean
from spdtorch.linalg import congruence, gram, whiten
from spdtorch.linalg.internal import cholesky, inverse, invert_lower
from spdtorch.runtime.devices import upload
from spdtorch.runtime.errors import DataError, OptionError


def _recentre(x: Tensor, centre: Tensor, metric: str) -> Tensor:
    """Move matrices so that, if ``centre`` is their mean, the identity becomes it."""
    if metric in ("logeuclid", "logchol"):  # a matrix's row is a log, and the identity's row is zero
        chart = flat_metric(metric)
        return chart.restore(chart.embed(x) - chart.embed(centre))
    if metric == "chol":  # only a triangular whitener keeps the factors triangular
        return congruence(x, invert_lower(cholesky(centre, True))).to(x.dtype)
    if metric == "wasserstein":
        # Each x is t centre t for one SPD t, its optimal transport map. Those average to the identity.
        return gram(geodesic(inverse(centre, True), x, 0.5, "riemann")).to(x.dtype)
    return whiten(x, centre)  # the other metrics' means commute with it


class Recentre(TransformerMixin, MatrixEstimator):
    """Move the mean of each group of SPD matrices, such as a subject or a session, to the identity.

    Matrices are whitened by their group's mean (Zanini et al., 2018). Under ``logeuclid`` and ``logchol`` the mean
    is subtracted from their logs, and under ``wasserstein`` their transport maps from it are applied to the
    identity. No labels are used. In ``(samples, bands, n, n)``, each band has its own mean.

    ``means_`` has the mean of each of ``groups_``. In ``transform``, such a group is moved by that mean, and a new
    group by its own.

    Args:
        new: How a batch that comes without groups is moved: by the ``"training"`` mean, or by its ``"own"``, as
            suits one new subject or session.

    >>> Recentre().fit_transform([[[1.0]], [[4.0]], [[9.0]]], groups=["a", "a", "b"]).ravel().round(6).tolist()
    [0.5, 2.0, 1.0]
    """

    def __init__(self, metric: str = "riemann", new: str = "training") -> None:
        self.metric, self.new = metric, new

    def fit(self, X: Any, y: object = None, groups: ArrayLike | None = None) -> Self:
        if self.new not in ("training", "own"):
            raise OptionError(f"new must be 'training' or 'own', not {self.new!r}")
        x = as_batch(self, X, fitting=True, ranks=(3, 4))
        names, members = _number_groups(groups, len(x))
        self.groups_ = None if groups is None else names
        self.means_ = mean(x, self.metric, groups=upload(members, x.device)).numpy(force=True)
        return self

    def fit_transform(self, X: Any, y: object = None, groups: ArrayLike | None = None) -> Any:
        centred = self.fit(X, y, groups)._transform(X, groups, fitted_means=True)
        refuse_one_matrix(len(centred))
        return centred

    def transform(self, X: Any, groups: ArrayLike | None = None) -> Any:
        check_is_fitted(self)
        if groups is None and self.groups_ is not None and self.new != "own":
            advice = "pass groups= here too or, if each batch is of one group, use new='own'"
            if not get_config()["enable_metadata_routing"]:
                raise DataError(f"the matrices were re-centred by group in fitting: {advice}")
            # Scikit-learn's scorers cannot route the groups to `predict`.
            warnings.warn(f"a batch without groups is moved by its own mean: {advice}", stacklevel=2)
        return self._transform(X, groups, fitted_means=groups is not None or self.new != "own")

    def _transform(self, X: Any, groups: ArrayLike | None, fitted_means: bool) -> Any:
        x = as_batch(self, X, fitting=False, ranks=(3, 4))
        require_shape(x, self.means_.shape[1:])
        names, members = _number_groups(groups, len(x))
        known = [None] if self.groups_ is None else self.groups_.tolist()
        means = dict(zip(known, x.new_tensor(self.means_), strict=True)) if fitted_means else {}
        centred = torch.empty_like(x)
        for number, name in enumerate(names.tolist()):
            own = upload(np.flatnonzero(members == number), x.device)
            if name not in means:
                refuse_one_matrix(len(own), "" if name is None else f" of the new group {name!r}")
                means[name] = mean(x[own], self.metric)
            centred[own] = _recentre(x[own], means[name], self.metric)
        return like(X, centred)


def _number_groups(groups: ArrayLike | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups' names, and each sample's place among them."""
    if groups is None:
        return np.array([None]), np.zeros(count, int)
    groups = as_names(groups, "groups")
    if groups.shape != (count,):
        raise DataError(f"{count} matrices need one group each, not {groups.shape} groups")
    return np.unique(groups, return_inverse=True)
