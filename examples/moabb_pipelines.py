"""The pipelines that MOABB builds on pyRiemann, with spdtorch and scikit-learn alone, tried on synthetic epochs.

Each takes (trials, channels, times). The filter-bank ones take (trials, channels, times, bands), as MOABB gives.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer as Apply
from sklearn.svm import SVC

import spdtorch
from spdtorch.models import CSP, Covariances, GeodesicFilter, Prototype, TangentSpace, Xdawn, XdawnCovariances


class TikhonovCSP(TransformerMixin, BaseEstimator):
    """For each of two classes, the filters in which it is loudest beside the other plus a ridge."""

    def __init__(self, components: int = 6, ridge: float = 1.0) -> None:
        self.components, self.ridge = components, ridge

    def fit(self, x: Any, y: np.ndarray) -> Self:
        means: Any = np.array([x[y == label].mean(0) for label in np.unique(y)])
        _, vectors = spdtorch.eigh(means, means[::-1] + self.ridge * np.eye(x.shape[1]))
        self.filters_ = np.vstack([own[:, -(self.components // 2) :].T for own in vectors])
        return self

    def transform(self, x: Any) -> np.ndarray:
        return np.log(spdtorch.congruence(x, self.filters_).diagonal(0, 1, 2))


def with_delays(x: np.ndarray, order: int = 3, lag: int = 2) -> np.ndarray:
    return np.hstack([x[..., k * lag : x.shape[2] - (order - 1 - k) * lag] for k in range(order)])


def bands_as_channels(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, 3, 1).reshape(len(x), -1, x.shape[2])


def csp_of_band(band: int) -> Any:
    return make_pipeline(Apply(lambda x: x[..., band]), Covariances("oas"), CSP(4))


elastic_net = LogisticRegression(l1_ratio=0.7, solver="saga", max_iter=1000)
PIPELINES = {
    "MDM": make_pipeline(Covariances("oas"), Prototype("riemann")),
    "FgMDM": make_pipeline(Covariances("oas"), GeodesicFilter(), Prototype("riemann")),
    "TS+LR": make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression()),
    "TS+SVM": make_pipeline(Covariances("oas"), TangentSpace(), SVC(kernel="linear")),
    "TS+EL": make_pipeline(Covariances("oas"), TangentSpace(), elastic_net),
    "ACM+TS+SVM": make_pipeline(Apply(with_delays), Covariances(), TangentSpace(), SVC()),
    "CSP+LDA": make_pipeline(Covariances("oas"), CSP(6), LDA()),
    "CSP+SVM": make_pipeline(Covariances("oas"), CSP(6), SVC(kernel="linear")),
    "DLCSPauto+shLDA": make_pipeline(Covariances("oas"), CSP(6), LDA(solver="lsqr", shrinkage="auto")),
    "TRCSP+LDA": make_pipeline(Covariances(), TikhonovCSP(), LDA()),
    "ERPCov+MDM": make_pipeline(XdawnCovariances(None), Prototype("riemann")),
    "ERPCov(svd_n=4)+MDM": make_pipeline(XdawnCovariances(4, svd=True), Prototype("riemann")),
    "XDAWNCov+MDM": make_pipeline(XdawnCovariances(shrinkage="oas"), Prototype("riemann")),
    "XDAWNCov+TS+SVM": make_pipeline(XdawnCovariances(), TangentSpace(), SVC()),
    "XDAWN+LDA": make_pipeline(Xdawn(1), Apply(lambda x: x.reshape(len(x), -1)), LDA()),
}
joined = Apply(bands_as_channels), Covariances("oas")
FILTER_BANK_PIPELINES = {
    "FBCSP+SVM": make_pipeline(
        make_union(*map(csp_of_band, range(3))), SelectKBest(mutual_info_classif, k=10), SVC(kernel="linear")
    ),
    "SSVEP MDM": make_pipeline(*joined, Prototype("riemann")),
    "SSVEP TS+LR": make_pipeline(*joined, TangentSpace(), LogisticRegression()),
    "SSVEP TS+SVM": make_pipeline(*joined, TangentSpace(), SVC(kernel="linear")),
}

if __name__ == "__main__":
    labels, banded = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 8, 40, 3))
    banded[labels == 1, 0] += 2 * np.sin(np.arange(40))[:, None]  # both evoked and louder
    for pipelines, epochs in (PIPELINES, banded[..., 0]), (FILTER_BANK_PIPELINES, banded):
        for name, pipeline in pipelines.items():
            accuracy = pipeline.fit(epochs[:300], labels[:300]).score(epochs[300:], labels[300:])
            print(f"{name}: {accuracy:.0%} of synthetic trials")
            assert accuracy > 0.9
