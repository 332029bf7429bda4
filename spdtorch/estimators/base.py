"""What every model shares. A model sees each clip as one vector, computed once for all folds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from spdtorch.estimators.calibration import Temperature, fit_temperature, held_out_scores, probabilities
from spdtorch.estimators.charts import embed
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.inputs import as_batch, as_labels, as_names
from spdtorch.estimators.rows import Rows
from spdtorch.runtime.devices import room
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.limit import get_limit
from spdtorch.runtime.memory import chosen_budget
from spdtorch.runtime.options import check_options

State = dict[str, Tensor]

# Any machine has this many bytes, and reading its limit would take longer than so small a fit.
_ALWAYS_FITS = 2**20

MODELS: dict[str, type["Model"]] = {}


class Work(NamedTuple):
    """Rough costs of a fit, and of scoring one row. The unit is reading one number, about a nanosecond."""

    fit: float
    score: float


def number(values: ArrayLike) -> np.ndarray:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1]


class Model(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of ``(clips, n, n)`` SPD matrices, given as an array or a tensor.

    A subclass writes ``learn`` and ``score_rows``. It then works in every protocol, gives probabilities and
    can be saved.
    """

    name: ClassVar[str]
    """What configs and saved files call the model."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            MODELS[cls.name] = cls

    @property
    def chart(self) -> str:
        """The flat metric that turns a matrix into a row: under ``logeuclid``, the log's upper triangle."""
        return "logeuclid"

    def describer(self, descriptor: Any) -> Any:
        """Return what turns clips into this model's input, given the recogniser's ``Descriptor``."""
        return descriptor

    def check(self) -> None:
        """Raise ``OptionError`` if a constructor argument is out of range."""
        check_options(self, "model.")

    def seeded(self, seed: int) -> Self:
        """Return the model, or a copy with this seed if it has a ``seed`` argument that is None."""
        return clone(self).set_params(seed=seed) if self.get_params().get("seed", seed) is None else self

    def memory(self, count: int, width: int) -> int:
        """Return how many float64s the model holds at once for ``count`` rows of ``width`` numbers."""
        return count * width

    def work(self, count: int, width: int) -> Work:
        """Return the costs with ``count`` training rows. They limit how many decisions a report explains.

        The default is for a model that compares each row with all training rows, by a matrix product.
        """
        score = width * (3 + count / 40)
        return Work(count * score, score)

    @abstractmethod
    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        """Return all that ``score_rows`` needs. Classes and subjects are numbered from 0, with none empty."""

    @abstractmethod
    def score_rows(self, state: State, rows: Rows) -> Tensor:
        """Return ``(len(rows), classes)`` scores; the highest wins."""

    def cross_scores(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[Tensor]:
        """Yield each fold's test scores, over the classes that it trains on. Override it to share work."""
        for _, train, test in folds:
            state = self.learn(rows[train], number(classes[train]), number(subjects[train]))
            yield self.score_rows(state, rows[test])

    def learn_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray
    ) -> tuple[State, Tensor]:
        """Return the state, and training clips' scores in fits that left their subject out.

        Clips that were not scored get NaN. Override this and the next if the model needs no refits for them.
        """
        return self.learn(rows, classes, subjects), self._refit_held_out(rows, classes, subjects)

    def _refit_held_out(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> Tensor:
        everything = Fold("all", np.arange(len(rows)), np.arange(0))
        return next(held_out_scores(self.cross_scores, rows, classes, subjects, [everything]))

    def cross_scores_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each fold's test scores, and its training clips' scores as in ``learn_with_held_out``."""
        held_out = held_out_scores(self.cross_scores, rows, classes, subjects, folds)
        return zip(self.cross_scores(rows, classes, subjects, folds), held_out, strict=True)

    def cross_calibrated(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, float]]:
        """Yield each fold's test scores, and the temperature that its training clips alone give them."""
        results = self._with_held_out("cross_scores")(self, rows, classes, subjects, folds)
        for fold, (scores, held_out) in zip(folds, results, strict=True):
            yield scores, fit_temperature(held_out.numpy(force=True), number(classes[fold.train]))

    def _with_held_out(self, method: str) -> Callable[..., Any]:
        """Return ``METHOD_with_held_out``, but not an inherited one that would bypass a subclass's ``method``."""
        name = f"{method}_with_held_out"
        owner = next(cls for cls in type(self).__mro__ if {method, name} & set(vars(cls)))
        return getattr(owner if name in vars(owner) else Model, name)

    def require(self, count: int, width: int, device: torch.device) -> None:
        """Refuse a job that does not fit, before any work is spent on it."""
        need = self.memory(count, width) * torch.float64.itemsize
        if device.type == "cpu" and need <= (chosen_budget() or _ALWAYS_FITS):
            return
        limit = get_limit() if device.type == "cpu" else room(device)
        if need > limit:
            raise ResourceError(
                f"the {self.name} model needs {need / 2**30:.3g} GiB for {count:,} clips, but the memory "
                f"budget is {limit / 2**30:.3g} GiB: raise it (runtime.memory_gb), or use "
                "log-Euclidean prototypes (model=prototype), which stream"
            )

    def fit_rows(self, rows: Rows, labels: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        """Like ``fit``, from rows already made."""
        self.check()
        labels = as_labels(labels)
        groups = np.zeros(len(rows), int) if subjects is None else as_names(subjects, "subjects")
        if labels.shape != (len(rows),) or groups.shape != labels.shape:
            raise DataError(
                f"{len(rows)} clips need one label and one subject each, not {labels.shape} labels"
            )
        names, classes = np.unique(labels, return_inverse=True)
        if len(names) < 2:
            raise DataError(
                f"training needs two labels or more, but the clips are of one class: {names.tolist()}"
            )
        self.require(len(rows), rows.width, rows.device)
        self._temperature = Temperature(None)  # lets go of an earlier fit's rows
        learn, training = self._with_held_out("learn"), (rows, classes, number(groups))
        if learn is Model.learn_with_held_out:
            self.state_ = self.learn(*training)
            # The copy keeps today's arguments for the refits, whatever `set_params` does meanwhile.
            refit = copy(self)._refit_held_out
            self._temperature = Temperature(
                lambda: fit_temperature(refit(*training).numpy(force=True), classes)
            )
        else:
            self.state_, held_out = learn(self, *training)
            self._temperature = Temperature(fit_temperature(held_out.numpy(force=True), classes))
        self.classes_, self.width_ = names, rows.width
        return self

    def calibrate(self) -> float | None:
        """Return a fitted model's temperature, which is None if it was saved without one.

        A model that must be refitted for it does that at the first call, and then lets go of its training rows.
        """
        check_is_fitted(self)
        return self._temperature.get()

    def restore(self, state: State, labels: np.ndarray, width: int, temperature: float | None) -> None:
        """Become the fitted model that had these parts."""
        self.state_, self.classes_, self.width_ = state, labels, width
        self._temperature = Temperature(temperature)

    def predict_rows(self, rows: Rows) -> np.ndarray:
        """Return the ``(len(rows), classes)`` scores of a fitted model."""
        check_is_fitted(self)
        if rows.width != self.width_:
            raise DataError(
                f"the model was fitted on descriptors of {self.width_} numbers, but these have {rows.width}: "
                "use the same markers and descriptor"
            )
        state = {
            name: value.to(rows.device, rows.dtype if value.is_floating_point() else None)
            for name, value in self.state_.items()
        }
        return self.score_rows(state, rows).numpy(force=True)

    def _rows(self, X: Any, fitting: bool = False) -> Rows:
        self.check()
        x = as_batch(self, X, fitting, ranks=(2, 3))
        if x.ndim == 2 and not x.isfinite().all():
            raise DataError("the vectors are not finite: remove or fill their NaN or infinite values")
        # The caller may overwrite its own vectors before the model is calibrated on them.
        return Rows.of(embed(x.clone() if fitting and x.ndim == 2 else x, self.chart))

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to the clips ``X`` and labels ``y``. With ``groups``, inner choices keep subjects apart."""
        return self.fit_rows(self._rows(X, fitting=True), y, groups)

    def class_scores(self, X: Any) -> np.ndarray:
        """Return ``(clips, classes)`` scores in the order of ``classes_``. They are not probabilities."""
        return self.predict_rows(self._rows(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return ``(clips, classes)`` probabilities, calibrated on training subjects that were left out."""
        scores = self.class_scores(X)
        if (temperature := self.calibrate()) is None:
            raise DataError("the model was saved before models had probabilities: fit it again")
        return probabilities(scores, temperature)

    def decision_function(self, X: Any) -> np.ndarray:
        """Like ``class_scores``, but with two classes return their difference, as scikit-learn expects."""
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the label with the highest score for each clip."""
        best = self.class_scores(X).argmax(1)
        return self.classes_[best]
