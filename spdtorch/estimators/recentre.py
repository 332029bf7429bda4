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
from spdtorch.estimators.matrix_estimator import MatrixEstimator, refuse_one_matrix
from spdtorch.geometry import mean
from spdtorch.linalg import congruence, invsqrtm
from spdtorch.linalg.internal import (
    identity,
    matmul,
)
from spdtorch.runtime.errors import ConvergenceError, DataError, OptionError

# Under these metrics a matrix's row is a log, and the identity's row is zero.
_LOG_METRICS = "logeuclid", "logchol"
# How near the identity a re-centred mean is brought, and in how many rounds at most.
_CENTRED, _MOST_ROUNDS = 1e-7, 200


class Recentre(TransformerMixin, MatrixEstimator):
    """Move the mean of each group of SPD matrices, such as a subject or a session, to the identity.

    Matrices are whitened by their group's mean (Zanini et al., 2018). Under ``logeuclid`` and ``logchol`` the mean
    is subtracted from their logs, as by the pipeline's ``recentre=true``. No labels are used.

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
        x = as_batch(self, X, fitting=True)
        names, members = _number_groups(groups, len(x))
        means = mean(x, self.metric, groups=members.tolist())
        self.groups_, self.means_ = None if groups is None else names, means.numpy(force=True)
        self._moves = {
            name: self._move(x[np.flatnonzero(members == number).tolist()], means[number]).numpy(force=True)
            for number, name in enumerate(names.tolist())
        }
        return self

    def fit_transform(self, X: Any, y: object = None, groups: ArrayLike | None = None) -> Any:
        self.fit(X, y, groups)
        centred = self._transform(X, groups, self._moves)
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
        return self._transform(X, groups, {} if groups is None and self.new == "own" else self._moves)

    def _transform(self, X: Any, groups: ArrayLike | None, known: dict[Any, np.ndarray]) -> Any:
        x = as_batch(self, X, fitting=False)
        names, members = _number_groups(groups, len(x))
        centred = torch.empty_like(x)
        for number, name in enumerate(names.tolist()):
            own = np.flatnonzero(members == number).tolist()
            if name in known:
                move = torch.as_tensor(known[name], device=x.device)
            else:
                refuse_one_matrix(len(own), "" if name is None else f" of the new group {name!r}")
                move = self._move(x[own], mean(x[own], self.metric))
            if self.metric in _LOG_METRICS:
                chart = flat_metric(self.metric)
                centred[own] = chart.restore(chart.embed(x[own]) - move.to(x))
            else:
                centred[own] = congruence(x[own], move).to(x)
        return like(X, centred)

    def _move(self, x: Tensor, centre: Tensor) -> Tensor:
        """Return what takes the mean of ``x`` to the identity: a row to subtract, or a float64 whitener."""
        if self.metric in _LOG_METRICS:
            return flat_metric(self.metric).embed(centre)
        whitener = eye = identity(centre).double()
        # One round is exact for a mean that commutes with whitening. Those of chol and wasserstein do not.
        for _ in range(_MOST_ROUNDS):
            step = invsqrtm(centre.double())
            x, whitener = congruence(x, step), matmul(step, whitener)
            centre = mean(x, self.metric, init=eye)
            if (centre - eye).abs().max() < _CENTRED:
                return whitener
        raise ConvergenceError(
            f"no whitening moves these matrices' {self.metric} mean to the identity: use riemann"
        )


def _number_groups(groups: ArrayLike | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups' names, and each sample's place among them."""
    if groups is None:
        return np.array([None]), np.zeros(count, int)
    groups = as_names(groups, "groups")
    if groups.shape != (count,):
        raise DataError(f"{count} matrices need one group each, not {groups.shape} groups")
    return np.unique(groups, return_inverse=True)
