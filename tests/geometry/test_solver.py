"""The search for means and medians: its parts against textbook formulas, and the sets that strain it."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import spdtorch
from spdtorch import covariance, mean, median
from spdtorch.geometry.means import solver
from spdtorch.geometry.means.moves import LBFGS, Anderson
from spdtorch.geometry.metrics import get_metric
from spdtorch.linalg.internal import conjugate_gradients
from spdtorch.reference.spd import riemann_residual
from tests.matrices import EPS, array, relative, rotated, spd, symmetric, tensor


def test_the_compact_form_is_bfgs_on_the_latest_pairs():
    rng, hessian = np.random.default_rng(0), spd(20, 2, 10)
    step, moves = rng.normal(size=(2, 1, 20)), rng.normal(size=(15, 2, 1, 20))
    memory = LBFGS(tensor(step), tensor(np.ones((2, 1, 1))))
    for move in moves:
        memory.add(tensor(move), tensor(move @ hessian))
    for problem in range(2):
        pairs = [(s, hessian[problem] @ s) for s in moves[-12:, problem, 0]]
        s, y = pairs[-1]
        inverse = np.eye(20) * (s @ y) / (y @ y)
        for s, y in pairs:
            projection = np.eye(20) - np.outer(s, y) / (s @ y)
            inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
        np.testing.assert_allclose(
            memory.move(tensor(step))[problem, 0], inverse @ step[problem, 0], atol=1e-12
        )


def test_anderson_solves_a_linear_problem_that_its_moves_span():
    rng = np.random.default_rng(0)
    jacobian, step = tensor(rng.normal(size=(4, 4))), tensor(rng.normal(size=(1, 1, 4)))
    memory = Anderson(step, tensor([[[1]]]))
    for move in [*tensor(rng.normal(size=(6, 1, 1, 4))), torch.zeros_like(step)]:
        memory.add(move, move @ jacobian)
    np.testing.assert_allclose(memory.move(step) @ jacobian, step, atol=1e-8)


@pytest.mark.parametrize(("n", "count", "condition"), [(3, 9, 1e10), (8, 5, 1e11)])
def test_a_mean_of_very_widely_spread_matrices(n, count, condition, device):
    x = tensor(spd(n, count, condition), device)
    centre = mean(x, "riemann")
    assert spdtorch.to_tangent(x, centre, "riemann").mean(0).norm() < EPS[x.dtype] * condition / 10


@pytest.mark.parametrize(("n", "count"), [(3, 2), (3, 3), (12, 3), (30, 20)])
def test_the_thompson_mean_of_widely_spread_sets(n, count, device):
    x = tensor(spd(n, 3 * count, 1e8), device).view(count, 3, n, n)
    centre = mean(x, "thompson", max_iter=60)
    assert spdtorch.norm(spdtorch.log_map(x, centre, "thompson").mean(0), centre, "thompson").max() < 1e-6


def test_the_thompson_mean_from_a_far_start(device):
    x, init = tensor(spd(4, 60, 100), device).view(5, 12, 4, 4), tensor(1e20 * spd(4, 1, 1e6), device)
    assert relative(mean(x, "thompson", init=init, max_iter=60), mean(x, "thompson")) < 1e-6


def test_the_median_between_two_tight_clusters(device):
    """The loss is almost flat along the line that joins them."""
    x = tensor(np.tile(spd(4, 24, 100), (5, 1, 1)) + 1e-3 * spd(4, 120, 10), device).view(10, 12, 4, 4)
    gaps = x - median(x, "euclid")
    units = gaps / torch.linalg.matrix_norm(gaps, keepdim=True)
    assert torch.linalg.matrix_norm(units.mean(0)).max() < 1e-7


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one with each pass over the items."""
    made, state = [], solver.mean_state
    monkeypatch.setattr(solver, "mean_state", lambda *args: made.append(1) or state(*args))
    return made


def test_few_passes_suffice_whatever_the_matrices_sizes(passes, device):
    x = spd(8, 50, 100) * np.geomspace(1e-9, 1e9, 50)[:, None, None]
    assert riemann_residual(array(mean(tensor(x, device), "riemann")), x) < 1e-8
    assert 2 <= len(passes) <= 4


@pytest.mark.parametrize("name", ["riemann", "logdet"])
def test_the_hessian_is_the_curvature_of_the_loss_along_a_geodesic(name):
    metric, step = get_metric(name), tensor(symmetric(5, 1))
    point, items = torch.linalg.cholesky(tensor(spd(5, 4, 1e3))).split([1, 3])

    centres = (metric.precompute_centre(metric.retract(point, h * step), True) for h in (1e-3, 0, -1e-3))
    ahead, (direction, here, *curvature), behind = (
        metric.descent_with_curvature(c, items, True) for c in centres
    )
    bend = (step * metric.hessian(direction, *curvature)(step)).sum((1, 2))
    assert relative(bend, (ahead[1] - 2 * here + behind[1]) / 2e-6) < 1e-5


@pytest.mark.parametrize("metric", ["logdet", "riemann", "thompson", "wasserstein"])
@pytest.mark.parametrize(("n", "condition"), [(2, 4e7), (3, 1e9)])
def test_means_of_spread_matrices_with_uneven_weights(metric, n, condition):
    rng = np.random.default_rng(0)
    spectra = condition ** -rng.random((2100, n)) * 10 ** rng.uniform(-3, 3, (2100, 1))
    x, weights = tensor(rotated(spectra, 2100)).view(7, 300, n, n), tensor(rng.random((7, 300)) ** 4)
    centres = mean(x, metric, weights)
    assert relative(centres[17], mean(x[:, 17], metric, weights[:, 17], init=x[0, 17])) < 1e-5


def test_conjugate_gradients_solve_each_system_of_a_batch():
    matrices = tensor(np.r_[spd(6, 3, 10), spd(6, 1, 1e15)])
    target = tensor(np.random.default_rng(0).normal(size=(4, 1, 6)) * [[[1e-9]], [[0]], [[1e-6]], [[1]]])

    def solve(count):
        return conjugate_gradients(
            lambda x: x @ matrices[:count], target[:count], lambda size: 1e-20 * size, 12, True
        )

    solution, solved = solve(4)
    np.testing.assert_allclose(solution[:3], (target @ matrices.inverse())[:3], rtol=1e-5)
    assert not solved
    assert solve(3)[1]


@pytest.mark.parametrize(("count", "n", "rank"), [(6, 8, 3), (20, 5, 1)])
def test_the_gradient_of_a_singular_float32_mean(count, n, rank, device):
    rng = np.random.default_rng(0)
    frames, change = (tensor(rng.normal(size=(count, rank + 1, n)), device) for _ in range(2))
    narrow = frames.float().requires_grad_()
    mean(covariance(narrow), "wasserstein").sum().backward()
    ahead, behind = (
        mean(covariance(frames + h * change), "wasserstein", tol=1e-11).sum() for h in (1e-4, -1e-4)
    )
    assert float((narrow.grad * change).sum()) == pytest.approx(float(ahead - behind) / 2e-4, rel=1e-3)


@pytest.mark.parametrize("average", [mean, median])
def test_groups_use_no_atomic_sum_off_the_cpu(average):
    operators = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operators.add(function.__name__.partition(".")[0].rstrip("_"))
            return function(*args, **(kwargs or {}))

    x, init = (torch.empty(count, 3, 3, device="meta", requires_grad=True) for count in (5, 2))
    groups = torch.empty(5, dtype=torch.long, device="meta")
    with Recorder():
        average(x, "riemann", groups=groups, init=init, steps=1).sum().backward()
    assert "index_put" in operators
    assert not operators & {"index_add", "scatter_add"}
