import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import spdtorch
from spdtorch.linalg import gram, pack, rectify, unpack
from tests.matrices import (
    EPS,
    array,
    precise,
    precise_function,
    relative,
    rotated,
    rounded,
    spd,
    symmetric,
    tensor,
)

METHODS = ["auto", "eigh", "matmul"]
ORACLES = {
    "logm": scipy.linalg.logm,
    "expm": scipy.linalg.expm,
    "sqrtm": scipy.linalg.sqrtm,
    "invsqrtm": lambda x: np.linalg.inv(scipy.linalg.sqrtm(x)),
}


def log_bound(x, log, dtype):
    n = x.shape[-1]
    return 10 * EPS[dtype] * (np.sqrt(n) * (np.linalg.cond(x) + np.linalg.norm(log, 2, axis=(-2, -1))) + n)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ORACLES)
def test_values_agree_with_scipy(name, method, backend, dtype, device):
    for n in (1, 2, 3, 4, 7, 19):
        x = tensor(spd(n, 6, 30), device, dtype).view(2, 3, n, n)
        y = getattr(spdtorch, name)(x, method=method)
        assert (y.shape, y.dtype, y.device) == (x.shape, dtype, x.device)
        assert torch.equal(y, y.mT)
        expected = np.stack([ORACLES[name](m) for m in array(x).reshape(-1, n, n)])
        assert relative(y.view(-1, n, n), expected) < 100 * EPS[dtype]


@pytest.mark.parametrize("method", METHODS)
def test_powers_broadcast_against_the_batch(method, backend, device):
    x, exponents = spd(5, 3), [[-1.5], [0.0], [0.3], [2.0]]
    y = spdtorch.powm(tensor(x, device), tensor(exponents, device), method=method)
    expected = [[scipy.linalg.fractional_matrix_power(m, p) for m in x] for (p,) in exponents]
    np.testing.assert_allclose(array(y), expected, rtol=1e-10, atol=1e-11)


@pytest.fixture(scope="module")
def hard_logs():
    cases = []
    with mpmath.workdps(40):
        for n in (2, 6, 17):
            for condition in (1, 1.001, 1e2, 1e5, 1e8, 1e10, 1e12):
                for dtype in (torch.float64, torch.float32)[: 1 + (condition <= 1e5)]:
                    x = array(tensor(rotated(np.geomspace(1, 1 / condition, n))[0], dtype=dtype))
                    cases.append((x, rounded(precise_function(precise(x), mpmath.log)), dtype))
    return cases


@pytest.mark.parametrize("method", METHODS)
def test_log_meets_its_error_bound(method, hard_logs, backend, device):
    for x, log, dtype in hard_logs:
        error = np.linalg.norm(array(spdtorch.logm(tensor(x, device, dtype), method=method)) - log)
        assert error <= log_bound(x, log, dtype)


def structured(n):
    """Repeated, graded, diagonal, block-diagonal, tridiagonal and nearly scalar matrices."""
    grades, half = np.geomspace(1, 0.02, n), n // 2
    return np.stack(
        [
            rotated(np.repeat([1.0, 1e-3], [half, n - half]))[0],
            rotated(np.r_[1.0, np.full(n - 1, 1e-2)])[0],
            spd(n, 1, 10)[0] * np.outer(grades, grades),
            spd(n, 1, 10)[0] * np.outer(grades, grades)[::-1, ::-1],
            np.diag(grades),
            np.eye(n),
            scipy.linalg.block_diag(spd(half, 1, 10)[0], 1e-3 * spd(n - half, 1, 10)[0]),
            2.01 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1),
            np.eye(n) + 1e-9 * symmetric(n)[0],
            np.eye(n) + 1e-30 * symmetric(n)[0],
        ]
    )


@pytest.mark.parametrize("method", ["auto", "matmul"])
@pytest.mark.parametrize("n", [2, 3, 5, 9, 16, 17, 33, 70])
def test_fast_paths_keep_the_accuracy_on_structured_matrices(n, method, backend, dtype, device):
    for scale in (1e-12, 1.0, 1e12):
        x = tensor(scale * structured(n), device, dtype)
        log = array(spdtorch.logm(x.double(), method="eigh"))
        errors = np.linalg.norm(array(spdtorch.logm(x, method=method)) - log, axis=(-2, -1))
        assert (errors <= log_bound(array(x), log, dtype)).all()
        conditions = np.linalg.cond(array(x))
        cases = [(spdtorch.sqrtm, x, np.sqrt(conditions)), (spdtorch.invsqrtm, x, conditions)]
        cases.append((spdtorch.expm, tensor(log, device, dtype), np.linalg.norm(log, 2, axis=(-2, -1))))
        for function, argument, sensitivities in cases:
            results, plain = function(argument, method=method), function(argument.double(), method="eigh")
            for result, expected, sensitivity in zip(results, plain, sensitivities, strict=True):
                assert relative(result, expected) < 10 * EPS[dtype] * (sensitivity + 6 + np.sqrt(n))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 45), st.integers(1, 70), st.floats(0, 9), st.floats(-12, 12))
def test_round_trips_at_any_size(backend, n, count, digits, scale):
    x = tensor(10**scale * spd(n, count, 10**digits))
    root = spdtorch.sqrtm(x)
    assert relative(spdtorch.expm(spdtorch.logm(x)), x) < 1e-12
    assert relative(root @ root, x) < 1e-12
    assert relative(spdtorch.invsqrtm(x) @ root, np.tile(np.eye(n), (count, 1, 1))) < 1e-13 * (1 + 10**digits)


@pytest.mark.parametrize("n", [138, 259, 513])
def test_large_matrices(n, backend):
    x = tensor(spd(n, 2, 1e6))
    log = spdtorch.logm(x, method="eigh")
    assert relative(spdtorch.logm(x), log) < 1e-10
    assert relative(spdtorch.expm(log), x) < 1e-12


@pytest.mark.parametrize("width", [1e-20, 1e-3, 1, 20, 60, 120, 600])
@pytest.mark.parametrize("n", [3, 15, 40])
def test_exp_of_narrow_and_wide_spectra(n, width, backend, dtype):
    x = tensor(rotated(np.linspace(-width, min(width, 5), n), 35), dtype=dtype)
    expected = np.stack([scipy.linalg.expm(m) for m in array(x)])
    for method in METHODS:
        assert relative(spdtorch.expm(x, method=method), expected) < 10 * EPS[dtype] * (width + 10)


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_units(method, backend, device):
    a = tensor(spd(20, 2), device, torch.float32)
    shifted = spdtorch.logm(a, method=method) + np.log(1e-6) * torch.eye(20, device=device)
    assert relative(spdtorch.logm(1e-6 * a, method=method), shifted) < 2e-6


def test_definite_matrices_beyond_the_dtype_s_range_of_conditions(backend, device):
    x = tensor(spd(20, 3, 1e7), device, torch.float32)
    assert relative(spdtorch.logm(x), spdtorch.logm(x.double())) < 1e-6
    grades = np.geomspace(1, 1e-11, 4)
    graded = spd(4, 1, 5)[0] * np.outer(grades, grades)
    with mpmath.workdps(60):
        expected = rounded(precise_function(precise(graded), mpmath.log))
    assert relative(spdtorch.logm(tensor(graded, device)), expected) < 1e-6


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 20, 20), (1, 1), (3, 3)])
def test_empty_batches_and_single_matrices(shape, method, backend, device):
    x = (4 * torch.eye(shape[-1], device=device)).expand(shape).clone().requires_grad_()
    y = spdtorch.sqrtm(x, method=method)
    torch.testing.assert_close(y, x / 2)
    torch.testing.assert_close(spdtorch.sqrtm(x.detach(), method=method), x / 2)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full_like(x, 0.25))


def test_strided_input_is_read_right_and_left_alone(backend):
    x = tensor(spd(40, 12))[::2, ::2, ::2].mT
    before = x.clone()
    assert relative(spdtorch.logm(x), spdtorch.logm(before, method="eigh")) < 1e-13
    assert torch.equal(x, before)


def test_a_small_budget_changes_nothing(backend):
    x = tensor(spd(18, 50))
    with spdtorch.memory_budget(100_000):
        chunked = spdtorch.logm(x)
    torch.testing.assert_close(chunked, spdtorch.logm(x), rtol=0, atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_autocast_and_reduced_precision_never_reach_a_result(method, backend, device):
    x = tensor(spd(40, 4), device, torch.float32).requires_grad_()

    def run():
        y = spdtorch.logm(x, method=method)
        return y, *torch.autograd.grad(spdtorch.distance(x[0], x[1:], "riemann").sum() + y.sum(), x)

    expected = run()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type):
            results = run()
            assert spdtorch.logm(torch.eye(2, device=device).bfloat16()).dtype == torch.float32
    finally:
        torch.set_float32_matmul_precision("highest")
    for result, plain in zip(results, expected, strict=True):
        assert result.dtype == torch.float32
        assert relative(result, plain) < 1e-4


def test_rectify_raises_the_small_eigenvalues(backend, device):
    y = rectify(tensor(rotated([-2, 0, 0.2, 3]), device), 0.5)
    np.testing.assert_allclose(array(y), rotated([0.5, 0.5, 0.5, 3]), atol=1e-14)


def test_packing_keeps_inner_products(device):
    x = tensor(symmetric(6, 4), device)
    torch.testing.assert_close(unpack(pack(x)), x)
    torch.testing.assert_close(gram(pack(x)), torch.einsum("aij,bij->ab", x, x))


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 5, 0), (9, 17, 130), (70, 40, 900), (500, 420, 3), (2, 600, 40)]
)
def test_gram_at_any_shape(shape, backend, dtype):
    rng = np.random.default_rng(0)
    u, v = (tensor(rng.normal(size=(rows, shape[2])), dtype=dtype) for rows in shape[:2])
    tolerance = {"atol": 1e3 * EPS[dtype], "rtol": 20 * EPS[dtype]}
    np.testing.assert_allclose(array(gram(u, v)), array(u) @ array(v).T, **tolerance)
    np.testing.assert_allclose(array(gram(u)), array(u) @ array(u).T, **tolerance)
    assert torch.equal(gram(u), gram(u).T)


@pytest.mark.parametrize("n", [1, 4, 30])
@pytest.mark.parametrize("batch", [(), (1,), (2, 1)])
@pytest.mark.parametrize("floors", [[1e-3, 1e-2, 0.1], [0.1, 2.0, 5.0]])
def test_one_matrix_is_rectified_by_each_of_many_floors(n, batch, floors, backend, device):
    values = np.linspace(1, 3, n)
    y = rectify(tensor(rotated(values)[0], device).expand(*batch, n, n), tensor(np.array(floors), device))
    expected = np.concatenate([rotated(np.maximum(values, floor)) for floor in floors])
    assert y.shape == (*batch[:-1], 3, n, n)
    np.testing.assert_allclose(array(y), np.broadcast_to(expected, y.shape), atol=1e-13)
