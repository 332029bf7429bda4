"""Rank-deficient covariances, such as ICA cleaning, an average reference and short or flat epochs give."""

import copy

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.geometry import METRICS, get_metric
from spdtorch.nn import BatchNorm, SPDNet

LABELS, DOMAIN = torch.arange(96) % 2, torch.arange(96) // 32
FAULTS = ["cleaned", "cleaned in float32", "tiny ridge", "short", "dead channel", "flat epoch"]


def covariances(fault):
    """Synthetic, in float64. The first channels are louder in class 1, and each domain loses its own directions."""
    signals = torch.randn(96, 6 if fault == "short" else 60, 8, dtype=torch.float64)
    signals[LABELS == 1, :, :3] *= 2.5
    if "cleaned" in fault or fault == "tiny ridge":
        lost = torch.linalg.qr(torch.randn(3, 8, 2, dtype=torch.float64)).Q[DOMAIN]
        signals = signals - signals @ lost @ lost.mT
    if fault == "dead channel":
        signals[..., 5] = 0
    if fault == "flat epoch":
        signals[7] = 0
    x = spdtorch.covariance(signals.float() if "float32" in fault else signals).double()
    return x + 1e-10 * torch.eye(8) if fault == "tiny ridge" else x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fault", FAULTS)
def test_training_and_eval_agree(fault, dtype):
    net, x = SPDNet([8, 8], 2, domains=3, dtype=dtype), covariances(fault).to(dtype)
    optimiser = torch.optim.Adam(net.parameters(), lr=0.02)
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(x, DOMAIN), LABELS).backward()
        optimiser.step()
    evaluated, trained = net.eval()(x, DOMAIN), net.train()(x, DOMAIN)
    assert (evaluated.argmax(1) == LABELS).float().mean() > 0.9
    assert (evaluated - trained).norm() < 0.4 * trained.norm()


def test_real_eeg_that_was_cleaned_of_two_components_keeps_its_score(real_data, dtype):
    with np.load(real_data / "ssvep.npz") as data:
        labels, subjects = (
            torch.tensor(np.unique(data[k], return_inverse=True)[1]) for k in ("label", "subject")
        )
        lost = torch.linalg.qr(torch.randn(12, 8, 2, dtype=torch.float64)).Q
        cleaners = torch.stack([torch.block_diag(*[one] * 3) for one in torch.eye(8) - lost @ lost.mT])
        x = spdtorch.congruence(torch.tensor(data["matrices"]), cleaners[subjects]).to(dtype)
    net, (train, test) = SPDNet([24, 24], 4, domains=12, dtype=dtype), torch.randperm(864).split(576)
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for batch in train.repeat(8).split(96):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(x[batch], subjects[batch]), labels[batch]).backward()
        optimiser.step()

    def accuracy():
        return (net.eval()(x[test], subjects[test]).argmax(1) == labels[test]).double().mean()

    evaluated = accuracy()
    net.adapt(x[train], subjects[train])
    assert evaluated > 0.6 and evaluated > accuracy() - 0.02


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float64, 1e-9)])
@pytest.mark.parametrize("options", [{}, {"batch_norm": True}, {"domains": 3}], ids=str)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_change_of_units_changes_no_gradient(fault, options, dtype, tolerance):
    net, x = SPDNet([8, 8, 5], 2, dtype=dtype, **options), covariances(fault)
    target, domain = torch.randn(96, 15, dtype=dtype), DOMAIN if "domains" in options else None

    def gradients(unit):
        own = copy.deepcopy(net)
        (own.features((unit * x).to(dtype), domain) * target).sum().backward()
        return torch.cat([p.grad.flatten() for p in own.parameters() if p.grad is not None])

    microvolts, volts = gradients(1), gradients(1e-12)
    assert (microvolts - volts).norm() < tolerance * microvolts.norm()


@pytest.mark.parametrize("metric", [name for name in METRICS if get_metric(name).defines("log_map")])
def test_a_flat_epoch_has_no_part_in_the_statistics(metric):
    x, norms = 1e-10 * covariances("flat epoch"), [BatchNorm(8, metric=metric).double() for _ in range(2)]
    others = torch.arange(96) != 7
    if metric == "euclid":  # where zero is a matrix like any other
        others[7] = True
    torch.testing.assert_close(norms[0](x)[others], norms[1](x[others]))
    torch.testing.assert_close(norms[0].state_dict(), norms[1].state_dict(), atol=0, rtol=1e-6)


@pytest.mark.parametrize("fault", ["", "cleaned"])
def test_each_channels_own_unit_only_turns_the_result(fault):
    x, units = covariances(fault), torch.tensor([1e-5] * 4 + [1e-14] * 4, dtype=torch.float64)
    plain, mixed = (BatchNorm(8).double()(y) for y in (x, x * units * units[:, None]))
    torch.testing.assert_close(torch.linalg.eigvalsh(mixed), torch.linalg.eigvalsh(plain))


def test_one_singular_matrix_gives_its_whole_domain_the_ridge_and_no_other():
    x, norm, plain = covariances(""), BatchNorm(8, 3).double(), BatchNorm(8, 3).double()
    norm(x, DOMAIN)
    x[0] = covariances("short")[0]
    norm(x, DOMAIN)
    plain(x + 0.1 * (DOMAIN == 0)[:, None, None] * x * torch.eye(8), DOMAIN)
    assert norm.singular.tolist() == [1, 0, 0]
    torch.testing.assert_close(norm.running_mean, plain.running_mean)
