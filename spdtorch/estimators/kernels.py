"""Each view's table of squared distances, and the kernels that a fit makes of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.rows import Rows
from spdtorch.geometry import euclidean_distances
from spdtorch.runtime.devices import allocate, upload
from spdtorch.runtime.progress import progress

# How many columns of the rows, and how many rows beside the landmarks, are in memory at a time.
BLOCK = 2048


class View(NamedTuple):
    """Some columns of the rows, compared by their inner product or by a Gaussian of their distance."""

    columns: slice
    linear: bool
    weights: tuple[float, ...] = (1,)
    """The view's weight in each of the model's kernels."""


def similarity(squares: Tensor, variance: Tensor, linear: bool) -> Tensor:
    """Turn squared distances into a kernel, in place. Once centred, minus half of them is the inner product."""
    return squares.mul_(-0.5 / variance) if linear else squares.mul_(-0.25 / variance).exp_()


def squared_distances(rows: Rows, others: Rows | None, dtype: torch.dtype) -> Tensor:
    """Return the table of squared distances to ``others``, or among the rows, a block at a time."""
    table = allocate((len(rows), len(rows if others is None else others)), dtype, rows.device).zero_()
    for start in range(0, rows.width, BLOCK):
        part = slice(start, start + BLOCK)
        if others is None:
            table += euclidean_distances(rows.columns(part).tensor().double(), squared=True)
            continue
        right = others.columns(part).tensor()
        origin = right.double().mean(0)  # or an offset that all rows share would use up single precision
        right = (right - origin).to(dtype)
        for first in range(0, len(rows), BLOCK):
            left = (rows[first : first + BLOCK].columns(part).tensor() - origin).to(dtype)
            table[first : first + BLOCK] += euclidean_distances(left, right, squared=True)
    return table


class Kernels(NamedTuple):
    """A model's kernels between clips and landmarks, and how each view enters them."""

    values: Tensor
    """``(kernels, clips, landmarks)``, weighted sums of views of unit variance."""
    gains: Tensor
    """``(views, kernels)``: the factor on each view's ``similarity``."""
    variances: Tensor
    """``(views,)``: the training clips' variance."""
    means: Tensor
    """``(views, landmarks)``: the training clips' mean ``similarity``."""


class Tables:
    """The squared distances, view by view, from the rows at ``clips`` to those at ``landmarks``, both sorted."""

    def __init__(
        self, rows: Rows, views: Sequence[View], clips: np.ndarray, landmarks: np.ndarray, exact: bool
    ) -> None:
        self.views, self.clips, self.landmarks = views, clips, landmarks
        # Landmarks are an approximation already, beside which single precision loses nothing.
        dtype = torch.float64 if exact else torch.float32

        def compute() -> list[Tensor]:
            parts = [rows.columns(view.columns) for view in views]
            square = np.array_equal(clips, landmarks)
            return [
                squared_distances(part[clips], None if square else part[landmarks], dtype)
                for part in progress(parts, "views")
            ]

        key = [view.columns for view in views], clips.tobytes(), landmarks.tobytes(), dtype
        self.tables = rows.remembered(key, compute)
        self.mix = np.array([view.weights for view in views], float)
        self._mix = upload(self.mix, rows.device)

    def kernels(self, clips: np.ndarray, landmarks: np.ndarray, weights: Tensor, shares: Tensor) -> Kernels:
        """Return the kernels, scaled on the first clips alone: those with ``weights``, which are trained on.

        ``shares`` are the landmarks' weights.
        """
        device, count = weights.device, len(weights)
        down, across = (
            upload(known.searchsorted(wanted), device)
            for known, wanted in ((self.clips, clips), (self.landmarks, landmarks))
        )
        places = down[:, None] * len(self.landmarks) + across
        values = allocate((self.mix.shape[1], *places.shape), torch.float64, device).zero_()
        scales, variances, means = [], [], []
        for view, table, mix in zip(self.views, self.tables, self.mix, strict=True):
            squares = table.take(places).double()
            variance = weights @ squares[:count] @ shares / 2
            # A view that varies by rounding alone, such as the posture of a rigid torso, must not be magnified.
            variances.append(variance.where(variance > (0 if view.linear else 1e-18), 1))
            kernel = similarity(squares, variances[-1], view.linear)
            means.append(weights @ kernel[:count])
            # The kernel's variance is a clip's similarity to itself, less that to the average clip.
            scale = (0 if view.linear else 1) - means[-1] @ shares
            scales.append(scale.where(scale > 1e-6, 1))
            for k in np.flatnonzero(mix):
                values[k].addcmul_(kernel, mix[k].item() / scales[-1])
        gains = self._mix / torch.stack(scales)[:, None]
        return Kernels(values, gains, torch.stack(variances), torch.stack(means))
