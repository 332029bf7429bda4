import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spdtorch
from spdtorch import ConvergenceError, OptionError, distance, mean, median, pairwise_distance
from spdtorch.geometry import euclidean_distances
from spdtorch.io import open_dataset
from spdtorch.motion.descriptor import Descriptor
from spdtorch.reference.spd import riemann_residual
from tests.matrices import array, precise, precise_function, relative, spd, sym, tensor

ITERATIVE = ["riemann", "logdet", "wasserstein"]
WITH_MEDIANS = ["euclid", "logeuclid", "logchol", "riemann", "wasserstein"]


def precise_distance(a, b, metric):
    a, b = precise(a), precise(b)
    if metric == "logeuclid":
        return mpmath.mnorm(precise_function(a, mpmath.log) - precise_function(b, mpmath.log), "f")
    root = precise_function(a, mpmath.sqrt if metric == "wasserstein" else lambda w: w**-0.5)
    w = list(mpmath.eigsy(root * b * root, eigvals_only=True))
    if metric == "wasserstein":
        return mpmath.sqrt(sum(a[i, i] + b[i, i] - 2 * mpmath.sqrt(value) for i, value in enumerate(w)))
    if metric == "thompson":
        return max(abs(mpmath.log(value)) for value in w)
    if metric == "kullback_sym":
        return sum((value + 1 / value) / 2 - 1 for value in w)
    term = (
        mpmath.log
        if metric == "riemann"
        else lambda w: mpmath.sqrt(mpmath.log((1 + w) / 2) - mpmath.log(w) / 2)
    )
    return mpmath.sqrt(sum(term(value) ** 2 for value in w))


@pytest.mark.parametrize("metric", ["logeuclid", *ITERATIVE, "kullback_sym", "thompson"])
@pytest.mark.parametrize(
    ("condition", "dtype", "tolerance"),
    [
        (1e4, torch.float64, 1e-9),
        (1e7, torch.float64, 1e-8),
        (1e11, torch.float64, 1e-4),
        (1e5, torch.float32, 1e-3),
    ],
)
def test_ill_conditioned_distances_agree_with_high_precision(
    metric, condition, dtype, tolerance, backend, device
):
    x = tensor(spd(5, 3, condition) * np.array([1, 1, 1e-12])[:, None, None], device, dtype)
    with mpmath.workdps(80):
        expected = [float(precise_distance(array(x[0]), array(other), metric)) for other in x[1:]]
    for result in (distance(x[0], x[1:], metric), distance(x[1:].requires_grad_(), x[0], metric)):
        np.testing.assert_allclose(array(result), expected, rtol=tolerance)


@given(st.integers(1, 6), st.integers(0, 99), st.sampled_from(["riemann", "logdet", "kullback_sym"]))
def test_affine_invariance(n, seed, metric):
    x = tensor(spd(n, 4, seed=seed))
    g = tensor(spd(n, 1, 5, seed + 1)[0] @ spd(n, 1, 5, seed + 2)[0])
    moved = sym(g @ x @ g.T)
    assert relative(pairwise_distance(moved, metric=metric), pairwise_distance(x, metric=metric)) < 1e-9
    assert relative(mean(moved, metric), g @ mean(x, metric) @ g.T) < 1e-6


@given(st.integers(1, 6), st.integers(0, 99), st.sampled_from(["riemann", "logeuclid", "logchol"]))
def test_a_mean_s_determinant_is_the_geometric_mean(n, seed, metric):
    x = tensor(spd(n, 5, 1e3, seed))
    assert float(mean(x, metric).logdet()) == pytest.approx(float(x.logdet().mean()), abs=1e-7)


@pytest.mark.parametrize("metric", ITERATIVE)
@pytest.mark.parametrize(("n", "count", "condition"), [(3, 2, 1e6), (3, 9, 1e8), (12, 3, 1e6), (30, 20, 1e8)])
def test_means_converge_on_widely_spread_sets(metric, n, count, condition, backend):
    x = spd(n, count, condition) * np.geomspace(1e-3, 1e3, count)[:, None, None]
    centre = mean(tensor(x), metric).requires_grad_()
    distance(centre, tensor(x), metric, squared=True).mean().backward()
    assert (centre @ centre.grad).trace().abs() < 1e-6 * (centre.trace() if metric == "wasserstein" else 1)
    assert metric != "riemann" or riemann_residual(array(centre), x) < 1e-7


@pytest.mark.parametrize("metric", WITH_MEDIANS)
def test_medians_converge_on_many_small_sets(metric):
    """In low dimensions a median often sits on an item, or just beside one."""
    for n, count in ((1, 5), (1, 4), (2, 3), (2, 2), (2, 6)):
        x = tensor(spd(n, 60 * count, 30)).view(count, 60, n, n)
        loss = distance(median(x, metric), x, metric).sum(0)
        rivals = torch.cat([x, mean(x, metric)[None]])
        if metric == "wasserstein":  # positive curvature allows a far local minimum
            rivals = spdtorch.geodesic(median(x, metric), rivals, 0.01, metric)
        assert (loss <= distance(rivals[:, None], x, metric).sum(1).amin(0) * (1 + 1e-9)).all()


@pytest.mark.parametrize("metric", WITH_MEDIANS)
def test_a_majority_is_the_median_and_carries_its_gradient(metric, device):
    x = tensor(spd(3, 4), device).requires_grad_()
    result = median(x, metric, [1, 1, 5, 1])
    assert relative(result, x[2]) < 1e-12
    expected = np.zeros((4, 3, 3))
    expected[2] = 1
    np.testing.assert_allclose(array(torch.autograd.grad(result.sum(), x)[0]), expected, atol=1e-10)


def test_failure_to_converge_is_reported(dtype):
    x = tensor(spd(6, 5, 1e4), dtype=dtype)
    with pytest.raises(ConvergenceError, match=r"residual is .* above tol"):
        mean(x, "riemann", max_iter=2)
    with pytest.raises(ConvergenceError):
        mean(x, "riemann", tol=1e-30)


@pytest.mark.parametrize("mode", [torch.func.jacfwd, torch.func.jacrev])
def test_a_third_derivative_of_an_iterative_mean_raises(mode):
    def function(t):
        return mean(torch.stack([t, torch.ones_like(t)])[:, None, None], "riemann").sum()

    t = tensor(4.0)
    assert float(mode(mode(function))(t)) == pytest.approx(-0.25 * 4**-1.5)
    with pytest.raises(OptionError, match="up to order 2"):
        mode(mode(mode(function)))(t)


def test_tight_clusters_far_apart(backend, dtype):
    rng = np.random.default_rng(0)
    u = tensor(
        1e3 * rng.normal(size=(3, 6))[np.arange(500) % 3] + 1e-2 * rng.normal(size=(500, 6)), dtype=dtype
    )
    expected = np.linalg.norm(array(u)[:, None] - array(u), axis=-1)
    tolerance = 1e-9 if dtype == torch.float64 else 2e-5
    np.testing.assert_allclose(array(euclidean_distances(u)), expected, rtol=tolerance)
    np.testing.assert_allclose(array(euclidean_distances(u[:450], u)), expected[:450], rtol=tolerance)


@pytest.mark.parametrize("metric", ["logeuclid", "riemann", "logdet"])
def test_a_gradient_over_pairs_keeps_no_matrix_for_each_pair(metric):
    x, saved = tensor(spd(8, 40)).requires_grad_(), {}

    def keep(t):
        saved[t.untyped_storage().data_ptr()] = t.untyped_storage().nbytes()
        return t

    with spdtorch.memory_budget(2**21), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
        pairwise_distance(x, 2 * x, metric)
    assert sum(saved.values()) < 40 * 40 * x[0].nbytes / 2


@pytest.mark.parametrize("options", [{}, {"scale": False, "step": None, "floor": 0, "ridge": 1e-6}])
def test_means_converge_on_real_descriptors(options, real_data):
    clips = open_dataset(real_data / "msr_action3d.npz")
    x = tensor(Descriptor(**options).fit_transform(clips.subset(range(0, len(clips), 50))))
    assert riemann_residual(array(mean(x, "riemann")), array(x)) < 2e-8
    for metric in ITERATIVE:
        centre = mean(x, metric)
        losses = distance(
            torch.stack([centre, 1.01 * centre, 0.99 * centre, mean(x)])[:, None], x, metric, True
        )
        assert losses.sum(1).argmin() == 0


@pytest.mark.parametrize("metric", ["riemann", "wasserstein", "logdet", "harmonic"])
def test_grouped_means_of_large_matrices_after_the_threads_were_set(metric):
    """Torch's batched LU fails for these, though it takes them one at a time."""
    torch.set_num_threads(torch.get_num_threads())
    x = tensor(spd(200, 4, 10))
    grouped = spdtorch.mean(x, metric, groups=[0, 0, 1, 1])
    midpoint = spdtorch.geodesic(x[2], x[3], 0.5, "riemann" if metric == "logdet" else metric)
    assert relative(grouped[1], midpoint) < 1e-6
