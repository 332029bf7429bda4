import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.geometry import METRICS
from tests.matrices import rotated, spd, symmetric, tensor


@pytest.fixture
def device(bare_device):
    torch.compiler.reset()
    return bare_device


def agrees(function, *inputs, backend="aot_eager"):
    inputs = [x.requires_grad_() for x in inputs]
    results = [run(*inputs) for run in (torch.compile(function, fullgraph=True, backend=backend), function)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in results))


def test_the_default_compiler_runs_forward_and_backward_at_ties(device):
    def function(x, p):
        return (
            spdtorch.logm(x) @ spdtorch.expm(x) + spdtorch.invsqrtm(spdtorch.sqrtm(x)) + spdtorch.powm(x, p)
        )

    agrees(function, tensor(rotated([1, 1, 2], 2), device), tensor(0.3, device), backend="inductor")


@pytest.mark.parametrize("metric", METRICS)
def test_geometry_compiles(metric, device):
    def function(x):
        centre = spdtorch.mean(x, metric, weights=[1.0, 2.0, 3.0])
        return spdtorch.distance(x, centre, metric) + spdtorch.pairwise_distance(x, metric=metric)

    agrees(function, tensor(spd(2, 3), device))


def test_covariance_compiles(device):
    lengths = torch.tensor([5, 9], device=device)
    x = tensor(np.random.default_rng(0).normal(size=(2, 9, 3)), device)
    agrees(lambda x: spdtorch.covariance(x, lengths, shrinkage="oas"), x)


def test_transforms_compile(device):
    x, h = tensor(rotated([1, 1, 2], 2), device), tensor(symmetric(3, 2), device)
    gradients = torch.func.vmap(torch.func.grad(lambda x: spdtorch.logm(x).square().sum()))
    for function in (gradients, lambda x: torch.func.jvp(spdtorch.logm, (x,), (h,))[1]):
        torch.testing.assert_close(
            torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x)
        )


@pytest.mark.parametrize(
    "function",
    [spdtorch.powm, spdtorch.linalg.rectify, lambda x, rtol: spdtorch.invsqrtm(x, rtol=rtol)],
)
def test_numbers_may_change(function, device):
    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), tensor(spd(3, 2), device)
    for number in (0.3, 0.05, 0.5):
        torch.testing.assert_close(compiled(x, number), function(x, number))


def test_eigenvectors_complex_matrices_and_funm_compile(device):
    x = tensor(spd(3, 2), device)
    agrees(lambda x: spdtorch.eigh(x[0], x[1])[1] + spdtorch.logm(x + 0j).real, x)
    compiled = torch.compile(lambda x: spdtorch.funm(2 * x, torch.log), backend="aot_eager")  # with a break
    torch.testing.assert_close(compiled(x), spdtorch.logm(2 * x))


def test_shapes_may_change(device):
    compiled = torch.compile(lambda x: spdtorch.logm(x), fullgraph=True, backend="aot_eager")
    for n, count in ((3, 2), (3, 5), (4, 7)):
        x = tensor(spd(n, count), device)
        torch.testing.assert_close(compiled(x), spdtorch.logm(x))


@pytest.mark.parametrize(
    ("function", "bad", "cause"),
    [
        (spdtorch.logm, [[-1, 0], [0, -1]], "not positive definite"),
        (lambda x: spdtorch.distance(x, x, "logchol"), [[-1, 0], [0, -1]], "not positive definite"),
        (lambda x: spdtorch.distance(x, x, "euclid"), [[1, 1], [0, 1]], "not symmetric"),
    ],
)
def test_bad_input_still_raises(function, bad, cause, device):
    with pytest.raises(spdtorch.MatrixError, match=cause):
        torch.compile(function, fullgraph=True, backend="aot_eager")(tensor(bad, device))
