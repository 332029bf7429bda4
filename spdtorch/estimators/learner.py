"""The methods that a model writes: how it learns from rows, and how it scores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets

State = dict[str, Tensor]


class Trained(NamedTuple):
    """All that ``score_rows`` needs. ``held_out`` has training clips' scores in fits without their subject.

    Clips that were not scored get NaN. A model that gives none is fitted again for them, when they are needed.
    """

    state: State
    held_out: Tensor | None = None


class Tested(NamedTuple):
    """A fold's test scores, over the labels that it trains on, and its training clips' as in ``Trained``."""

    scores: Tensor
    held_out: Tensor | None = None


class Learner(ABC):
    """Write ``score_rows``, and ``learn`` or ``train``. To share work between folds, write ``cross_validate`` too."""

    predicts_ratings: ClassVar[bool] = False
    """Whether ``train`` takes ``Ratings`` too. Its scores are then the predicted ratings."""

    @abstractmethod
    def score_rows(self, state: State, rows: Rows) -> Tensor:
        """Return ``(len(rows), labels)`` scores; the highest wins."""

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        """Return the state. Classes and subjects are numbered from 0, with none empty."""
        raise NotImplementedError(f"{type(self).__name__} must write learn or train")

    def train(self, rows: Rows, targets: Targets) -> Trained:
        """Like ``learn``, for a model that needs more of the targets or gives held-out scores."""
        return Trained(self.learn(rows, targets.classes, targets.subjects))

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        """Fit and score each fold in turn."""
        for _, train, test in folds:
            state, held_out = self.train(rows[train], targets[train])
            yield Tested(self.score_rows(state, rows[test]), held_out)

    def for_part(self, count: int, whole: int) -> Self:
        """Return the model that, on ``count`` clips, stands in for this one on ``whole``. Calibration fits it."""
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        """Keep what a class inherits from bypassing what it writes itself."""
        super().__init_subclass__(**options)
        written = set(vars(cls))
        if "train" not in written and "learn" in written:
            cls.train, cls.predicts_ratings = Learner.train, False  # type: ignore[method-assign]
        if "learn" not in written and "train" in written:
            cls.learn = _learn_by(cls.train)  # type: ignore[method-assign]
        if "cross_validate" not in written and written & {"learn", "train", "score_rows"}:
            cls.cross_validate = Learner.cross_validate  # type: ignore[method-assign]


def _learn_by(train: Callable[..., Trained]) -> Callable[..., State]:
    """Return the ``learn`` of a class that writes ``train``, for its subclasses to call by ``super()``."""
    return lambda self, rows, classes, subjects: train(self, rows, Targets.of(classes, subjects)).state
