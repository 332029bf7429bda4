"""Class-balanced kernel ridge classifiers, blended by how well they do on left-out training subjects."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import gram
from spdtorch.models.base import Model, State, number
from spdtorch.models.fold import Fold, inner_groups
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.progress import progress

# How many columns of the rows are in memory at a time.
_COLUMNS = 2048
# Shrinks the blend towards equal shares, because a few subjects rank the candidates only roughly.
_BLEND_PENALTY = 0.03


class View(NamedTuple):
    """Some columns of the rows, compared by their inner product or by a Gaussian of their distance."""

    columns: slice
    linear: bool


class Task:
    """The training clips of one fit: their weights, targets and inner folds."""

    def __init__(
        self, classes: np.ndarray, subjects: np.ndarray, device: torch.device, takes: np.ndarray | None = None
    ) -> None:
        # Classes weigh the same. Within one, a subject's clips are correlated, so their total weight grows
        # only as the square root of their number.
        cells = number(subjects * (classes.max() + 1) + classes)
        weights = np.bincount(cells)[cells] ** -0.5
        shares = np.bincount(classes, weights)
        self.weights = torch.as_tensor(weights / (len(shares) * shares[classes]), device=device)
        self.targets = self.weights.new_tensor(np.eye(len(shares))[classes] - 1 / len(shares))
        groups = inner_groups(classes, subjects, np.arange(len(classes)) if takes is None else takes)
        self.inner = [torch.as_tensor(np.flatnonzero(groups == g), device=device) for g in np.unique(groups)]


class Fit(NamedTuple):
    """One view's dual solution: a clip scores ``similarity(its squared distances) @ duals + bias``.

    ``held_out`` has the training clips' cross-validated scores. All but ``variance`` have a first axis of penalties.
    """

    variance: Tensor
    duals: Tensor
    bias: Tensor
    held_out: Tensor


def squared_distances(rows: Rows) -> Tensor:
    """Return the table of squared distances, reading the rows once, a few columns at a time."""
    table = torch.zeros(len(rows), len(rows), dtype=torch.float64, device=rows.device)
    for start in range(0, rows.width, _COLUMNS):
        table += euclidean_distances(
            rows.columns(slice(start, start + _COLUMNS)).tensor().double(), squared=True
        )
    return table


def similarity(squares: Tensor, variance: Tensor, linear: bool) -> Tensor:
    """Turn squared distances into a kernel. Once centred, minus half of them is the inner product."""
    return squares * (-0.5 / variance) if linear else (squares * (-0.25 / variance)).exp_()


def factorise(system: Tensor, penalty: float) -> Tensor:
    """Return the Cholesky factor of a system that only its penalty keeps positive definite."""
    factor, failed = torch.linalg.cholesky_ex(system)
    if failed:
        raise OptionError(f"a penalty of {penalty} is lost in rounding: raise model.penalty")
    return factor


def solve(squares: Tensor, linear: bool, task: Task, penalties: Sequence[float], inner: bool) -> Fit:
    """Fit one view under each penalty. With ``inner``, also score each training subject as if left out."""
    weights, targets = task.weights, task.targets
    variance = weights @ squares @ weights / 2
    # A view that varies by rounding alone, such as the posture of a rigid torso, must not be magnified.
    variance = variance.where(variance > (0 if linear else 1e-18), 1)
    kernel = similarity(squares, variance, linear)
    means = kernel @ weights  # centring the kernel matrix fits the intercept
    kernel.sub_(means).sub_(means[:, None]).add_(weights @ means)
    diagonal = kernel.diagonal().clone()
    scale = (weights @ diagonal).clamp_min(1e-6)
    duals, held_out = [], []
    for penalty in penalties:
        kernel.diagonal().copy_(diagonal + penalty * scale / (len(weights) * weights))
        factor = factorise(kernel, penalty)
        duals.append(torch.cholesky_solve(targets, factor))
        held_out.append(targets.clone())
        if inner:
            # Leave-one-group-out in closed form: with G the inverse of the regularised kernel matrix, the
            # residuals of group g in a fit without it are inv(G[g, g]) @ duals[g].
            inverse = torch.cholesky_inverse(factor)
            for own in task.inner:
                held_out[-1][own] -= torch.linalg.solve(inverse[own[:, None], own], duals[-1][own])
            del inverse
    return Fit(variance, torch.stack(duals), -means @ torch.stack(duals), torch.stack(held_out))


def blend(by_view: Sequence[Tensor], task: Task) -> Tensor:
    """Return ``(views, penalties)`` shares that sum to 1: stacking, by non-negative least squares."""
    from scipy.optimize import nnls  # slow to import, and other models do without

    held_out = torch.stack(list(by_view))
    root = task.weights.sqrt()[:, None]
    scores = (held_out * root).flatten(0, 1).flatten(1).numpy(force=True).T
    targets = (task.targets * root).flatten().numpy(force=True)
    norms, count = np.linalg.norm(scores, axis=0), scores.shape[1]
    norms[norms < 1e-9] = np.inf
    system = np.vstack([scores / norms, _BLEND_PENALTY**0.5 * np.eye(count)])
    shares = nnls(system, np.r_[targets, np.zeros(count)])[0] / norms
    shares = shares / shares.sum() if shares.any() else np.full(count, 1 / count)
    return held_out.new_tensor(shares).view(held_out.shape[:2])


def _blended(shares: Tensor, by_view: Sequence[Tensor]) -> Tensor:
    return torch.tensordot(shares, torch.stack(list(by_view)), 2) + 1 / by_view[0].shape[-1]


class Ridge(Model):
    """One ridge regression to the labels for each view and penalty, and a blend of their scores.

    A penalty is in units of the view's variance over the training clips. All folds and penalties share
    each view's table of distances. A score is near 1 for a sure class and near 0 for a sure miss.
    """

    penalty: float | None
    penalties: tuple[float, ...] = (0.3, 1.0, 3.0, 10.0)

    @abstractmethod
    def views(self, width: int) -> list[View]:
        """Return the views of rows of ``width`` numbers."""

    def memory(self, count: int, width: int) -> int:
        kept = sum(len(range(width)[view.columns]) for view in self.views(width) if not view.linear)
        return 4 * count**2 + count * max(2 * _COLUMNS, kept)

    @property
    def _tried(self) -> Sequence[float]:
        return self.penalties if self.penalty is None else [self.penalty]

    def _solve(self, squares: Tensor, view: View, views: Sequence[View], task: Task) -> Fit:
        return solve(squares, view.linear, task, self._tried, inner=True)

    def learn(self, rows: Rows, classes: np.ndarray, subjects: np.ndarray) -> State:
        return self.learn_with_held_out(rows, classes, subjects)[0]

    def cross_scores(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[Tensor]:
        return (scores for scores, _ in self.cross_scores_with_held_out(rows, classes, subjects, folds))

    def learn_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray
    ) -> tuple[State, Tensor]:
        """Return the state, and each training clip's scores in a fit without its inner group."""
        views, task = self.views(rows.width), Task(classes, subjects, rows.device, rows.takes)
        fits = [
            self._solve(squared_distances(rows.columns(view.columns)), view, views, task) for view in views
        ]
        state = {"bias": torch.full_like(task.targets[0], 1 / task.targets.shape[1])}
        blended = blend([fit.held_out for fit in fits], task)
        for i, (view, fit, shares) in enumerate(zip(views, fits, blended, strict=True)):
            own, duals = rows.columns(view.columns), torch.tensordot(shares, fit.duals, 1)
            if view.linear:
                # One pass over the rows gives both the primal weights and the weighted mean.
                mix = torch.cat([duals / fit.variance, task.weights[:, None]], 1)
                sums = reduce(add, (mix[part].T @ block.double() for part, block in own.blocks()))
                primal, centre = sums[:-1], sums[-1]
                state[f"weights{i}"] = primal
                state["bias"] -= primal @ centre
            elif shares.any():
                state |= {f"rows{i}": own.tensor().clone(), f"duals{i}": duals, f"variance{i}": fit.variance}
                state["bias"] += shares @ fit.bias
        return state, _blended(blended, [fit.held_out for fit in fits])

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        scores = state["bias"].repeat(len(rows), 1)
        for i, view in enumerate(self.views(rows.width)):
            for part, block in rows.columns(view.columns).blocks():
                if view.linear:
                    scores[part] += gram(block, state[f"weights{i}"])
                elif f"rows{i}" in state:
                    squares = euclidean_distances(block, state[f"rows{i}"], squared=True)
                    scores[part] += gram(
                        similarity(squares, state[f"variance{i}"], False), state[f"duals{i}"].T
                    )
        return scores

    def cross_scores_with_held_out(
        self, rows: Rows, classes: np.ndarray, subjects: np.ndarray, folds: Sequence[Fold]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each fold's test scores, and its training clips' scores as in ``learn_with_held_out``."""
        views = self.views(rows.width)
        tasks = [
            Task(number(classes[train]), number(subjects[train]), rows.device, rows.takes[train])
            for _, train, _ in folds
        ]
        held_out: list[list[Tensor]] = [[] for _ in folds]
        scores: list[list[Tensor]] = [[] for _ in folds]
        # View by view, so that one table is held at a time.
        for view in progress(views, "views"):
            table = squared_distances(rows.columns(view.columns))
            for i, (fold, task) in enumerate(zip(folds, tasks, strict=True)):
                train, test = (
                    torch.as_tensor(index, device=rows.device) for index in (fold.train, fold.test)
                )
                fit = self._solve(table[train[:, None], train], view, views, task)
                kernel = similarity(table[test[:, None], train], fit.variance, view.linear)
                held_out[i].append(fit.held_out)
                scores[i].append(kernel @ fit.duals + fit.bias[:, None])
            del table
        for i, task in enumerate(tasks):
            shares = blend(held_out[i], task)
            yield _blended(shares, scores[i]), _blended(shares, held_out[i])
