"""Class-balanced kernel ridge classifiers, blended by how well they do on left-out training subjects."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import Model, State, Tested, Trained
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.kernels import BLOCK, Kernels, Tables, View, similarity
from spdtorch.estimators.landmarks import choose_landmarks, landmark_count
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.solvers import Solution, blend, solve_dual, solve_on_landmarks
from spdtorch.estimators.targets import Targets
from spdtorch.estimators.task import Task
from spdtorch.estimators.teams import Team, by_fold, form_teams
from spdtorch.geometry import euclidean_distances
from spdtorch.linalg import gram
from spdtorch.runtime.devices import upload

# Folds share one set of tables while their landmarks together are at most this many times the model's limit.
_SHARED = 2
# For this few rows, such as a live window, plain differences beat a product, which first centres the landmarks.
_FEW_ROWS = 2


class Split(NamedTuple):
    """A team's clips, and the places of its landmarks among those that it trains on."""

    team: Team
    landmarks: np.ndarray

    @property
    def is_exact(self) -> bool:
        return len(self.landmarks) == len(self.team.fold.train)

    @property
    def columns(self) -> np.ndarray:
        """The clips that all are compared with: the landmarks and, in an exact fit, any guests."""
        _, train, test = self.team.fold
        return np.r_[train, test] if self.is_exact and len(self.team.members) > 1 else train[self.landmarks]


class Ridge(Model):
    """One ridge regression to the labels for each kernel and penalty, and a blend of their scores.

    A kernel is a weighted sum over views, and a penalty is in units of its variance over the training clips.
    Folds share the views' tables of distances. A score is near 1 for a sure class and near 0 for a sure miss,
    or else is a rating.
    """

    predicts_ratings = True
    penalty: float | None
    penalties: tuple[float, ...] = (0.3, 1.0, 3.0, 10.0)

    @abstractmethod
    def views(self, width: int) -> list[View]:
        """Return the views of rows of ``width`` numbers."""

    @property
    def most_landmarks(self) -> int | None:
        """The most training clips that a large fit rests on; with None, every fit is exact."""
        return None

    def tried(self, count: int) -> Sequence[float]:
        """Return the penalties to blend in a fit to ``count`` clips."""
        return self.penalties if self.penalty is None else [self.penalty]

    def memory(self, count: int, width: int) -> int:
        views, most = self.views(width), self.most_landmarks
        tables, kernels = len(views), len(views[0].weights)
        kept = sum(len(range(width)[view.columns]) for view in views if not view.linear)
        # A fold may have just few enough clips for the exact fit.
        exact = min(count, _SHARED * (most or count))
        need = (tables + 3 * kernels) * exact**2 + exact * max(2 * BLOCK, kept)
        if count == exact:
            return need
        return max(need, (tables + kernels + 3) * count * landmark_count(count, most))

    def train(self, rows: Rows, targets: Targets) -> Trained:
        split = self._split(Team.of_all(len(rows)), targets)
        task = Task(split.team, targets, rows.takes, rows.device)
        kernels, (duals, held_out, _) = self._fit(self._tables(rows, [split]), split, task)
        by_view = torch.tensordot(kernels.gains, duals, 1)
        landmarks = upload(split.landmarks, rows.device)
        used = by_view.flatten(1).any(1).tolist()
        state = {"bias": task.mean.clone()}
        for i, (view, duals) in enumerate(zip(self.views(rows.width), by_view, strict=True)):
            own, variance = rows.columns(view.columns), kernels.variances[i]
            if view.linear:
                # One pass over the rows gives both the primal weights and the weighted mean.
                spread = torch.zeros_like(task.targets).index_copy_(0, landmarks, duals / variance)
                mix = torch.cat([spread, task.weights[:, None]], 1)
                sums = mix.new_zeros(mix.shape[1], own.width)
                for part, block in own.blocks():
                    sums.addmm_(mix[part].T, block.double())
                primal, centre = sums[:-1], sums[-1]
                state[f"weights{i}"] = primal
                state["bias"] -= primal @ centre
            elif used[i]:
                kept = own[split.landmarks].tensor().clone()
                state |= {f"rows{i}": kept, f"duals{i}": duals, f"variance{i}": variance}
                state["bias"] -= kernels.means[i] @ duals
        return Trained(state, held_out)

    def score_rows(self, state: State, rows: Rows) -> Tensor:
        scores = state["bias"].repeat(len(rows), 1)
        for i, view in enumerate(self.views(rows.width)):
            for part, block in rows.columns(view.columns).blocks():
                if view.linear:
                    scores[part] += gram(block, state[f"weights{i}"])
                elif f"rows{i}" in state:
                    squares = _squares(block, state[f"rows{i}"])
                    kernel = similarity(squares, state[f"variance{i}"], linear=False)
                    scores[part] += gram(kernel, state[f"duals{i}"].T)
        return scores

    def cross_validate(self, rows: Rows, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        def results() -> Iterator[Tested]:
            for splits in self._sharing(self._split(team, targets) for team in teams):
                tables = self._tables(rows, splits)
                for split in splits:
                    task = Task(split.team, targets, rows.takes, rows.device)
                    _, held_out, scores = self._fit(tables, split, task)[1]
                    yield Tested(scores, held_out)
                del tables

        teams = form_teams(folds, targets)
        return by_fold(teams, results(), folds)

    def _split(self, team: Team, targets: Targets) -> Split:
        classes, subjects = targets.classes[team.fold.train], targets.subjects[team.fold.train]
        return Split(team, choose_landmarks(classes, subjects, self.most_landmarks))

    def _sharing(self, splits: Iterator[Split]) -> Iterator[list[Split]]:
        """Yield runs of splits that are all exact or all not, and whose landmarks fit in one table."""
        run: list[Split] = []
        shared: set[int] = set()
        for split in splits:
            own = set(split.columns.tolist())
            is_full = len(shared | own) > _SHARED * (self.most_landmarks or np.inf)
            if run and (is_full or split.is_exact != run[0].is_exact):
                yield run
                run, shared = [], set()
            run.append(split)
            shared |= own
        if run:
            yield run

    def _tables(self, rows: Rows, splits: Sequence[Split]) -> Tables:
        folds = [split.team.fold for split in splits]
        clips = np.unique(np.concatenate([np.r_[train, test] for _, train, test in folds]))
        columns = np.unique(np.concatenate([split.columns for split in splits]))
        return Tables(rows, self.views(rows.width), clips, columns, splits[0].is_exact)

    def _fit(self, tables: Tables, split: Split, task: Task) -> tuple[Kernels, Solution]:
        """Return the kernels and the blended fit, whose coefficients are ``(kernels, landmarks, classes)``."""
        (_, train, test), columns = split.team.fold, split.columns
        places = upload(split.landmarks, task.weights.device)
        shares = task.weights.new_zeros(len(columns))
        shares[: len(places)] = task.weights[places] / task.weights[places].sum()
        kernels = tables.kernels(np.r_[train, test], columns, task.weights, shares)
        if split.is_exact:
            solution = solve_dual(kernels.values, task, self.tried(len(train)))
        else:
            solution = solve_on_landmarks(kernels.values, places, task, self.tried(len(train)))
        return kernels, blend(solution, task)


def _squares(block: Tensor, landmarks: Tensor) -> Tensor:
    if len(block) <= _FEW_ROWS:
        return torch.cdist(block, landmarks, compute_mode="donot_use_mm_for_euclid_dist").square_()
    return euclidean_distances(block, landmarks, squared=True, check=False)  # a check would stall a GPU
