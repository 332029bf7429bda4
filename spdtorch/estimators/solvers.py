"""Weighted ridge regression, with each training clip's scores in a fit without its group, and their blend.

Every result has a first axis of kernels and a second of penalties. A penalty is per training clip.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from spdtorch.estimators.task import Guests, Task, padded
from spdtorch.linalg import gram
from spdtorch.runtime.devices import upload
from spdtorch.runtime.errors import OptionError

# Shrinks the blend towards equal shares, because a few subjects rank the candidates only roughly.
_BLEND_PENALTY = 0.03
# Keeps the system positive definite when landmarks coincide. The kernels have unit variance.
_LANDMARK_RIDGE = 1e-3
# With landmarks each group costs a factorisation, so subjects are left out in this many sets at most.
_LANDMARK_GROUPS = 8


class Solution(NamedTuple):
    """A clip scores its centred kernel values, or features, times ``coefficients``.

    ``held_out`` has each training clip's scores in a fit, intercept included, without its group, and
    ``tested`` has those of any further clips.
    """

    coefficients: Tensor
    held_out: Tensor
    tested: Tensor


def _check(failures: Tensor, penalties: Sequence[float]) -> None:
    if failures.any():
        raise OptionError(f"a penalty of {min(penalties)} is lost in rounding: raise model.penalty")


def _stack(solutions: Sequence[Solution], axis: int) -> Solution:
    return Solution(*(torch.stack(parts, axis) for parts in zip(*solutions, strict=True)))


def solve_dual(kernels: Tensor, task: Task, penalties: Sequence[float]) -> Solution:
    """Fit ``(kernels, clips, columns)`` exactly, and overwrite them.

    Test clips come last. The columns are the training clips, and then any guests.
    """
    weights, count, groups = task.weights, len(task.weights), padded(task.groups, kernels.device)
    means = kernels[..., :count] @ weights  # centring the kernel matrix fits the intercept
    overall = means[:, :count] @ weights
    kernels.sub_(means[:, None, : kernels.shape[2]]).sub_((means - overall[:, None])[..., None])
    own, across, among = kernels[:, :count, :count], kernels[:, count:, :count], kernels[:, count:, count:]
    diagonal = own.diagonal(0, 1, 2).clone()
    solutions = []
    for penalty in penalties:
        ridge = penalty / count
        own.diagonal(0, 1, 2).copy_(diagonal + ridge / weights)
        factor, failed = torch.linalg.cholesky_ex(own)
        _check(failed, [penalty])
        inverse = torch.cholesky_inverse(factor)
        del factor
        duals = inverse @ task.targets
        scores = across @ duals
        if task.guests:
            scores = _with_other_guests(scores, (among - across @ inverse @ across.mT) / ridge, task.guests)
        inverse -= weights.outer(weights / ridge)  # so that the intercept too is refitted without each group
        solutions.append(Solution(duals, task.targets - _left_out_residuals(inverse, duals, groups), scores))
    return _stack(solutions, 1)


def _with_other_guests(scores: Tensor, covariance: Tensor, guests: Guests) -> Tensor:
    """Return each group's scores once the other groups are trained on too.

    A ridge is a Gaussian process. Given its ``scores`` for the guests and their posterior ``covariance``, adding
    them is one more regression, on their residuals. The 1 is the variance of the intercept.
    """
    system = covariance + 1 + torch.diag(1 / guests.weights)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(system).L)
    return guests.targets - _left_out_residuals(inverse, inverse @ (guests.targets - scores), guests.groups)


def _left_out_residuals(inverse: Tensor, duals: Tensor, groups: Sequence[Tensor]) -> Tensor:
    """Leave-one-group-out in closed form: in a fit without group g, its residuals are inv(G[g, g]) duals[g].

    G is the ``inverse`` of the regularised kernel matrix, and ``groups`` are ``padded``.
    """
    # The padding's index of -1 writes to a spare last row.
    residuals = duals.new_empty(len(duals), duals.shape[1] + 1, duals.shape[2])
    for clips in groups:
        real, identity = clips >= 0, torch.eye(clips.shape[1], dtype=duals.dtype, device=duals.device)
        blocks = inverse[:, clips[..., None], clips[:, None]].where(real[..., None] & real[:, None], identity)
        residuals[:, clips] = torch.cholesky_solve(duals[:, clips], torch.linalg.cholesky_ex(blocks).L)
    return residuals[:, :-1]


def solve_primal(
    features: Tensor, prior: Tensor, task: Task, groups: Sequence[Tensor], penalties: Sequence[float]
) -> Solution:
    """Fit centred ``(clips, n)`` features, penalising the coefficients' square in the ``(n, n)`` prior.

    Test clips come last. The result has no axis of kernels, and the features are overwritten.
    """
    root = task.weights.sqrt()[:, None]
    x, y, others = features[: len(root)].mul_(root), task.targets * root, features[len(root) :]
    scatter, products = gram(x.T), x.T @ y
    ridges = torch.stack([prior * (penalty / len(x)) for penalty in penalties])
    failures = []

    def fit(scatter: Tensor, products: Tensor) -> Tensor:
        factor, failed = torch.linalg.cholesky_ex(scatter + ridges)
        failures.append(failed)
        return torch.cholesky_solve(products, factor)

    held_out = y.new_empty(len(penalties), *y.shape)
    for own in groups:
        part, roots = x[own], root[own]
        # Without the group the other clips are off centre. The last column gives the intercept that mends it.
        sides = torch.cat([products - part.T @ y[own], part.T @ roots], 1)
        scores, lever = (part @ fit(scatter - gram(part.T), sides)).split([y.shape[1], 1], -1)
        intercept = roots.T @ (scores - y[own]) / (1 - roots.T @ (lever + roots))
        held_out[:, own] = scores + (lever + roots) * intercept
    coefficients = fit(scatter, products)
    _check(torch.stack(failures), penalties)
    scores = others @ coefficients
    if task.guests:
        scores = _with_other_guests(scores, others @ fit(scatter, others.T), task.guests)
    return Solution(coefficients, held_out / root, scores)


def solve_on_landmarks(
    kernels: Tensor, landmarks: Tensor, task: Task, penalties: Sequence[float]
) -> Solution:
    """Fit ``(kernels, clips, landmarks)`` by Nyström's method: all clips count, but only landmarks get a dual.

    The kernels are overwritten.
    """
    groups, solutions = task.merged(_LANDMARK_GROUPS), []
    for kernel in kernels:
        # The duals sum to zero, as in the exact fit, which makes a negated distance a valid kernel.
        kernel -= kernel.mean(1, keepdim=True)
        prior = kernel[landmarks]
        prior -= prior.mean(0)
        prior.diagonal().add_(_LANDMARK_RIDGE)
        kernel -= task.weights @ kernel[: len(task.weights)]
        duals, *scores = solve_primal(kernel, prior, task, groups, penalties)
        solutions.append(Solution(duals - duals.mean(1, keepdim=True), *scores))
    return _stack(solutions, 0)


def blend(solution: Solution, task: Task) -> Solution:
    """Return each kernel's coefficients in the blend, and the blend's scores."""
    coefficients, held_out, tested = solution
    if task.groups.max() == 0:  # without the only group, nothing is left to fit on
        shares = held_out.new_tensor(1 / held_out.shape[:2].numel())
        held_out.fill_(torch.nan)
    else:
        shares = _shares(held_out, task)[:, :, None]
    scores = ((shares * each).sum((0, 1)) + task.mean for each in (held_out, tested))
    return Solution((shares * coefficients).sum(1), *scores)


def _shares(held_out: Tensor, task: Task) -> Tensor:
    """Return ``(kernels, penalties, blends)`` shares."""
    columns = torch.cat([held_out.flatten(0, 1), task.targets[None]]) * task.weights.sqrt()[:, None]
    table = columns.numpy(force=True)
    shares = np.column_stack([_stacking(table[..., own].reshape(len(table), -1).T) for own in task.blends])
    return upload(shares, held_out.device, held_out.dtype).unflatten(0, held_out.shape[:2])


def _stacking(table: np.ndarray) -> np.ndarray:
    """Return the shares, which sum to 1, of the other columns in a non-negative least-squares fit of the last."""
    scores, targets = table[:, :-1], table[:, -1]
    norms, count = np.linalg.norm(scores, axis=0), scores.shape[1]
    norms[norms <= 1e-9 * np.linalg.norm(targets)] = np.inf
    system = np.vstack([scores / norms, _BLEND_PENALTY**0.5 * np.eye(count)])
    shares = nnls(system, np.r_[targets, np.zeros(count)])[0] / norms
    return shares / shares.sum() if shares.any() else np.full(count, 1 / count)
