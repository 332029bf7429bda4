"""Singular and indefinite matrices, wherever the answer is finite."""

import numpy as np
import pytest
import torch
from pyriemann.geometry.mean import mean_thompson
from torch.autograd import gradcheck

import spdtorch
from spdtorch import MatrixError, covariance, distance, mean, pairwise_distance, powm, sqrtm
from spdtorch.linalg.pairs import TOLERANCE
from tests.matrices import EPS, array, relative, spd, symmetric, tensor


def frames(count, features, device, dtype=torch.float64, seed=0):
    return tensor(np.random.default_rng(seed).normal(size=(count, features)), device, dtype)


def centred(x):
    return (x - x.mean(0)) / (len(x) - 1) ** 0.5


def test_diagonal_cases(backend, dtype, device):
    def diagonal(*entries):
        return tensor(np.diag(entries), device, dtype)

    a, b = diagonal(1, 0), diagonal(4, 0)
    for result, expected in (
        (distance(a, b, "wasserstein"), tensor(1, device, dtype)),
        (distance(0 * a, b, "wasserstein"), tensor(2, device, dtype)),
        (distance(a, b, "euclid"), tensor(3, device, dtype)),
        (sqrtm(b), diagonal(2, 0)),
        (sqrtm(diagonal(1e10, 1, 0)), diagonal(1e5, 1, 0)),
        (powm(b, 2), diagonal(16, 0)),
        (mean(torch.stack([a, b]), "wasserstein"), diagonal(2.25, 0)),
        (mean(torch.stack([0 * a, 0 * b]), "wasserstein"), diagonal(0, 0)),
        (spdtorch.geodesic(a, diagonal(0, 4), 0.5, "wasserstein"), diagonal(0.25, 1)),
        (spdtorch.log_map(b, diagonal(1, 1), "wasserstein"), diagonal(2, -2)),
    ):
        torch.testing.assert_close(result, expected)
    for call in (
        lambda: powm(b, -1),
        lambda: spdtorch.invsqrtm(b),
        lambda: spdtorch.log_map(a, b, "wasserstein"),
    ):
        with pytest.raises(MatrixError, match="not positive definite"):
            call()
    with pytest.raises(MatrixError, match="not positive semi-definite"):
        powm(diagonal(1, -0.01), 0.5)


def test_euclid_takes_any_symmetric_matrix_in_any_units(backend, device):
    x = tensor(symmetric(3, 4), device)
    torch.testing.assert_close(mean(x, "euclid"), x.mean(0))
    for unit in (1e-26, 1e26):
        pair = tensor([unit * np.eye(2), 2 * unit * np.eye(2), np.eye(2)], device, torch.float32)
        for result in (distance(pair[0], pair[1], "euclid"), pairwise_distance(pair, metric="euclid")[0, 1]):
            assert result.dtype == torch.float32
            assert float(result) / unit == pytest.approx(2**0.5, rel=1e-6)


@pytest.mark.parametrize("p", [0.3, 0.5, 1, 2])
@pytest.mark.parametrize("features", [6, 40])
def test_pooling_a_singular_covariance(p, features, backend, dtype, device):
    """The oracle is the thin SVD of the frames, which has no null space."""
    x = frames(4, features, device, dtype).requires_grad_()
    probe = tensor(symmetric(features)[0], device)
    _, values, vt = torch.linalg.svd(centred(x.double()), full_matrices=False)
    expected = vt[:3].mT * values[:3] ** (2 * p) @ vt[:3]
    basis = tensor(np.linalg.svd(np.ones((1, 4)))[2][1:], device)  # spans the centred frames
    _, values, vt = torch.linalg.svd(basis @ x.double() / 3**0.5, full_matrices=False)
    gradient = torch.autograd.grad((vt.mT * values ** (2 * p) @ vt * probe).sum(), x)[0]
    function = sqrtm if p == 0.5 else lambda x, **options: powm(x, p, **options)
    result = function(covariance(x))
    assert relative(result, expected) < 100 * EPS[dtype]
    assert relative(function(covariance(x.detach())), expected) < 100 * EPS[dtype]
    assert relative(torch.autograd.grad((result * probe).sum(), x)[0], gradient) < 300 * EPS[dtype]
    assert torch.autograd.grad(function(covariance(x), check=False).sum(), x)[0].isfinite().all()
    assert function(covariance(x.detach()), check=False).isfinite().all()


def test_a_learned_power_of_a_singular_matrix(device):
    inputs = frames(3, 5, device).requires_grad_(), tensor(0.7, device).requires_grad_()
    assert gradcheck(lambda x, p: powm(covariance(x), p), inputs, fast_mode=True)


@pytest.mark.parametrize("counts", [(49, 49), (49, 200), (200, 49), (2, 30)])
def test_fid_from_fewer_samples_than_features(counts, backend, dtype, device):
    """The oracle is the nuclear norm of the product of the centred samples."""
    x, y = (frames(count, 64, device, dtype, seed).requires_grad_() for seed, count in enumerate(counts))
    a, b = centred(x.double()), centred(y.double())
    expected = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.mT).sum()
    result = distance(covariance(x), covariance(y), "wasserstein", squared=True)
    assert relative(result, expected) < 300 * EPS[dtype]
    for ours, theirs in zip(*(torch.autograd.grad(loss, (x, y)) for loss in (result, expected)), strict=True):
        assert relative(ours, theirs) < 1e4 * EPS[dtype]
    both = torch.stack([covariance(x), covariance(y)]).detach()
    assert (
        relative(pairwise_distance(both, metric="wasserstein", squared=True)[0, 1], expected)
        < 300 * EPS[dtype]
    )
    assert distance(both, both.clone(), "wasserstein").tolist() == [0, 0]
    mapped = torch.func.vmap(lambda x: distance(x, both[1], "wasserstein", squared=True))(both)
    assert relative(mapped[0], expected) < 300 * EPS[dtype]


def test_wasserstein_geodesics_and_means_of_singular_matrices(device):
    x = frames(12, 4, device).view(4, 3, 4).requires_grad_()
    assert gradcheck(lambda x: spdtorch.geodesic(*covariance(x[:2]), 0.3, "wasserstein"), x, fast_mode=True)
    for count, rank in ((2, 2), (5, 1), (20, 3)):
        matrices = covariance(frames(count * (rank + 1), 6, device).view(count, -1, 6))
        centre = mean(matrices, "wasserstein")
        rivals = spdtorch.geodesic(centre, torch.cat([matrices, matrices.mean(0)[None]]), 0.01, "wasserstein")
        losses = pairwise_distance(torch.cat([centre[None], rivals]), matrices, "wasserstein", True).sum(1)
        assert losses.argmin() == 0


def test_the_gradient_of_a_singular_wasserstein_mean(device):
    x = frames(6, 7, device).view(2, 3, 7).requires_grad_()
    midpoint = spdtorch.geodesic(*covariance(x), 0.5, "wasserstein")
    expected = torch.autograd.grad(midpoint.sum(), x)[0]
    for dtype, options in (
        (torch.float64, {}),
        (torch.float32, {"tol": 1e-8}),
        (torch.float32, {"steps": 30}),
    ):
        centre = mean(covariance(x.to(dtype)), "wasserstein", **options)
        assert relative(torch.autograd.grad(centre.sum(), x)[0], expected) < 1e-4


@pytest.mark.filterwarnings("ignore:Convergence not reached")
def test_the_thompson_mean_is_the_limit_of_the_inductive_one(device):
    x = tensor(spd(4, 3, 10), device)
    assert relative(mean(x, "thompson"), mean_thompson(array(x), tol=0, maxiter=900)) < 3e-3
    inputs = x.requires_grad_()
    assert gradcheck(
        lambda x: mean(x + x.mT, "thompson", tol=1e-12), inputs, fast_mode=True, check_forward_ad=True
    )


def test_definite_and_singular_matrices_of_any_rank_share_a_batch(device):
    samples = [centred(frames(count, 6, device, seed=count)) for count in (2, 4, 6, 7, 30)]
    x = torch.stack([each.mT @ each for each in samples])
    expected = [
        [
            float(a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.mT).sum())
            for b in samples
        ]
        for a in samples
    ]
    table = pairwise_distance(x, x[:3], "wasserstein", squared=True)
    np.testing.assert_allclose(array(table), np.array(expected)[:, :3], atol=1e-12)
    ahead, behind = (distance(x[4] + h * x[3], x[1], "wasserstein") for h in (1e-5, -1e-5))
    moving = x[4].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(distance(moving, x[1], "wasserstein"), moving)
    assert relative((gradient * x[3]).sum(), (ahead - behind) / 2e-5) < 1e-7


@pytest.mark.parametrize(
    ("n", "dead", "counts"),
    [(80, 4, (40, 40)), (80, 4, (40, 300)), (80, 4, (300, 300)), (520, 0, (200, 700))],
)
def test_fid_of_features_with_falling_variances_and_dead_ones(n, dead, counts, dtype):
    scales = tensor(
        np.random.default_rng(0).permutation(np.r_[np.geomspace(1, 1e-3, n - dead), np.zeros(dead)])
    )
    x, y = (frames(count, n, "cpu", seed=seed) * scales for seed, count in enumerate(counts))
    a, b = centred(x), centred(y)
    expected = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.mT).sum()
    given = [covariance(each).to(dtype) for each in (x, y)]
    for pair in (given, [each.double() for each in given]):
        assert relative(distance(*pair, "wasserstein", squared=True), expected) < TOLERANCE[dtype]
    with pytest.raises(MatrixError, match="not positive semi-definite"):
        distance(given[0], given[0] - given[1], "wasserstein")
