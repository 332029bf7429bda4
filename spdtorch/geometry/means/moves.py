"""Better moves than the plain step, from earlier moves, for a batch of problems.

A *pair* is a move and the fall of the plain step over it. A vector is a row ``(B, 1, D)``, and a number ``(B, 1, 1)``.
"""

import torch
from torch import Tensor

from spdtorch.linalg.internal import factorise, identity, invert_lower

_LENGTH = 12  # pairs that are remembered


def _dots(a: Tensor, b: Tensor) -> Tensor:
    """Return the inner product of each row of ``a`` with each row of ``b``."""
    return a.bmm(b.mT)


def _appended(rows: Tensor, row: Tensor) -> Tensor:
    return torch.cat((rows[:, 1 - _LENGTH :], row), 1)


class LBFGS:
    """For steps that are minus a gradient, in the compact form of Byrd, Nocedal and Schnabel (1994).

    With the moves in the rows of S, the falls in those of Y, and R the upper triangle of ``S Y^T``, ``duals`` is
    ``R^-1 S`` and ``curvatures`` is R's diagonal. The inverse Hessian begins as ``scale`` times the identity.
    """

    def __init__(self, step: Tensor, scale: Tensor) -> None:
        self.duals, self.falls, self.curvatures, self.scale = step[:, :0], step[:, :0], scale[:, :0], scale

    def add(self, move: Tensor, fall: Tensor) -> None:
        """Remember a pair, unless its curvature is not positive. Where the slope steepens, go further."""
        curvature = _dots(move, fall)
        usable = curvature > 0
        dual = (move / curvature).where(usable, 0)
        self.scale = (curvature / _dots(fall, fall)).where(
            usable, self.scale.where(curvature == 0, 4 * self.scale)
        )
        self.duals = _appended(self.duals.addcmul(_dots(self.duals, fall), dual, value=-1), dual)
        self.falls, self.curvatures = _appended(self.falls, fall), _appended(self.curvatures, curvature)

    def forget(self, which: Tensor) -> None:
        """Make the next move of these problems the plain step."""
        self.duals, self.scale = self.duals.masked_fill(which, 0), self.scale.masked_fill(which, 1)

    def move(self, step: Tensor) -> Tensor:
        """Apply the estimate of the inverse Hessian."""
        amounts = _dots(step, self.duals)
        rest = step.baddbmm(amounts, self.falls, alpha=-1) * self.scale
        return rest.baddbmm(amounts * self.curvatures.mT - _dots(rest, self.falls), self.duals)


class Anderson:
    """For steps that are no gradient (Anderson 1965)."""

    def __init__(self, step: Tensor, scale: Tensor) -> None:
        # The scale is never revised, so a cautious one from a far start would slow every later move.
        self.moves, self.falls, self.scale = step[:, :0], step[:, :0], scale.clamp_min(0.5)

    def add(self, move: Tensor, fall: Tensor) -> None:
        """Remember a pair. A pair of zeros has no effect."""
        self.moves, self.falls = _appended(self.moves, move), _appended(self.falls, fall)

    def forget(self, which: Tensor) -> None:
        self.moves, self.falls = self.moves.masked_fill(which, 0), self.falls.masked_fill(which, 0)

    def move(self, step: Tensor) -> Tensor:
        """Return the mix of moves whose falls best cancel the step, plus ``scale`` times what they leave."""
        if self.falls.shape[1] == 0:
            return step * self.scale
        products = _dots(self.falls, self.falls)
        ridge = identity(products) * (1e-12 * products + 1e-100)  # falls may be dependent, or zero
        whitening = invert_lower(factorise(products + ridge))
        amounts = _dots(_dots(step, self.falls), whitening).bmm(whitening)
        return (step.baddbmm(amounts, self.falls, alpha=-1) * self.scale).baddbmm(amounts, self.moves)
