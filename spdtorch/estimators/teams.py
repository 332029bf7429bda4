"""Leaving out each of hundreds of subjects at the cost of leaving out ten.

Such folds share nearly all their clips. So they are dealt into teams, and all that a fit chooses is chosen once for
each team, without any of its subjects. A ridge then adds the team's other subjects to each fold, in closed form.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from spdtorch.estimators.fold import Fold
from spdtorch.estimators.learner import Tested
from spdtorch.estimators.targets import Targets
from spdtorch.runtime.devices import upload

# Up to this many folds are each fitted alone.
_MOST_ALONE = 32
# A team needs tables of its clips by its clips, so a large data set gets more teams.
_TEAMS, _MOST_CLIPS = 10, 2048


class Team(NamedTuple):
    """A ``fold`` that tests the clips of several folds, its ``members``. ``groups`` numbers each clip's member."""

    fold: Fold
    members: list[int]
    groups: np.ndarray

    @classmethod
    def of_all(cls, count: int) -> "Team":
        """Return the team that trains on all of ``count`` clips, and tests none."""
        return cls(Fold.of_all(count), [0], np.arange(0))


def form_teams(folds: Sequence[Fold], targets: Targets) -> list[Team]:
    """Deal many folds that each leave out their own subjects into teams. Any other fold is a team of one."""

    def team(members: Sequence[int]) -> Team:
        tests = [folds[i].test for i in members]
        name, train, _ = folds[members[0]]
        test, groups = np.concatenate(tests), np.arange(len(tests)).repeat(list(map(len, tests)))
        return Team(Fold(name, train[~np.isin(train, test[groups > 0])], test), list(members), groups)

    everyone = range(len(folds))
    if len(folds) <= _MOST_ALONE or not _leave_subjects_out(folds, targets.subjects):
        return [team([i]) for i in everyone]
    count, teams = min(len(folds), max(_TEAMS, math.ceil(len(targets) / _MOST_CLIPS))), []
    for together in (team(everyone[start::count]) for start in range(count)):
        has_every_label = len(targets.columns(together.fold.train)) == len(targets.names)
        teams += [together] if has_every_label else [team([i]) for i in together.members]
    return teams


def _leave_subjects_out(folds: Sequence[Fold], subjects: np.ndarray) -> bool:
    """Say whether each fold tests subjects of its own, and trains on all the others."""
    fold_of = np.full(subjects.max() + 1, -1)
    for i, fold in enumerate(folds):
        fold_of[subjects[fold.test]] = i
    return all(
        len(train) + len(test) == len(subjects)
        and np.array_equal(train, np.flatnonzero(fold_of[subjects] != i))
        for i, (_, train, test) in enumerate(folds)
    )


def by_fold(teams: Sequence[Team], results: Iterator[Tested], folds: Sequence[Fold]) -> Iterator[Tested]:
    """Yield each fold's part of its team's result. The team's own clips have no held-out scores."""
    place_of = {i: place for place, team in enumerate(teams) for i in team.members}
    pending, known = enumerate(results), dict[int, Tested]()
    for i, fold in enumerate(folds):
        place = place_of[i]
        while place not in known:
            known.update([next(pending)])
        team = teams[place]
        scores, held_out = known.pop(place) if i == team.members[-1] else known[place]
        if len(team.members) > 1 and held_out is not None:
            own = np.flatnonzero(team.groups == team.members.index(i))
            trained = upload(fold.train.searchsorted(team.fold.train), held_out.device)
            blank = held_out.new_full((len(fold.train), held_out.shape[1]), torch.nan)
            scores, held_out = scores[own[0] : own[-1] + 1], blank.index_copy_(0, trained, held_out)
        yield Tested(scores, held_out)
