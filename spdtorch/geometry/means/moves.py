"""Better moves than the plain step, for a batch of problems: from the Hessian, or from earlier moves.

A *pair* is a move and the fall of the plain step over it. A vector is a row ``(B, 1, D)``, and a number ``(B, 1, 1)``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]

_LENGTH = 12  # pairs that are remembered
_MOST_PRODUCTS = 12  # with the Hessian, in one Newton step
_MOST_FOR_NUMPY = 2**13  # entries; for more, NumPy's BLAS wakes threads that then compete with torch's


def product(a: Array, b: Array) -> Array:
    """Return ``a @ b``."""
    if max(a.size, b.size) <= _MOST_FOR_NUMPY:
        return a @ b
    return torch.bmm(torch.from_numpy(a), torch.from_numpy(b)).numpy()


def dots(a: Array, b: Array) -> Array:
    """Return the inner product of each row of ``a`` with each row of ``b``."""
    return product(a, b.swapaxes(1, 2))


def newton_move(hessian: Callable[[Array], Array], step: Array, tol: float) -> Array:
    """Solve ``hessian(move) = step`` by conjugate gradients, only as closely as quadratic convergence needs."""
    size = dots(step, step)
    goal = np.maximum(np.minimum(1e-2, size / 400) * size, (tol / 2) ** 2)
    move, rest, direction = np.zeros_like(step), step, step
    for _ in range(_MOST_PRODUCTS):
        if not (active := size > goal).any():
            break
        fall = hessian(direction)
        amount = np.where(active, size / dots(direction, fall), 0)
        move, rest = move + amount * direction, rest - amount * fall
        size, previous = dots(rest, rest), size
        direction = np.where(active, rest + size / previous * direction, 0)
    return move


def _appended(rows: Array, row: Array) -> Array:
    return np.concatenate((rows[:, 1 - _LENGTH :], row), 1)


class LBFGS:
    """For steps that are minus a gradient, in the compact form of Byrd, Nocedal and Schnabel (1994).

    With the moves in the rows of S, the falls in those of Y, and R the upper triangle of ``S Y^T``, ``duals`` is
    ``R^-1 S`` and ``curvatures`` is R's diagonal. The inverse Hessian begins as ``scale`` times the identity.
    """

    def __init__(self, step: Array, scale: Array) -> None:
        self.duals, self.falls, self.curvatures, self.scale = step[:, :0], step[:, :0], scale[:, :0], scale

    def add(self, move: Array, fall: Array) -> None:
        """Remember a pair, unless its curvature is not positive."""
        curvature = dots(move, fall)
        dual, scale = move / curvature, curvature / dots(fall, fall)
        if not scale.min() > 0:
            usable = scale > 0
            longer = np.where(scale < 0, 4 * self.scale, self.scale)  # the slope steepens, so go further
            dual, scale = np.where(usable, dual, 0), np.where(usable, scale, longer)
        self.duals = _appended(self.duals - dots(self.duals, fall) * dual, dual)
        self.falls, self.curvatures = _appended(self.falls, fall), _appended(self.curvatures, curvature)
        self.scale = scale

    def remembers(self) -> Array:
        """Return which problems would move by anything but the plain step."""
        return self.duals.any((1, 2), keepdims=True) | (self.scale != 1)

    def forget(self, which: Array) -> None:
        """Make the next move of these problems the plain step."""
        self.duals, self.scale = np.where(which, 0, self.duals), np.where(which, 1, self.scale)

    def move(self, step: Array) -> Array:
        """Apply the estimate of the inverse Hessian."""
        amounts = dots(step, self.duals)
        rest = (step - product(amounts, self.falls)) * self.scale
        amounts = amounts * self.curvatures.swapaxes(1, 2) - dots(rest, self.falls)
        return rest + product(amounts, self.duals)


class Anderson:
    """For steps that are no gradient (Anderson 1965)."""

    def __init__(self, step: Array, scale: Array) -> None:
        # The scale is never revised, so a cautious one from a far start would slow every later move.
        self.moves, self.falls, self.scale = step[:, :0], step[:, :0], np.maximum(scale, 0.5)

    def add(self, move: Array, fall: Array) -> None:
        """Remember a pair. A pair of zeros has no effect."""
        self.moves, self.falls = _appended(self.moves, move), _appended(self.falls, fall)

    def move(self, step: Array) -> Array:
        """Return the mix of moves whose falls best cancel the step, plus ``scale`` times what they leave."""
        products = dots(self.falls, self.falls)
        products += np.eye(products.shape[1]) * (1e-12 * products + 1e-100)  # falls may be dependent, or zero
        amounts = np.linalg.solve(products, dots(self.falls, step)).swapaxes(1, 2)
        return (step - product(amounts, self.falls)) * self.scale + product(amounts, self.moves)
