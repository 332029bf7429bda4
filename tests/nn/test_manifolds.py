"""Weights stay on their manifolds, however a module is trained, copied, moved or stored."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from pyriemann.geometry import tangentspace
from torch.optim.swa_utils import AveragedModel, update_bn

import spdtorch
from spdtorch.nn import BiMap, LearnedMetric, ReEig, RiemannianAdam, SPDNet
from spdtorch.nn.manifolds import SPD, geoopt

# The sparse ones take only sparse gradients.
OPTIMISERS = {
    name: kind
    for name, kind in (vars(torch.optim) | vars(geoopt.optim)).items()
    if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)
    if name != "Optimizer" and "Sparse" not in name
}
RATES = {"Adadelta": 3.0, "Adagrad": 0.2, "Adafactor": 0.1, "ASGD": 0.2, "RAdam": 0.2, "SGD": 0.2}


def network(device="cpu"):
    return torch.nn.Sequential(BiMap(5, 4, device), ReEig(), LearnedMetric(4, 2, device))


def assert_on_manifolds(first, projection, weight):
    for u in (first, projection):
        torch.testing.assert_close(u.mT @ u, torch.eye(u.shape[1], device=u.device).to(u))
    torch.testing.assert_close(weight, weight.mT)
    assert torch.linalg.eigvalsh(weight).min() > 0


def train(net, steps=30, optimiser=None):
    """Return the first and last loss, having checked that the weights are still on their manifolds."""
    frames = torch.randn(8, 12, 5, generator=torch.Generator().manual_seed(0), device="cpu").to(net[0].weight)
    optimiser = optimiser or RiemannianAdam(net.parameters(), lr=0.1, stabilize=7)

    def closure():
        optimiser.zero_grad()
        loss = net(spdtorch.covariance(frames)).square().mean() + 0.001 * net[2].penalty()
        loss.backward()
        return loss.detach()

    first = closure()
    for _ in range(steps):
        optimiser.step(closure)
    assert_on_manifolds(net[0].weight, net[2].projection, net[2].weight)
    return first, closure()


def test_training_lowers_the_loss_on_the_device(device):
    first, last = train(network(device))
    assert last < first / 2


@pytest.mark.parametrize("name", OPTIMISERS)
def test_any_optimiser_lowers_the_loss_on_the_manifolds(name):
    net, rate = network(), {} if name == "RiemannianLineSearch" else {"lr": RATES.get(name, 0.05)}
    first, last = train(net, 3 if name == "LBFGS" else 20, OPTIMISERS[name](net.parameters(), **rate))
    assert last < 0.8 * first


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lbfgs_fits_a_learned_metric(search, dtype):
    x, target = spdtorch.covariance(torch.randn(12, 9, 4, dtype=dtype)), LearnedMetric(4, dtype=dtype)
    target.load_state_dict({"weight": torch.tensor([0.1, 0.3, 1, 2]).diag()}, strict=False)
    wanted, metric = target.pairwise_distance(x).detach(), LearnedMetric(4, dtype=dtype)
    optimiser = torch.optim.LBFGS(metric.parameters(), line_search_fn=search)

    def closure():
        optimiser.zero_grad()
        loss = (metric.pairwise_distance(x) - wanted).square().mean() + 1e-5 * metric.penalty()
        loss.backward()
        return loss

    for _ in range(5):
        optimiser.step(closure)
    assert_on_manifolds(metric.projection, metric.projection, metric.weight)
    torch.testing.assert_close(metric.matrix(), target.matrix(), atol=0.02, rtol=0)


def test_adam_finds_the_optimum_although_a_hook_zeroes_the_gradients(bare_device):
    x, bimap = spdtorch.covariance(torch.randn(9, 6, device="cpu")).to(bare_device), BiMap(6, 2, bare_device)
    optimiser = torch.optim.Adam(bimap.parameters(), lr=0.02)
    optimiser.register_step_post_hook(lambda *_: optimiser.zero_grad())
    for _ in range(300):
        (-bimap(x).trace()).backward()
        optimiser.step()
    best = torch.linalg.eigvalsh(x)[-2:].sum()
    torch.testing.assert_close((bimap.weight.mT @ x @ bimap.weight).trace(), best, rtol=1e-3, atol=0)


@pytest.mark.parametrize("by", ["reading", "saving", "calling", "proj_"])
def test_an_update_by_hand_is_projected(by):
    net = network()
    parameters = list(net.parameters())
    for p in parameters:
        p.data -= 2 * torch.rand_like(p)
    with torch.no_grad():
        found = {
            "reading": lambda: (net[0].weight, net[2].projection, net[2].weight),
            "saving": lambda: net.state_dict().values(),
            "calling": lambda: net(torch.eye(5)).isfinite().all() and parameters,
            "proj_": lambda: [p.proj_() for p in parameters],
        }[by]()
    assert_on_manifolds(*found)


def test_using_a_weight_leaves_it_and_earlier_graphs_alone():
    net, x = network(), torch.diag(torch.arange(1.0, 6))
    train(net, 3, torch.optim.SGD(net.parameters(), lr=0.2))
    state, penalty, y = copy.deepcopy(net.state_dict()), net[0].weight.square().sum(), net(x)
    assert net(x).equal(y)
    (penalty + y.sum()).backward()
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)


def test_an_averaged_model_is_on_the_manifolds():
    net = network()
    averaged = AveragedModel(net)
    for _ in range(4):
        train(net, 3)
        averaged.update_parameters(net)
    first, _, metric = averaged.module
    assert_on_manifolds(first.weight, metric.projection, metric.weight)


def test_update_bn_averages_the_statistics_anew():
    net, x = SPDNet([4, 3], 2, batch_norm=True), spdtorch.covariance(torch.randn(15, 6, 20, 4))
    fresh = copy.deepcopy(net)
    fresh.norms[0].momentum = 0
    net(100 * x[0])
    net = copy.deepcopy(net)
    update_bn(x, net)
    for batch in x:
        fresh(batch)
    torch.testing.assert_close(net.state_dict(), fresh.state_dict())
    assert net.norms[0].momentum == 0.1
    assert torch.nn.SyncBatchNorm.convert_sync_batchnorm(net)(x[0]).equal(fresh(x[0]))


def stored(value, weights_only):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


def loaded(net, other, assign):
    other.load_state_dict(stored(net.state_dict(), weights_only=True), assign=assign)
    return other


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda net: stored(net, weights_only=False),
    "double": lambda net: copy.deepcopy(net).double(),
    "state": lambda net: loaded(net, network(), assign=False),
    "assign": lambda net: loaded(net, network("meta"), assign=True),
    "to_empty": lambda net: loaded(net, network().to("meta").to_empty(device="cpu"), assign=False),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_answers_the_same_and_trains_on_the_manifolds(how):
    net, x = network(), torch.diag(torch.arange(1.0, 6))
    train(net, 3)
    expected = net(x)
    other = COPIES[how](net)
    torch.testing.assert_close(other(x), expected)
    assert all(isinstance(p, geoopt.ManifoldParameter) and p.requires_grad for p in other.parameters())
    train(other, 3)
    assert net(x).equal(expected) and not other(x).equal(expected)


def test_memory_that_was_never_written_is_not_decomposed(monkeypatch):
    state = network().state_dict()
    monkeypatch.setattr(SPD, "projx", lambda *_: pytest.fail("an eigensolver may fail on such memory"))
    network().to_empty(device="cpu")[2].reset_parameters()
    for assign in True, False:
        network().to_empty(device="cpu").load_state_dict(state, assign=assign)


def test_the_spd_manifold_is_the_affine_invariant_one():
    a, b, v = spdtorch.covariance(torch.randn(3, 9, 4, generator=torch.Generator().manual_seed(0)).double())
    torch.testing.assert_close(SPD().transp(a, b, v), tangentspace.transport(v, a, b, "riemann"))
    torch.testing.assert_close(SPD().expmap(a, tangentspace.log_map_riemann(b, a, C12=True)), b)
    torch.testing.assert_close(SPD().projx(a), a)


def test_importing_leaves_the_process_alone_and_the_models_do_not_wait_for_geoopt():
    script = """
import sys, torch, spdtorch.estimators.learned
assert "geoopt" not in sys.modules
from spdtorch.nn import LearnedMetric, RiemannianAdam
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
assert not _global_optimizer_pre_hooks and not _global_optimizer_post_hooks
metric = LearnedMetric(3, 2)
optimiser = RiemannianAdam(metric.parameters(), stabilize=1)
metric(2 * torch.eye(3)).sum().backward()
optimiser.step()
"""
    run = subprocess.run([sys.executable, "-W", "always", "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
