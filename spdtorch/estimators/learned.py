"""Nearest prototype under a log-Euclidean metric that is learned, as far as held-out subjects gain by it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import Model, State, Tested, Trained, Work
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.options import LearnedOptions
from spdtorch.estimators.prototype import cross_means
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.estimators.teams import Team, by_fold, form_teams
from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import eigh, pack, unpack
from spdtorch.linalg.internal import project
from spdtorch.runtime.devices import room
from spdtorch.runtime.errors import ResourceError

# Geoopt is slow to import, and a fitted model does not need it.
if TYPE_CHECKING:
    from spdtorch.nn import LearnedMetric

# Subjects are merged into this many groups at most, and each is an inner fold.
_GROUPS = 5
# The most clips drawn from a group, unless a mini-batch is larger.
_DRAWN = 128


def _weigh(rows: Tensor, weighting: Tensor) -> Tensor:
    """Return the packed ``M log M`` of packed logs, for a metric's matrix ``M``."""
    return pack(project(unpack(rows), weighting))


class Learned(Model, LearnedOptions):
    """Give each clip the label of the nearest class mean under a trained ``spdtorch.nn.LearnedMetric``.

    Inner folds over the training subjects choose whether to start from the plain metric or from one that
    whitens the scatter within classes, and how many rounds to train. If nothing clearly helps subjects that
    were held out, or with two subjects, where that cannot be told, the model is ``Prototype``. The scores are
    minus the distances.

    A round is one step, on a mini-batch from each subject, or from each of five groups of them. ``seed`` draws
    the clips, and ``rank`` is capped at the size of the matrices.
    """

    name = "learned"

    def memory(self, count: int, width: int) -> int:
        # The rows are streamed. The sample is held in float32, with a copy.
        return min(count, _GROUPS * max(self.batch_size, _DRAWN)) * width

    def work(self, count: int, width: int) -> Work:
        return Work((count + 400 * min(count, _GROUPS * _DRAWN)) * width, 16 * width)

    @torch.inference_mode(False)
    @torch.no_grad()
    def train(self, rows: Rows, targets: Targets) -> Trained:
        from spdtorch.estimators.learned_training import Sample, Training, validate

        # Each inner fold has prototypes for each group, and a step holds a few copies of them.
        if 4 * _GROUPS**2 * len(targets.names) * rows.width * torch.float32.itemsize > room(rows.device):
            raise ResourceError(
                f"the learned model needs more than the memory budget for {len(targets.names)} labels: "
                "raise it, or use model=prototype"
            )
        sample = Sample(rows, targets, self.rank, _GROUPS, max(self.batch_size, _DRAWN), self.seed or 0)
        chosen, scores = validate(sample, self)
        held_out = np.full((len(rows), len(targets.names)), np.nan)
        held_out[sample.index[sample.drawn]] = scores.numpy(force=True)[sample.drawn]
        training = Training(sample, np.ones((1, len(sample.index)), bool), self)
        training.start(chosen.whitened)
        for _ in range(chosen.rounds):
            training.step()
        weighting = training.metric.to(rows.dtype).matrix()[0]
        state = {
            "weighting": weighting,
            "prototypes": _weigh(sample.means, weighting),
            "rounds": torch.full((), chosen.rounds, device=rows.device),
        }
        return Trained(state, torch.from_numpy(held_out))

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        weighed = (_weigh(block, state["weighting"]) for _, block in rows.blocks(16))
        return -torch.cat([euclidean_distances(block, state["prototypes"]) for block in weighed])

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        """The folds of a team share a metric, learned without any of their subjects. Each has its own prototypes."""

        def tested(team: Team) -> Tested:
            state, held_out = self.train(rows[team.fold.train], targets[team.fold.train])
            members, scores = [folds[i] for i in team.members], []
            for fold, means in zip(members, cross_means(rows, targets.classes, members), strict=True):
                state["prototypes"] = _weigh(means, state["weighting"])
                scores.append(self.score_rows(state, rows[fold.test]))
            return Tested(torch.cat(scores), held_out)

        teams = form_teams(folds, targets)
        return by_fold(teams, map(tested, teams), folds)

    @property
    def rounds_(self) -> int:
        """How many rounds a fitted model trained for, after its start."""
        return int(self.state_["rounds"])

    @property
    def metric_(self) -> "LearnedMetric":
        """A copy of a fitted model's metric, to measure other matrices with or to train further."""
        from spdtorch.nn import LearnedMetric

        values, axes = eigh(self.state_["weighting"])
        weighed = (values - 1).abs().argsort(descending=True)[: self.rank]
        metric = LearnedMetric(len(values), len(weighed), values.device, values.dtype)
        metric.load_state_dict({"projection": axes[:, weighed], "weight": values[weighed].diag()})
        return metric
