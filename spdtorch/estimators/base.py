"""What every model shares. A model sees each clip as one vector, computed once for all folds."""

from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from spdtorch.estimators import calibration
from spdtorch.estimators.calibration import Temperature
from spdtorch.estimators.charts import embed
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.inputs import as_batch, as_targets
from spdtorch.estimators.learner import Learner, State, Tested, Trained
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.runtime.devices import ceiling
from spdtorch.runtime.errors import DataError, OptionError, ResourceError
from spdtorch.runtime.options import check_options

__all__ = ["MODELS", "Model", "State", "Tested", "Trained", "Work"]

MODELS: dict[str, type["Model"]] = {}


class Work(NamedTuple):
    """Rough costs of a fit, and of scoring one row. The unit is reading one number, about a nanosecond."""

    fit: float
    score: float


class Model(ClassifierMixin, BaseEstimator, Learner):
    """A scikit-learn classifier of ``(clips, n, n)`` SPD matrices, given as an array or a tensor.

    A subclass writes ``score_rows``, and ``learn`` or ``train``: see ``Learner``. It then works in every
    protocol, gives probabilities and can be saved.
    """

    name: ClassVar[str]
    """What configs and saved files call the model."""
    margins_: np.ndarray | None
    """After a fit to ratings, whose names are ``classes_``: the half-width of each one's prediction interval."""
    held_out_: np.ndarray | None
    """After a fit that gives them: the training clips' scores in fits without their subject."""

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

    def check_targets(self, targets: Targets) -> None:
        """Raise an error unless the model can learn these."""
        if isinstance(targets, Ratings) and not self.predicts_ratings:
            raise OptionError(
                f"{type(self).__name__} predicts labels, not ratings: use model=multiview or model=tangent"
            )
        targets.require_variety()

    def require(self, count: int, width: int, device: torch.device) -> None:
        """Refuse a job that does not fit, before any work is spent on it."""
        need = self.memory(count, width) * torch.float64.itemsize
        if need > (limit := ceiling(device)):
            raise ResourceError(
                f"the {self.name} model needs {need / 2**30:.3g} GiB for {count:,} clips, but the memory "
                f"budget is {limit / 2**30:.3g} GiB: raise it (runtime.memory_gb), or use "
                "log-Euclidean prototypes (model=prototype), which stream"
            )

    def fit_rows(self, rows: Rows, labels: ArrayLike, subjects: ArrayLike | None = None) -> Self:
        """Like ``fit``, from rows already made."""
        return self.fit_targets(rows, as_targets(len(rows), labels, subjects))

    def fit_targets(self, rows: Rows, targets: Targets) -> Self:
        """Like ``fit``, from rows and targets already made."""
        self.check()
        self.check_targets(targets)
        self.require(len(rows), rows.width, rows.device)
        self._temperature, self.margins_ = Temperature(None), None  # lets go of an earlier fit's rows
        self.state_, held_out = self.train(rows, targets)
        self.held_out_ = None if held_out is None else held_out.numpy(force=True)
        model = copy(self)  # keeps today's arguments for any refits, whatever `set_params` does meanwhile

        def refitted() -> torch.Tensor:
            return next(calibration.held_out_scores(model, rows, targets, [Fold.of_all(len(rows))]))

        if isinstance(targets, Ratings):
            self.margins_ = calibration.fit_margins(refitted() if held_out is None else held_out, targets)
        elif held_out is None:
            self._temperature = Temperature(lambda: calibration.fit_temperature(refitted(), targets))
        else:
            self._temperature = Temperature(calibration.fit_temperature(held_out, targets))
        self.classes_, self.width_ = targets.names, rows.width
        return self

    def calibrate(self) -> float | None:
        """Return a fitted model's temperature, which is None for ratings, or if it was saved without one.

        A model that must be refitted for it does that at the first call, and then lets go of its training rows.
        """
        check_is_fitted(self)
        return self._temperature.get()

    def restore(
        self,
        state: State,
        labels: np.ndarray,
        width: int,
        temperature: float | None,
        margins: np.ndarray | None = None,
    ) -> None:
        """Become the fitted model that had these parts."""
        self.state_, self.classes_, self.width_ = state, labels, width
        self._temperature, self.margins_ = Temperature(temperature), margins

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

    def _rows(self, x: torch.Tensor) -> Rows:
        self.check()
        if x.ndim == 2 and not x.isfinite().all():
            raise DataError("the vectors are not finite: remove or fill their NaN or infinite values")
        return Rows.of(embed(x, self.chart))

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to the clips ``X`` and labels ``y``. With ``groups``, inner choices keep subjects apart."""
        x = as_batch(self, X, fitting=True, ranks=(2, 3))
        # The caller may overwrite its own vectors before the model is calibrated on them.
        return self.fit_rows(self._rows(x.clone() if x.ndim == 2 else x), y, groups)

    def class_scores(self, X: Any) -> np.ndarray:
        """Return ``(clips, classes)`` scores in the order of ``classes_``. They are not probabilities."""
        return self.predict_rows(self._rows(as_batch(self, X, fitting=False, ranks=(2, 3))))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return ``(clips, classes)`` probabilities, calibrated on training subjects that were left out."""
        scores = self.class_scores(X)
        if self.margins_ is not None:
            raise DataError(
                "the model predicts ratings, which have intervals and no probabilities: see margins_"
            )
        if (temperature := self.calibrate()) is None:
            raise DataError("the model was saved before models had probabilities: fit it again")
        return calibration.probabilities(scores, temperature)

    def decision_function(self, X: Any) -> np.ndarray:
        """Like ``class_scores``, but with two classes return their difference, as scikit-learn expects."""
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the label with the highest score for each clip, or else its ``(clips, names)`` ratings."""
        scores = self.class_scores(X)
        return self.classes_[scores.argmax(1)] if self.margins_ is None else scores
