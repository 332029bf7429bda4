"""The design of an evaluation: all that is settled before any model is fitted."""

from collections.abc import Iterator
from functools import cached_property
from inspect import signature

import numpy as np

from spdtorch.estimators.fold import Fold
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.estimators.teams import form_teams
from spdtorch.evaluation.controls import Control, controls
from spdtorch.evaluation.permutation import Parts, bands, shuffled
from spdtorch.evaluation.protocols import Protocol
from spdtorch.recognition.annotations import targets_of
from spdtorch.recognition.people import People
from spdtorch.recognition.store import number_takes
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


class Design:
    """The scored clips of ``people``, their targets, and the protocol's folds.

    Attributes:
        tested, fold_of: The clips that a fold tests, in the data set's order, and the index of each one's fold.
    """

    def __init__(self, people: People, protocol: Protocol, seed: int) -> None:
        self.people, self.prepared, self.protocol, self.seed = people, people.scored, protocol, seed
        self.targets, self.takes = targets_of(self.prepared), number_takes(self.prepared.clips)
        self._subjects = np.array([clip.subject for clip in self.prepared.clips])
        self._whole_takes = {"takes": self.takes} if "takes" in signature(protocol.split).parameters else {}
        self.folds = self.split(self.targets)
        self._check_folds()
        fold_of = np.full(len(self.targets), -1)
        for i, fold in enumerate(self.folds):
            fold_of[fold.test] = i
        self.tested, self.fold_of = np.flatnonzero(fold_of >= 0), fold_of[fold_of >= 0]

    def split(self, targets: Targets) -> list[Fold]:
        """Return the folds under these targets, which stratified folds have seen."""
        return self.protocol.split(
            targets.names[targets.classes], self._subjects, self.seed, **self._whole_takes
        )

    def _check_folds(self) -> None:
        targets, classes = self.targets, self.targets.classes
        has_cut_takes = bool(self._whole_takes) and len(np.unique(self.takes)) < len(self.takes)
        cure = "The clips of a take stay in one fold: record each label in more takes, or use protocol=loso"
        for name, train, _ in self.folds:
            if not targets.can_teach(train):
                seen = f"the labels {targets.names[targets.columns(train)].tolist()} alone"
                seen = f"{len(train)} clip(s)" if isinstance(targets, Ratings) else seen
                cause = f"fold {name!r} would train on {seen}: it needs two or more"
                raise DataError(f"{cause}. {cure}" if has_cut_takes else cause)
        if not any(np.isin(classes[test], classes[train]).any() for _, train, test in self.folds):
            _, train, test = self.folds[0]
            trained, tested = (listed(targets.names[targets.columns(own)].tolist()) for own in (train, test))
            example = f"The first trains on {trained} and tests {tested}: spell each label in one way"
            cause = "nothing is left to test, because no fold trains on a label that it tests"
            raise DataError(f"{cause}. {cure if has_cut_takes else example}")

    @property
    def divides_takes(self) -> bool:
        """Whether a fold trains and tests on clips of one take, though it need not keep their subjects apart."""
        shared = (np.isin(self.takes[test], self.takes[train]).any() for _, train, test in self.folds)
        return not self.protocol.keeps_subjects_apart and any(shared)

    @cached_property
    def team_folds(self) -> list[Fold]:
        """The folds or, where there are very many, those of their teams, which test the same clips."""
        return [team.fold for team in form_teams(self.folds, self.targets)]

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.targets, self.takes)

    @cached_property
    def controls(self) -> dict[str, Control]:
        """What each nuisance scores alone. Ask after the descriptors, which measure the bodies on their way."""
        return controls(
            self.prepared, self.people.profiles().sizes, self.targets, self.team_folds, self.parts
        )

    def shuffled(self, count: int) -> Iterator[Targets]:
        """Yield targets that are shuffled among clips which are alike in each nuisance that beats chance."""
        if count:
            telling = [control.values for control in self.controls.values() if control.beats_chance]
            alike = bands(self.parts, self.targets, np.reshape(telling, (-1, len(self.targets))).T)
            yield from shuffled(self.targets, self.parts, alike, count, self.seed)
