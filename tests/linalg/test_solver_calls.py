"""What reaches cuSOLVER: no batch past its limit, and no serial solver for ordinary input."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.geometry import METRICS
from spdtorch.motion.descriptor.kinematics import pca_axes
from tests.matrices import relative, rotated, spd, tensor

SOLVERS = ("eigh", "eigvalsh", "svd", "svdvals", "qr", "eig", "pinv", "lstsq")


@pytest.fixture
def calls(monkeypatch, device):
    """The name and shape of each call of one of torch's solvers on the card."""
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    made = []

    def counted(name, solver):
        def call(x, *args, **kwargs):
            made.extend([(name, x.shape)] if x.is_cuda and x.numel() else [])
            return solver(x, *args, **kwargs)

        return call

    for name in SOLVERS:
        monkeypatch.setattr(torch.linalg, name, counted(name, getattr(torch.linalg, name)))
    return made


@pytest.mark.parametrize("method", ["auto", "eigh"])
def test_no_batch_is_past_the_solver_s_limit(method, calls, device):
    x = tensor(np.tile(rotated([[1, 0.5, 0]] * 8, 8), (5000, 1, 1)), device)  # singular, so examined again
    with spdtorch.memory_budget(2**40):
        root = spdtorch.sqrtm(x, method=method)
    assert relative(root @ root, x) < 1e-13
    assert max((shape[0] for _, shape in calls), default=0) <= 16_000


def test_nor_is_a_long_take_s_batch_of_torsos(calls, device):
    torso = tensor(np.random.default_rng(0).normal(size=(1, 17_000, 5, 3)), device)
    with spdtorch.memory_budget(2**40):
        axes = pca_axes(torso, torch.eye(3, dtype=torso.dtype, device=device).expand(1, 17_000, 3, 3))
    assert relative((axes.mT @ axes).mean(1)[0], np.eye(3)) < 1e-13
    assert max((shape[0] for _, shape in calls), default=0) <= 16_000


@pytest.mark.parametrize("metric", METRICS)
def test_ordinary_input_takes_only_the_batched_eigensolver(metric, calls, device):
    def count_calls(count):
        calls.clear()
        x, y = (tensor(spd(40, 4, 1e5, seed=seed), device).repeat(count, 1, 1) for seed in (0, 1))
        x.requires_grad_()
        spdtorch.distance(x, y, metric).sum().backward()
        if metric in ("riemann", "logeuclid", "wasserstein"):
            spdtorch.exp_map(spdtorch.log_map(x, y, metric), y, metric)
        assert {name for name, shape in calls if shape[:-2].numel() > 1} <= {"eigh", "eigvalsh"}
        return len(calls)

    assert count_calls(3) == count_calls(1)
