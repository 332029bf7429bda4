"""The methods that a model writes: how it learns from rows, and how it scores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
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
    """Write ``score_rows`` and ``train``. To share work between folds, write ``cross_validate`` too.

    The other methods are those two for a model that needs only class and subject numbers, of which ``learn`` is
    the simplest. The package calls only ``train`` and ``cross_validate``, which then call the one that you wrote.
    """

    predicts_ratings: ClassVar[bool] = False
    """Whether ``train`` takes ``Ratings`` too. Its scores are then the predicted ratings."""

    @abstractmethod
    def score_rows(self, state: State, rows: Rows) -> Tensor:
        """Return ``(len(rows), labels)`` scores; the highest wins."""

    def train(self, rows: Rows, targets: Targets) -> Trained:
        """Fit to all the rows."""
        return Trained(self.learn(rows, targets.classes, targets.subjects))

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        """Fit and score each fold in turn."""
        for _, train, test in folds:
            state, held_out = self.train(rows[train], targets[train])
            yield Tested(self.score_rows(state, rows[test]), held_out)

    def for_part(self, count: int, whole: int) -> Self:
        """Return the model that, on ``count`` clips, stands in for this one on ``whole``. Calibration fits it."""
        return self

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        """Return the state. Classes and subjects are numbered from 0, with none empty."""
        raise NotImplementedError(f"{type(self).__name__} must write learn or train")

    def learn_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray
    ) -> tuple[State, Tensor | None]:
        return Trained(self.learn(rows, classes, subjects))

    def cross_scores(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[Tensor]:
        return (
            scores for scores, _ in Learner.cross_validate(self, rows, Targets.of(classes, subjects), folds)
        )

    def cross_scores_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        return Learner.cross_validate(self, rows, Targets.of(classes, subjects), folds)

    def __init_subclass__(cls, **options: Any) -> None:
        """Connect what the class itself writes, so that nothing that it inherits can bypass it."""
        super().__init_subclass__(**options)
        own, methods = vars(cls), dict[str, Callable[..., Any]]()
        if train := own.get("train"):  # a subclass of this one may still call `super().learn`
            methods["learn"] = lambda self, rows, *numbers: train(self, rows, Targets.of(*numbers)).state
        elif learn := own.get("learn_with_held_out"):
            methods["train"] = _on_targets(learn, Trained._make)
        elif "learn" in own:
            methods["train"] = Learner.train
        if cross := own.get("cross_scores_with_held_out"):
            methods["cross_validate"] = _on_targets(cross, partial(map, Tested._make))
        elif cross := own.get("cross_scores"):
            methods["cross_validate"] = _on_targets(cross, partial(map, Tested))
        elif methods or "score_rows" in own:
            methods["cross_validate"] = Learner.cross_validate
        if own.keys() & {"learn", "learn_with_held_out", "cross_scores", "cross_scores_with_held_out"}:
            cls.predicts_ratings = False
        for name in methods.keys() - own.keys():
            setattr(cls, name, methods[name])


def _on_targets(method: Callable[..., Any], wrap: Callable[[Any], Any]) -> Callable[..., Any]:
    """Make a method that takes ``classes, subjects`` take ``targets``, and ``wrap`` its result."""
    return lambda self, rows, targets, *folds: wrap(
        method(self, rows, targets.classes, targets.subjects, *folds)
    )
