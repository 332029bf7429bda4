"""Matrix functions, distances and means in plain NumPy, straight from the formulas."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]


def spectral(x: Array, function: Callable[[Array], Array]) -> Array:
    w, v = np.linalg.eigh(x)
    return (v * function(w)[..., None, :]) @ v.mT


def logm(x: Array) -> Array:
    return spectral(x, np.log)


def expm(x: Array) -> Array:
    return spectral(x, np.exp)


def sqrtm(x: Array) -> Array:
    return spectral(x, np.sqrt)


def invsqrtm(x: Array) -> Array:
    return spectral(x, lambda w: 1 / np.sqrt(w))


def covariance(x: Array) -> Array:
    """``(..., frames, features) -> (..., features, features)``."""
    centred = x - x.mean(-2, keepdims=True)
    return centred.mT @ centred / (x.shape[-2] - 1)


def pairwise_distance(x: Array, metric: str) -> Array:
    """All distances within ``x`` under ``logeuclid``, ``riemann``, ``logdet`` or ``wasserstein``."""
    if metric == "logeuclid":
        logs = logm(x).reshape(len(x), -1)
        products = logs @ logs.T
        norms = products.diagonal()
        return np.sqrt(np.maximum(norms[:, None] + norms - 2 * products, 0))
    upper = np.zeros((len(x), len(x)), x.dtype)
    if metric == "logdet":
        logdets = np.linalg.slogdet(x)[1]
        for i in range(len(x) - 1):
            middle = np.linalg.slogdet((x[i] + x[i + 1 :]) / 2)[1]
            upper[i, i + 1 :] = middle - (logdets[i] + logdets[i + 1 :]) / 2
    else:
        roots, traces = invsqrtm(x) if metric == "riemann" else sqrtm(x), np.linalg.trace(x)
        for i in range(len(x) - 1):
            w = np.linalg.eigvalsh(roots[i] @ x[i + 1 :] @ roots[i])
            if metric == "riemann":
                upper[i, i + 1 :] = (np.log(w) ** 2).sum(-1)
            else:
                upper[i, i + 1 :] = traces[i] + traces[i + 1 :] - 2 * np.sqrt(np.maximum(w, 0)).sum(-1)
    return np.sqrt(np.maximum(upper + upper.T, 0))


def mean_logeuclid(x: Array) -> Array:
    return expm(logm(x).mean(0))


def riemann_residual(centre: Array, x: Array) -> float:
    """The length of the mean log map at ``centre``, which is zero at the affine-invariant mean."""
    whiten = invsqrtm(centre)
    return float(np.linalg.norm(logm(whiten @ x @ whiten).mean(0)))
