"""Approximate joint diagonalisation under Pham's criterion, by the quasi-Newton steps of Ablin et al. (2019).

It is in NumPy because its many steps are on a few small matrices, where torch's overhead would be most of the time.
"""

import numpy as np

_TOLERANCE = 1e-6  # of the gradient's root mean square
_MOST_STEPS, _MOST_HALVINGS = 1000, 20
_LEAST_CURVATURE = 1e-4  # two sources that vary alike in all matrices cannot be told apart


def _criterion(x: np.ndarray, rows: np.ndarray) -> float:
    """Return the mean of ``log det diag(x) - log det x``, less a constant, for matrices transformed by ``rows``."""
    return float(np.log(x.diagonal(0, 1, 2)).sum(1).mean() - 2 * np.linalg.slogdet(rows)[1])


def joint_diagonaliser(x: np.ndarray) -> np.ndarray:
    """Return the ``rows`` that make ``rows @ x @ rows.T`` most nearly diagonal, for SPD matrices ``(K, n, n)``."""
    rows = eye = np.eye(x.shape[1])
    for _ in range(_MOST_STEPS):
        variances = x.diagonal(0, 1, 2)
        gradient = (x / variances[:, :, None]).mean(0) - eye
        if np.linalg.norm(gradient) < _TOLERANCE * len(eye):
            break
        # Near the solution the Hessian couples each entry only with its mirror image.
        ratios = (variances[:, None] / variances[:, :, None]).mean(0)
        step = (gradient.T - gradient * ratios.T) / np.maximum(ratios * ratios.T - 1, _LEAST_CURVATURE)
        before = _criterion(x, eye)
        for halvings in range(_MOST_HALVINGS):
            change = eye + step / 2**halvings
            moved = change @ x @ change.T
            if _criterion(moved, change) < before:
                break
        else:
            break
        x, rows = moved, change @ rows
    return rows
