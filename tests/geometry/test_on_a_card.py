"""How often the geometry waits for a card, and how many operators it launches there."""

import pytest
import torch

import spdtorch
from spdtorch.geometry import METRICS, get_metric
from tests.matrices import spd, tensor

# For each call: the method that a metric needs for it, and the call on matrices, a base and a tangent vector.
CALLS = {
    "distance": (None, lambda x, base, v, **options: spdtorch.distance(x, base, **options)),
    "pairwise": (None, lambda x, base, v, **options: spdtorch.pairwise_distance(x, **options)),
    "mean": (None, lambda x, base, v, **options: spdtorch.mean(x, steps=2, **options)),
    "weighted groups": (
        None,
        lambda x, base, v, **options: spdtorch.mean(
            x, weights=x[:, 0, 0], groups=torch.arange(4, device=x.device) % 2, init=x[1:], steps=1, **options
        ),
    ),
    "median": ("inner", lambda x, base, v, **options: spdtorch.median(x, steps=2, **options)),
    "geodesic": ("geodesic", lambda x, base, v, **options: spdtorch.geodesic(x, base, 0.3, **options)),
    "log_map": ("geodesic", lambda x, base, v, **options: spdtorch.log_map(x, base, **options)),
    "exp_map": ("geodesic", lambda x, base, v, **options: spdtorch.exp_map(v, x, **options)),
    "norm": ("geodesic", lambda x, base, v, **options: spdtorch.norm(v, x, **options)),
    "coordinates": (
        "geodesic",
        lambda x, base, v, **options: spdtorch.from_tangent(
            spdtorch.to_tangent(x, base, **options) / 2, base, **options
        ),
    ),
    "transport": ("transport", lambda x, base, v, **options: spdtorch.transport(v, base, x, **options)),
    "kernel": ("inner", lambda x, base, v, **options: spdtorch.kernel(x, base=base, **options)),
}


@pytest.fixture
def card(device, as_with_triton):
    if device.type != "cuda":
        pytest.skip("needs --device cuda")
    return device


@pytest.fixture
def counting(card):
    if torch.backends.cuda.is_built():
        pytest.skip("only the simulated card counts launches and waits")
    return pytest.importorskip("fakecuda").counting


@pytest.mark.parametrize(("n", "dtype"), [(3, torch.float32), (32, torch.float64)])
@pytest.mark.parametrize("metric", METRICS)
def test_unchecked_calls_and_their_gradients_can_be_captured(metric, n, dtype, card):
    x, base = tensor(spd(n, 4, 10), card, dtype).requires_grad_(), tensor(spd(n, 1, 10, 1)[0], card, dtype)
    v = (x[0].detach() - base) / 100

    def step(call, check):
        y = call(x, base, v, metric=metric, check=check)
        return (
            call(x.detach(), base, v, metric=metric, check=check),
            y,
            *torch.autograd.grad(y.sin().sum(), x),
        )

    for name, (needs, call) in CALLS.items():
        if needs and not get_metric(metric).defines(needs):
            continue
        expected, graph = step(call, True), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = step(call, False)
        if torch.backends.cuda.is_built():  # a simulated card has run it already
            graph.replay()
        for result, checked in zip(results, expected, strict=True):
            assert (result - checked).norm() <= 1e4 * torch.finfo(dtype).eps * checked.norm(), name


def test_a_mean_with_its_gradient_takes_few_launches_and_waits(card, counting):
    x = tensor(spd(22, 64), card).requires_grad_()
    with counting() as counts:
        spdtorch.mean(x, "riemann").sum().backward()
    assert counts.launches <= 400
    assert counts.syncs <= 15


@pytest.mark.parametrize("metric", ["riemann", "logdet", "thompson", "wasserstein"])
def test_the_search_for_thousands_of_means_stays_on_the_card(metric, card, counting):
    def run(copies):
        x, groups = tensor(spd(3, 8), card).repeat(copies, 1, 1), torch.arange(8 * copies, device=card) // 4
        with counting() as counts:
            spdtorch.mean(x, metric, groups=groups)
        return counts

    few, many = run(1), run(1000)
    assert many.syncs == few.syncs
    assert many.launches <= 1.1 * few.launches


@pytest.mark.parametrize("metric", ["riemann", "thompson", "wasserstein"])
def test_ill_conditioned_maps_and_means_take_no_serial_solver(metric, card, counting):
    """Torch's SVD takes matrices above 32 x 32 one at a time."""
    x, base = (tensor(spd(40, 4, 1e5, seed), card).requires_grad_() for seed in (0, 1))
    with counting() as counts:
        maps = spdtorch.log_map(x, base, metric), spdtorch.geodesic(x, base, 0.3, metric)
        (sum(maps) + spdtorch.mean(x, metric, steps=1)).sum().backward()
    batched = {"_linalg_eigh", "linalg_cholesky_ex", "linalg_solve_triangular"}
    assert {name for name, _ in counts.solvers} <= batched
