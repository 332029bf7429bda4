"""Linear models in the tangent space at the training mean."""

from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, TransformerMixin, clone
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags
from torch import Tensor

from spdtorch.estimators.inputs import as_batch, as_targets, like
from spdtorch.estimators.matrix_estimator import Supervised, made_definite
from spdtorch.estimators.tangent_space import TangentSpace
from spdtorch.linalg import covariance, gram
from spdtorch.linalg.internal import factorise, is_singular, with_ridge
from spdtorch.runtime.devices import upload


class _InTangentSpace(Supervised):
    """If any training matrix is singular, ``singular_`` is true, and all get a ridge of a tenth of their diagonal."""

    metric: str

    def _fit_coordinates(self, X: Any) -> Tensor:
        x = made_definite(self, as_batch(self, X, fitting=True), fitting=True)
        self.tangent_space_ = TangentSpace(self.metric).set_output(transform="default")
        return self.tangent_space_.fit_transform(x)

    def _coordinates(self, X: Any) -> Tensor:
        x = made_definite(self, as_batch(self, X, fitting=False), fitting=False)
        return self.tangent_space_.transform(x)


def _shrunk_scatter(vectors: Tensor) -> Tensor:
    """Return the scatter about the mean, shrunk by Ledoit and Wolf's rule towards its own diagonal."""
    if len(vectors) == 1:
        return vectors.new_zeros(vectors.shape[1], vectors.shape[1])
    scales = vectors.std(0, correction=0)
    scales = scales.where(scales > 0, 1)
    return covariance(vectors / scales, shrinkage="ledoit_wolf") * ((len(vectors) - 1) * scales.outer(scales))


class GeodesicFilter(TransformerMixin, _InTangentSpace):
    """Keep of ``(samples, n, n)`` matrices only what tells their classes apart (Barachant et al. 2010).

    Their tangent vectors are projected onto ``directions_``, those of a linear discriminant analysis with
    shrinkage, and mapped back. Followed by `Prototype`, this is FgMDM.
    """

    def __init__(self, metric: str = "riemann") -> None:
        self.metric = metric

    def fit(self, X: Any, y: ArrayLike) -> Self:
        vectors = self._fit_coordinates(X)
        targets = as_targets(len(vectors), y).require_variety()
        members = (upload(np.flatnonzero(own), vectors.device) for own in targets.values.T)
        classes = [vectors[own].double() for own in members]
        means = torch.stack([own.mean(0) for own in classes])
        within = reduce(torch.add, map(_shrunk_scatter, classes))
        factor = factorise(with_ridge(within, is_singular(within)))
        discriminants = torch.cholesky_solve((means[1:] - means[0]).mT, factor)
        self.directions_ = torch.linalg.qr(discriminants).Q.mT.numpy(force=True)
        return self

    def transform(self, X: Any) -> Any:
        vectors = self._coordinates(X)
        directions = vectors.new_tensor(self.directions_)
        kept = gram(gram(vectors, directions), directions.mT)
        return like(X, self.tangent_space_.inverse_transform(kept))


class TangentRegressor(RegressorMixin, _InTangentSpace):
    """Predict one or several numbers from the tangent vectors of ``(samples, n, n)`` matrices.

    Args:
        regressor: Any of scikit-learn's; ``regressor_`` is the fitted copy. The default is a ridge regression whose
            penalty is chosen by leaving out one sample at a time.

    >>> x = np.exp(np.arange(5.0))[:, None, None]
    >>> TangentRegressor().fit(x, [0, 2, 4, 6, 8]).predict(np.exp([[[6.0]]])).round(1).tolist()
    [12.0]
    """

    def __init__(self, metric: str = "riemann", regressor: Any = None) -> None:
        self.metric, self.regressor = metric, regressor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: ArrayLike) -> Self:
        vectors = self._fit_coordinates(X).double().numpy(force=True)
        # Under some metrics the vectors have the data's units, and so must the penalties.
        penalties = np.logspace(-4, 6, 21) * (vectors.var() or 1)
        self.regressor_ = RidgeCV(penalties) if self.regressor is None else clone(self.regressor)
        self.regressor_.fit(vectors, y.numpy(force=True) if isinstance(y, Tensor) else y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        vectors = self._coordinates(X).double().numpy(force=True)
        return self.regressor_.predict(vectors)
