"""What the scikit-learn estimators on plain matrices share. Arrays give arrays, and tensors give tensors."""

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from torch import Tensor

from spdtorch.linalg.internal import as_matrices, is_singular, require_semidefinite, with_ridge
from spdtorch.runtime.errors import DataError


class MatrixEstimator(BaseEstimator):
    """An estimator whose samples are matrices."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


class Supervised(MatrixEstimator):
    """One that is fitted to targets."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def made_definite(estimator: MatrixEstimator, x: Tensor, fitting: bool) -> Tensor:
    """Give singular covariances a ridge. If fitting met one, all get it, so that they stay comparable."""
    singular = is_singular(as_matrices(x)[0])
    if fitting:
        estimator.singular_ = bool(singular.any())
    if not (estimator.singular_ or singular.any()):
        return x
    # A zero matrix has no units to give it a ridge in. It is left to be refused.
    return with_ridge(require_semidefinite(x), (singular | estimator.singular_) & x.any((1, 2)))


def require_shape(x: Tensor, fitted: tuple[int, ...]) -> None:
    if x.shape[1:] != fitted:
        raise DataError(f"each sample was {fitted} in fitting, not {tuple(x.shape[1:])}")


def refuse_one_matrix(count: int, whose: str = "") -> None:
    if count == 1:
        raise DataError(
            f"one matrix{whose} (n_samples=1) would be its own mean, and nothing of it would be left: add more, "
            "or fit on other matrices and transform this one"
        )
