"""Complex Hermitian matrices under every metric."""

import numpy as np
import pytest
import torch
from pyriemann.geometry import distance as peer_distance
from pyriemann.geometry import geodesic as peer_geodesic
from pyriemann.geometry import mean as peer_mean
from pyriemann.geometry import tangentspace as peer_maps
from torch.autograd import gradcheck

import spdtorch
from spdtorch.geometry import METRICS, get_metric

GEODESIC = [name for name in METRICS if get_metric(name).defines("geodesic")]


def hpd(count, n=3, seed=0):
    frames = np.random.default_rng(seed).normal(size=(count, n, 4 * n, 2)) @ [1, 1j]
    return frames @ frames.conj().mT / (8 * n)


def close(result, expected, tolerance=1e-11):
    np.testing.assert_allclose(result, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("metric", METRICS)
def test_distances_agree_with_pyriemann(metric):
    a, b = hpd(4), hpd(4, seed=1)
    expected = np.array([[peer_distance.distance(one, other, metric=metric) for other in b] for one in a])
    close(spdtorch.pairwise_distance(a, b, metric), expected)
    close(spdtorch.distance(a, b, metric, squared=True), expected.diagonal() ** 2)
    narrow = spdtorch.distance(a.astype(np.complex64), b.astype(np.complex64), metric)
    assert narrow.dtype == np.float32
    close(narrow, expected.diagonal(), 1e-5)
    close(spdtorch.distance(a.real + 0j, b.real, metric), spdtorch.distance(a.real, b.real, metric))


@pytest.mark.parametrize("metric", [name for name in METRICS if name not in ("thompson", "kullback")])
def test_means_agree_with_pyriemann(metric):
    x, weights = hpd(5), np.arange(5.0)
    options = {"tol": 1e-12, "maxiter": 2000} if metric in ("riemann", "logdet", "wasserstein") else {}
    result = spdtorch.mean(x, metric, weights)
    assert np.array_equal(result, result.conj().T)
    close(result, getattr(peer_mean, f"mean_{metric}")(x, sample_weight=weights, **options), 1e-7)


@pytest.mark.parametrize("metric", GEODESIC)
def test_the_maps_fit_the_distance(metric):
    x, base = hpd(2)
    length, v = spdtorch.distance(x, base, metric), spdtorch.log_map(x, base, metric)
    if metric != "harmonic":
        close(spdtorch.geodesic(base, x, 0.3, metric), peer_geodesic.geodesic(base, x, 0.3, metric=metric))
    close(spdtorch.mean(np.stack([base, x]), metric, [7, 3]), spdtorch.geodesic(base, x, 0.3, metric), 1e-7)
    close(spdtorch.exp_map(v, base, metric), x)
    close(spdtorch.norm(v, base, metric), length)
    coordinates = spdtorch.to_tangent(x, base, metric)
    close(spdtorch.from_tangent(coordinates, base, metric), x)
    if metric in ("euclid", "riemann", "wasserstein"):
        close(coordinates, peer_maps.tangent_space(x, base, metric=metric))
    if get_metric(metric).defines("inner"):
        close(spdtorch.inner(v, v, base, metric), length**2)
        close(spdtorch.kernel(x[None], metric=metric, base=base), [[length**2]])
    if get_metric(metric).defines("transport"):
        close(np.linalg.norm(coordinates), length)
        close(spdtorch.transport(v, base, x, metric), -spdtorch.log_map(base, x, metric))


@pytest.mark.parametrize("metric", METRICS)
def test_gradients(metric, device):
    geometry = get_metric(metric)

    def results(x):
        x = (x + x.mH) / 2
        found = [spdtorch.distance(x[0], x[1], metric), spdtorch.mean(x, metric, tol=1e-12)]
        if geometry.defines("inner"):
            found.append(spdtorch.median(x, metric, tol=1e-12))
        if geometry.defines("geodesic"):
            found.append(spdtorch.from_tangent(spdtorch.to_tangent(x[0], x[1], metric) / 9, x[2], metric))
        return tuple(found)

    assert gradcheck(results, torch.tensor(hpd(3, 2), device=device, requires_grad=True), fast_mode=True)


def test_a_matrix_that_is_not_hermitian_is_named():
    x = hpd(3)
    x[1, 0, 1] = x[1, 1, 0]
    with pytest.raises(spdtorch.MatrixError, match="matrix 1 is not Hermitian"):
        spdtorch.mean(x, "riemann")
