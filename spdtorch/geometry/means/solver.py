"""Finding means and medians: a Newton or quasi-Newton search on a metric's steps. Nothing is differentiated.

All centres advance together, on the items' device. The host reads only a few flags, once a pass.
"""

import torch
from torch import Tensor
from torch.linalg import vector_norm

from spdtorch.geometry.means.moves import LBFGS, Anderson
from spdtorch.geometry.means.states import Problem, State, mean_state, median_state
from spdtorch.geometry.metric import Metric
from spdtorch.linalg.internal import Weights, conjugate_gradients
from spdtorch.runtime.errors import ConvergenceError

_PATIENCE = 40  # passes without progress, after which only rounding error remains
_MOST_PRODUCTS = 12  # with the Hessian, in one Newton step
_REACH = 4  # the longest move after a miss, in the metric's length scale: a flat loss invites huge ones
_MOST_MISSES = 4  # in a row, after which a centre forgets its earlier moves
_SURE_FALL = 0.8  # of the residual in a Newton step, which for a convex loss is proof of progress


def _rows(x: Tensor) -> Tensor:
    """Lay out each centre's matrix as `moves` does."""
    return x.reshape(-1, 1, x.shape[-2] * x.shape[-1])


def _either(which: Tensor, chosen: Tensor, other: Tensor | float) -> Tensor:
    """Take the matrices or numbers of the centres ``which`` from ``chosen``, and the rest from ``other``."""
    return chosen.where(which if chosen.ndim == which.ndim else which[..., None, None], other)


class _Search:
    """Centres on their way from ``point``. One whose move misses tries a quarter of that move next."""

    def __init__(self, problem: Problem, is_median: bool, point: Tensor, tol: float) -> None:
        self.problem, self.metric, self.is_median, self.tol = problem, problem.metric, is_median, tol
        self.evaluate = median_state if is_median else mean_state
        self.point, self.state, self.passes = point, self.evaluate(problem, point), 1
        self.active = self.state.residual > tol
        self.memory = None if self.state.hessian else self._new_memory()
        self.misses: Tensor | None = None  # of each centre, in a row; None if none missed in the last pass
        self.last_move = self.state.step

    def _new_memory(self) -> LBFGS | Anderson:
        step, loss = self.state.step, self.state.loss
        size = (
            torch.ones_like(loss) if self.is_median else self.metric.initial_step_size(loss, step.shape[-1])
        )
        return (LBFGS if self.metric.is_smooth else Anderson)(_rows(step), size.reshape(-1, 1, 1))

    def run(self, max_passes: int) -> bool:
        """Advance until every residual is within ``tol``, or NaN. Return whether that was reached."""
        best_loss, best_residual, going = self.state.loss, self.state.residual, bool(self.active.any())
        while going and self.passes < max_passes:
            going = self._advance()
            if self.passes % _PATIENCE == 0:
                loss, residual = self.state.loss, self.state.residual
                lower = residual < best_residual
                if self.metric.is_smooth:
                    lower |= loss < best_loss * (1 - 1e-9)
                if not (lower & self.active).any():
                    break
                best_loss, best_residual = loss, residual.minimum(best_residual)
        return not going

    def result(self) -> Tensor:
        """Return the centres, with NaN where unchecked input was invalid."""
        step = self.state.step
        if self.memory is None:
            return self.point.masked_fill(self.state.residual.isnan()[..., None, None], torch.nan)
        # One last step costs no pass.
        if not self.is_median:
            step = (_rows(step) * self.memory.scale).view(step.shape)
        return self.metric.retract_short(self.point, step)

    def _next_move(self) -> Tensor:
        step, _, _, pinned, hessian = self.state
        if self.memory is None:
            assert hessian
            self.state = self.state._replace(hessian=None)  # it holds matrices for every item

            def goal(size: Tensor) -> Tensor:  # only as close as quadratic convergence needs
                return (size / 400).clamp_max_(1e-2) * size

            most = min(2 * self.passes, _MOST_PRODUCTS)
            move, _ = conjugate_gradients(hessian(), step, goal, most, wait=False, floor=self.tol / 2)
        else:
            move = self.memory.move(_rows(step)).view(step.shape)
        if pinned is not None:  # a step onto an item is exact as it is
            move = _either(self.problem.weights.total(pinned.double()) > 0, step, move)
        if self.misses is None:
            return move
        reach = _REACH * self.problem.unit / vector_norm(self.last_move, dim=(-2, -1))
        move = _either(self.misses > 0, self.last_move * reach.clamp_max(0.25)[..., None, None], move)
        # A median's loss has corners, where only the plain step descends. Mixed moves need not descend at all.
        afresh = self.misses == (_MOST_MISSES if self.metric.is_smooth else 1)
        if self.memory is not None:
            self.memory.forget(afresh.reshape(-1, 1, 1))
        return _either(afresh, step, move)

    def _advance(self) -> bool:
        """Make one pass, with one wait for the device. Return whether any centre has further to go."""
        self.last_move = move = _either(self.active, self._next_move(), 0)
        state, point = self.state, self.metric.retract_short(self.point, move)
        trial = self.evaluate(self.problem, point)
        self.passes += 1

        better = (
            trial.residual < _SURE_FALL * state.residual if self.memory is None else self._improves(trial)
        )
        suspect, self.active = self.active & ~better, trial.residual > self.tol
        going, any_missed = torch.stack([self.active, suspect]).flatten(1).any(1).tolist()
        if any_missed:
            missed = suspect & ~self._improves(trial)
            point, move = _either(missed, self.point, point), _either(~missed, move, 0)
            trial, self.active = self._take_back(missed, trial), self.active | missed
            self.misses = missed.long() if self.misses is None else (self.misses + 1) * missed
        else:
            self.misses = None
        if self.memory is not None:
            self.memory.add(_rows(move), _rows(state.step - trial.step))
        self.point, self.state = point, trial
        return going or any_missed

    def _improves(self, trial: State) -> Tensor:
        loss, residual = self.state.loss, self.state.residual
        if not self.metric.is_smooth:  # its mean minimises no loss
            return trial.residual < 1.2 * residual
        # Near the end the loss changes by less than its rounding, and the residual decides.
        level = trial.loss <= (loss * (1 + 1e-6)).add_(self.problem.unit, alpha=1e-12)
        lower = (trial.loss < loss) & trial.residual.isfinite()
        return lower | (level & (trial.residual < 2 * residual))

    def _take_back(self, missed: Tensor, trial: State) -> State:
        """Return the trial, with the centres that ``missed`` as they were before it."""
        old, pinned = self.state, trial.pinned
        if pinned is not None and old.pinned is not None:
            pinned = old.pinned.where(self.problem.weights.spread(missed, -1), pinned)
        step, loss, residual = (_either(missed, *pair) for pair in zip(old[:3], trial[:3], strict=True))
        return State(step, loss, residual, pinned, trial.hessian)


def solve(
    metric: Metric,
    items: Tensor,
    weights: Weights,
    is_median: bool,
    tol: float,
    start: Tensor | None,
    max_iter: int,
    check: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the means or medians of points ``(..., N, n, n)``, and the items, if any, on which a median sits."""
    start = metric.first_guess(items, weights) if start is None else start
    unit = metric.length_scale(items, weights)
    unit = unit if isinstance(unit, Tensor) else start.new_full(start.shape[:-2], unit)
    problem = Problem(metric, items, weights, unit, metric.row_weights(items, weights), check)
    search = _Search(problem, is_median, start, tol)
    if not search.run(max_iter):
        raise ConvergenceError(
            f"the {metric.name} {'median' if is_median else 'mean'} did not converge: its residual is "
            f"{search.state.residual.nan_to_num().max():.1e}, above tol={tol:g}. Raise tol or max_iter, "
            "add a ridge, or ask for a fixed number of steps="
        )
    return search.result(), search.state.pinned
