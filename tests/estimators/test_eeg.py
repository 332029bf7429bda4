"""The estimators for EEG, against pyRiemann and SciPy, on synthetic mixtures of sources."""

import numpy as np
import pytest
import torch
from pyriemann import classification, estimation, spatialfilters, tangentspace
from scipy.signal import csd, windows
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import spdtorch
from spdtorch.models import (
    CSP,
    Cospectra,
    Covariances,
    GeodesicFilter,
    Prototype,
    TangentRegressor,
    TangentSpace,
    Xdawn,
    XdawnCovariances,
)

RANDOM, LABELS = np.random.default_rng(0), np.arange(120) % 3
SOURCES = RANDOM.normal(size=(120, 6, 64)) * (1 + np.eye(6)[LABELS] * [1, 1.5, 2, 0, 0, 0])[..., None]
SIGNALS = RANDOM.normal(size=(6, 6)) @ (SOURCES + RANDOM.normal(0, 0.5, (3, 6, 64))[LABELS])
MATRICES = spdtorch.covariance(SIGNALS.mT)
PIPELINES = {
    "xdawn": lambda: (XdawnCovariances(), TangentSpace(), LogisticRegression()),
    "erp": lambda: (XdawnCovariances(None), Prototype("riemann")),
    "svd": lambda: (XdawnCovariances(2, svd=True), Prototype("riemann")),
    "csp": lambda: (Covariances(), CSP(6), LogisticRegression()),
    "riemann csp": lambda: (Covariances(), CSP(3, "riemann", log=False), Prototype("riemann")),
    "fgmdm": lambda: (Covariances(), GeodesicFilter(), Prototype("riemann")),
    "regression": lambda: (Covariances(), TangentRegressor()),
    "cospectra": lambda: (Cospectra(8, shrinkage=0.01), TangentSpace(), LogisticRegression()),
}


def same_but_for_signs(ours, theirs, atol=1e-8):
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=atol)


def test_xdawn_is_pyriemanns():
    ours, theirs = Xdawn(2, classes=[2, 0]), spatialfilters.Xdawn(2, classes=[2, 0])
    same_but_for_signs(ours.fit_transform(SIGNALS, LABELS), theirs.fit_transform(SIGNALS, LABELS))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (XdawnCovariances(2), estimation.XdawnCovariances(2, estimator="cov")),
        (XdawnCovariances(None, classes=[1]), estimation.ERPCovariances([1], "cov")),
        (XdawnCovariances(2, svd=True), estimation.ERPCovariances(estimator="cov", svd=2)),
    ],
)
def test_covariances_of_evoked_responses_are_pyriemanns(ours, theirs):
    same_but_for_signs(
        *(one.fit(SIGNALS[:90], LABELS[:90]).transform(SIGNALS[90:]) for one in (ours, theirs))
    )
    assert not ours.singular_


@pytest.mark.parametrize(
    ("metric", "classes", "atol"), [("euclid", 2, 1e-6), ("riemann", 2, 1e-6), ("euclid", 3, 0.03)]
)
def test_csp_is_pyriemanns(metric, classes, atol):
    x, y = MATRICES[classes > LABELS], LABELS[classes > LABELS]
    ours, theirs = CSP(classes, metric).fit(x, y), spatialfilters.CSP(classes, metric).fit(x, y)
    np.testing.assert_allclose(ours.transform(x), theirs.transform(x), atol=atol)
    same_but_for_signs(ours.patterns_, theirs.patterns_, 10 * atol)


@pytest.mark.parametrize("window", [16, 15])
def test_cospectra_are_welchs(window):
    options = {"window": window, "overlap": 0.5, "fmin": 0, "fmax": 40, "fs": 64}
    taper, overlap = windows.hann(window), window - window // 2
    frequencies, expected = csd(
        SIGNALS[:, :, None], SIGNALS[:, None], 1, taper, noverlap=overlap, detrend=False
    )
    ours = Cospectra(**options)
    np.testing.assert_allclose(ours.fit_transform(SIGNALS), np.moveaxis(expected.real, 3, 1), atol=1e-9)
    np.testing.assert_allclose(ours.frequencies_, 64 * frequencies)
    band = ours.set_params(fmin=5, fmax=13, imaginary=True).fit_transform(SIGNALS)
    np.testing.assert_allclose(band, np.moveaxis(expected, 3, 1)[:, 2:4], atol=1e-9)


@pytest.mark.parametrize("estimator", [Covariances(), Cospectra(16)])
def test_what_learns_nothing_needs_no_fit(estimator):
    np.testing.assert_array_equal(estimator.transform(SIGNALS), clone(estimator).fit_transform(SIGNALS))


@pytest.mark.filterwarnings("ignore:Only one sample")  # from pyRiemann's
@pytest.mark.parametrize(
    "kept", [LABELS < 2, LABELS < 3, [0, 1, 2, 3, 4, 6, 7, 9]], ids=["two", "three", "few, and one alone"]
)
def test_the_geodesic_filter_and_prototypes_are_pyriemanns_fgmdm(kept):
    x, y = MATRICES[kept], LABELS[kept]
    ours = make_pipeline(GeodesicFilter(), Prototype("riemann")).fit(x, y)
    np.testing.assert_allclose(ours.transform(x), classification.FgMDM().fit(x, y).transform(x), atol=1e-4)


def test_the_regressor_works_on_tangent_vectors_and_its_default_in_any_units():
    powers = np.log(SOURCES[:, :2].var(2))
    theirs = make_pipeline(tangentspace.TangentSpace(), Ridge()).fit(MATRICES, powers)
    ours = TangentRegressor(regressor=Ridge()).fit(MATRICES, powers)
    np.testing.assert_allclose(ours.predict(MATRICES), theirs.predict(MATRICES), atol=1e-6)
    plain, volts = (
        TangentRegressor("euclid").fit(x, powers).predict(x) for x in (MATRICES, 1e-12 * MATRICES)
    )
    np.testing.assert_allclose(volts, plain, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fault", ["average reference", "dead channel", "copied channel"])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_channel_that_adds_nothing_costs_nothing(name, fault, dtype):
    extra = {
        "average reference": -SIGNALS.sum(1),
        "dead channel": 0 * SIGNALS[:, 0],
        "copied channel": SIGNALS[:, 0],
    }
    volts = (1e-6 * np.concatenate([SIGNALS, extra[fault][:, None]], 1)).astype(dtype)
    scores = [
        make_pipeline(*PIPELINES[name]()).fit(x[:90], LABELS[:90]).score(x[90:], LABELS[90:])
        for x in (SIGNALS, volts)
    ]
    assert scores[0] > 0.8 and scores[1] > scores[0] - 0.11


@pytest.mark.parametrize(
    ("estimator", "x"),
    [
        (XdawnCovariances(1), SIGNALS),
        (Cospectra(16), SIGNALS),
        (CSP(2), MATRICES),
        (GeodesicFilter(), MATRICES),
    ],
)
def test_tensors_give_tensors_on_their_device(estimator, x, device):
    result = clone(estimator).fit_transform(
        torch.tensor(x, device=device), torch.tensor(LABELS, device=device)
    )
    assert result.device.type == device.type
    same_but_for_signs(result.cpu().numpy(), estimator.fit_transform(x, LABELS), 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Xdawn(classes=[7]).fit(SIGNALS, LABELS), r"some of the labels \[0, 1, 2\]"),
        (lambda: Xdawn(0).fit(SIGNALS, LABELS), "components"),
        (lambda: Xdawn().fit(0 * SIGNALS, LABELS), "flat"),
        (lambda: XdawnCovariances().fit(SIGNALS, LABELS).transform(SIGNALS[..., :9]), "9 times"),
        (lambda: XdawnCovariances().fit(SIGNALS * np.nan, LABELS), "signal 0 is not finite"),
        (lambda: CSP().fit(MATRICES, 0 * LABELS), "two labels"),
        (lambda: CSP().fit(SIGNALS, LABELS), "square"),
        (lambda: CSP().fit(-MATRICES, LABELS), "not positive"),
        (lambda: CSP().fit(MATRICES, LABELS).transform(0 * MATRICES), "flat epoch"),
        (lambda: GeodesicFilter().fit(MATRICES - 0.5 * np.eye(6), LABELS), "not positive"),
        (lambda: Cospectra().fit_transform(SIGNALS), "64 times"),
        (lambda: Cospectra(fmin=8).fit(SIGNALS), "pass fs"),
        (lambda: Cospectra(8, fmin=1, fmax=2, fs=100).fit(SIGNALS), "12.5 apart"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(spdtorch.SpdtorchError, match=message):
        call()
