"""Scikit-learn transformers on plain matrices. Arrays give arrays, and tensors give tensors on their device."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.estimators.charts import flat_metric
from spdtorch.estimators.inputs import as_batch, as_names, like
from spdtorch.geometry import from_tangent, mean, to_tangent
from spdtorch.linalg import covariance, whiten
from spdtorch.runtime.errors import DataError


class MatrixEstimator(BaseEstimator):
    """An estimator whose samples are matrices."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


class Covariances(TransformerMixin, MatrixEstimator):
    """From ``(samples, channels, times)`` signals to their ``(samples, channels, channels)`` covariances.

    The axes are those of MNE and pyRiemann; the function ``spdtorch.covariance`` has time first. The divisor is
    ``times - 1``.

    Args:
        shrinkage: Towards a multiple of the identity: a number in [0, 1], ``"ledoit_wolf"`` or ``"oas"``.

    >>> Covariances().fit_transform([[[1.0, 2.0, 3.0]]]).tolist()
    [[[1.0]]]
    """

    def __init__(self, shrinkage: Any = None) -> None:
        self.shrinkage = shrinkage

    def fit(self, X: Any, y: object = None) -> Self:
        """Note the number of channels. Nothing is learned."""
        if not as_batch(self, X, fitting=True).isfinite().all():
            raise DataError("the signals are not finite: remove or fill their NaN or infinite values")
        return self

    def transform(self, X: Any) -> Any:
        return like(X, covariance(as_batch(self, X, fitting=False).mT, shrinkage=self.shrinkage))


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MatrixEstimator):
    """From ``(samples, n, n)`` SPD matrices to their ``n (n + 1) / 2`` coordinates about the training mean.

    ``reference_`` is that mean, under ``metric``. A vector's length is its matrix's distance from it.

    >>> TangentSpace().fit_transform(np.exp([[[1.0]], [[5.0]]])).round(6).tolist()
    [[-2.0], [2.0]]
    """

    def __init__(self, metric: str = "riemann") -> None:
        self.metric = metric

    def fit(self, X: Any, y: object = None) -> Self:
        x = as_batch(self, X, fitting=True)
        self.reference_ = mean(x, self.metric).numpy(force=True)
        self._n_features_out = x.shape[1] * (x.shape[1] + 1) // 2
        return self

    def transform(self, X: Any) -> Any:
        x = as_batch(self, X, fitting=False)
        return like(X, to_tangent(x, x.new_tensor(self.reference_), self.metric))

    def inverse_transform(self, X: Any) -> Any:
        """Return the matrices that have these coordinates."""
        check_is_fitted(self)
        v = X if isinstance(X, Tensor) else torch.from_numpy(np.array(X, order="C"))
        v = v if v.dtype == torch.float32 else v.double()
        return like(X, from_tangent(v, v.new_tensor(self.reference_), self.metric))


class Recentre(TransformerMixin, MatrixEstimator):
    """Move the mean of each group of SPD matrices, such as a subject or a session, to the identity.

    Matrices are whitened by their group's mean (Zanini et al., 2018). Under ``logeuclid`` and ``logchol`` the mean
    is subtracted from their logs, as by the pipeline's ``recentre=true``. No labels are used.

    ``means_`` has the mean of each of ``groups_``. In ``transform``, such a group is moved by that mean, and a new
    group by its own. With no groups at all, matrices are moved by the training mean.

    >>> Recentre().fit_transform([[[1.0]], [[4.0]], [[9.0]]], groups=["a", "a", "b"]).ravel().round(6).tolist()
    [0.5, 2.0, 1.0]
    """

    def __init__(self, metric: str = "riemann") -> None:
        self.metric = metric

    def fit(self, X: Any, y: object = None, groups: ArrayLike | None = None) -> Self:
        x = as_batch(self, X, fitting=True)
        names, members = _number_groups(groups, len(x))
        self.groups_ = None if groups is None else names
        self.means_ = mean(x, self.metric, groups=members.tolist()).numpy(force=True)
        return self

    def fit_transform(self, X: Any, y: object = None, groups: ArrayLike | None = None) -> Any:
        return self.fit(X, y, groups).transform(X, groups)

    def transform(self, X: Any, groups: ArrayLike | None = None) -> Any:
        x = as_batch(self, X, fitting=False)
        if groups is None and self.groups_ is not None:
            raise DataError("the matrices were re-centred by group in fitting: pass groups= here too")
        known = [None] if self.groups_ is None else self.groups_.tolist()
        means = dict(zip(known, x.new_tensor(self.means_), strict=True))
        names, members = _number_groups(groups, len(x))
        centred = torch.empty_like(x)
        for number, name in enumerate(names.tolist()):
            own = np.flatnonzero(members == number).tolist()
            if name not in means and len(own) < 2:
                raise DataError(
                    f"the new group {name!r} has one matrix, which would be its own mean: add more"
                )
            centre = means[name] if name in means else mean(x[own], self.metric)
            centred[own] = _recentre(x[own], centre, self.metric)
        return like(X, centred)


def _recentre(x: Tensor, centre: Tensor, metric: str) -> Tensor:
    """Move ``(N, n, n)`` matrices so that ``centre`` goes to the identity."""
    if metric not in ("logeuclid", "logchol"):
        return whiten(x, centre)
    # Under these metrics a matrix's row is a log, and the identity's row is zero.
    chart = flat_metric(metric)
    return chart.restore(chart.embed(x) - chart.embed(centre[None]))


def _number_groups(groups: ArrayLike | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups' names, and each sample's place among them."""
    if groups is None:
        return np.array([None]), np.zeros(count, int)
    groups = as_names(groups, "groups")
    if groups.shape != (count,):
        raise DataError(f"{count} matrices need one group each, not {groups.shape} groups")
    return np.unique(groups, return_inverse=True)
