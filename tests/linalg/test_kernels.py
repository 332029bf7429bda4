"""The small CPU kernels against NumPy, at sizes on both sides of each register and each threshold."""

import itertools

import mpmath
import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.geometry import METRICS
from spdtorch.linalg.cpu import build
from spdtorch.linalg.cpu.loading import get_kernel
from spdtorch.linalg.routes import CPU, TORCH
from spdtorch.linalg.validation import singular
from tests.matrices import relative, spd

ORDERS = [1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 40, 41, 70]


def random(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("n", ORDERS)
def test_products_for_any_strides_and_a_shared_factor(n, dtype):
    x, tolerance = random(5, n, n, dtype=dtype), 50 * torch.finfo(dtype).eps
    x = x + x.mT
    for m in (n, 2, n + 3):
        for w in (
            random(5, m, n, dtype=dtype),
            random(n, m, dtype=dtype).mT,
            random(2, 1, m, n, dtype=dtype),
        ):
            result = CPU.congruence(x, w)
            assert torch.equal(result, result.mT)
            assert relative(result, w.numpy() @ x.numpy() @ w.numpy().mT) < tolerance
            assert relative(CPU.multiply(w, x, False), w.numpy() @ x.numpy()) < tolerance
            assert relative(CPU.multiply(x, w.mT, False), x.numpy() @ w.numpy().mT) < tolerance


@pytest.mark.parametrize("n", ORDERS)
def test_factors_and_inverses_beside_an_invalid_matrix(n):
    frames = random(19, n, 2 * n + 2)
    x = frames @ frames.mT
    expected = np.linalg.cholesky(x.numpy())
    assert CPU.cholesky(x, torch.float64, True).valid is None
    x[9] *= -1
    factor, valid = CPU.cholesky(x, torch.float64, True)
    assert (~valid).nonzero().tolist() == [[9]]
    assert factor[9].isnan().all()
    assert relative(factor[valid], expected[valid]) < 1e-14
    assert relative(CPU.invert_lower(factor)[valid], np.linalg.inv(expected[valid])) < 1e-13


@pytest.mark.parametrize("n", [2, 9, 45])
def test_the_factor_s_quick_test_passes_ill_conditioned_matrices_but_no_singular_one(n, dtype):
    smallest = torch.finfo(dtype).eps * torch.logspace(-2, 6, 41, dtype=torch.float64)
    x = (
        torch.ones(41, n, n, dtype=torch.float64)
        .lerp(torch.eye(n).double(), smallest[:, None, None])
        .to(dtype)
    )
    valid = CPU.cholesky(x, torch.float64, True).valid
    assert not (valid & singular(x)).any()
    assert valid[smallest > 8 * torch.finfo(dtype).eps + 8 * n * n * 2.0**-52].all()


@pytest.mark.parametrize(("count", "n"), [(700, 2), (30, 9), (3, 50)])
@pytest.mark.parametrize("fault", [np.nan, np.inf, 1e3])
def test_one_bad_entry_anywhere_fails_the_quick_check(count, n, fault, dtype):
    x = random(count, n, n, dtype=dtype)
    x = x + x.mT
    assert CPU.exactly_symmetric(x)
    for place in [(0, 0, 1), (-1, -1, 0), (count // 2, -2, -1)] + [(-1, -1, -1)] * (fault != 1e3):
        bad = x.clone()
        bad[place] = fault
        assert not CPU.exactly_symmetric(bad)


@pytest.mark.parametrize("name", build.KERNELS)
def test_every_kernel_builds(name, dtype):
    assert get_kernel(name, dtype) is not None


@pytest.mark.parametrize("metric", METRICS)
def test_a_bad_matrix_in_the_second_operand_is_named_by_its_own_position(metric):
    a = torch.as_tensor(spd(4, 3))
    b = a.flip(0)
    b[1, 0, 1] = torch.nan
    with pytest.raises(spdtorch.MatrixError, match="matrix 1 is not finite"):
        spdtorch.distance(a, b, metric)


def test_no_result_shares_memory_with_an_input():
    x = torch.eye(3)
    results = [
        *(function(x, x, "euclid") for function in (spdtorch.log_map, spdtorch.exp_map)),
        spdtorch.transport(x, x, x, "euclid"),
        spdtorch.geodesic(x, x, 0.0, "euclid"),
        spdtorch.mean(x[None], "euclid"),
        spdtorch.median(x[None], "euclid"),
        spdtorch.mean(x[None], "euclid", init=x, steps=0),
    ]
    assert all(result.data_ptr() != x.data_ptr() for result in results)


@pytest.mark.parametrize("n", ORDERS)
def test_the_eigensolver_beside_an_invalid_matrix(n, dtype):
    x = random(37, n, n, dtype=dtype) * torch.logspace(-15, 15, 37, dtype=dtype)[:, None, None]
    x, tolerance = x + x.mT, 10 * n * torch.finfo(dtype).eps
    x[5], x[6], x[7, 0, 0] = 0, torch.eye(n), torch.inf
    w, v = CPU.decompose(x, True)
    assert w[7].isnan().all()
    assert not w[5].any()
    for i in {*range(37)} - {5, 7}:
        assert relative(w[i].sort().values, np.linalg.eigvalsh(x[i].double().numpy())) < tolerance
        assert relative((v[i].mT * w[i] @ v[i]).double(), x[i].double()) < tolerance
    assert torch.equal(CPU.decompose(x[20:21], True).vectors, v[20:21])
    assert torch.equal(CPU.decompose(x[8:], True, vectors=False).values, w[8:])


@pytest.mark.parametrize("sorter", [CPU, TORCH], ids=["kernels", "torch"])
@pytest.mark.parametrize("n", [1, 2, 9, 40])
def test_eigenvectors_are_sorted_with_their_values_and_signed(n, sorter, dtype):
    w, v = random(7, n, dtype=dtype), random(7, n, n, dtype=dtype).mT
    expected = np.take_along_axis(v.numpy(), w.numpy().argsort()[..., None], 1)
    expected *= np.where(expected.max(-1) > -expected.min(-1), 1, -1)[..., None]
    values, vectors = sorter.sort_eigen(w.clone(), v.clone())
    np.testing.assert_array_equal(values, np.sort(w.numpy()))
    np.testing.assert_array_equal(vectors, expected)


@pytest.mark.parametrize("name", ["log", "exp"])
@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_divided_differences_at_every_gap_and_in_any_units(name, unit, dtype):
    gaps = np.concatenate([[0], np.geomspace(1e-14, 30, 25), np.linspace(0.3, 0.6, 9)])
    w = torch.as_tensor(1.3 * unit * np.exp(gaps) if name == "log" else np.log(unit) / 2 + gaps).to(dtype)
    with mpmath.workdps(60):
        values, f = [mpmath.mpf(value) for value in w.tolist()], getattr(mpmath, name)
        slope = f if name == "exp" else lambda a: 1 / a
        exact = [[float(slope(a) if a == b else (f(a) - f(b)) / (a - b)) for a in values] for b in values]
    error = CPU.fused_slopes(name, w, None).double().numpy() / np.array(exact) - 1
    assert np.abs(error).max() < 6 * torch.finfo(dtype).eps


@pytest.mark.parametrize("n", [*ORDERS, 130])
def test_the_fused_differential_with_either_operand_shared(n):
    h, v, slopes = random(3, 3, n, n)
    slopes = slopes + slopes.mT
    for one, other in itertools.product([0, slice(1), slice(None)], repeat=2):
        a, q, s = h[one].numpy(), v[other].numpy(), slopes[other].numpy()
        expected = q.mT @ (s * (q @ (a + a.mT) @ q.mT)) @ q / 2
        result = CPU.differential(h[one], v[other], slopes[other])
        assert result.shape == expected.shape
        assert relative(result, expected) < 1e-13


def test_rectify_passes_on_the_matrices_that_are_above_the_floor():
    x = torch.as_tensor(spd(30, 4, 10))
    x = x / torch.linalg.eigvalsh(x)[:, :1, None] * torch.tensor([3, 0.5, 5, 0.9])[:, None, None]
    w, v = np.linalg.eigh(x.numpy())
    result = spdtorch.linalg.rectify(x, 1.0)
    assert relative(result, v * np.maximum(w, 1)[:, None] @ v.mT) < 1e-13
    assert torch.equal(result[::2], (x / 2 + x.mT / 2)[::2])
    assert torch.equal(result[::2], spdtorch.linalg.rectify(x[::2], 1.0))
    assert torch.autograd.gradcheck(
        lambda x: spdtorch.linalg.rectify((x + x.mT) / 2, 1.0),
        x.clone().requires_grad_(),
        fast_mode=True,
        check_forward_ad=True,
    )
    x[3, 0, 1] = torch.nan
    with pytest.raises(spdtorch.MatrixError, match="matrix 3 is not finite"):
        spdtorch.linalg.rectify(x, 1.0)
