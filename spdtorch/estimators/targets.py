"""What a model is trained to say of each clip, and whose clip it is."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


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
    """How much each clip counts, above 0; with None they count alike."""

    @classmethod
    def of(cls, labels: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        """Number the labels and the subjects. Without subjects, all clips are of one."""
        names, classes = np.unique(labels, return_inverse=True)
        return cls(names, classes, np.zeros_like(classes) if subjects is None else number(subjects))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        """Return the targets of some clips, without the labels and subjects that they lack."""
        present, classes = np.unique(self.classes[index], return_inverse=True)
        return replace(
            self,
            names=self.names[present],
            classes=classes,
            subjects=number(self.subjects[index]),
            weights=None if self.weights is None else self.weights[index],
        )

    def columns(self, index: np.ndarray) -> np.ndarray:
        """Return the places in ``names`` of the scores of a model that is trained on the clips at ``index``."""
        return np.unique(self.classes[index])

    @property
    def values(self) -> np.ndarray:
        """The ``(clips, names)`` scores of a perfect model."""
        return np.eye(len(self.names))[self.classes]

    @property
    def balanced_weights(self) -> np.ndarray:
        """The clips' weights in a fit in which all classes weigh the same. They sum to 1."""
        return self.weights_balanced_on(slice(None))

    def weights_balanced_on(self, index: np.ndarray | slice) -> np.ndarray:
        """Return every clip's weight, on the scale at which those at ``index`` are ``balanced_weights``."""
        # A subject's clips of a class are correlated, so their total weight grows as the root of their number.
        cells = number(self.subjects * len(self.names) + self.classes)
        weights = np.bincount(cells)[cells] ** -0.5 * (1 if self.weights is None else self.weights)
        totals = np.bincount(self.classes[index], weights[index])
        return weights / (len(totals) * totals[self.classes])
