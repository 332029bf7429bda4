"""Estimating markers that a take lacks from those that it has.

An estimate is a weighted mean of the other markers in the same frame, so it needs no body frame and no units. The
best weights follow from the covariance of the markers' places about their centre in the training poses.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

# A sensor's noise, as a share of the markers' mean variance. It keeps the weights of close markers small.
_NOISE = 1e-4


def marker_covariance(clips: Iterable[np.ndarray]) -> np.ndarray:
    """Return the (markers, markers) mean of inner products in clips of (frames, markers, 3), each of unit size."""
    covariances = []
    for frames in clips:
        paths = np.hstack(frames - frames.mean(1, keepdims=True, dtype=float))
        products = paths @ paths.T
        covariances.append(products / (products.diagonal().mean() or 1))
    return np.mean(covariances, 0)


def estimating(covariance: np.ndarray, present: ArrayLike) -> np.ndarray:
    """Return the (markers, present) matrix that keeps the markers that are ``present``, and estimates the others.

    >>> line = np.array([[[0.0, 0, 0], [1, 0, 0], [4, 0, 0]]])
    >>> estimating(marker_covariance([line]), [0, 2]).round(2).tolist()
    [[1.0, 0.0], [0.75, 0.25], [0.0, 1.0]]
    """
    index = np.asarray(present, int)
    ones = np.ones((1, len(index)))
    # Least squares, with a Lagrange multiplier for weights that sum to 1.
    system = np.block([[covariance[np.ix_(index, index)] + _NOISE * np.eye(len(index)), ones.T], [ones, 0]])
    weights = np.linalg.solve(system, np.vstack([covariance[index], np.ones(len(covariance))]))[:-1].T
    weights[index] = np.eye(len(index))
    return weights


def errors(covariance: np.ndarray, present: ArrayLike) -> np.ndarray:
    """Return each marker's RMS error under ``estimating``, in the training poses and in units of their size."""
    misses = np.eye(len(covariance))
    misses[:, np.asarray(present, int)] -= estimating(covariance, present)
    return np.sqrt(((misses @ covariance) * misses).sum(1).clip(0))
