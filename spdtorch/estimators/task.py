"""What one ridge fit is given: its training clips' weights, targets and inner groups, and any guests."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spdtorch.estimators.fold import inner_groups
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.estimators.teams import Team
from spdtorch.runtime.devices import upload


class Guests(NamedTuple):
    """The test clips of a team. Each group of them is scored by the fit with all the other groups added to it."""

    weights: Tensor
    targets: Tensor
    groups: list[Tensor]


class Task:
    """``weights`` sum to 1, ``targets`` are centred on their ``mean``, and ``groups`` are left out in turn."""

    def __init__(self, team: Team, everyone: Targets, takes: np.ndarray, device: torch.device) -> None:
        _, train, test = team.fold
        targets = everyone[train]
        weights, values = targets.balanced_weights, targets.values
        mean = weights @ values
        self.weights, self.mean, self.targets = (upload(x, device) for x in (weights, mean, values - mean))
        # Labels compete, and so share one blend. Each rating has its own, and owes nothing to the others.
        columns = range(len(targets.names))
        self.blends = [slice(i, i + 1) for i in columns] if isinstance(targets, Ratings) else [slice(None)]
        self.groups = inner_groups(targets.classes, targets.subjects, takes[train])
        self.guests = None
        if len(team.members) > 1:
            weights, values = everyone.weights_balanced_on(train)[test], everyone.values[test] - mean
            self.guests = Guests(upload(weights, device), upload(values, device), padded(team.groups, device))

    def merged(self, most: int) -> tuple[Tensor, ...]:
        """Return the clips of each of at most ``most`` sets of whole groups."""
        sets = self.groups % most
        order = upload(np.argsort(sets, kind="stable"), self.weights.device)
        return order.split(np.bincount(sets).tolist())


def padded(groups: np.ndarray, device: torch.device) -> list[Tensor]:
    """Return the clips of each group as rows of a few tables, padded with -1, to be solved in batches."""
    sizes = np.bincount(groups)
    members = torch.from_numpy(np.argsort(groups, kind="stable")).split(sizes.tolist())
    # Groups share a table if they are of like size, so padding at most triples a group.
    bands = (np.log(sizes.max() / sizes) / np.log(3)).astype(int)
    alike = ([members[group] for group in np.flatnonzero(bands == band)] for band in np.unique(bands))
    return [upload(pad_sequence(own, batch_first=True, padding_value=-1).numpy(), device) for own in alike]
