"""Finding means and medians: a Newton or quasi-Newton search on a metric's steps. Nothing is differentiated.

The items and centres stay on their device. Each pass sends one step a centre to the host, where the next move is
chosen in NumPy: that takes many tiny operations, which would each be a launch, and which cost torch several times more.
"""

import numpy as np
import torch
from torch import Tensor

from spdtorch.geometry.means.moves import LBFGS, Anderson, Array, dots, newton_move
from spdtorch.geometry.means.states import Problem, State, mean_state, median_state
from spdtorch.geometry.metric import Metric
from spdtorch.geometry.weights import Weights
from spdtorch.runtime.errors import ConvergenceError

_PATIENCE = 40  # passes without progress, after which only rounding error remains
_LEAST_DAMPING = 0.01  # a median that misses with this share of its move starts afresh
_CRAWL = 0.8  # a median whose residual falls by less than this factor is probably close to an item


class _Search:
    """Centres on their way from ``point``. A ``quick`` search stops at the first sign that it needs more care."""

    def __init__(self, problem: Problem, point: Tensor, is_median: bool, quick: bool) -> None:
        self.problem, self.metric, self.is_median, self.quick = problem, problem.metric, is_median, quick
        self.point, self.state, self.passes = point, self._evaluate(point), 1
        step, loss = self.state.step, self.state.loss
        size = np.ones_like(loss)
        if not is_median:
            size = self.metric.initial_step_size(torch.from_numpy(loss), point.shape[-1]).numpy()
        self.memory = (LBFGS if self.metric.is_smooth else Anderson)(step, size)
        # The share of its move that each centre tries, after any has missed.
        self.damping: Array | None = None
        self.stopped = quick and not np.isfinite(loss + self.state.residual).all()

    def run(self, tol: float, max_passes: int) -> None:
        """Advance until every residual is within ``tol``, or is NaN, or the search has to stop."""
        best = self.state._replace(hessian=None)
        while self.passes < max_passes and not self.stopped and (active := self.state.residual > tol).any():
            self._advance(active, tol)
            if self.passes % _PATIENCE == 0:
                loss, residual = self.state.loss, self.state.residual
                lower = (residual < best.residual) | (loss < best.loss * (1 - 1e-9)) & self.metric.is_smooth
                self.stopped |= not (active & lower).any()
                best = best._replace(loss=loss, residual=np.minimum(residual, best.residual))

    def result(self) -> Tensor:
        """One last step costs no pass. It also makes the result NaN where unchecked input was invalid."""
        return self._moved(self.state.step if self.is_median else self.state.step * self.memory.scale)

    def _evaluate(self, point: Tensor) -> State:
        return (median_state if self.is_median else mean_state)(self.problem, point, self.quick)

    def _send(self, array: Array, shape: tuple[int, ...]) -> Tensor:
        tensor = torch.from_numpy(array.reshape(shape))
        return tensor if self.point.is_cpu else tensor.to(self.point.device, non_blocking=True)

    def _moved(self, move: Array) -> Tensor:
        step = self._send(move, self.point.shape)
        if not self.quick:
            return self.metric.retract(self.point, step)
        return self.metric.quick_retract(self.point, step, dots(move, move).max(initial=0) ** 0.5)

    def _next_move(self, tol: float) -> Array:
        step, hessian = self.state.step, self.state.hessian
        if not hessian:
            return self.memory.move(step)
        self.state = self.state._replace(hessian=None)  # it holds matrices for every item
        return newton_move(hessian(), step, tol)

    def _advance(self, active: Array, tol: float) -> None:
        move, state = self._next_move(tol), self.state
        if self.damping is not None:
            move *= self.damping
        if state.pinned is not None:  # a step onto an item is exact as it is
            move = np.where(state.pinned.centres, state.step, move)
        point = self._moved(move := np.where(active, move, 0))
        trial = self._evaluate(point)
        self.passes += 1

        better = active & self._improves(trial)
        if self.quick:
            sound = trial.residual < _CRAWL * state.residual if self.is_median else np.isfinite(trial.loss)
            self.stopped = bool((active > sound).any())
        if self.damping is not None:
            self.damping = np.where(better, np.minimum(4 * self.damping, 1), self.damping)
        fall = state.step - trial.step
        if not better.all():
            point, trial = self._take_back(active & ~better, ~better, point, trial)
            move, fall = np.where(better, move, 0), np.where(better, fall, 0)
        if not trial.hessian:
            self.memory.add(move, fall)
        self.point, self.state = point, trial

    def _improves(self, trial: State) -> Array:
        finite = trial.loss + trial.residual < np.inf
        if not self.metric.is_smooth:  # its mean minimises no loss
            return finite
        # Near the end the loss changes by less than its rounding, and the residual decides.
        loss, residual = self.state.loss, self.state.residual
        level = trial.loss <= loss * (1 + 1e-6) + 1e-12 * self.problem.unit
        return (finite & (trial.loss < loss)) | (level & (trial.residual < 2 * residual))

    def _take_back(self, missed: Array, kept: Array, point: Tensor, trial: State) -> tuple[Tensor, State]:
        """Leave the ``kept`` centres where they were, and shorten the next move of those that ``missed``."""
        damping = 1.0 if self.damping is None else self.damping
        self.damping = np.where(missed, damping / 4, damping)
        if self.is_median and isinstance(self.memory, LBFGS):
            # The loss has corners, so in the end only the plain step is sure to descend.
            lost = missed & (self.damping < _LEAST_DAMPING) & self.memory.remembers()
            self.memory.forget(lost)
            self.damping = np.where(lost, 1, self.damping)
        old, where = self.state, self._send(kept, point.shape[:-2])
        pinned = trial.pinned
        if pinned is not None and old.pinned is not None:
            items = old.pinned.items.where(self.problem.weights.spread(where, -1), pinned.items)
            pinned = pinned._replace(centres=np.where(kept, old.pinned.centres, pinned.centres), items=items)
        step, loss, residual = (np.where(kept, *pair) for pair in zip(old[:3], trial[:3], strict=True))
        return self.point.where(where[..., None, None], point), State(step, loss, residual, pinned)


def solve(
    metric: Metric,
    items: Tensor,
    weights: Weights,
    start: Tensor | None,
    is_median: bool,
    tol: float,
    aim: float,
    max_iter: int,
) -> tuple[Tensor, Tensor | None]:
    """Return the means or medians of points ``(..., N, n, n)``, and the items, if any, on which a median sits.

    The search goes on towards a residual of ``aim``, and fails if it ends above ``tol``.
    """
    problem = Problem(metric, items, weights)
    start = metric.first_guess(items, weights) if start is None else start
    with np.errstate(all="ignore"):  # a move that overflows is taken back
        search = _Search(problem, start, is_median, quick=True)
        search.run(aim, max_iter)
        if search.stopped:
            passes, search = search.passes, _Search(problem, search.point, is_median, quick=False)
            search.run(aim, max_iter - passes)
        residual, pinned = search.state.residual, search.state.pinned
        if (residual > tol).any():
            raise ConvergenceError(
                f"the {metric.name} {'median' if is_median else 'mean'} did not converge: its residual is "
                f"{np.nanmax(residual):.1e}, above tol={tol:g}. Raise tol or max_iter, add a ridge, "
                "or ask for a fixed number of steps="
            )
        return search.result(), pinned and pinned.items
