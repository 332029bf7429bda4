"""Kernels, samples and power means."""

import numpy as np
import pytest
import torch
from pyriemann.geometry import kernel as peer_kernel
from pyriemann.geometry.mean import mean_power, mean_poweuclid
from torch.autograd import gradcheck

import spdtorch
from spdtorch import OptionError, kernel, mean, sample
from spdtorch.geometry import METRICS, get_metric
from tests.matrices import array, relative, spd, sym, tensor

with_inner = pytest.mark.parametrize(
    "metric", [name for name in METRICS if get_metric(name).defines("inner")]
)


@with_inner
def test_a_kernel_is_the_table_of_inner_products(metric, dtype, device):
    a, b, base = (tensor(spd(4, count, 10, count), device, dtype) for count in (6, 3, 2))
    a = a.view(2, 3, 4, 4)
    u, v = (spdtorch.log_map(x, base[:, None], metric) for x in (a, b))
    table, own = kernel(a, b, metric, base), kernel(b, metric=metric)
    assert table.dtype == dtype
    assert relative(table, spdtorch.inner(u[:, :, None], v[:, None], base[:, None, None], metric)) < 1e-5
    assert torch.equal(own, own.T)
    assert relative(own.diagonal(), spdtorch.distance(b, spdtorch.expm(0 * b), metric, squared=True)) < 1e-5


@pytest.mark.parametrize("metric", ["euclid", "logeuclid", "riemann"])
def test_kernels_agree_with_pyriemann(metric):
    a, b, base = spd(4, 5), spd(4, 3, seed=1), spd(4, seed=2)[0]
    assert relative(kernel(a, b, metric, base), peer_kernel.kernel(a, b, Cref=base, metric=metric)) < 1e-11


@with_inner
@pytest.mark.parametrize("is_complex", [False, True])
def test_samples_are_isotropic_around_the_centre(metric, is_complex):
    centre = tensor(spd(3, 1, 5)[0])
    centre = centre + 0.02j * (torch.ones(3, 3).triu() - torch.ones(3, 3).tril()) if is_complex else centre
    x = sample(centre, 0.01, 4000, metric, torch.Generator().manual_seed(0))
    assert (x.shape, x.dtype) == ((4000, 3, 3), centre.dtype)
    assert torch.equal(x, x.mH)
    assert torch.equal(x, sample(centre, 0.01, 4000, metric, torch.Generator().manual_seed(0)))
    dimensions = 9 if is_complex else 6
    # The kernel's eigenvalues are the variances along the principal axes.
    table = kernel(x, x[:30], metric, centre)
    axes = torch.linalg.eigh(table[:30])
    coordinates = table @ (axes.eigenvectors / axes.eigenvalues.abs().sqrt())[:, -dimensions:]
    assert axes.eigenvalues[-dimensions - 1] < 1e-12
    np.testing.assert_allclose(coordinates.T @ coordinates / 4000 / 1e-4, np.eye(dimensions), atol=0.08)
    assert coordinates.mean(0).abs().max() < 6e-4


@pytest.mark.parametrize("metric", ["logeuclid", "riemann", "wasserstein"])
def test_samples_and_kernels_have_gradients_at_the_identity(metric):
    def results(centre, spread):
        x = sample(sym(centre), spread, 3, metric, torch.Generator().manual_seed(0))
        assert x.shape == (3, 2, 2, 2)
        return x, kernel(x[:, 0], metric=metric, base=sym(centre))

    assert gradcheck(results, (tensor(np.eye(2)).requires_grad_(), tensor([0.1, 0.2]).requires_grad_()))


@pytest.mark.parametrize("power", [-1, -0.4, 0, 1e-3, 0.5, 1])
def test_power_means_agree_with_pyriemann(power, dtype, device):
    x, weights = tensor(spd(4, 6), device, dtype), np.arange(6.0)
    tolerance = 1e-7 if dtype == torch.float64 else 1e-4
    expected = mean_power(array(x), power, sample_weight=weights, zeta=1e-13, maxiter=500)
    assert relative(mean(x, "riemann", weights, power=power), expected) < tolerance
    expected = mean_poweuclid(array(x), power, sample_weight=weights)
    assert relative(mean(x, "logeuclid", weights, power=power), expected) < tolerance


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
@pytest.mark.parametrize("power", [np.arange(-1, 1, 0.1)[10], 1e-12, -2e-7, 1e-6, 9e-5, -1.1e-4])
def test_a_power_mean_tends_to_the_metric_s_own(metric, power):
    x = tensor(spd(8, 6))
    assert relative(mean(x, metric, power=power), mean(x, metric)) < 3e-8 + 3 * abs(power)


@pytest.mark.parametrize("power", [-1, -0.5, 0.2, 1])
def test_a_power_mean_of_matrices_of_any_size_solves_its_equation(power, device):
    x = tensor(spd(5, 24, 1e4) * np.geomspace(1e-9, 1e9, 24)[:, None, None], device).view(6, 4, 5, 5)
    whitened = spdtorch.whiten(x, mean(x, "riemann", power=power))
    assert relative(spdtorch.powm(whitened, power).mean(0), np.broadcast_to(np.eye(5), (4, 5, 5))) < 1e-7


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
def test_the_gradient_of_a_power_mean(metric, device):
    x = tensor(spd(2, 3, 10), device).requires_grad_()
    assert gradcheck(
        lambda x: mean(sym(x), metric, power=0.5, tol=1e-12), x, fast_mode=True, check_forward_ad=True
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kernel(x, metric="thompson"), "no inner product"),
        (lambda x: kernel(x[0]), "expected sets"),
        (lambda x: kernel(x, base=torch.eye(3)), "expected sets"),
        (lambda x: sample(x, 0.1, 2, "logdet"), "no inner product"),
        (lambda x: sample(x, -0.1, 2), "not negative"),
        (lambda x: sample(x, 0.1, 2.5), "whole number"),
        (lambda x: sample(x, torch.ones(2), 2), "does not broadcast"),
        (lambda x: mean(x, power=2), "from -1 to 1"),
        (lambda x: mean(x, "wasserstein", power=0.5), "no power mean"),
        (lambda x: mean(x, "riemann", power=0.5, steps=1), "no steps"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(OptionError, match=message):
        call(tensor(spd(2, 3)))
