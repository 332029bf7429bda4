"""The training clips of one fit: their weights, targets and inner groups."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import number
from spdtorch.estimators.fold import inner_groups
from spdtorch.runtime.devices import upload


class Task:
    """``weights`` sum to 1, ``targets`` are centred one-hot labels, and ``groups`` are left out in turn."""

    def __init__(
        self, classes: np.ndarray, subjects: np.ndarray, device: torch.device, takes: np.ndarray | None = None
    ) -> None:
        # Classes weigh the same. Within one, a subject's clips are correlated, so their total weight grows
        # only as the square root of their number.
        cells = number(subjects * (classes.max() + 1) + classes)
        weights = np.bincount(cells)[cells] ** -0.5
        shares = np.bincount(classes, weights)
        self.weights = upload(weights / (len(shares) * shares[classes]), device)
        self.targets = upload(np.eye(len(shares))[classes] - 1 / len(shares), device)
        self.groups = inner_groups(classes, subjects, np.arange(len(classes)) if takes is None else takes)

    @cached_property
    def inner(self) -> tuple[Tensor, ...]:
        """The clips of each group."""
        return self.merged(len(self.groups))

    def merged(self, most: int) -> tuple[Tensor, ...]:
        """Return the clips of each of at most ``most`` sets of whole groups."""
        sets = self.groups % most
        order = upload(np.argsort(sets, kind="stable"), self.weights.device)
        return order.split(np.bincount(sets).tolist())

    def padded(self) -> list[Tensor]:
        """Return the groups as rows of a few tables of clips, padded with -1, to be solved in batches."""
        sizes, order = np.bincount(self.groups), np.argsort(self.groups, kind="stable")
        starts, tables = sizes.cumsum() - sizes, []
        # Groups share a table if they are of like size, so padding at most triples a group.
        bands = (np.log(sizes.max() / sizes) / np.log(3)).astype(int)
        for band in np.unique(bands):
            own = bands == band
            places = np.arange(sizes[own].max())
            clips = order.take(starts[own, None] + places, mode="clip")
            tables.append(upload(np.where(places < sizes[own, None], clips, -1), self.weights.device))
        return tables
