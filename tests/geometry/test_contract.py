"""One suite over every metric, dtype and device."""

import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from pyriemann.geometry import distance as peer_distance
from pyriemann.geometry import geodesic as peer_geodesic
from pyriemann.geometry import mean as peer_mean
from pyriemann.geometry import tangentspace as peer_maps
from torch.autograd import gradcheck, gradgradcheck

import spdtorch as spd_ops
from spdtorch import MatrixError, OptionError, distance, mean, median, pairwise_distance
from spdtorch.geometry import METRICS, get_metric, metrics
from tests.matrices import EPS, array, relative, rotated, spd, sym, symmetric, tensor


def example_metric():
    """The metric that the manual adds. pyRiemann lacks it, so it shows that one file is enough."""
    page = (Path(__file__).parents[2] / "docs/contributing.md").read_text(encoding="utf-8")
    names = {"__name__": "example"}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "METRIC =" in code), names)
    return names["METRIC"]


ALL = {name: get_metric(name) for name in METRICS} | {"example": example_metric()}
GEODESIC = [name for name, metric in ALL.items() if metric.defines("geodesic")]
WITH_MEDIAN = [name for name, metric in ALL.items() if metric.defines("inner")]
TAKE_SINGULAR = ["euclid", "wasserstein", "example"]
every_metric = pytest.mark.parametrize("metric", ALL)
with_geodesics = pytest.mark.parametrize("metric", GEODESIC)


def known_to(module, kind):
    """Run a test for the metrics for which pyRiemann has this kind of function."""
    return pytest.mark.parametrize("metric", [name for name in ALL if hasattr(module, f"{kind}_{name}")])


@pytest.fixture(autouse=True)
def _register_example(monkeypatch):
    monkeypatch.setattr(metrics, "_metrics", ALL)


def derivatives_hold(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


@every_metric
def test_the_axioms_of_a_distance(metric, backend, dtype, device):
    x = tensor(spd(5, 5), device, dtype)
    table = pairwise_distance(x, metric=metric)
    assert (table.dtype, table.device) == (dtype, x.device)
    assert relative(distance(x[:, None], x, metric), table) < 500 * EPS[dtype]
    assert torch.equal(table > 0, ~torch.eye(5, dtype=torch.bool, device=device))
    if not ALL[metric].is_divergence:
        assert all(table[i, k] < table[i, j] + table[j, k] for i, j, k in permutations(range(5), 3))


@known_to(peer_distance, "distance")
def test_distances_agree_with_pyriemann(metric, backend, dtype, device):
    for n in (2, 5, 18):
        a, b = (tensor(spd(n, count, seed=count), device, dtype) for count in (5, 3))
        expected = peer_distance.pairwise_distance(array(a), array(b), metric=metric)
        for result in (pairwise_distance(a, b, metric), distance(a[:, None], b, metric)):
            assert (result.dtype, result.device) == (dtype, a.device)
            assert relative(result, expected) < 500 * EPS[dtype]
        own = pairwise_distance(a, metric=metric, squared=True)
        assert torch.equal(own, own.T) == ALL[metric].is_symmetric
        assert not own.diagonal().any()
        power = 1 if metric == "thompson" else 2  # there pyRiemann's own error is near the bound, unsquared
        others = None if ALL[metric].is_symmetric else array(a)  # alone, pyRiemann mirrors one triangle
        expected = peer_distance.pairwise_distance(array(a), others, metric=metric) ** power
        assert relative(own ** (power / 2), expected) < 500 * EPS[dtype]


@every_metric
def test_equal_matrices_are_zero_apart_with_zero_gradient(metric, backend, dtype, device):
    a = tensor(spd(17, 3, 1e4), device, dtype)
    assert not distance(a, a[1].clone(), metric)[1]
    assert not pairwise_distance(a, a.clone(), metric).diagonal().any()
    a.requires_grad_()
    total = distance(a, a.detach(), metric).sum() + pairwise_distance(a[[0, 0]], metric=metric).sum()
    assert total == 0
    rounding = (
        1e-20 if get_metric(metric).is_divergence else 0
    )  # a divergence is smooth there, with no corner
    assert torch.autograd.grad(total, a)[0].abs().max() <= rounding


@every_metric
def test_small_distances_stay_accurate(metric, backend, device):
    """Locally a distance is proportional to the step, and a divergence to its square."""
    a, step = spd(5, 1, 10), symmetric(5)
    x = tensor(np.r_[a, a + 1e-5 * step, a + 1e-10 * step, 1e3 * spd(5, 3)], device)
    power = 2 if ALL[metric].is_divergence else 1
    for result in (pairwise_distance(x, metric=metric)[0], distance(x[0], x, metric)):
        assert float(result[2] / result[1]) == pytest.approx(1e-5**power, rel=1e-3, abs=0)


@every_metric
def test_distance_derivatives_at_ties(metric, device):
    a, b = (
        tensor(rotated([[1, 1, 1], [1, 1, 2]], 2), device),
        tensor(rotated([[2, 2, 2], [3, 1, 1]], 2), device),
    )
    if ALL[metric].is_smooth:
        derivatives_hold(lambda a, b: distance(sym(a), sym(b), metric, squared=True), a, a)
    else:  # it has corners where the extreme eigenvalues tie, but not where others do
        a, b = tensor(np.eye(4)[None], device), tensor(rotated([[0.5, 1, 1, 3], [0.2, 2, 2, 4]], 2), device)
    derivatives_hold(lambda a, b: distance(sym(a), sym(b), metric), a, b)
    derivatives_hold(lambda x: pairwise_distance(sym(x), metric=metric), torch.cat([a, b]))


@every_metric
def test_chunked_pairs_give_the_same_values_and_gradients(metric, device):
    x = tensor(spd(3, 7), device).requires_grad_()

    def run():
        result = pairwise_distance(x, x[:4] * 1.5, metric)
        return result, pairwise_distance(x.detach(), metric=metric), torch.autograd.grad(result.sum(), x)

    with spd_ops.memory_budget(3000):
        chunked = run()
    torch.testing.assert_close(chunked, run())


def test_a_chunked_batch_names_a_bad_matrix_by_its_place_in_the_whole(device):
    x = tensor(spd(3, 14), device).view(2, 7, 3, 3)
    expected = distance(x, x[0, 0], "riemann")
    with spd_ops.memory_budget(3000):
        torch.testing.assert_close(distance(x, x[0, 0], "riemann"), expected)
        x[1, 5] *= -1
        with pytest.raises(MatrixError, match=r"matrix \(1, 5\) is not positive"):
            distance(x[0, 0], x, "riemann")


@every_metric
def test_vmap_matches_a_loop(metric, device):
    x = tensor(spd(3, 8), device).view(2, 4, 3, 3)
    weights = tensor([[1, 2, 3, 4], [1, 0, 1, 5]], device)

    def loss(x, weights):
        centre = mean(x, metric, weights)
        return distance(x, centre, metric).sum() + pairwise_distance(x, metric=metric).sum()

    for function in (loss, torch.func.grad(loss)):
        looped = torch.stack([function(*pair) for pair in zip(x, weights, strict=True)])
        torch.testing.assert_close(torch.func.vmap(function)(x, weights), looped)


@known_to(peer_mean, "mean")
def test_means_agree_with_pyriemann(metric, backend, dtype, device):
    if metric == "thompson":
        pytest.skip("pyRiemann stops far from the limit, and takes no weights")
    x, weights = tensor(spd(6, 9), device, dtype), np.arange(9.0)
    options = {"tol": 1e-12, "maxiter": 2000} if metric in ("riemann", "logdet", "wasserstein") else {}
    expected = getattr(peer_mean, f"mean_{metric}")(array(x), sample_weight=weights, **options)
    result = mean(x, metric, weights)
    assert (result.dtype, result.device) == (dtype, x.device)
    assert torch.equal(result, result.mT)
    assert relative(result, expected) < (2e-8 if dtype == torch.float64 else 2e-5)


@pytest.mark.parametrize(("average", "metric"), [(mean, m) for m in ALL] + [(median, m) for m in WITH_MEDIAN])
class TestAverages:
    def test_batches_and_groups_match_a_loop(self, average, metric, device):
        x, groups = tensor(spd(3, 16), device).view(2, 8, 3, 3), np.array([1, 0, 1, 1, 0, 2, 0, 1])
        weights = tensor(np.random.default_rng(0).uniform(0.8, 1.2, (2, 8)), device)
        result = average(x, metric, weights, dim=1, groups=groups)
        for row in range(2):
            for group in range(3):
                chosen = np.flatnonzero(groups == group).tolist()
                assert (
                    relative(result[row, group], average(x[row, chosen], metric, weights[row, chosen])) < 1e-6
                )
        assert relative(average(x.transpose(0, 1), metric)[1], average(x, metric, dim=-3)[1]) < 1e-6

    def test_degenerate_sets(self, average, metric, backend, dtype, device):
        x = tensor(spd(3, 3), device, dtype)
        for result in (average(x[:1], metric), average(x[[0, 0, 0]], metric), average(x, metric, [2, 0, 0])):
            assert relative(result, x[0]) < 1e-5
        assert average(x.expand(0, 3, 3, 3), metric, dim=1).shape == (0, 3, 3)
        assert 1 < average(tensor([[[1]], [[2]], [[5]]], device, dtype), metric) < 5

    def test_units_drop_out(self, average, metric, device):
        x = tensor(spd(4, 6), device)
        if metric == "logchol":
            pytest.skip("the log-Cholesky metric depends on the units")
        for scale in (1e-12, 1e12):
            assert relative(average(scale * x, metric) / scale, average(x, metric)) < 1e-6

    def test_derivatives(self, average, metric, device):
        x = tensor(np.r_[np.eye(2)[None], spd(2, 4, 20) * 3], device)
        weights = tensor([1.0, 0.9, 1.1, 1.2, 1.0], device)
        derivatives_hold(lambda x, w: average(sym(x), metric, w, tol=1e-12), x, weights)

    def test_it_minimises_the_loss(self, average, metric, backend, device):
        x = tensor(spd(17, 7, 1e4), device)
        centre = average(x, metric).requires_grad_()
        if not ALL[metric].is_smooth:  # then the mean is where the log maps balance
            assert spd_ops.norm(spd_ops.log_map(x, centre, metric).mean(0), centre, metric) < 1e-6
            return
        unit = distance(centre, x, metric).mean().square().item() if metric == "harmonic" else 1
        distance(
            x, centre, metric, squared=average is mean and not ALL[metric].is_divergence
        ).mean().backward()
        assert (centre @ centre.grad).norm() < 1e-6 * (unit if average is mean else unit**0.5)


@with_geodesics
def test_the_maps_invert_each_other(metric, backend, dtype, device):
    x, a = (tensor(spd(4, 1, 10, seed)[0], device, dtype) for seed in range(2))
    for result in (
        spd_ops.exp_map(spd_ops.log_map(x, a, metric), a, metric),
        spd_ops.from_tangent(spd_ops.to_tangent(x, a, metric), a, metric),
        spd_ops.from_tangent(spd_ops.to_tangent(x, metric=metric), metric=metric),
    ):
        assert result.dtype == dtype
        assert torch.equal(result, result.mT)
        assert relative(result, x) < 300 * EPS[dtype]


@known_to(peer_geodesic, "geodesic")
def test_geodesics_agree_with_pyriemann(metric, backend, dtype, device):
    a, b = (tensor(spd(4, 3, 10, seed), device, dtype) for seed in range(2))
    expected = peer_geodesic.geodesic(array(a), array(b), 0.3, metric=metric)
    result = spd_ops.geodesic(a, b, 0.3, metric)
    assert result.dtype == dtype
    assert torch.equal(result, result.mT)
    assert relative(result, expected) < 300 * EPS[dtype]


@known_to(peer_maps, "log_map")
def test_maps_agree_with_pyriemann(metric, backend, dtype, device):
    x, a, b = (tensor(spd(4, 1, 10, seed)[0], device, dtype) for seed in range(3))
    v = tensor(0.05 * symmetric(4)[0], device, dtype)
    whole = {"C12": True} if metric == "riemann" else {}
    cases = [
        (spd_ops.log_map(x, a, metric), peer_maps.log_map(array(x), array(a), metric=metric, **whole)),
    ]
    if ALL[metric].defines("transport"):
        cases.append(
            (spd_ops.transport(v, a, b, metric), peer_maps.transport(array(v), array(a), array(b), metric))
        )
    for result, expected in cases:
        assert result.dtype == dtype
        assert torch.equal(result, result.mT)
        assert relative(result, expected) < 300 * EPS[dtype]
    coordinates = spd_ops.to_tangent(x, a, metric)
    if metric in ("euclid", "riemann", "wasserstein"):
        assert (
            relative(coordinates, peer_maps.tangent_space(array(x), array(a), metric=metric))
            < 300 * EPS[dtype]
        )
    if metric != "wasserstein":
        assert relative(coordinates.norm(), distance(x, a, metric)) < 300 * EPS[dtype]


@with_geodesics
def test_the_log_map_is_the_geodesic_s_velocity(metric, device):
    a, b, t = tensor(spd(3, 1), device), tensor(spd(3, 4, seed=1), device), tensor(0.0, device)
    _, velocity = torch.func.jvp(lambda t: spd_ops.geodesic(a, b, t, metric), (t,), (torch.ones_like(t),))
    torch.testing.assert_close(spd_ops.log_map(b, a, metric), velocity)
    times = tensor([[0.25], [0.5]], device)
    torch.testing.assert_close(
        distance(a, spd_ops.geodesic(a, b, times, metric), metric), times * distance(a, b, metric)
    )


@with_geodesics
def test_lengths_and_angles(metric, backend, dtype, device):
    x, a, b = (tensor(spd(4, 3, 10, seed), device, dtype) for seed in range(3))
    u, v = spd_ops.log_map(x, a, metric), tensor(symmetric(4)[0], device, dtype)
    length = spd_ops.norm(u, a, metric)
    assert length.dtype == dtype
    assert relative(length, distance(x, a, metric)) < 300 * EPS[dtype]
    zero = torch.zeros_like(a, requires_grad=True)
    assert torch.autograd.grad(spd_ops.norm(zero, a, metric).sum(), zero)[0].abs().max() == 0
    if ALL[metric].defines("inner"):
        polarised = (spd_ops.norm(u + v, a, metric) ** 2 - spd_ops.norm(u - v, a, metric) ** 2) / 4
        assert relative(spd_ops.inner(u, v, a, metric), polarised) < 3000 * EPS[dtype]
    if ALL[metric].defines("transport"):
        assert (
            relative(spd_ops.norm(spd_ops.transport(u, a, b, metric), b, metric), length) < 300 * EPS[dtype]
        )


@every_metric
@pytest.mark.parametrize("count", [3, 33])
def test_batches_of_tables_match_a_loop(metric, count, device):
    a, b = tensor(spd(2, 2 * count), device).view(2, 1, count, 2, 2), tensor(spd(2, 3 * 32, seed=1), device)
    b = b.view(3, 32, 2, 2)
    table, own = pairwise_distance(a, b, metric), pairwise_distance(a, metric=metric, squared=True)
    assert table.shape == (2, 3, count, 32)
    torch.testing.assert_close(table[1, 2], pairwise_distance(a[1, 0], b[2], metric))
    torch.testing.assert_close(own[1, 0], pairwise_distance(a[1, 0], metric=metric, squared=True))
    assert torch.equal(own, own.mT) == ALL[metric].is_symmetric
    assert pairwise_distance(a[:0], b, metric).shape == (0, 3, count, 32)


@with_geodesics
def test_map_derivatives_at_ties(metric, device):
    a, b = tensor(np.eye(2), device), tensor([2 * np.eye(2), spd(2)[0]], device)
    if not ALL[metric].is_smooth:
        a, b = tensor(spd(3, 1, 3)[0], device), tensor(spd(3, 2, 3, seed=1), device)

    def chain(a, b):
        a, b = sym(a), sym(b)
        v = spd_ops.log_map(b, a, metric)
        v = spd_ops.transport(v, a, b, metric) if ALL[metric].defines("transport") else v
        moved = spd_ops.exp_map(v / 50, spd_ops.geodesic(a, b, 0.4, metric), metric)
        return spd_ops.from_tangent(spd_ops.to_tangent(moved, b, metric) / 9, a, metric)

    derivatives_hold(chain, a, b)


@every_metric
def test_bad_matrices_are_named(metric, backend, dtype, device):
    good = tensor(spd(3, 4), device, dtype)
    singular = spd_ops.covariance(tensor(np.random.default_rng(0).normal(size=(20, 3, 3)), device, dtype))
    skew, infinite = good[0] + good[0].triu(), good[0] / 0
    cases = [] if metric in TAKE_SINGULAR else [(m, "positive definite") for m in singular]
    cases += [] if metric == "euclid" else [(-good[0], "positive")]
    for bad, cause in [*cases, (skew, "symmetric"), (infinite, "finite")]:
        x = torch.cat([good[:2], bad[None], good[3:]])
        for call in (lambda x: distance(good, x, metric), lambda x: pairwise_distance(good, x, metric)):
            with pytest.raises(MatrixError, match=f"matrix 2 is not {cause}"):
                call(x)
        with pytest.raises(MatrixError, match=f"matrix 2 is not {cause}"):
            mean(x, metric)
    assert not distance(good, x, metric, check=False)[2].isfinite()
    assert not mean(x, metric, check=False).isfinite().all()
    x = tensor(spd(16, 4), device, dtype)
    expected = pairwise_distance(x[1:], metric=metric)
    x[0] = torch.nan
    assert relative(pairwise_distance(x, metric=metric, check=False)[1:, 1:], expected) < 1e-4


@pytest.mark.parametrize("metric", ["logeuclid", "logchol", "riemann"])
def test_a_step_that_overflows_is_refused(metric, device):
    eye = torch.eye(2, device=device)
    for call in (
        lambda: spd_ops.exp_map(300 * eye, eye, metric),
        lambda: spd_ops.from_tangent(tensor([300, 0, 1], device, torch.float32), metric=metric),
        lambda: spd_ops.geodesic(eye, 3 * eye, 200.0, metric),
    ):
        with pytest.raises(MatrixError, match="overflows"):
            call()


@every_metric
def test_empty_sets_of_pairs(metric, backend, device):
    x = tensor(spd(3, 2), device)
    assert distance(x[:0], x[0], metric).shape == (0,)
    assert pairwise_distance(x[:0], x, metric).shape == (0, 2)
    assert pairwise_distance(x, x[:0], metric).shape == (2, 0)
    assert pairwise_distance(x[:0], metric=metric).shape == (0, 0)
    assert pairwise_distance(x[:1], metric=metric).tolist() == [[0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: distance(x, x, "rieman"), "unknown metric.*riemann"),
        (lambda x: distance(x, x[:2]), "do not broadcast"),
        (lambda x: distance(x, torch.eye(1)), "do not broadcast"),
        (lambda x: spd_ops.transport(x[0], x[:2], x), "do not broadcast"),
        (lambda x: pairwise_distance(x, "riemann"), "metric="),
        (lambda x: mean(list(x)), "torch.stack"),
        (lambda x: mean(x, groups=["a", "b", "a"]), "integers"),
        (lambda x: pairwise_distance(x[0]), r"\(N, n, n\)"),
        (lambda x: spd_ops.geodesic(x, x, 0.5, "logdet"), "no geodesics"),
        (lambda x: spd_ops.transport(x, x, x, "wasserstein"), "no parallel transport"),
        (lambda x: median(x, "logdet"), "no median"),
        (lambda x: mean(x, dim=-1), "no batch dimension"),
        (lambda x: mean(x[:0]), "no matrices"),
        (lambda x: mean(x, weights=[1, 1]), "shape"),
        (lambda x: mean(x, weights=[1, -1, 1]), "not negative.*index 1"),
        (lambda x: mean(x, weights=[0, 0, 0]), "weights are zero"),
        (lambda x: mean(x, groups=[0, 2, 2]), "group is empty.*index 1"),
        (lambda x: mean(x, groups=[0, -1, 1]), "count up from 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(OptionError, match=message):
        call(tensor(spd(2, 3)))
