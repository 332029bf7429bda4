"""Scikit-learn's own checks. They feed vectors, so an adapter turns each into a matrix for those that need one."""

import sys

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from spdtorch import models
from spdtorch.estimators.inputs import as_batch
from spdtorch.models import Kapur, NearestNeighbours, Prototype, Tangent
from spdtorch.runtime.errors import DataError


class OnVectors:
    """Takes a vector as a diagonal matrix, and gives matrices back as their diagonals."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags


class TangentSpace(OnVectors, models.TangentSpace): ...


class KMeans(OnVectors, models.KMeans): ...


class Potato(OnVectors, models.Potato): ...


class Learned(OnVectors, models.Learned): ...


class RiemannPrototype(OnVectors, Prototype): ...


class CSP(OnVectors, models.CSP): ...


class TangentRegressor(OnVectors, models.TangentRegressor): ...


class GivesMatrices(OnVectors):
    def transform(self, X):
        result = super().transform(X)
        return result.reshape(len(result), -1)


class GeodesicFilter(GivesMatrices, models.GeodesicFilter): ...


class XdawnCovariances(GivesMatrices, models.XdawnCovariances):
    def fit_transform(self, X, y):
        result = super().fit_transform(X, y)
        return result.reshape(len(result), -1)


class Xdawn(GivesMatrices, models.Xdawn): ...


class Cospectra(GivesMatrices, models.Cospectra): ...


class Covariances(GivesMatrices, models.Covariances): ...


class Recentre(OnVectors, models.Recentre):
    def _transform(self, *arguments, **options):
        return super()._transform(*arguments, **options).diagonal(0, 1, 2)


def as_matrices(x):
    """Return diagonal matrices. Whatever is not a table of real numbers goes through, to be refused as it is."""
    if sparse.issparse(x):
        return x
    x = np.asarray(x)
    if x.ndim != 2 or not x.size or x.dtype.kind == "c":
        return x
    x = x if x.dtype == np.float32 else x.astype(float)
    with np.errstate(invalid="ignore"):
        return np.exp(np.arcsinh(x))[:, None] * np.eye(x.shape[1], dtype=x.dtype) + 0 * x[:, None]


@pytest.fixture(autouse=True)
def adapter(monkeypatch):
    def adapted(estimator, x, *arguments, **options):
        batch = as_batch(
            estimator, as_matrices(x) if isinstance(estimator, OnVectors) else x, *arguments, **options
        )
        takes_signals = isinstance(estimator, models.Xdawn | models.Cospectra)
        return torch.cat([batch, -batch, 2 * batch], 2) if takes_signals else batch

    for name, module in list(sys.modules.items()):
        if name.startswith("spdtorch.estimators.") and hasattr(module, "as_batch"):
            monkeypatch.setattr(module, "as_batch", adapted)


REPEATS = {
    "check_sample_weight_equivalence_on_dense_data": "the copies of a sample fall into several folds of the "
    "calibration, so they give other probabilities than its weight does"
}


@parametrize_with_checks(
    [
        *[Prototype(), NearestNeighbours(), Tangent(), Kapur()],
        *[RiemannPrototype("riemann"), Learned(rank=2, rounds=1)],
        *[Covariances(), TangentSpace(), Recentre(), KMeans(), Potato(threshold=1.5, max_iter=1)],
        *[CSP(2), Xdawn(1), XdawnCovariances(1), Cospectra(3), GeodesicFilter(), TangentRegressor()],
    ],
    expected_failed_checks=lambda estimator: REPEATS if isinstance(estimator, Prototype) else {},
)
def test_the_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("missing", [np.nan, None])
def test_a_missing_label_is_no_class(missing):
    with pytest.raises(DataError, match="NaN"):
        Prototype().fit(np.eye(3), ["joy", "sad", missing])


def test_feature_names_are_kept_and_checked():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(np.eye(2), columns=["speed", "height"])
    model = Prototype().fit(table, ["joy", "sad"])
    assert model.feature_names_in_.tolist() == ["speed", "height"] and model.n_features_in_ == 2
    with pytest.raises(DataError, match="same order"):
        model.predict(table[["height", "speed"]])
