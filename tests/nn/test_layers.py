"""The layers and the learnable metric, against NumPy and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call, grad, vmap

import spdtorch
from spdtorch.linalg.projection import project
from spdtorch.nn import BiMap, LearnedMetric, LogEig, ReEig, RiemannianAdam


def with_spectrum(*spectra, seed=0, device="cpu"):
    values = np.array(spectra, float)
    turns = np.linalg.qr(np.random.default_rng(seed).normal(size=(*values.shape, values.shape[1])))[0]
    x = turns * values[:, None] @ turns.mT
    return torch.tensor((x + x.mT) / 2, device=device)


def random_spd(count, size, seed=0, device="cpu"):
    return with_spectrum(*np.random.default_rng(seed).lognormal(size=(count, size)), seed=seed, device=device)


def trained(size, rank, seed=0, device="cpu"):
    metric = LearnedMetric(size, rank, device, torch.float64)
    projection = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, rank)))[0]
    weight = random_spd(1, rank, seed + 1, device)[0]
    metric.load_state_dict({"projection": torch.tensor(projection, device=device), "weight": weight})
    return metric


def test_the_layers_follow_their_formulas(device):
    x = random_spd(4, 6, device=device)
    layers = torch.nn.Sequential(BiMap(6, 3, device, x.dtype), ReEig(1.0), LogEig())
    weight = layers[0].weight.numpy(force=True)
    np.testing.assert_allclose(weight.T @ weight, np.eye(3), atol=1e-14)
    values, vectors = np.linalg.eigh(weight.T @ x.numpy(force=True) @ weight)
    assert values.min() < 1 < values.max()
    result = layers(x)
    expected = vectors * np.log(values.clip(1))[:, None] @ vectors.mT
    np.testing.assert_allclose(result.numpy(force=True), expected, atol=1e-12)
    assert result.equal(result.mT)


@pytest.mark.parametrize("out_size", [3, 7])
def test_each_band_has_its_own_bimap_which_may_widen(out_size, device):
    x, layer = random_spd(6, 5, device=device).view(3, 2, 5, 5), BiMap(5, out_size, device, bands=2).double()
    optimiser = RiemannianAdam(layer.parameters(), lr=0.1)
    layer(x)[..., 0, 0].sum().backward()
    optimiser.step()
    y = layer(x).detach()
    for band, weight in enumerate(layer.weight.detach()):
        torch.testing.assert_close(weight.mT @ weight, torch.eye(min(5, out_size), device=device).double())
        if out_size < 5:
            torch.testing.assert_close(y[:, band], weight.mT @ x[:, band] @ weight)
            continue
        torch.testing.assert_close(weight.mT @ y[:, band] @ weight, x[:, band])
        values = torch.linalg.eigvalsh(x[:, band])
        padded = torch.cat([values, values.mean(1, keepdim=True).expand(3, 2)], 1)
        torch.testing.assert_close(torch.linalg.eigvalsh(y[:, band]), padded.sort().values)


def test_the_penalty_maps_over_an_ensemble():
    class Penalised(LearnedMetric):
        forward = LearnedMetric.penalty

    weights, metric = random_spd(3, 160), Penalised(160, dtype=torch.float64)
    with torch.profiler.profile() as profile:
        penalties = vmap(lambda weight: functional_call(metric, {"weight": weight}, ()))(weights)
    values = np.linalg.eigvalsh(weights.numpy())
    np.testing.assert_allclose(penalties, (values - np.log(values) - 1).sum(1))
    # Torch's batched LU is wrong at this size once the number of threads has been set.
    assert not any("_lu" in event.name for event in profile.events())


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_batch_goes_through_and_keeps_its_dtype(batch, dtype, device):
    x = random_spd(1, 4, device=device)[0].to(dtype).expand(*batch, 4, 4)
    for layers in ([ReEig(), LogEig(packed=True)], [LearnedMetric(3, 2, device)]):
        result = torch.nn.Sequential(BiMap(4, 3, device), *layers)(x)
        assert (result.shape, result.dtype) == ((*batch, 6), dtype)


@pytest.mark.parametrize("spectrum", [[2, 2, 2, 2], [0, 0, 0, 3], [-1, 0.1, 3, 3], [0.1, 0.1, 0.1, 0.1]])
def test_derivatives_are_right_at_repeated_and_clamped_eigenvalues(spectrum):
    layers = torch.nn.Sequential(BiMap(4, 4, dtype=torch.float64), ReEig(0.5), LogEig(packed=True))

    def run(x, weight):
        return functional_call(layers, {"0.weight": weight}, (x + x.mT) / 2)

    inputs = with_spectrum(spectrum).requires_grad_(), layers[0].weight.detach().requires_grad_()
    assert gradcheck(run, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("shape", [(50, 20), (9, 50, 20)])
def test_a_large_projection_has_the_derivatives_of_its_formula(shape):
    x, weight = (
        random_spd(9, 50).requires_grad_(),
        torch.randn(shape, dtype=torch.float64, requires_grad=True),
    )
    target = torch.randn(9, 20, 20, dtype=torch.float64)

    def derivatives(y):
        by_x, by_weight = torch.autograd.grad((y.square() * target).sum(), [x, weight], create_graph=True)
        by_x_again, by_weight_again = torch.autograd.grad(by_x.norm() + by_weight.norm(), [x, weight])
        return y, by_x, by_weight, by_x_again + by_x_again.mT, by_weight_again

    result = project(x, weight)
    torch.testing.assert_close(derivatives(result), derivatives(weight.mT @ (x + x.mT) @ weight / 2))


def test_float32_gradients_survive_a_mostly_clamped_spectrum(device):
    x = with_spectrum([0] * 36 + [1, 2, 2, 5], device=device)
    target, layers = random_spd(1, 40, 1, device), torch.nn.Sequential(ReEig(1e-2), LogEig())
    exact, single = (grad(lambda x: (layers(x) * target).sum())(x.to(t)) for t in (x.dtype, torch.float32))
    assert (single - exact).norm() < 1e-3 * exact.norm()


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 99))
def test_the_metric_is_its_formula_and_starts_log_euclidean(size, rank, seed):
    rank, x = min(rank, size), random_spd(3, size, seed)
    start = LearnedMetric(size, rank, dtype=x.dtype)
    start.align(spdtorch.logm(x))
    torch.testing.assert_close(start.pairwise_distance(x), spdtorch.pairwise_distance(x))

    metric = trained(size, rank, seed)
    u, w = metric.projection.numpy(force=True), metric.weight.numpy(force=True)
    m, logs = np.eye(size) - u @ u.T + u @ w @ u.T, np.array([logm(one) for one in x.numpy()])
    expected = np.linalg.norm(m @ (logs[:, None] - logs) @ m, axis=(2, 3))
    with torch.no_grad():
        np.testing.assert_allclose(metric.matrix(), m, atol=1e-12)
        np.testing.assert_allclose(metric.weigh(torch.tensor(logs)), m @ logs @ m, atol=1e-8)
        np.testing.assert_allclose(metric.distance(x[:, None], x), expected, atol=1e-9)
        np.testing.assert_allclose(metric.pairwise_distance(x, x[:2], True), expected[:, :2] ** 2, atol=1e-8)
        values = np.linalg.eigvalsh(w)
        np.testing.assert_allclose(metric.penalty(), (values - np.log(values) - 1).sum())


def test_the_metric_has_right_gradients_at_ties_and_none_between_equals(device):
    metric, x = trained(4, 2, device=device), with_spectrum([1, 1, 1, 1], [1, 2, 2, 2], device=device)
    x.requires_grad_()
    for loss in (metric.distance(x, x), metric.pairwise_distance(x).diagonal()):
        assert not any(g.any() for g in torch.autograd.grad(loss.sum(), [x, *metric.parameters()]))

    def run(x, projection, weight):
        return functional_call(metric, {"projection": projection, "weight": weight}, (x + x.mT) / 2)

    with torch.device(device):
        assert gradcheck(run, (x, *(p.detach().requires_grad_() for p in metric.parameters())))
    torch.testing.assert_close(vmap(metric)(x), metric(x))


def test_align_finds_the_directions_that_vary():
    direction = torch.tensor([0.6, 0.0, 0.8])
    logs = torch.arange(5.0)[:, None, None] * direction.outer(direction) + torch.diag(
        torch.tensor([0, 99, 0])
    )
    metric = LearnedMetric(3, 1)
    metric.align(logs)
    torch.testing.assert_close(metric.projection[:, 0].abs(), direction)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BiMap(3, 2, bands=4)(torch.eye(3)), r"\(..., 4, 3, 3\)"),
        (lambda: LearnedMetric(3, 4), "1 to 3"),
        (lambda: BiMap(3, 1.5), "whole"),
        (lambda: ReEig(0), "above zero"),
        (lambda: BiMap(3, 2)(torch.eye(4)), r"BiMap\(3, 2\) takes shape \(..., 3, 3\)"),
        (lambda: LearnedMetric(3).distance(torch.eye(1), torch.eye(1)), "takes shape"),
        (lambda: LearnedMetric(3).distance(torch.ones(2, 3, 3), torch.ones(4, 3, 3)), "broadcast"),
        (lambda: LearnedMetric(3).pairwise_distance(torch.eye(3)), r"\(N, n, n\)"),
        (lambda: LearnedMetric(3)(torch.ones(3, 3)), "not positive definite"),
        (lambda: LogEig()(-torch.eye(3)), "not positive definite"),
        (lambda: ReEig()(torch.full((2, 2), torch.nan)), "not finite"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(spdtorch.SpdtorchError, match=message):
        call()


def test_the_modules_compile_whole():
    torch.compiler.reset()
    layers, metric = torch.nn.Sequential(BiMap(4, 3), ReEig(0.5)), trained(3, 2).float()

    def loss(x):
        y = layers(x)
        distances = metric.pairwise_distance(y).sum() + metric.distance(y, y[0]).sum()
        return distances + LogEig(packed=True)(y).sum() + metric.penalty()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    x = random_spd(3, 4).float().requires_grad_()
    inputs = [x, *layers.parameters(), *metric.parameters()]
    results = [(y := run(x), torch.autograd.grad(y, inputs)) for run in (compiled, loss)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_bimap_takes_a_batch_of_output_gradients():
    layer, x = BiMap(5, 3, dtype=torch.float64), random_spd(4, 5).requires_grad_()
    y, inputs, directions = layer(x), (x, layer.weight), random_spd(8, 3).view(2, 4, 3, 3)
    together = torch.autograd.grad(y, inputs, directions, retain_graph=True, is_grads_batched=True)
    apart = [torch.autograd.grad(y, inputs, direction, retain_graph=True) for direction in directions]
    torch.testing.assert_close(together, tuple(map(torch.stack, zip(*apart, strict=True))))
