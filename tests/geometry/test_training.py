"""What a training loop asks of the functions: running means, few steps, vanishing vectors, singular input."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import spdtorch
from spdtorch import MatrixError, OptionError, exp_map, log_map, logm, mean, median
from spdtorch.geometry import METRICS, get_metric
from spdtorch.linalg import rectify
from tests.matrices import EPS, relative, spd, sym, symmetric, tensor

ITERATIVE = ["riemann", "logdet", "wasserstein"]


def average_referenced(count, n, device, volts=30.0):
    """Covariances of rank n - 1, as float32 makes them."""
    frames = tensor(volts * np.random.default_rng(0).normal(size=(count, 200, n)), device, torch.float32)
    return spdtorch.covariance(frames - frames.mean(-1, keepdim=True))


def test_congruence_and_whiten(backend, dtype, device):
    x, base = tensor(symmetric(5), device, dtype), tensor(spd(5, 3), device, dtype)
    w = tensor(np.random.default_rng(0).normal(size=(3, 2, 5)), device, dtype)
    inverse_root = spdtorch.invsqrtm(base.double())
    for result, expected in (
        (spdtorch.congruence(x, w), w @ x @ w.mT),
        (spdtorch.whiten(x, base), inverse_root @ x.double() @ inverse_root),
    ):
        assert result.dtype == dtype
        assert torch.equal(result, result.mT)
        assert relative(result, expected) < 100 * EPS[dtype]
    with pytest.raises(MatrixError, match="not symmetric"):
        spdtorch.congruence(x.triu(), w)
    with pytest.raises(OptionError, match="w must be"):
        spdtorch.congruence(x, w.mT)


def test_each_matrix_has_its_own_floor_with_a_gradient(backend, device):
    x, floors = tensor([np.diag([1e-5, 2.0])] * 2, device), tensor([1e-3, 10], device)
    torch.testing.assert_close(rectify(x, floors), tensor([np.diag([1e-3, 2]), 10 * np.eye(2)], device))
    inputs = tensor(spd(3, 2), device).requires_grad_(), tensor([0.7, 1.3], device).requires_grad_()
    assert gradcheck(lambda x, floors: rectify(sym(x), floors), inputs, check_forward_ad=True)
    assert rectify(-x, 0).abs().max() == 0  # a floor of zero does not rise
    with pytest.raises(OptionError, match="floor must be finite"):
        rectify(x, floors / 0)


@pytest.mark.parametrize("n", [3, 22, 64])
def test_a_rectified_matrix_always_has_a_logarithm(n, backend, device):
    singular = average_referenced(20, n, device)
    x = torch.cat([singular, singular[:, :1].mT @ singular[:, :1], -singular[:1], 0 * singular[:1]])
    x.requires_grad_()
    for floor in (1e-4, 1e-30, x.new_tensor(1e-4)):
        for check in (True, False):
            logs = logm(rectify(x, floor, check), check=check)
            assert logs.isfinite().all()
    assert torch.autograd.grad(logs.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("n", [10, 22])
def test_the_textbook_karcher_loop_converges(n, backend, dtype, device):
    x = tensor(spd(n, 50, 10), device, dtype)
    m = x.mean(0)
    for _ in range(20):
        step = log_map(x, m, "riemann").mean(0)
        m = exp_map(step, m, "riemann")
    assert relative(m, mean(x, "riemann")) < 1e-5
    assert spdtorch.norm(step, m, "riemann") < 1e-5
    noise = EPS[dtype] * torch.ones_like(m).triu()
    for method in ("auto", "eigh", "matmul"):
        assert relative(spdtorch.expm(noise, method), np.eye(n)) < 30 * EPS[dtype]
    with pytest.raises(MatrixError, match="not symmetric"):
        exp_map(m.triu(), m, "riemann")


def test_narrow_rounding_is_no_asymmetry(backend, device):
    x = tensor(spd(10, 5, 10), device, torch.float32)
    w = spdtorch.invsqrtm(x[0])
    expected = logm(spdtorch.whiten(x, x[0]))
    assert relative(logm((w @ x @ w).double()), expected) < 1e-5
    with torch.autocast(x.device.type, torch.bfloat16):
        assert relative(logm(w @ x @ w), expected) < 0.03
        assert relative(logm(w @ x @ w + 0 * x), expected) < 0.03
        with pytest.raises(MatrixError, match="not symmetric"):
            logm(w @ x.triu())


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
def test_float32_beside_float64_is_judged_at_its_own_precision(metric, backend, device):
    base = tensor(spd(22)[0], device)
    for x in average_referenced(10, 22, device):
        for call in (
            lambda x: spdtorch.distance(x, base, metric),
            lambda x: spdtorch.pairwise_distance(base[None], x[None], metric),
            lambda x: spdtorch.to_tangent(x, base, metric),
            lambda x: exp_map(base, x, metric),
            lambda x: mean(x[None], metric, init=base),
        ):
            with pytest.raises(MatrixError, match=r"not positive definite in torch\.float32"):
                call(x)


def test_a_step_is_the_textbook_s(device):
    x, init = tensor(spd(4, 9, 10), device), tensor(1e6 * spd(4)[0], device)
    expected = exp_map(log_map(x, init, "riemann").mean(0), init, "riemann")
    assert relative(mean(x, "riemann", init=init, steps=1), expected) < 1e-12
    assert relative(mean(x, "riemann", init=init, steps=0), init) < 1e-14


@pytest.mark.parametrize("metric", ITERATIVE)
def test_steps_converge_and_are_differentiated(metric, device):
    x = tensor(spd(4, 9, 1e5 if metric == "riemann" else 100), device)  # whole steps would not settle
    assert relative(mean(x, metric, steps=80), mean(x, metric)) < 1e-6
    assert relative(mean(x, metric, init=x[0]), mean(x, metric)) < 1e-6

    def few(x, init):
        return mean(sym(x), metric, groups=[0, 2, 0, 0], init=sym(init), steps=2)

    inputs = [tensor(spd(2, count, 1e3, count), device).requires_grad_() for count in (4, 3)]
    assert gradcheck(few, inputs, fast_mode=True)
    torch.testing.assert_close(torch.func.vmap(few)(*(x[None] for x in inputs))[0], few(*inputs))


def test_steps_towards_a_median(device):
    x = tensor(spd(3, 9, 10), device)
    assert relative(median(x, "riemann", steps=60), median(x, "riemann")) < 1e-6


@pytest.mark.parametrize("steps", [None, 3])
@pytest.mark.parametrize("metric", [*ITERATIVE, "logeuclid", "kullback_sym"])
def test_an_empty_group_keeps_its_init(metric, steps, device):
    x, init = tensor(spd(3, 4), device).requires_grad_(), sym(tensor(spd(3, 4, seed=1), device))
    result = mean(x, metric, groups=[0, 0, 2, 2], init=init, steps=steps)
    assert torch.equal(result[1::2], init[1::2])
    assert relative(result[2], mean(x[2:], metric, init=init[2], steps=steps)) < 1e-7
    assert torch.autograd.grad(result.sum(), x)[0].isfinite().all()
    assert torch.equal(mean(x, metric, groups=[0, 0, 2, 2], init=init[0], steps=steps)[1], init[0])
    assert torch.equal(mean(x[:0], metric, init=init[0], steps=steps), init[0])
    with pytest.raises(OptionError, match="init's 3"):
        mean(x, metric, groups=[0, 0, 2, 4], init=init)


def test_steps_compile_to_one_graph(device):
    def centres(x, groups, init):
        return mean(x, "riemann", groups=groups, init=init, steps=1)

    x = tensor(spd(3, 4), device).requires_grad_()
    inputs = x, torch.tensor([0, 0, 2, 2], device=device), tensor(spd(3, 3), device)
    compiled = torch.compile(centres, fullgraph=True, backend="aot_eager")
    results = [(y, torch.autograd.grad(y.sum(), x)) for y in (compiled(*inputs), centres(*inputs))]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    ("average", "metric"),
    [(mean, name) for name in METRICS]
    + [(median, name) for name in METRICS if get_metric(name).defines("inner")],
)
@pytest.mark.parametrize("steps", [None, 2])
def test_a_zero_weight_masks_whatever_its_matrix_holds(average, metric, steps, device):
    live = 1e-20 * spd(3, 4, 10)
    junk = [np.zeros((3, 3)), np.full((3, 3), np.nan), -np.eye(3), np.triu(np.full((3, 3), np.inf))]
    x = tensor(np.stack([junk, live], 1).reshape(8, 3, 3), device).requires_grad_()
    weights = tensor([0, 1, 0, 1.2, 0, 0.9, 0, 1.1], device).requires_grad_()
    result = average(x, metric, weights, steps=steps)
    expected = average(x[1::2], metric, weights[1::2], steps=steps)
    assert relative(result, expected) < 1e-7
    for ours, clean in zip(
        *(torch.autograd.grad(y.sum(), (x, weights)) for y in (result, expected)), strict=True
    ):
        assert not ours[::2].any()
        assert relative(ours, clean) < 1e-6


def test_a_mask_holds_beside_a_wider_init_and_for_complex_matrices(device):
    x = tensor(np.r_[np.full((1, 3, 3), np.nan), spd(3, 2)], device)
    expected = mean(x[1:], "riemann")
    assert relative(mean(x.float(), "riemann", [0, 1, 1], init=x[1]), expected) < 1e-4
    assert relative(mean(x + 0j, "riemann", [0, 1, 1]).real, expected) < 1e-7


@pytest.mark.parametrize("metric", ["logeuclid", "riemann"])
def test_a_background_is_masked_in_batches_and_groups(metric, device):
    x = tensor(spd(3, 12), device).view(3, 4, 3, 3)
    inside = tensor([[1, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]], device)
    image, eye = x * inside[..., None, None], torch.eye(3, device=device, dtype=x.dtype)
    result = mean(image, metric, inside, dim=1, groups=[0, 0, 1, 1], init=eye)
    expected = [x[0, 0], mean(x[0, 2:], metric), eye, x[1, 3], eye, eye]
    assert relative(result.flatten(0, 1), torch.stack(expected)) < 1e-7
    with pytest.raises(MatrixError, match=r"matrix \(1, 0\) is not positive"):
        mean(image, metric, inside + tensor([[0], [1], [1]], device), dim=1)
