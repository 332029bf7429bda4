"""Test matrices, and oracles in high precision."""

import mpmath
import numpy as np
import torch

EPS = {torch.float32: 2.0**-23, torch.float64: 2.0**-52}


def rotated(spectrum, count=1, seed=0):
    """Exactly symmetric float64 arrays ``(count, n, n)`` with this spectrum and random eigenvectors."""
    spectrum = np.asarray(spectrum, dtype=float)
    n = spectrum.shape[-1]
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(count, n, n)))[0]
    x = (q * spectrum[..., None, :]) @ q.mT
    return (x + x.mT) / 2


def spd(n, count=1, condition=100.0, seed=0):
    rng = np.random.default_rng(seed + 1000)
    return rotated(np.geomspace(1, 1 / condition, n) * rng.uniform(0.5, 2, (count, 1)), count, seed)


def symmetric(n, count=1, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, n, n))
    return (x + x.mT) / 2


def tensor(x, device="cpu", dtype=torch.float64):
    return torch.tensor(np.asarray(x), dtype=dtype, device=device)


def array(x):
    return x.detach().cpu().double().numpy()


def sym(x):
    return (x + x.mT) / 2


def relative(x, expected):
    x = array(x) if isinstance(x, torch.Tensor) else x
    expected = array(expected) if isinstance(expected, torch.Tensor) else expected
    return np.linalg.norm(np.ravel(x - expected)) / np.linalg.norm(np.ravel(expected))


def precise(x):
    return mpmath.matrix(np.asarray(x, dtype=float).tolist())


def precise_function(x, function):
    """A function of an mpmath matrix, at the caller's precision."""
    w, v = mpmath.eigsy(x)
    return v * mpmath.diag([function(value) for value in w]) * v.T


def rounded(x):
    return np.array(x.tolist(), dtype=float)
