"""Matrices as vectors, for any of scikit-learn's models."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.estimators.inputs import as_batch, as_weights, like
from spdtorch.estimators.matrix_estimator import MatrixEstimator, refuse_one_matrix, require_shape
from spdtorch.geometry import from_tangent, mean, norm, to_tangent
from spdtorch.linalg import congruence, eigh, pack, unpack
from spdtorch.linalg.internal import identity
from spdtorch.runtime.errors import DataError


def _wasserstein_scaled(v: Tensor, base: Tensor, power: float) -> Tensor:
    """The squared length of a tangent vector is ``sum v_ij^2 / (2 (w_i + w_j))``, in the eigenbasis of ``base``."""
    values, vectors = eigh(base)
    scales = (2 * (values[..., None] + values[..., None, :])) ** power
    return pack(congruence(congruence(unpack(v), vectors.mT, False) * scales, vectors, False))


def _thompson_share(v: Tensor) -> Tensor:
    """Return the Thompson length of ``riemann``'s coordinates, which is a spectral norm, over their own length."""
    logs = unpack(v)
    return (norm(logs, identity(logs), "thompson") / v.norm(dim=-1)).nan_to_num(1)[..., None]


def _coordinates(x: Tensor, base: Tensor, metric: str) -> Tensor:
    """`to_tangent`, with the two metrics mended under which its lengths are not distances."""
    if metric == "thompson":
        v = to_tangent(x, base, "riemann")
        return v * _thompson_share(v)
    v = to_tangent(x, base, metric)
    return _wasserstein_scaled(v, base, -0.5) if metric == "wasserstein" else v


def _matrices(v: Tensor, base: Tensor, metric: str) -> Tensor:
    """Invert `_coordinates`."""
    if metric == "thompson":
        return from_tangent(v / _thompson_share(v), base, "riemann")
    return from_tangent(_wasserstein_scaled(v, base, 0.5) if metric == "wasserstein" else v, base, metric)


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MatrixEstimator):
    """From ``(samples, n, n)`` SPD matrices to their ``n (n + 1) / 2`` coordinates about the training mean.

    ``reference_`` is that mean, under ``metric``. A vector's length is its matrix's distance from it.
    With one matrix for each band, ``(samples, bands, n, n)``, each band has its mean, and their vectors are joined.

    >>> TangentSpace().fit_transform(np.exp([[[1.0]], [[5.0]]])).round(6).tolist()
    [[-2.0], [2.0]]
    """

    def __init__(self, metric: str = "riemann") -> None:
        self.metric = metric

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        x = as_batch(self, X, fitting=True, ranks=(3, 4))
        weights = None if sample_weight is None else x.new_tensor(as_weights(len(x), sample_weight))
        self.reference_ = mean(x, self.metric, weights).numpy(force=True)
        self._n_features_out = x[0].numel() // x.shape[-1] * (x.shape[-1] + 1) // 2
        return self

    def fit_transform(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        vectors = self.fit(X, y, sample_weight).transform(X)
        refuse_one_matrix(len(vectors))
        return vectors

    def transform(self, X: Any) -> Any:
        x = as_batch(self, X, fitting=False, ranks=(3, 4))
        require_shape(x, self.reference_.shape)
        return like(X, _coordinates(x, x.new_tensor(self.reference_), self.metric).flatten(1))

    def inverse_transform(self, X: Any) -> Any:
        """Return the matrices that have these coordinates."""
        check_is_fitted(self)
        v = X if isinstance(X, Tensor) else torch.from_numpy(np.array(X, order="C"))
        if v.shape[-1:] != (self._n_features_out,):
            raise DataError(f"expected vectors of {self._n_features_out} numbers, not shape {tuple(v.shape)}")
        v = (v if v.dtype == torch.float32 else v.double()).unflatten(-1, (*self.reference_.shape[:-2], -1))
        return like(X, _matrices(v, v.new_tensor(self.reference_), self.metric))
