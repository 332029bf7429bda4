"""Training on one data set and testing on another, such as a second lab's."""

from dataclasses import dataclass, replace

import numpy as np

from spdtorch.estimators.fold import Fold
from spdtorch.evaluation.protocols import Protocol
from spdtorch.io import Dataset, Outline, Recording
from spdtorch.io.names import folded, lookalikes
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


@dataclass(frozen=True)
class SecondSet(Protocol):
    """``train`` has the first set's subjects. ``namesakes`` are those of the second whose names the first has too."""

    train: tuple[str, ...]
    namesakes: tuple[str, ...] = ()

    name = "test"
    title = "tested on a second data set"
    keeps_subjects_apart = True

    def split(self, labels: np.ndarray, subjects: np.ndarray, seed: int = 0) -> list[Fold]:
        train = np.isin(subjects, self.train)  # some may have been skipped as bad clips
        if train.all():
            raise DataError("no clip of the test set is left to score")
        return [Fold("test", np.flatnonzero(train), np.flatnonzero(~train))]

    @property
    def caveats(self) -> list[str]:
        names, risk = (
            listed(self.namesakes),
            "If they are the same people, the score does not hold for new ones.",
        )
        return [f"Both data sets have subjects named {names}. {risk}"] if names else []


class _Joined(Dataset):
    def __init__(self, first: Dataset, second: Dataset) -> None:
        super().__init__(first.clips + second.clips, first.synthetic or second.synthetic)
        self.notes, self.packed = first.notes + second.notes, first.packed and second.packed
        self._first, self._second = first, second

    def _source(self, index: int) -> tuple[Dataset, int]:
        return (self._first, index) if index < len(self._first) else (self._second, index - len(self._first))

    def load(self, index: int) -> Recording:
        dataset, own = self._source(index)
        return dataset.load(own)

    def key(self, index: int) -> str:
        dataset, own = self._source(index)
        return dataset.key(own)

    def outline(self, index: int) -> Outline | None:
        dataset, own = self._source(index)
        return dataset.outline(own)


def train_and_test(train: Dataset, test: Dataset) -> tuple[Dataset, SecondSet]:
    """Return both sets as one, to ``prepare``, and the protocol that trains on the first and tests on the second.

    Prepared together, they keep the markers that both have, and a clip that is in both is found. Labels are matched
    in any letter case. Labs number their people alike, so a test subject with a training subject's name is renamed.
    """
    known = sorted({clip.subject for clip in train.clips})
    new = {clip.subject for clip in test.clips}
    spelling = {folded(clip.label): clip.label for clip in train.clips}
    alike = {name for group in lookalikes([*known, *new]) if set(group) & set(known) for name in group}
    taken = set(map(folded, known))
    namesakes = sorted(name for name in new if name in alike or folded(name) in taken)
    joined = _Joined(train, test)
    joined.clips = train.clips + tuple(
        replace(
            clip,
            subject=f"{clip.subject} (test)" if clip.subject in namesakes else clip.subject,
            label=spelling.get(folded(clip.label), clip.label),
            votes=tuple(spelling.get(folded(vote), vote) for vote in clip.votes),
            take=clip.take and f"test:{clip.take}",
        )
        for clip in test.clips
    )
    return joined, SecondSet(tuple(known), tuple(namesakes))
