"""Class-balanced ridge regression on the labels, in its dual form."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg import gram

# With one training subject, or when each class has its own, this many folds of clips stand in for subjects.
_FOLDS = 5


def balance(classes: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, with an equal share for each class."""
    sizes = np.bincount(classes)
    return 1 / (len(sizes) * sizes[classes])


def solve(kernel: Tensor, classes: np.ndarray, subjects: np.ndarray, penalties: Sequence[float]) -> Tensor:
    """Return the ``(clips, classes)`` coefficients ``a`` with which ``x`` scores ``sum_i k(x, x_i) a_i``.

    They minimise the balanced mean of the squared errors plus ``penalty / clips`` times the squared weights.
    ``kernel`` is centred on the balanced mean. Among several penalties, one eigendecomposition gives every
    penalty's leave-one-subject-out predictions in closed form, and those closest to the labels win.
    """
    count = len(classes)
    root = kernel.new_tensor(np.sqrt(balance(classes) * count))[:, None]
    targets = root * kernel.new_tensor(np.eye(classes.max() + 1)[classes] - 1 / (classes.max() + 1))
    weighted = root * kernel * root.T
    if len(penalties) == 1:
        weighted.diagonal().add_(penalties[0])
        return root * torch.cholesky_solve(targets, torch.linalg.cholesky(weighted))
    values, vectors = torch.linalg.eigh(weighted)
    inverses = 1 / (values.clamp_min(0) + kernel.new_tensor(penalties)[:, None])
    duals = vectors @ (inverses[..., None] * (vectors.T @ targets))
    held_out = torch.empty_like(duals)
    groups = subjects if subjects.max() else np.arange(count) % _FOLDS
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group).tolist()
        part = vectors[own]
        blocks = torch.stack([gram(part * inverse.sqrt()) for inverse in inverses])
        held_out[:, own] = targets[own] - torch.linalg.solve(blocks, duals[:, own])
    # A cosine, because shrinking all scores alike changes no label.
    fit = torch.cosine_similarity(held_out.flatten(1), targets.flatten(), dim=-1)
    return root * duals[fit.argmax()]
