"""Spatial filters: the mixtures of channels in which the labels show most. They are found in float64."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from spdtorch.estimators.inputs import as_batch, as_targets, like
from spdtorch.estimators.joint_diagonal import joint_diagonaliser
from spdtorch.estimators.matrix_estimator import Supervised, made_definite
from spdtorch.estimators.signals import as_signals
from spdtorch.geometry import mean
from spdtorch.linalg import congruence, covariance, eigh, gram
from spdtorch.linalg.internal import RESOLUTION, is_singular, require_semidefinite, torch_matmul, with_ridge
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import Count


def _whitener(total: Tensor) -> Tensor:
    """Return ``(rank, channels)`` rows that whiten a covariance, without the directions in which nothing varies.

    Those are judged at unit diagonal, and at float32's precision, through which most signals have passed.
    """
    scales = total.diagonal().rsqrt().nan_to_num(0, 0)
    values, vectors = eigh(total * scales * scales[:, None])
    varies = values > RESOLUTION[torch.float32]
    if not varies.any():
        raise DataError("every channel of the signals is flat")
    return (vectors[:, varies] * values[varies].rsqrt()).mT * scales


def _principal(x: Tensor, count: int | None) -> Tensor:
    """Return each matrix's ``count`` leading eigenvectors, as rows."""
    return eigh(x)[1].mT.flip(1)[:, :count]


class Xdawn(TransformerMixin, Supervised):
    """Filter ``(samples, channels, times)`` epochs so that each class's mean response stands out (Rivet et al. 2009).

    ``filters_`` has ``components`` rows of unit length for each class, or as many as the signals' rank allows.
    ``evokeds_`` has each class's mean response through its own filters.

    Args:
        classes: The labels whose responses are wanted; all, if None.
    """

    def __init__(self, components: int | None = 4, classes: Sequence[Any] | None = None) -> None:
        self.components, self.classes = components, classes

    def fit(self, X: Any, y: ArrayLike) -> Self:
        self._fit_filters(as_signals(self, X, fitting=True).double(), y)
        return self

    def _fit_filters(self, x: Tensor, y: ArrayLike) -> None:
        Count("a count").check("components", self.components)
        responses, whitener = self._responses(x, y), _whitener(covariance(x.mT.flatten(0, 1)))
        directions = _principal(congruence(covariance(responses.mT), whitener), self.components)
        filters = torch.nn.functional.normalize(torch_matmul(directions, whitener), dim=2, eps=0)
        self.filters_ = filters.flatten(0, 1).numpy(force=True)
        self.evokeds_ = torch_matmul(filters, responses).flatten(0, 1).numpy(force=True)

    def _responses(self, x: Tensor, y: ArrayLike) -> Tensor:
        """Return the wanted classes' mean epochs."""
        targets = as_targets(len(x), y)
        names = targets.names.tolist()
        self.classes_ = targets.names if self.classes is None else np.asarray(self.classes)
        if self.classes_.ndim != 1 or not self.classes_.size or set(self.classes_.tolist()) - set(names):
            raise OptionError(f"classes must list some of the labels {names}, not {self.classes!r}")
        members = targets.values.T[[names.index(name) for name in self.classes_.tolist()]]
        shares = x.new_tensor(members / members.sum(1, keepdims=True))
        return torch_matmul(shares, x.flatten(1)).unflatten(1, x.shape[1:])

    def transform(self, X: Any) -> Any:
        x = as_signals(self, X, fitting=False)
        return like(X, torch_matmul(x.new_tensor(self.filters_), x))


class XdawnCovariances(Xdawn):
    """Covariances for evoked responses: of ``evokeds_`` stacked above each filtered epoch (Barachant 2014).

    They are float64, since they are often too ill-conditioned for less. If any of the training set's is singular,
    ``singular_`` is true, and all get a ridge of a tenth of their diagonal.

    Args:
        components: As for `Xdawn`. With None nothing is filtered, which gives plain ERP covariances.
        shrinkage: As for `Covariances`.
        svd: Reduce each response to its principal ``components`` instead, and leave the epochs as they are.

    >>> XdawnCovariances(1).fit_transform(torch.randn(6, 3, 20), [0, 1] * 3).shape
    torch.Size([6, 4, 4])
    """

    def __init__(
        self,
        components: int | None = 4,
        classes: Sequence[Any] | None = None,
        shrinkage: Any = None,
        svd: bool = False,
    ) -> None:
        super().__init__(components, classes)
        self.shrinkage, self.svd = shrinkage, svd

    def fit(self, X: Any, y: ArrayLike) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: ArrayLike) -> Any:
        x = as_signals(self, X, fitting=True).double()
        self._fit_filters(x, y)
        return like(X, self._covariances(x, fitting=True))

    def transform(self, X: Any) -> Any:
        return like(X, self._covariances(as_signals(self, X, fitting=False).double(), fitting=False))

    def _fit_filters(self, x: Tensor, y: ArrayLike) -> None:
        if self.components is not None and not self.svd:
            return super()._fit_filters(x, y)
        Count("a count", (None,)).check("components", self.components)
        responses = self._responses(x, y)
        if self.components is not None:
            responses = torch_matmul(_principal(gram(responses), self.components), responses)
        self.filters_, self.evokeds_ = np.eye(x.shape[1]), responses.flatten(0, 1).numpy(force=True)

    def _covariances(self, x: Tensor, fitting: bool) -> Tensor:
        if x.shape[2] != self.evokeds_.shape[1]:
            raise DataError(
                f"the epochs have {x.shape[2]} times, but those in fitting had {self.evokeds_.shape[1]}"
            )
        evokeds, filtered = x.new_tensor(self.evokeds_), torch_matmul(x.new_tensor(self.filters_), x)
        stacked = torch.cat([evokeds.mT.expand(len(x), -1, -1), filtered.mT], 2)
        return made_definite(self, covariance(stacked, shrinkage=self.shrinkage), fitting)


class CSP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Supervised):
    """Common spatial patterns: the log variances of ``(samples, n, n)`` covariances where classes differ most.

    ``filters_`` has ``components`` rows, or as many as the rank allows, which diagonalise the class means: exactly
    for two classes, and as nearly as possible for more, where they are ranked by their mutual information with the
    label (Grosse-Wentrup and Buss 2008). ``patterns_`` has how each filtered source shows in the channels.

    Args:
        metric: That of the class means.
        log: If False, return the filtered covariances.

    >>> x = torch.tensor([[1.0, 1.0], [1.0, 9.0]]).diag_embed()
    >>> CSP(1).fit_transform(x, ["rest", "move"]).exp()
    tensor([[0.1000],
            [0.9000]])
    """

    def __init__(self, components: int = 4, metric: str = "euclid", log: bool = True) -> None:
        self.components, self.metric, self.log = components, metric, log

    def fit(self, X: Any, y: ArrayLike) -> Self:
        Count("a count").check("components", self.components)
        x = as_batch(self, X, fitting=True)
        classes = as_targets(len(x), y).require_variety().classes
        total = require_semidefinite(x).double().mean(0)
        if self.metric != "euclid":
            x = made_definite(self, x, fitting=True)
        whitener, means = _whitener(total), mean(x, self.metric, groups=classes.tolist()).double()
        whitened = congruence(means, whitener)
        if len(means) == 2:
            shares, vectors = eigh(whitened[1], whitened.sum(0))
            filters, merits = vectors.mT, (shares - 0.5).abs()
        else:
            filters, merits = _of_several_classes(whitened, total.new_tensor(np.bincount(classes) / len(x)))
        filters = torch_matmul(filters[merits.argsort(descending=True)], whitener)
        patterns = torch.linalg.solve(congruence(total, filters), torch_matmul(filters, total))
        self.filters_ = filters[: self.components].numpy(force=True)
        self.patterns_ = patterns[: self.components].numpy(force=True)
        self._n_features_out = len(self.filters_)
        return self

    def transform(self, X: Any) -> Any:
        x = require_semidefinite(as_batch(self, X, fitting=False))
        filters = x.new_tensor(self.filters_)
        if not self.log:
            return like(X, congruence(x, filters, check=False))
        logs = _variances(x, filters).log()
        if not logs.isfinite().all():
            flat = int(logs.isfinite().all(1).int().argmin())
            raise DataError(f"matrix {flat} has no variance through a filter, as with a flat epoch: drop it")
        return like(X, logs)


def _of_several_classes(means: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the filters, and Grosse-Wentrup and Buss's estimate of their information about the label."""
    means = with_ridge(means) if is_singular(means, RESOLUTION[torch.float32]).any() else means
    filters = means.new_tensor(joint_diagonaliser(means.numpy(force=True)))
    variances = _variances(means, filters)
    overall = priors @ variances  # which the estimate takes to be 1
    relative = variances / overall
    information = -(priors @ relative.log()) / 2 - 3 / 16 * (priors @ relative.square() - 1).square()
    return filters * overall.rsqrt()[:, None], information


def _variances(x: Tensor, filters: Tensor) -> Tensor:
    """Return the diagonal of ``filters @ x @ filters.mT``."""
    return (torch_matmul(x, filters.mT) * filters.mT).sum(-2)
