"""Weights stay on their manifolds, however a module is trained, copied, moved or stored."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from pyriemann.geometry import distance, tangentspace

import spdtorch
from spdtorch.nn import BiMap, LearnedMetric, ReEig, RiemannianAdam
from spdtorch.nn.manifolds import SPD, geoopt


def network(device="cpu"):
    return torch.nn.Sequential(BiMap(5, 4, device), ReEig(), LearnedMetric(4, 2, device))


def train(net, steps=30, optimiser=None):
    """Return the first and last loss, having checked that the weights are still on their manifolds."""
    like = net[0].weight
    frames = torch.randn(8, 12, 5, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
    optimiser, losses = optimiser or RiemannianAdam(net.parameters(), lr=0.1, stabilize=7), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(net(spdtorch.covariance(frames)).square().mean())
        losses[-1].backward()
        optimiser.step()
    for u in (net[0].weight, net[2].projection):
        torch.testing.assert_close(u.mT @ u, torch.eye(u.shape[1], device=u.device).to(u))
    assert net[2].weight.equal(net[2].weight.mT) and torch.linalg.eigvalsh(net[2].weight).min() > 0
    return losses[0], losses[-1]


def test_training_lowers_the_loss_on_the_device(device):
    first, last = train(network(device))
    assert last < first / 2


@pytest.mark.parametrize(("kind", "rate"), [("Adam", 0.02), ("AdamW", 0.02), ("SGD", 0.2), ("RMSprop", 0.02)])
def test_torchs_own_optimisers_keep_the_manifolds(kind, rate, bare_device):
    net = network(bare_device)
    first, last = train(net, 100, getattr(torch.optim, kind)(net.parameters(), lr=rate))
    assert last < first / 2


@pytest.mark.parametrize("style", ["plain", "closure", "keyword"])
def test_adam_finds_the_optimum_on_the_manifold(style):
    frames = torch.randn(9, 6, generator=torch.Generator().manual_seed(0))
    x, bimap = spdtorch.covariance(frames), BiMap(6, 2)
    optimiser = torch.optim.Adam(bimap.parameters(), lr=0.02)

    def closure():
        optimiser.zero_grad()
        (-bimap(x).trace()).backward()

    for _ in range(300):
        if style == "keyword":
            optimiser.step(closure=closure)
        else:
            optimiser.step(closure if style == "closure" else closure())
    torch.testing.assert_close(bimap(x).trace(), torch.linalg.eigvalsh(x)[-2:].sum(), rtol=1e-3, atol=0)


def test_other_parameters_take_their_usual_step():
    other = geoopt.ManifoldParameter(torch.eye(2), geoopt.Stiefel())
    other.grad = torch.ones(2, 2)
    torch.optim.SGD([other], lr=1).step()
    assert other.equal(torch.eye(2) - 1)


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


def test_the_spd_manifold_is_the_affine_invariant_one():
    a, b, v = spdtorch.covariance(torch.randn(3, 9, 4, generator=torch.Generator().manual_seed(0)).double())
    torch.testing.assert_close(SPD().transp(a, b, v), tangentspace.transport(v, a, b, "riemann"))
    torch.testing.assert_close(SPD().dist(a, b, keepdim=True), distance.distance_riemann(a, b).view(1, 1))
    torch.testing.assert_close(SPD().logmap(a, b), tangentspace.log_map_riemann(b, a, C12=True))
    torch.testing.assert_close(SPD().expmap(a, SPD().logmap(a, b)), b)
    assert SPD().check_point_on_manifold(SPD().random(2, 4, 4, dtype=torch.float64))
    torch.testing.assert_close(SPD().projx(a), a)


def test_no_warning_reaches_the_user_and_the_models_do_not_wait_for_geoopt():
    script = """
import sys, torch, spdtorch.estimators.learned
assert "geoopt" not in sys.modules
from spdtorch.nn import LearnedMetric, RiemannianAdam
metric = LearnedMetric(3, 2)
optimiser = RiemannianAdam(metric.parameters(), stabilize=1)
metric(2 * torch.eye(3)).sum().backward()
optimiser.step()
"""
    run = subprocess.run([sys.executable, "-W", "always", "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
