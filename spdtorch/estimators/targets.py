"""What a model is trained to say of each clip, and whose clip it is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


def number(values: ArrayLike) -> np.ndarray:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Targets:
    """Each clip's label and subject, numbered from 0 with none empty. A model has one score for each of ``names``.

    >>> targets = Targets.of(["sad", "joy", "fear"], subjects=["ann", "ann", "eve"])
    >>> targets.classes.tolist(), targets[:2].classes.tolist(), targets[:2].names.tolist()
    ([2, 1, 0], [1, 0], ['joy', 'sad'])
    """

    names: np.ndarray
    classes: np.ndarray
    subjects: np.ndarray
    weights: np.ndarray | None = None
    """How much each clip counts in ``Prototype``'s means, above 0; with None they count alike."""
    soft: np.ndarray | None = None
    """``(clips, names)``: the share of a clip's raters who chose each label. With None, each has its class alone."""

    @classmethod
    def of(cls, labels: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        """Number the labels and the subjects. Without subjects, all clips are of one."""
        names, classes = np.unique(labels, return_inverse=True)
        return cls(names, classes, np.zeros_like(classes) if subjects is None else number(subjects))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        """Return the targets of some clips, without the labels and subjects that they lack."""
        columns = self.columns(index)
        return replace(
            self,
            names=self.names[columns],
            classes=columns.searchsorted(self.classes[index]),
            subjects=number(self.subjects[index]),
            weights=None if self.weights is None else self.weights[index],
            soft=None if self.soft is None else self.soft[index][:, columns],
        )

    def borrowed(self, donors: np.ndarray) -> Self:
        """Return the targets in which each clip keeps its subject, but has the label of the clip at ``donors``."""
        soft = None if self.soft is None else self.soft[donors]
        return replace(self, classes=self.classes[donors], soft=soft)

    def columns(self, index: np.ndarray | slice) -> np.ndarray:
        """Return the places in ``names`` of the scores of a model that is trained on the clips at ``index``."""
        return np.flatnonzero(np.bincount(self.classes[index]))

    def can_teach(self, index: np.ndarray | slice) -> bool:
        """Say whether a model can be trained on the clips at ``index``."""
        return len(self.columns(index)) > 1

    def require_variety(self) -> Self:
        """Return the targets, unless there is nothing in them to learn."""
        if len(names := self.names.tolist()) < 2:
            raise DataError(f"training needs two labels or more, but the samples are of one class: {names}")
        return self

    @property
    def values(self) -> np.ndarray:
        """The ``(clips, names)`` scores of a perfect model."""
        return np.eye(len(self.names))[self.classes] if self.soft is None else self.soft

    @property
    def truth(self) -> np.ndarray:
        """What ``decide`` should say of each clip."""
        return self.classes

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Return what ``(clips, names)`` scores predict."""
        return scores.argmax(1)

    @property
    def balanced_weights(self) -> np.ndarray:
        """The clips' weights in a fit in which all classes weigh the same. They sum to 1."""
        return self.weights_balanced_on(slice(None))

    def weights_balanced_on(self, index: np.ndarray | slice) -> np.ndarray:
        """Return every clip's weight, on the scale at which those at ``index`` are ``balanced_weights``."""
        # A subject's clips of a class are correlated, so their total weight grows as the root of their number.
        cells = number(self.subjects * len(self.names) + self.classes)
        weights = np.bincount(cells)[cells] ** -0.5
        totals = np.bincount(self.classes[index], weights[index])
        return weights / (len(totals) * totals[self.classes])


class Ratings(Targets):
    """Numbers to predict, one for each of ``names``. They are held as ``soft``, and all clips are of one class.

    >>> Ratings.named({"valence": [1.5, -2.0, 0.0]})[1:].values.tolist()
    [[-2.0], [0.0]]
    """

    @classmethod
    def named(cls, ratings: Mapping[str, ArrayLike], subjects: ArrayLike | None = None) -> Self:
        """Take each clip's number for each name."""
        values = np.column_stack([np.asarray(column, float) for column in ratings.values()])
        one_class = cls.of(np.zeros(len(values)), subjects)
        return replace(one_class, names=np.array(list(ratings)), soft=values)

    def columns(self, index: np.ndarray | slice) -> np.ndarray:
        return np.arange(len(self.names))

    def can_teach(self, index: np.ndarray | slice) -> bool:
        return len(self.classes[index]) > 1

    def require_variety(self) -> Self:
        if alike := self.names[np.ptp(self.values, axis=0) == 0].tolist():
            raise DataError(f"every clip has the same {listed(alike)}, so there is nothing to predict")
        return self

    @property
    def truth(self) -> np.ndarray:
        return self.values

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores
