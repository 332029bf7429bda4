"""Whole networks, on the data and in the loops that people really have."""

import copy

import numpy as np
import pytest
import torch
from sklearn.covariance import shrunk_covariance
from torch.nn import Sequential

import spdtorch
from spdtorch.linalg import pack
from spdtorch.nn import BatchNorm, BiMap, Covariance, LogEig, ReEig, Shrinkage, SPDNet, TraceNorm

LABELS, DOMAIN = torch.arange(24) % 2, torch.arange(24) // 8


def eeg(fault="", scale=30.0):
    """Synthetic float32 signals ``(24, frames, 12)``, whose first channels are louder in class 1."""
    signals = scale * torch.randn(24, 8 if fault == "short" else 100, 12, device="cpu")
    signals[LABELS == 1, :, :3] *= 4
    if fault == "referenced":
        signals -= signals.mean(-1, keepdim=True)
    if fault == "dead channel":
        signals[..., 5] = 0
    if fault == "flat trial":
        signals[5] = 0
    return signals


def accuracy_after(net, forward, steps=20):
    optimiser = torch.optim.Adam(net.parameters(), lr=0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(forward().float(), LABELS).backward()
        assert all(p.grad.isfinite().all() for p in net.parameters())
        optimiser.step()
    net.eval()
    return (forward().argmax(1) == LABELS).float().mean()


def test_the_covariance_layers_follow_their_formulas(device):
    signals = eeg().double().to(device)
    x = Covariance()(signals)
    np.testing.assert_allclose(x[0].cpu(), np.cov(signals[0].cpu().numpy().T))
    torch.testing.assert_close(Covariance(channels_first=True)(signals.mT), x)
    torch.testing.assert_close(Covariance()(signals, [50] * 24), Covariance()(signals[:, :50]))
    for shrink in (Shrinkage(0.3), Shrinkage(0.3, True, device, x.dtype)):
        np.testing.assert_allclose(shrink(x).numpy(force=True), shrunk_covariance(x.cpu().numpy(), 0.3))
    expected = 12 * x[0].cpu().numpy() / np.trace(x[0].cpu()) + 0.1 * np.eye(12)
    np.testing.assert_allclose(TraceNorm(0.1)(1e-26 * x)[0].cpu(), expected)
    assert not TraceNorm()(0 * x).any()


@pytest.mark.parametrize("batch_norm", [False, True])
def test_the_network_is_its_layers(batch_norm, device):
    net = SPDNet([12, 8, 3], 2, batch_norm, floor=0.7, device=device, dtype=torch.float64)
    x = TraceNorm()(spdtorch.covariance(eeg().double().to(device)))
    blocks = [Sequential(bimap, *net.norms[i : i + 1], ReEig(0.7)) for i, bimap in enumerate(net.maps)]
    layers = Sequential(*blocks, LogEig(packed=True), net.classifier)
    results = [
        (y := run(x), torch.autograd.grad(y.square().sum(), [*net.parameters()])) for run in (net, layers)
    ]
    torch.testing.assert_close(*results)


def test_units_only_shift_the_logarithm():
    net, x = SPDNet([12, 8], 2, floor=0.5), spdtorch.covariance(eeg())
    shift = np.log(1e-12) * pack(torch.eye(8))
    torch.testing.assert_close(net.features(1e-12 * x), net.features(x) + shift, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"batch_norm": True}, {"domains": 4}], ids=str)
@pytest.mark.parametrize("scale", [30.0, 30e-6], ids=["microvolts", "volts"])
@pytest.mark.parametrize("fault", ["short", "referenced", "dead channel", "flat trial"])
def test_it_learns_from_singular_float32_covariances(fault, scale, options):
    net, x = SPDNet([12, 12], 2, **options), spdtorch.covariance(eeg(fault, scale))
    assert accuracy_after(net, lambda: net(x, DOMAIN if "domains" in options else None), 30) > 0.9


@pytest.mark.parametrize("metric", ["riemann", "logeuclid", "logchol", "wasserstein"])
@pytest.mark.parametrize("fault", ["short", "referenced", "dead channel", "flat trial"])
def test_batch_norm_is_finite_on_singular_matrices(fault, metric):
    norm, x = BatchNorm(12, metric=metric), spdtorch.covariance(eeg(fault)).requires_grad_()
    for training in (True, True, False):
        y = LogEig()(ReEig()(norm.train(training)(x)))
        assert torch.autograd.grad(y.square().sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("fault", ["short", "referenced"])
def test_default_reeig_then_logeig_is_finite_on_singular_microvolts(fault):
    x = spdtorch.covariance(eeg(fault)).requires_grad_()
    y = Sequential(ReEig(), LogEig())(x)
    assert y.isfinite().all() and torch.autograd.grad(y.square().sum(), x)[0].isfinite().all()


def test_it_learns_under_autocast_after_a_layer_that_narrows():
    front = Sequential(torch.nn.Linear(12, 10), Covariance(), Shrinkage(0.01, learnable=True), TraceNorm())
    net, signals = Sequential(front, SPDNet([10, 6], 2, batch_norm=True)), eeg("short")
    assert accuracy_after(net, torch.autocast("cpu", torch.bfloat16)(lambda: net(signals))) > 0.9


def test_autocast_costs_the_matrices_no_precision():
    net, x = SPDNet([12, 6], 2, batch_norm=True), spdtorch.covariance(eeg())
    with torch.autocast("cpu", torch.bfloat16):
        features, narrow = net.features(x), BatchNorm(12)(spdtorch.covariance(eeg("short")).bfloat16())
        assert SPDNet([12, 12], 2, True)(spdtorch.covariance(eeg("referenced")).bfloat16()).isfinite().all()
    torch.testing.assert_close(features, net.features(x))
    assert narrow.dtype == torch.float32 and narrow.isfinite().all()


@pytest.mark.parametrize("options", [{}, {"batch_norm": True}, {"domains": 4}], ids=str)
def test_it_compiles_whole(options):
    torch.compiler.reset()
    net = torch.nn.ModuleList([Shrinkage(learnable=True), SPDNet([12, 6], 2, **options)])
    twin, signals, domain = copy.deepcopy(net), eeg(), DOMAIN if "domains" in options else None
    front = Sequential(Covariance(), TraceNorm())

    def loss(net, domain):
        return net[1](net[0](front(signals)), domain).square().mean()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for training in (True, True, False):
        domain = domain if training or domain is None else domain + 1  # one that training has not seen
        runs = [(run(one.train(training), domain), one) for run, one in ((compiled, net), (loss, twin))]
        results = [(y, torch.autograd.grad(y, [*one.parameters()]), one.state_dict()) for y, one in runs]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_adapting_removes_a_new_subjects_offset():
    net, x = SPDNet([12, 8, 6], 2, domains=2).eval(), spdtorch.covariance(eeg())
    net.adapt(x, 0)
    net.adapt(100 * x, 1)
    torch.testing.assert_close(net(100 * x, 1), net(x, 0), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPDNet([4], 2), "sizes"),
        (lambda: SPDNet([4, 0], 2), "whole number"),
        (lambda: SPDNet([4, 3], 2)(torch.eye(4), 0), "no domain"),
        (lambda: SPDNet([4, 3], 2).adapt(torch.eye(4)), "no statistics"),
        (lambda: SPDNet([4, 3], 2)(torch.eye(4) * torch.nan), "not finite"),
        (lambda: Shrinkage(1.5), "1 at most"),
        (lambda: Shrinkage(0, learnable=True), "above 0"),
        (lambda: TraceNorm(-1), "zero or more"),
        (lambda: Sequential(BiMap(4, 3), TraceNorm())(torch.ones(3, 4)), "square"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(spdtorch.SpdtorchError, match=message):
        call()


def test_a_network_needs_a_class():
    with pytest.raises(spdtorch.OptionError, match="classes must be a whole number"):
        SPDNet([4, 2], 0)
