import numpy as np
import pytest
import torch

import spdtorch
from spdtorch import MatrixError, OptionError
from tests.matrices import relative, rotated, spd, tensor

METHODS = ["auto", "eigh", "matmul"]


def spoil(x, how):
    n = x.shape[-1]
    if how == "negative":
        x[...] = rotated(np.r_[-1e-3, np.ones(n - 1)])[0]
    elif how == "zero":
        x[...] = 0
    elif how == "skew":
        x[0, -1] += 0.01
    else:
        x[0, -1] = float(how)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("negative", "not positive (semi-)?definite.*smallest eigenvalue is -0.001.*ridge"),
        ("zero", "not positive definite"),
        ("skew", r"not symmetric.*\(x \+ x.mT\) / 2"),
        ("nan", "not finite"),
        ("inf", "not finite"),
    ],
)
def test_an_error_names_the_matrix_the_cause_and_the_cure(how, cause, method, backend, dtype, device):
    for n in (3, 20):
        x = spd(n, 40).reshape(4, 10, n, n)
        spoil(x[2, 7], how)
        x = tensor(x, device, dtype)
        for function in (spdtorch.logm, spdtorch.invsqrtm, *([] if how == "zero" else [spdtorch.sqrtm])):
            with pytest.raises(MatrixError, match=rf"matrix \(2, 7\) is {cause}") as error:
                function(x, method=method)
        assert error.value.index == (2, 7)
        unchecked = spdtorch.logm(x, method=method, check=False)
        assert relative(unchecked[3], spdtorch.logm(x[3])) < 1e-4
        assert how == "skew" or not unchecked[2, 7].isfinite().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("frames", "features"), [(2, 3), (3, 3), (20, 20), (5, 30)])
def test_a_singular_covariance_never_slips_through(frames, features, method, backend, dtype, device):
    x = tensor(np.random.default_rng(0).normal(size=(30, frames, features)), device, dtype)
    for covariance in spdtorch.covariance(x):
        with pytest.raises(MatrixError, match="smallest eigenvalue"):
            spdtorch.logm(covariance, method=method)


@pytest.mark.parametrize(("how", "cause"), [("skew", "symmetric"), ("nan", "finite"), ("inf", "finite")])
def test_exp_refuses_malformed_matrices(how, cause, backend, dtype, device):
    for n in (3, 20):
        x = spd(n, 40)
        spoil(x[37], how)
        with pytest.raises(MatrixError, match=f"matrix 37 is not {cause}"):
            spdtorch.expm(tensor(x, device, dtype))


def test_errors_survive_vmap_and_gradients(device):
    x = tensor([np.eye(2), -np.eye(2)], device)
    for function in (torch.func.vmap(spdtorch.logm), torch.func.grad(lambda x: spdtorch.logm(x).sum())):
        with pytest.raises(MatrixError, match="matrix 1 is not positive definite"):
            function(x)


def test_overflow_is_refused(backend, device):
    with pytest.raises(MatrixError, match="matrix 1 has a result that overflows"):
        spdtorch.expm(tensor([np.eye(2), 100 * np.eye(2)], device, torch.float32))
    with pytest.raises(MatrixError, match="overflows"):
        spdtorch.powm(tensor(1e-5 * np.eye(2), device, torch.float32), -9)


def test_a_condition_whose_gradient_would_overflow_is_refused(backend, device):
    with pytest.raises(MatrixError, match="beyond the range"):
        spdtorch.logm(tensor(np.diag([1e20, 1e-20]), device, torch.float32))


@pytest.mark.parametrize("large", [1, 1e4, 10000.1, 12345677, 2.0**40])
def test_exact_input_is_not_taken_for_rounded(large, device):
    small = 2 ** np.floor(np.log2(large) - 13)
    with pytest.raises(MatrixError, match="not positive semi-definite"):
        spdtorch.sqrtm(tensor(np.diag([large, -small]), device))
    with pytest.raises(MatrixError, match="not symmetric"):
        spdtorch.logm(tensor([[large, 0], [small, large]], device))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_widened_float32_is_judged_as_float32(unit, device):
    frames = tensor(unit * np.random.default_rng(0).normal(size=(20, 6, 3)), device, torch.float32)
    singular = (
        (frames * 0.3) @ frames.mT
    ).double()  # neither symmetric nor semi-definite, by float32's rounding
    root = spdtorch.sqrtm(singular)
    assert relative(root @ root, singular) < 1e-6


@pytest.mark.parametrize("n", [2, 3, 9])
def test_float32_products_that_cancel_are_judged_as_float32(n, device):
    x = tensor(spd(n, 300, 10), device, torch.float32)
    root = spdtorch.invsqrtm(x)
    assert spdtorch.logm((root @ x @ root).double()).abs().max() < 1e-5


def test_rounding_asymmetry_is_averaged(backend, device):
    x = spd(20, 2)
    skew = 1e-10 * np.triu(np.ones(20), 1)
    assert (
        relative(spdtorch.logm(tensor(x + skew - skew.T, device)), spdtorch.logm(tensor(x, device))) < 1e-13
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spdtorch.logm([[1.0]]), "torch.as_tensor"),
        (lambda: spdtorch.powm(np.eye(2), np.array(1j)), "p must be real"),
        (lambda: spdtorch.logm(torch.eye(2).half()), "float32 or float64"),
        (lambda: spdtorch.logm(torch.ones(2, 3)), "square"),
        (lambda: spdtorch.logm(torch.ones(3)), "square"),
        (lambda: spdtorch.logm(torch.eye(2), method="pade"), "auto, eigh, matmul"),
        (lambda: spdtorch.logm(torch.eye(2), bounds=(0, 1)), "bounds"),
        (lambda: spdtorch.powm(torch.eye(2), float("nan")), "finite"),
        (lambda: spdtorch.powm(torch.eye(2).expand(3, 2, 2), torch.ones(2)), "broadcast"),
        (lambda: spdtorch.geodesic(torch.eye(2), torch.eye(2), "riemann"), "finite number"),
        (lambda: spdtorch.powm(torch.eye(2), torch.tensor(torch.nan)), "p must be finite"),
        (lambda: spdtorch.linalg.unpack(torch.ones(4)), "packed triangle"),
        (lambda: spdtorch.linalg.pack(torch.ones(5, 3)), "square"),
        (lambda: spdtorch.linalg.rectify(torch.eye(2), float("nan")), "finite"),
        (lambda: spdtorch.linalg.gram(torch.ones(3, 50), torch.ones(3, 4)), "one length"),
        (lambda: spdtorch.geometry.euclidean_distances(torch.ones(3, 50), torch.ones(3, 4)), "expected rows"),
        (lambda: spdtorch.covariance(torch.ones(5, 2), shrinkage=torch.tensor(0.5)), "Python number"),
        (lambda: spdtorch.covariance(torch.ones(5, 2), window=3.0), "integers"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(OptionError, match=message):
        call()
