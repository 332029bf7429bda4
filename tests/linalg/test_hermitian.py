"""Complex Hermitian matrices, against NumPy's and SciPy's own complex arithmetic."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch
from torch.autograd import gradcheck

import spdtorch
from spdtorch import MatrixError, OptionError, linalg


def normal(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def with_spectrum(spectrum, seed=0):
    q = np.linalg.qr(normal(len(spectrum), len(spectrum), seed=seed))[0]
    x = q * spectrum @ q.conj().T
    return (x + x.conj().T) / 2


def by_eigh(x, f):
    w, v = np.linalg.eigh(x)
    return v * f(w)[..., None, :] @ v.conj().mT


X, BASE, W = with_spectrum([0.5, 0.5, 2, 3]), with_spectrum([1, 2, 3, 4], 1), normal(2, 4)
ROOT, ROWS, COLUMNS = by_eigh(BASE, lambda w: w**-0.5), *np.triu_indices(4)
CALLS = {
    "logm": (linalg.logm, [X], scipy.linalg.logm(X)),
    "expm": (linalg.expm, [X], scipy.linalg.expm(X)),
    "sqrtm": (linalg.sqrtm, [X], scipy.linalg.sqrtm(X)),
    "invsqrtm": (linalg.invsqrtm, [BASE], ROOT),
    "powm": (partial(linalg.powm, p=-1), [X], np.linalg.inv(X)),
    "funm": (partial(linalg.funm, f=torch.sin), [X], scipy.linalg.sinm(X)),
    "rectify": (partial(linalg.rectify, floor=1), [X], by_eigh(X, lambda w: w.clip(1))),
    "rectified_log": (partial(linalg.rectified_log, floor=1), [X], by_eigh(X, lambda w: np.log(w.clip(1)))),
    "whiten": (linalg.whiten, [X, BASE], ROOT @ X @ ROOT),
    "congruence": (linalg.congruence, [X, W], W @ X @ W.conj().T),
    "covariance": (linalg.covariance, [W.T], np.cov(W)),
    "gram": (linalg.gram, [W, W[:1]], W @ W[:1].conj().T),
    "pack": (linalg.pack, [X], X[ROWS, COLUMNS] * np.sqrt(1 + (ROWS != COLUMNS))),
    "unpack": (lambda x: linalg.unpack(linalg.pack(x)), [X], X),
    "eigh": (lambda *x: linalg.eigh(*x)[0] + 0j, [X, BASE], scipy.linalg.eigvalsh(X, BASE)),
}


def test_every_function_is_tried():
    assert {*CALLS, "load_kernels"} == set(linalg.__all__)


def as_given(x):
    return (x + x.mT.conj_physical()) / 2 if x.shape[-1] == x.shape[-2] else x


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, bare_device):
    function, arguments, expected = CALLS[name]
    np.testing.assert_allclose(function(*arguments), expected, atol=1e-13)
    narrow = function(*(torch.tensor(x, dtype=torch.complex64, device=bare_device) for x in arguments))
    assert narrow.dtype == torch.complex64
    np.testing.assert_allclose(narrow.cpu().numpy(), expected, atol=2e-5)
    leaves = [torch.tensor(x, device=bare_device).requires_grad_() for x in arguments]
    assert gradcheck(lambda *x: function(*map(as_given, x)), leaves, fast_mode=True, check_forward_ad=True)


def test_results_are_exactly_hermitian_and_real_arguments_are_promoted():
    x = torch.tensor(np.stack([X, BASE])).conj()  # a lazy conjugate
    for y in (
        spdtorch.logm(x),
        spdtorch.whiten(x, torch.eye(4, dtype=torch.int64)),
        spdtorch.whiten(x.real, x),
    ):
        assert y.dtype == torch.complex128
        assert torch.equal(y, y.mH)
    np.testing.assert_allclose(spdtorch.covariance([W.T, W.T[:3]])[1], np.cov(W[:, :3]))


@pytest.mark.parametrize("dtype", [torch.complex128, torch.complex64])
@pytest.mark.parametrize("gap", [0, 1e-14, 1e-9, 1e-5, 1e-2])
@pytest.mark.parametrize("n", [12, 24])
def test_eigenvectors_are_orthonormal_at_any_gap(n, gap, dtype, bare_device):
    spectrum = np.repeat([-1, 0, 2], n // 3) + gap * np.arange(n)
    x = torch.tensor(
        np.stack([with_spectrum(spectrum, seed) for seed in range(9)]), dtype=dtype, device=bare_device
    )
    w, v = spdtorch.eigh(x)
    bound = 100 * torch.finfo(dtype).eps
    assert (v.mT.conj_physical() @ v - torch.eye(n, device=bare_device)).abs().max() < bound
    assert (x @ v - v * w[:, None]).abs().max() < bound
    assert np.abs(w.cpu().numpy() - spectrum).max() < bound
    assert (v.real.amax(-2) - v.abs().amax(-2)).abs().max() < bound  # the largest entry is real and positive
    assert spdtorch.eigh(x[:0])[1].shape == (0, n, n)


def test_eigenvectors_have_gradients():
    x = torch.tensor(BASE).requires_grad_()
    assert gradcheck(lambda x: spdtorch.eigh(as_given(x)), x, fast_mode=True, check_forward_ad=True)


def test_a_long_batch_goes_in_chunks():
    x, powers = (
        np.stack([with_spectrum([1, 2, 3, 4], seed) for seed in range(12)]).reshape(3, 4, 4, 4),
        np.arange(4.0),
    )
    with spdtorch.memory_budget(20_000):
        np.testing.assert_allclose(spdtorch.whiten(x, BASE), ROOT @ x @ ROOT, atol=1e-13)
        np.testing.assert_allclose(spdtorch.whiten(x, x[0])[0], [np.eye(4)] * 4, atol=1e-13)
        np.testing.assert_allclose(
            spdtorch.powm(x, powers), by_eigh(x, lambda w: w ** powers[:, None]), atol=1e-12
        )
        x[2, 1] *= -1
        with pytest.raises(MatrixError, match=r"matrix \(2, 1\) is not positive definite"):
            spdtorch.logm(x)


def test_errors_speak_of_the_complex_matrix():
    with pytest.raises(MatrixError, match=r"matrix 1 is not Hermitian.*x\.mH"):
        spdtorch.logm(np.stack([X, X + 1j * np.eye(4)]))
    with pytest.raises(OptionError, match=r"square.*counts as two"):
        spdtorch.logm(W)
