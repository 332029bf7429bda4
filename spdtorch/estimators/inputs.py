"""What the estimators accept as samples and labels, by scikit-learn's contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from spdtorch.estimators.targets import Targets
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

# More distinct numbers than this may be ratings, if some are fractions or each has under this many clips.
_MOST_RATINGS, _LEAST_CLIPS = 12, 3
# Shapes and finiteness are checked later, for arrays and tensors alike.
_ANY_SHAPE = {"ensure_2d": False, "allow_nd": True, "ensure_min_samples": 0, "ensure_all_finite": False}


def as_batch(estimator: BaseEstimator, X: Any, fitting: bool, ranks: Sequence[int] = (3,)) -> Tensor:
    """Return the samples as a float32 or float64 tensor, and record or check their features.

    It may share the samples' memory. As in scikit-learn, ``n_features_in_`` is the length of the second axis.
    """
    if not fitting:
        check_is_fitted(estimator)
    if isinstance(X, Sequence) and len(X) and isinstance(X[0], Tensor):
        X = torch.stack(list(X))
    try:
        if isinstance(X, Tensor):
            if X.is_complex():
                raise DataError("Complex data not supported")
            x = X.detach() if X.dtype == torch.float32 else X.detach().double()
        else:
            array = check_array(X, dtype=(np.float64, np.float32), **_ANY_SHAPE)
            can_share = array.flags.carray and all(stride >= 0 for stride in array.strides)
            x = torch.from_numpy(array if can_share else array.copy())
    except ValueError as error:
        cause = str(error).partition("\n")[0]  # the other lines print the array
        raise DataError(f"expected one real matrix or vector for each sample: {cause}") from None
    if x.ndim not in ranks or not x.numel():
        kinds = "one SPD matrix or one vector" if 2 in ranks else "one matrix"
        raise DataError(f"expected {kinds} for each sample, not shape {tuple(x.shape)}. Reshape your data")
    try:
        validate_data(estimator, X if hasattr(X, "columns") else x, reset=fitting, skip_check_array=True)
    except ValueError as error:
        raise DataError(f"{error} Use the same markers and descriptor, or channels, as in fitting") from None
    return x


def like(given: Any, result: Tensor) -> Any:
    """Return the result as a tensor if the samples were tensors, or else as an array."""
    first = given[0] if isinstance(given, Sequence) else given
    return result if isinstance(first, Tensor) else result.numpy(force=True)


def as_array(values: ArrayLike | Tensor) -> np.ndarray:
    """Like ``np.asarray``, also for a tensor that is on a GPU or has a gradient."""
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def as_names(values: ArrayLike | Tensor, what: str) -> np.ndarray:
    """Return labels or subjects as an array, of which none is missing."""
    names = as_array(values)
    # NumPy turns a NaN in a list of text into the text "nan".
    given = np.asarray(values, object) if isinstance(values, list | tuple) else names
    if given.dtype.kind in "fO" and any(
        name is None or (isinstance(name, float | np.floating) and not np.isfinite(name))
        for name in given.flat
    ):
        raise DataError(f"the {what} contain NaN, infinity or None: drop those samples, or name them")
    return names


def as_targets(count: int, y: ArrayLike | Tensor | None, subjects: ArrayLike | None = None) -> Targets:
    """Return the labels and subjects of ``count`` samples. A column is taken with scikit-learn's warning."""
    if y is None:
        raise DataError("a classifier requires y to be passed, but the target y is None")
    labels = as_names(y, "labels")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise DataError("Unknown label type: continuous. Group the values into a few classes")
    labels = column_or_1d(labels, warn=True) if labels.shape[1:] == (1,) else labels
    groups = np.zeros(count, int) if subjects is None else as_names(subjects, "subjects")
    if labels.shape != (count,) or groups.shape != (count,):
        raise DataError(f"{count} clips need one label and one subject each, not {labels.shape} labels")
    return Targets.of(labels, groups)


def as_weights(count: int, sample_weight: ArrayLike | Tensor) -> np.ndarray:
    """Return the weights of ``count`` samples, given one each or one for all."""
    weights = as_array(sample_weight).astype(float)
    if weights.shape not in ((), (count,)):
        raise DataError(f"sample_weight.shape == {weights.shape}, expected {(count,)}: give each sample one")
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise DataError("sample_weight must be finite and not negative, and the weights cannot all be zero")
    return np.broadcast_to(weights, count)


def refuse_ratings(labels: np.ndarray) -> None:
    """Raise ``DataError`` if text labels are plainly measurements on a scale, not classes."""
    names = np.unique(labels)
    try:
        numbers = np.char.replace(names, ",", ".").astype(float)
    except ValueError:
        return
    has_fractions, are_rare = (numbers != numbers.round()).any(), len(labels) < _LEAST_CLIPS * len(names)
    if len(names) > _MOST_RATINGS and (has_fractions or are_rare):
        raise DataError(
            f"the labels look like continuous ratings ({len(names)} distinct numbers, such as "
            f"{listed(names[:3].tolist())}): name their column with data.target to predict them, "
            "or group them into a few classes"
        )
