"""Protocols: which clips train and which test, fold by fold."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from spdtorch.estimators.fold import Fold
from spdtorch.estimators.targets import number
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import Count, Names, check_options


class Protocol(ABC):
    """A way to split clips into folds. No clip is tested twice."""

    name: ClassVar[str]
    title: ClassVar[str]
    keeps_subjects_apart: ClassVar[bool]

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever a score under this protocol is shown."""
        return []

    @abstractmethod
    def split(self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0) -> list[Fold]:
        """Return the folds for clips with these labels and subjects.

        A protocol that adds the argument ``takes`` is given a number for each clip's recording.
        """


def _fold(name: str, train: np.ndarray, test: np.ndarray) -> Fold:
    return Fold(name, np.flatnonzero(train), np.flatnonzero(test))


@dataclass(frozen=True)
class LeaveOneSubjectOut(Protocol):
    """Test on each subject in turn, having trained on all the others."""

    name = "loso"
    title = "leave-one-subject-out"
    keeps_subjects_apart = True

    def split(self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0) -> list[Fold]:
        names = np.unique(subjects).tolist()
        if len(names) < 2:
            raise DataError(
                f"leave-one-subject-out needs two subjects or more, but every clip is of {names[0]!r}: "
                "add subjects, or use protocol=kfold"
            )
        return [_fold(name, subjects != name, subjects == name) for name in names]


@dataclass(frozen=True)
class Holdout(Protocol):
    """Train on the subjects named in ``train``, and test on the others."""

    train: Annotated[Sequence[str], Names("the subjects to train on, as in [s01,s03]")]

    name = "holdout"
    title = "held-out subjects"
    keeps_subjects_apart = True

    def __post_init__(self) -> None:
        if isinstance(self.train, str) or not len(self.train):
            raise OptionError("name the training subjects in a list, as in protocol.train=[s01,s03]")

    def split(self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0) -> list[Fold]:
        names = np.unique(subjects).tolist()
        wanted = [str(subject) for subject in self.train]
        if unknown := [subject for subject in wanted if subject not in names]:
            raise OptionError(f"protocol.train names {unknown}, but the subjects are {names}")
        train = np.isin(subjects, wanted)
        if train.all():
            raise OptionError("protocol.train names every subject: leave at least one out to test on")
        return [_fold("holdout", train, ~train)]


@dataclass(frozen=True)
class KFold(Protocol):
    """Stratified folds of whole takes: Kapur et al.'s "All". Every test subject is also trained on."""

    folds: Annotated[int, Count("how many folds", least=2)] = 10

    name = "kfold"
    title = "folds over all clips"
    keeps_subjects_apart = False

    def __post_init__(self) -> None:
        check_options(self, "protocol.")

    def split(
        self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0, takes: np.ndarray | None = None
    ) -> list[Fold]:
        return self._deal("", np.arange(len(labels)), labels, seed, takes)

    def _deal(
        self, prefix: str, clips: np.ndarray, labels: np.ndarray, seed: int, takes: np.ndarray | None
    ) -> list[Fold]:
        """Deal the takes out class by class, as Weka does, so that a class may be smaller than ``folds``.

        Clips cut from one take are alike whatever their labels, so a take is never divided. It counts as its
        commonest class.
        """
        take, label = number(clips if takes is None else takes[clips]), number(labels[clips])
        counts = np.zeros((take.max() + 1, label.max() + 1), int)
        np.add.at(counts, (take, label), 1)
        order = np.random.default_rng(seed).permutation(len(counts))
        order = order[np.argsort(counts.argmax(1)[order], kind="stable")]
        hand = np.argsort(order)[take] % self.folds
        return [Fold(f"{prefix}{i + 1}", clips[hand != i], clips[hand == i]) for i in np.unique(hand)]


@dataclass(frozen=True)
class WithinSubject(KFold):
    """Stratified folds inside each subject: Kapur et al.'s "Subject", a model for one person."""

    name = "within"
    title = "folds within each subject"

    def split(
        self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0, takes: np.ndarray | None = None
    ) -> list[Fold]:
        return [
            fold
            for name in np.unique(subjects)
            for fold in self._deal(f"{name}/", np.flatnonzero(subjects == name), labels, seed, takes)
        ]


PROTOCOLS = {kind.name: kind for kind in (LeaveOneSubjectOut, Holdout, KFold, WithinSubject)}
