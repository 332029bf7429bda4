"""The porting page's rows in which a name, an order or a convention differs, against the libraries themselves."""

import numpy as np
import pytest
import torch
from pyriemann import classification, regression
from pyriemann.geometry import base, covariance, distance, kernel, mean, tangentspace
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR
from spd_learn import functional, modules

import spdtorch
from spdtorch import linalg, models, nn

EPOCHS = np.random.default_rng(0).normal(size=(12, 4, 30))
X, LABELS = spdtorch.covariance(EPOCHS.mT), np.arange(12) % 2
A, B = X[:2]
T, (P, Q) = torch.tensor(X), torch.tensor(X[:2])

# Ours, then theirs.
ROWS = {
    "ddlogm": lambda: (torch.func.jvp(spdtorch.logm, (P,), (Q,))[1], base.ddlogm(B, A)),
    "scm": lambda: (X * 29 / 30, covariance.covariances(EPOCHS, "scm")),
    "kullback": lambda: (spdtorch.distance(A, B, "kullback"), distance.distance_kullback(A, B)),
    "kullback_right": lambda: (spdtorch.distance(B, A, "kullback"), distance.distance_kullback_right(A, B)),
    "mean_power": lambda: (spdtorch.mean(X, "riemann", power=0.3), mean.mean_power(X, 0.3)),
    "mean_poweuclid": lambda: (spdtorch.mean(X, "logeuclid", power=0.3), mean.mean_poweuclid(X, 0.3)),
    "kernel": lambda: (
        spdtorch.kernel(X, metric="riemann", base=spdtorch.mean(X, "riemann")),
        kernel.kernel(X),
    ),
    "log_map": lambda: (
        spdtorch.whiten(spdtorch.log_map(X, A, "riemann"), A),
        tangentspace.log_map_riemann(X, A),
    ),
    "tangent_space": lambda: (
        linalg.pack(spdtorch.log_map(X, A, "logeuclid")),
        tangentspace.tangent_space(X, A, metric="logeuclid"),
    ),
    "SVC": lambda: (
        make_pipeline(models.TangentSpace(), SVC(kernel="linear", tol=1e-8))
        .fit(X, LABELS)
        .decision_function(X),
        classification.SVC(tol=1e-8).fit(X, LABELS).decision_function(X),
    ),
    "SVR": lambda: (
        models.TangentRegressor(regressor=SVR(kernel="linear", tol=1e-8)).fit(X, X[:, 0, 0]).predict(X),
        regression.SVR(tol=1e-8).fit(X, X[:, 0, 0]).predict(X),
    ),
    "sample_covariance": lambda: (X, functional.sample_covariance(torch.tensor(EPOCHS))),
    "log_map_airm": lambda: (spdtorch.log_map(Q, P, "riemann"), functional.log_map_airm(P, Q)),
    "log_map_lem": lambda: (spdtorch.logm(Q) - spdtorch.logm(P), functional.log_map_lem(P, Q)),
    "parallel_transport_airm": lambda: (
        spdtorch.transport(T, P, Q, "riemann"),
        functional.parallel_transport_airm(T, P, Q),
    ),
    "frechet_mean": lambda: (
        spdtorch.mean(T, "riemann", init=T.mean(0), steps=1),
        functional.frechet_mean(T, max_iter=1)[0],
    ),
    "bimap_transform": lambda: (spdtorch.congruence(T, P[:, :2].mT), functional.bimap_transform(T, P[:, :2])),
    "Shrinkage": lambda: (nn.Shrinkage(0.5)(T), modules.Shrinkage(4, 0.0)(T).detach()),
    "LogEig": lambda: (nn.LogEig(packed=True)(T), modules.LogEig()(T)),
}


@pytest.mark.filterwarnings("ignore:The `probability` parameter")  # which pyRiemann's SVC passes on
@pytest.mark.parametrize("row", ROWS)
def test_the_row_holds(row):
    np.testing.assert_allclose(*ROWS[row](), atol=1e-4)
