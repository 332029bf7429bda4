"""Batch normalisation, against SPD Learn, pyRiemann and its own promises."""

import copy

import numpy as np
import pytest
import torch
from pyriemann.geometry.distance import distance
from pyriemann.geometry.geodesic import geodesic_riemann
from pyriemann.geometry.mean import mean_logchol, mean_logeuclid, mean_riemann
from spd_learn.modules import SPDBatchNormMean, SPDBatchNormMeanVar
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call

import spdtorch
from spdtorch.geometry import METRICS, get_metric
from spdtorch.nn import BatchNorm

WITH_MAPS = [name for name in METRICS if get_metric(name).defines("log_map")]


def subject(count, size=4, seed=0, frames=30, device="cpu"):
    """Covariances of one random mixture of sources."""
    random = np.random.default_rng(seed)
    signals = random.normal(size=(count, frames, size)) @ (
        random.normal(size=(size, size)) + 3 * np.eye(size)
    )
    return spdtorch.covariance(torch.tensor(signals, device=device))


def layer(size=4, device="cpu", **options):
    norm = BatchNorm(size, device="cpu", dtype=torch.float64, **options)
    torch.nn.init.normal_(norm.log_bias, std=0.2, generator=torch.Generator().manual_seed(0))
    torch.nn.init.constant_(norm.log_scale, -0.5)
    return norm.to(device)


def test_it_equals_spd_learns(device):
    ours, theirs, x = layer(device=device), SPDBatchNormMeanVar(4, dtype=torch.float64), subject(9)
    theirs.bias, theirs.weight = ours.bias.detach().cpu()[None], ours.scale.detach().cpu()
    torch.testing.assert_close(ours(x.to(device)).cpu(), theirs(x))


@pytest.mark.parametrize(
    ("metric", "mean"), [("riemann", mean_riemann), ("logeuclid", mean_logeuclid), ("logchol", mean_logchol)]
)
def test_the_result_has_the_bias_as_mean_and_the_scale_as_deviation(metric, mean):
    norm = layer(metric=metric, steps=12, eps=1e-12)
    y, bias = norm(subject(12)).numpy(force=True), norm.bias.numpy(force=True)
    np.testing.assert_allclose(mean(y), bias, atol=1e-7)
    assert np.mean([distance(one, bias, metric) ** 2 for one in y]) == pytest.approx(np.exp(-0.5) ** 2)


def test_without_dispersion_it_equals_spd_learns_of_the_mean(device):
    ours, theirs = (
        layer(device=device, dispersion=False),
        SPDBatchNormMean(4, device="cpu", dtype=torch.float64),
    )
    theirs.bias, x = ours.bias.detach().cpu()[None], subject(9)
    torch.testing.assert_close(ours(x.to(device)).cpu(), theirs(x))
    assert not ours.log_scale.requires_grad


@pytest.mark.parametrize("metric", WITH_MAPS)
def test_without_dispersion_only_the_mean_moves(metric):
    norm, x = layer(metric=metric, dispersion=False), 0.1 * subject(9, frames=3000)
    y = norm(x)
    before = spdtorch.to_tangent(x, norm.running_mean[0], metric)
    torch.testing.assert_close(
        spdtorch.to_tangent(y, norm.bias, metric, check=False), before, atol=1e-6, rtol=0
    )
    torch.testing.assert_close(norm.eval()(x), y)


def test_running_statistics_start_as_an_average_and_then_follow_the_momentum():
    norm, mean, variance = layer(momentum=0.4, steps=12), np.eye(4), 1
    for seed, rate in enumerate([1, 0.5, 0.4, 0.4]):
        x = subject(6, seed=seed)
        norm(x)
        centre = mean_riemann(x.numpy())
        mean = geodesic_riemann(mean, centre, rate)
        variance += rate * (sum(distance(one, centre) ** 2 for one in x.numpy()) / 5 - variance)
    np.testing.assert_allclose(norm.running_mean[0], mean, atol=1e-5)
    np.testing.assert_allclose(norm.running_variance[0], variance)


@pytest.mark.parametrize("metric", WITH_MAPS)
def test_each_domain_is_normalised_as_if_alone_and_absent_ones_are_untouched(metric, device):
    parts = {0: subject(5, seed=0, device=device), 3: subject(4, seed=1, device=device)}
    order = torch.tensor([5, 0, 8, 3, 1, 7, 2, 6, 4], device=device)
    x, domain = torch.cat([*parts.values()])[order], torch.tensor([0] * 5 + [3] * 4, device=device)[order]
    together, alone = (
        layer(4, device, domains=4, metric=metric),
        [layer(4, device, metric=metric) for _ in parts],
    )
    for training in (True, False):
        expected = torch.cat([n.train(training)(part) for n, part in zip(alone, parts.values(), strict=True)])
        torch.testing.assert_close(together.train(training)(x, domain), expected[order])
    assert together.batches.tolist() == [1, 0, 0, 1]
    assert together.running_mean[1].cpu().equal(torch.eye(4, device="cpu").double())


@pytest.mark.parametrize("metric", WITH_MAPS)
def test_gradients_flow_through_the_statistics(metric):
    norm, domain = layer(3, domains=3, metric=metric), torch.tensor([0, 0, 0, 2, 2])

    def run(x, log_bias, log_scale):
        weights = {"log_bias": log_bias, "log_scale": log_scale}
        return functional_call(norm, weights, ((x + x.mT) / 2, domain))

    inputs = [t.detach().requires_grad_() for t in (subject(5, 3), 0 * norm.log_bias, norm.log_scale)]
    assert gradcheck(run, inputs, fast_mode=True)
    assert metric != "riemann" or gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("metric", ["riemann", "logeuclid", "euclid", "wasserstein"])
def test_the_units_do_not_matter(metric):
    x = subject(8).float()
    torch.testing.assert_close(layer(metric=metric)(1e-10 * x), layer(metric=metric)(x), atol=1e-4, rtol=0)


def test_in_eval_mode_a_result_depends_on_nothing_else_in_the_batch():
    norm, x, domain = layer(domains=3), subject(6), torch.tensor([0, 0, 1, 1, 2, 2])
    norm(x[:4], domain[:4])
    state = copy.deepcopy(norm.eval().state_dict())
    torch.testing.assert_close(norm(x, domain), torch.stack([norm(x[i], int(domain[i])) for i in range(6)]))
    torch.testing.assert_close(norm.state_dict(), state, rtol=0, atol=0)


def test_a_new_domain_borrows_the_others_statistics_until_it_is_adapted():
    norm, new = BatchNorm(4, domains=3, steps=8, dtype=torch.float64), 5e-9 * subject(20, seed=2)
    norm(1e-9 * torch.cat([subject(10), subject(10, seed=1)]), torch.arange(20) // 10)
    before = norm.eval().running_mean.clone()

    def offset():
        return distance(mean_riemann(norm(new, 2).numpy(force=True)), np.eye(4))

    assert 0.5 < offset() < 5  # from the identity's statistics it would be about 35
    norm.adapt(new, 2)
    assert offset() < 1e-6 and not norm.training and norm.running_mean[:2].equal(before[:2])


def test_batches_of_one_keep_their_information_and_learn_the_statistics():
    norm, x = BatchNorm(4, momentum=0.01, dtype=torch.float64), 1e-9 * subject(60).requires_grad_()
    y = torch.stack([norm(one) for one in x])
    assert torch.autograd.grad(y.sum(), x)[0].isfinite().all()
    centre = mean_riemann(x.numpy(force=True))
    assert distance(norm.running_mean[0].numpy(), centre) < 0.05
    assert 0.7 < spdtorch.logm(y[10:]).square().sum((1, 2)).mean() < 1.3


def test_one_matrix_says_nothing_of_the_variance():
    norm, x = BatchNorm(4), subject(5).float()
    norm(x[0])
    assert norm.running_variance == 1 and norm.eval()(x).isfinite().all()


@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_batch_goes_through_and_keeps_its_dtype(batch, dtype, device):
    norm, x = BatchNorm(4, device=device), subject(1, device=device)[0].to(dtype).expand(*batch, 4, 4)
    y = norm(x)
    assert (
        (y.shape, y.dtype) == (x.shape, dtype) and y.isfinite().all() and norm.running_mean.isfinite().all()
    )


def test_a_domain_may_cover_several_windows():
    x, domain = subject(12), torch.tensor([0, 1, 1, 0])
    expected = layer(domains=2)(x, domain.repeat_interleave(3))
    torch.testing.assert_close(layer(domains=2)(x.view(4, 3, 4, 4), domain).flatten(0, 1), expected)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("spoil", [lambda x: x * torch.nan, lambda x: -x], ids=["nan", "negative"])
def test_a_bad_batch_leaves_the_running_statistics_alone(spoil, check):
    norm, x = layer(check=check), subject(5)
    norm(x)
    state = copy.deepcopy(norm.state_dict())
    x[3] = spoil(x[3])
    if check:
        with pytest.raises(spdtorch.MatrixError, match="matrix 3"):
            norm(x)
        torch.testing.assert_close(norm.state_dict(), state, rtol=0, atol=0)
    else:
        norm(x)
        assert norm.running_mean.isfinite().all() and norm.running_variance.isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BatchNorm(3, metric="logdet"), "no tangent space"),
        (lambda: BatchNorm(3, domains=0), "domains must be"),
        (lambda: BatchNorm(3, momentum=2), "momentum"),
        (lambda: BatchNorm(3)(subject(2)), r"takes shape \(..., 3, 3\)"),
        (lambda: BatchNorm(2)(torch.tensor([1, -1e-4]).diag().expand(3, 2, 2)), "not positive definite"),
        (lambda: BatchNorm(4)(subject(2), [0, 1]), "takes no domain"),
        (lambda: BatchNorm(4, 2)(subject(2)), "takes a domain"),
        (lambda: BatchNorm(4, 2)(subject(2), [0, 2]), "0 to 1"),
        (lambda: BatchNorm(4, 2)(subject(2), [0, -1]), "0 to 1"),
        (lambda: BatchNorm(4, 2)(subject(2), [0, 1, 1]), "one for each matrix"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(spdtorch.SpdtorchError, match=message):
        call()
