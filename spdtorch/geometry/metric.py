"""The interface of a metric. A metric overrides what its geometry defines; the rest raises."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from spdtorch.geometry.weights import Weights
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cholesky import cholesky
from spdtorch.linalg.packing import pack
from spdtorch.linalg.products import gram, symmetrise
from spdtorch.runtime.errors import OptionError


def squared_norm(x: Tensor) -> Tensor:
    return x.square().sum((-2, -1))


@dataclass
class Side:
    """One side of a list of pairs: prepared tensors ``(N, a, b)``, and which of the N each pair takes."""

    tensors: Tensors
    rows: Tensor | range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: int) -> Tensor:
        """Gather one tensor. A formula thus copies only what it uses."""
        if isinstance(self.rows, range):
            return self.tensors[which][self.rows.start : self.rows.stop]
        return self.tensors[which].index_select(0, self.rows)

    @property
    def index(self) -> Tensor:
        if isinstance(self.rows, range):
            return torch.arange(self.rows.start, self.rows.stop, device=self.tensors[0].device)
        return self.rows

    def corners(self) -> Tensor:
        """Return the last tensor's final entries, which tell most unequal matrices apart at a glance."""
        return Side((self.tensors[-1][:, -1, -1],), self.rows)[0]

    def pick(self, pairs: Tensor | slice) -> "Side":
        return Side(self.tensors, self.rows[pairs] if isinstance(pairs, slice) else self.index[pairs])


Estimate = Callable[[Side, Side], tuple[Tensor, Tensor]]


class Metric(ABC):
    """A geometry of SPD matrices. Methods broadcast, are differentiable, and may return float64.

    A *point* is the form in which a metric works on a matrix: by default any factor ``R`` with ``R R^T = x``.
    """

    is_divergence = False  # `squared` is then the distance itself
    has_median = True  # the length of `pull` is the distance

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def undefined(self, what: str) -> NoReturn:
        raise OptionError(f"the {self.name} metric has no {what}: use riemann or logeuclid")

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return cholesky(x, check)

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(point)

    # Distances

    @abstractmethod
    def prepare(self, x: Tensor, check: bool) -> Tensors:
        """Return the work that all pairs with ``x`` share, as tensors ``(..., a, b)``."""

    @abstractmethod
    def squared(self, a: Side, b: Side) -> Tensor:
        """Return the squared distance between prepared matrices, accurate when it is small too."""

    def estimates(self, differentiable: bool) -> list[Estimate]:
        """Return quicker formulas for `squared`, best first. Each also gives its rounding error in units of eps."""
        return []

    # Means and medians. Steps are in coordinates that `move` carries along.

    def closed_mean(self, points: Tensor, weights: Weights) -> Tensor | None:
        """Return the mean as a point, if it has a closed form."""
        return None

    def start(self, points: Tensor, weights: Weights) -> Tensor:
        """Return a first guess at a mean or median."""
        self.undefined("iterative mean")

    def anchor(self, point: Tensor) -> Tensors:
        """Return the work on a centre that `pull` shares between all items."""
        return (point,)

    def pull(self, item: Tensor, *anchor: Tensor) -> tuple[Tensor, Tensor]:
        """Return minus the gradient, at the centre, of half the squared distance to ``item``; and that square."""
        self.undefined("iterative mean")

    def move(self, point: Tensor, step: Tensor) -> Tensor:
        return point + step

    def first_step(self, loss: Tensor, n: int) -> Tensor:
        """Return how much of the mean pull to move by at first, given the mean squared distance."""
        return torch.ones_like(loss)

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        """Return the part of ``step`` that changes the matrix."""
        return symmetrise(step)

    def unit(self, points: Tensor, weights: Weights) -> Tensor | float:
        """Return the length against which a residual counts as small."""
        return weights.total(weights.values * squared_norm(points)).sqrt()

    # Maps

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        self.undefined("geodesics")

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        self.undefined("log map")

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        self.undefined("exp map")

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        self.undefined("parallel transport in closed form")

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return pack(self.log_map(x, base, check))

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """Invert `to_tangent`, from the unpacked coordinates."""
        return self.exp_map(v, base, check)
