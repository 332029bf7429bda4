"""Tables under a flat metric with ``check=False``, which on a GPU read no value."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.geometry import euclidean_distances


@pytest.mark.parametrize("depth", [3, 253, 33411])
def test_near_pairs_keep_their_accuracy_at_any_scale(depth, dtype, device):
    random = np.random.default_rng(0)
    rows = random.normal(size=depth) + 3 + np.logspace(0, -16, 17)[:, None] * random.normal(size=(17, depth))
    u = torch.tensor(np.concatenate([rows, 1e-20 * rows, 1e12 * rows[:2]]), dtype=dtype, device=device)
    exact = u.cpu().double().numpy()
    expected = np.stack([np.linalg.norm(exact - row, axis=1) for row in exact])
    length = np.maximum.outer(*[np.linalg.norm(exact, axis=1)] * 2)
    near, floor, tolerance = (1e-7, 1e-11, 1e-9) if dtype == torch.float64 else (1e-4, 1e-7, 2e-5)
    for other in (None, u.clone()):
        table = euclidean_distances(u, other, check=False).cpu().double().numpy()
        allowed = np.where(expected > near * length, tolerance / 2 * expected, floor * length)
        assert (abs(table - expected) <= allowed).all()
        assert (table[expected == 0] == 0).all()


def test_tiles_and_gradients_agree_with_single_distances(device):
    frames = torch.randn(40, 9, 3, dtype=torch.float64, device=device)
    x = spdtorch.covariance(frames)[[*range(40), 0]]
    with spdtorch.memory_budget(20_000):
        table = spdtorch.pairwise_distance(x, check=False)
    assert torch.equal(table, table.mT)
    assert table[0, -1] == 0
    expected = spdtorch.distance(x.requires_grad_()[:, None], x)
    torch.testing.assert_close(table, expected.detach(), rtol=1e-12, atol=0)
    results = spdtorch.pairwise_distance(x, check=False), expected
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), x)[0] for result in results))
