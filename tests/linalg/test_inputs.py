"""Arrays in place of tensors, a device without float64, and tracers."""

import subprocess
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradgradcheck
from torch.overrides import TorchFunctionMode

import spdtorch
from spdtorch import MatrixError, OptionError, logm, nn
from spdtorch.linalg import rectified_log, rectify
from spdtorch.linalg.interop import tracing
from tests.matrices import array, spd, sym, tensor

CALLS = {
    **{
        name: lambda f, x: f(x)
        for name in ("logm", "expm", "sqrtm", "invsqrtm", "mean", "median", "covariance")
    },
    **{
        name: lambda f, x: f(x, x[0])
        for name in ("congruence", "whiten", "geodesic", "log_map", "exp_map", "norm")
    },
    **{name: lambda f, x: f(x[0], b=x[1]) for name in ("distance",)},
    **{name: lambda f, x: f(x[0], x[1], x[2]) for name in ("inner", "transport")},
    "to_tangent": lambda f, x: f(x, base=x[0]),
    "from_tangent": lambda f, x: f(x[:, 0] / 9),
    "pairwise_distance": lambda f, x: f(x, metric="riemann"),
    "kernel": lambda f, x: f(x, metric="riemann", base=x[0]),
    "sample": lambda f, x: f(x, 0.0, 2),
    "eigh": lambda f, x: f(x, x[0])[0],
    "funm": lambda f, x: f(x, torch.tanh),
    "powm": lambda f, x: f(x, x[:, 0, 1]),
}
WHOLE = np.array(
    [[[4, 1, 0], [1, 3, 1], [0, 1, 5]], [[2, 0, 1], [0, 6, 2], [1, 2, 3]], 2 * np.eye(3, dtype=int)]
)


def forms(x):
    """The same numbers, as arrays really come."""
    yield from (x, x.astype(float), x.astype(np.uint16), x.astype(">f8"), np.asfortranarray(x, dtype=float))
    yield x.astype(float)[::-1, ::-1].copy()[::-1, ::-1]
    yield np.broadcast_to(x.astype(float), x.shape)  # read-only


@pytest.mark.parametrize("name", CALLS)
def test_arrays_in_arrays_out(name):
    function = getattr(spdtorch, name)
    expected = array(CALLS[name](function, tensor(WHOLE)))
    for x in forms(WHOLE):
        result = CALLS[name](function, x)
        assert isinstance(result, np.ndarray if expected.ndim else np.float64)
        np.testing.assert_allclose(result, expected, rtol=1e-12, atol=1e-14)
        assert np.array_equal(x, WHOLE)
    assert CALLS[name](function, WHOLE.astype(np.float32)).dtype == np.float32


def test_every_function_is_tried_on_arrays():
    assert {name for name in spdtorch.__all__ if name.islower()} == {*CALLS, "memory_budget"}


def test_arrays_in_other_places():
    x = tensor(WHOLE).requires_grad_()
    assert spdtorch.distance(WHOLE[0], x).requires_grad  # a tensor among the arguments gives a tensor
    means = spdtorch.mean(WHOLE, "euclid", np.ones(3)[::-1], groups=np.array([1, 0, 0], np.uint8)[::-1])
    np.testing.assert_array_equal(means, [WHOLE[:2].mean(0), WHOLE[2]])
    np.testing.assert_allclose(spdtorch.covariance([WHOLE[0], WHOLE[1, :2]])[1], np.cov(WHOLE[1, :2].T))
    np.testing.assert_allclose(spdtorch.linalg.unpack(spdtorch.linalg.pack(WHOLE)), WHOLE)
    np.testing.assert_array_equal(spdtorch.linalg.gram(WHOLE[0]), WHOLE[0] @ WHOLE[0].T)
    with pytest.raises(MatrixError, match="not finite"):
        logm(np.ma.masked_equal(WHOLE, 6))


def test_the_rectified_log_is_the_log_of_the_rectified(backend, device):
    x = tensor(spd(4, 3) - 0.05 * np.eye(4), device).requires_grad_()
    results = [(y, torch.autograd.grad(y.sum(), x)) for y in (rectified_log(x, 0.1), logm(rectify(x, 0.1)))]
    torch.testing.assert_close(*results)
    assert gradgradcheck(lambda x: rectified_log(sym(x), 0.1), x, fast_mode=True)


class Loss(torch.nn.Module):
    def forward(self, x):
        return logm(x).sum() + spdtorch.mean(x, "riemann").sum() + x.sum()


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_gives_right_values_and_no_wrong_gradient(strict):
    exported = torch.export.export(Loss(), (tensor(spd(3, 2)),), strict=strict).module()
    x = tensor(spd(3, 2, seed=1)).requires_grad_()
    torch.testing.assert_close(exported(x.detach()), Loss()(x.detach()))
    with pytest.raises(OptionError, match="has no gradient"):
        exported(x).backward()


class Features(torch.nn.Module):
    def forward(self, frames):
        x = rectify(spdtorch.covariance(frames, shrinkage="oas"), 0.1)
        x = spdtorch.whiten(x, spdtorch.mean(x, "riemann")) + spdtorch.invsqrtm(x, rtol=1e-6)
        return spdtorch.linalg.gram(
            spdtorch.linalg.pack(rectified_log(x, 1e-4)), spdtorch.eigh(x)[0][:1].repeat(1, 2)
        )


def test_an_export_takes_any_batch_and_loads_in_a_new_process(tmp_path):
    frames = tensor(np.random.default_rng(0).normal(size=(3000, 5, 3)))
    program = torch.export.export(Features(), (frames[:4],), dynamic_shapes=({0: torch.export.Dim("batch")},))
    for count in (1, 3000):
        torch.testing.assert_close(program.module()(frames[:count]), Features()(frames[:count]))
    torch.export.save(program, path := tmp_path / "features.pt2")
    code = f"import torch, spdtorch; torch.export.load({str(path)!r}).module()(torch.rand(2, 5, 3).double())"
    subprocess.run([sys.executable, "-c", code], check=True)


class NoFloat64(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if (
            torch.is_tensor(result)
            and not result.is_cpu
            and result.dtype in (torch.float64, torch.complex128)
        ):
            raise TypeError(f"{function} gave {result.dtype} on a device without it")
        return result


@pytest.fixture
def like_mps(bare_device, monkeypatch):
    """Apple's GPU has no float64. A CUDA card stands in for it."""
    if bare_device.type == "cpu":
        pytest.skip("needs --device cuda")
    monkeypatch.setattr(tracing, "WITHOUT_FLOAT64", {bare_device.type})
    with NoFloat64():
        yield bare_device


@pytest.mark.parametrize("name", CALLS)
def test_a_device_without_float64_gets_the_cpu_s_result(name, like_mps):
    call = partial(CALLS[name], getattr(spdtorch, name))
    x, on_cpu = (tensor(WHOLE, place, torch.float32).requires_grad_() for place in (like_mps, "cpu"))
    result, expected = call(x), call(on_cpu)
    assert (result.device, result.dtype) == (x.device, torch.float32)
    assert torch.equal(result.cpu(), expected)
    gradients = torch.autograd.grad(result.sum(), x)[0].cpu(), torch.autograd.grad(expected.sum(), on_cpu)[0]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.SPDNet([3, 3, 2], 2),
        lambda: nn.SPDNet([3, 2], 2, batch_norm=True),
        lambda: torch.nn.Sequential(
            nn.Covariance("oas"), nn.Shrinkage(), nn.TraceNorm(), nn.ReEig(), nn.LogEig()
        ),
        lambda: nn.LearnedMetric(3),
    ],
)
def test_a_network_trains_on_a_device_without_float64(build, like_mps):
    network, results = build(), []
    for device in (like_mps, "cpu"):
        model, x = deepcopy(network).to(device), tensor(WHOLE, device, torch.float32).requires_grad_()
        model(x).sin().sum().backward()
        if parameters := [p for p in model.parameters() if p.requires_grad]:
            nn.RiemannianAdam(parameters, lr=1e-2, eps=1e-2).step()
        results.append([x.grad.cpu(), model.eval()(x).cpu()])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch has removed it")
def test_jit_trace_is_refused():
    with pytest.raises(OptionError, match=r"torch\.compile"):
        torch.jit.trace(Loss(), tensor(spd(3, 2)))
