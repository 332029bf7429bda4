"""Scikit-learn's linear models, put to work in the tangent space at the training mean."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, TransformerMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags
from torch import Tensor

from spdtorch.estimators.inputs import as_batch, like
from spdtorch.estimators.matrix_estimator import Supervised, as_classes, made_definite
from spdtorch.estimators.tangent_space import TangentSpace
from spdtorch.linalg import gram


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


class GeodesicFilter(TransformerMixin, _InTangentSpace):
    """Keep of ``(samples, n, n)`` matrices only what tells their classes apart (Barachant et al. 2010).

    Their tangent vectors are projected onto ``directions_``, those of a linear discriminant analysis with
    shrinkage, and mapped back. Followed by `Prototype`, this is FgMDM.
    """

    def __init__(self, metric: str = "riemann") -> None:
        self.metric = metric

    def fit(self, X: Any, y: ArrayLike) -> Self:
        self._fit_directions(X, y)
        return self

    def fit_transform(self, X: Any, y: ArrayLike) -> Any:
        return like(X, self._filter(self._fit_directions(X, y)))

    def transform(self, X: Any) -> Any:
        return like(X, self._filter(self._coordinates(X)))

    def _fit_directions(self, X: Any, y: ArrayLike) -> Tensor:
        vectors = self._fit_coordinates(X)
        targets = as_classes(len(vectors), y)
        analysis = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        analysis.fit(vectors.double().numpy(force=True), targets.classes)
        # The vectors average zero, so the classes' discriminants span one direction fewer than there are classes.
        self.directions_ = np.linalg.svd(analysis.coef_, full_matrices=False)[2][: len(targets.names) - 1]
        return vectors

    def _filter(self, vectors: Tensor) -> Tensor:
        directions = vectors.new_tensor(self.directions_)
        return self.tangent_space_.inverse_transform(gram(gram(vectors, directions), directions.mT))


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
