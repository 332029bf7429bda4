"""The interface of a metric. A metric overrides what its geometry defines; the rest raises."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from spdtorch.linalg import gram, pack
from spdtorch.linalg.internal import Operand, Weights, cholesky, root, squared_norm, symmetrise
from spdtorch.runtime.errors import OptionError

Terms = SimpleNamespace  # named tensors that are computed once for a matrix, such as its Cholesky factor


class Descent(NamedTuple):
    """Minus the gradient of half a squared distance, and that squared distance."""

    direction: Tensor
    squared: Tensor


Average = Callable[[Tensor], Tensor]
Hessian = Callable[[Tensor], Tensor]


class Metric(ABC):
    """A geometry of SPD matrices. Methods broadcast, are differentiable, and may return float64.

    A *point* is the form in which a metric works on a matrix: by default any factor ``R`` with ``R R^T = x``.
    """

    is_divergence = False  # if so, `squared_distance` is what `distance` returns, with no root taken
    is_symmetric = True  # if not, a mean minimises the sum of ``distance(x, mean)``
    is_additive = True  # the squared distance of block-diagonal matrices is the sum of their blocks'
    is_smooth = True  # if not, the squared distance has corners, and `descent` is no gradient of it
    takes_singular = False  # if so, an iterative mean may be singular too

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def defines(self, method: str) -> bool:
        """Whether the metric has an optional method, such as ``geodesic`` or ``transport``."""
        return getattr(type(self), method) is not getattr(Metric, method)

    def undefined(self, what: str) -> NoReturn:
        raise OptionError(f"the {self.name} metric has no {what}: use riemann or logeuclid")

    def to_point(self, x: Tensor, check: bool) -> Tensor:
        return cholesky(x, check)

    def to_matrix(self, point: Tensor) -> Tensor:
        return gram(point)

    def checked_matrix(self, point: Tensor, check: bool) -> Tensor:
        """`to_matrix`, for a metric that keeps more digits where ``check`` lets it wait for a GPU."""
        return self.to_matrix(point)

    # Distances

    @abstractmethod
    def precompute(self, x: Tensor, check: bool) -> Terms:
        """Return what all distances from ``x`` share. The formulas read each term by its name."""

    @abstractmethod
    def squared_distance(self, a: Operand, b: Operand) -> Tensor:
        """Return the squared distances, without cancellation when they are small."""

    # Means and medians. A step is in coordinates that `retract` carries along to the next centre.

    def closed_mean(self, x: Tensor, average: Average, check: bool) -> Tensor:
        """Return the mean of matrices, where it has a closed form in the ``average`` of terms, one a matrix."""
        self.undefined("closed mean")

    def initial_centre(self, points: Tensor, weights: Weights, check: bool) -> Tensor:
        """Return the closed mean from which a fixed number of steps set out."""
        return weights.sum(points)

    def first_guess(self, points: Tensor, weights: Weights) -> Tensor:
        """Return where the solver starts. It is not differentiated, and should cost less than a pass."""
        return weights.sum(points)

    def precompute_centre(self, point: Tensor, check: bool) -> Terms:
        """Return the matrices, derived from a centre, that `descent` needs for every point."""
        return Terms(point=point)

    def descent(self, centre: Terms, point: Tensor, check: bool) -> Descent:
        """Return the direction in which the centre comes closer to ``point`` fastest."""
        self.undefined("iterative mean")

    def descent_with_curvature(self, centre: Terms, point: Tensor, check: bool) -> tuple[Tensor, ...]:
        """Return `descent`'s two results, and whatever else `hessian` needs. It has no derivative."""
        return self.descent(centre, point, check)

    def hessian(self, direction: Tensor, *curvature: Tensor) -> Hessian:
        """Return the map from a step of the centre to the fall of each ``direction``, to first order."""
        self.undefined("Hessian")

    def retract(self, point: Tensor, step: Tensor) -> Tensor:
        """Return ``point`` moved by ``step`` along a geodesic."""
        return point + step

    def retract_short(self, point: Tensor, step: Tensor) -> Tensor:
        """`retract`, adding no rounding but the step's own. It may fail, with NaN, for a very long step."""
        return self.retract(point, step)

    def retract_linear(self, point: Tensor, step: Tensor) -> Tensor:
        """`retract` to first order in the step."""
        return self.retract(point, step)

    def initial_step_size(self, loss: Tensor, n: int) -> Tensor:
        """Return the first step's multiple of the mean `descent`, given the mean squared distance."""
        return torch.ones_like(loss)

    def project(self, point: Tensor, step: Tensor) -> Tensor:
        """Return the part of ``step`` that changes the matrix."""
        return symmetrise(step)

    def length_scale(self, points: Tensor, weights: Weights) -> Tensor | float:
        """Return the length that the solver's tolerance is relative to."""
        return weights.average(squared_norm(points)).sqrt()

    def row_weights(self, points: Tensor, weights: Weights) -> Tensor | None:
        """Return by how much ``(..., G, n, 1)`` the solver magnifies a step's rows, if small ones need that."""
        return None

    # Maps

    def geodesic(self, a: Tensor, b: Tensor, t: float | Tensor, check: bool) -> Tensor:
        self.undefined("geodesics")

    def log_map(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        self.undefined("log map")

    def exp_map(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        self.undefined("exp map")

    def transport(self, v: Tensor, a: Tensor, b: Tensor, check: bool) -> Tensor:
        self.undefined("parallel transport in closed form")

    def inner(self, u: Tensor, v: Tensor, base: Tensor, check: bool) -> Tensor:
        self.undefined("inner product")

    def norm(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        return root(self.inner(v, v, base, check))

    def to_tangent(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        return pack(self.log_map(x, base, check))

    def from_tangent(self, v: Tensor, base: Tensor, check: bool) -> Tensor:
        """Invert `to_tangent`, from the unpacked coordinates."""
        return self.exp_map(v, base, check)

    def orthonormal_log(self, x: Tensor, base: Tensor, check: bool) -> Tensor:
        """Return the log map as a vector whose dot products are those of `inner`."""
        return self.to_tangent(x, base, check)

    def exp_of_noise(self, noise: Tensor, base: Tensor, check: bool) -> Tensor:
        """Return the exp map of an isotropic Gaussian vector, made from a square matrix of independent ones."""
        return self.from_tangent(symmetrise(noise), base, check)
