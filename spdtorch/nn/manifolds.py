"""The one place that imports geoopt: manifolds, the optimiser, and modules that keep their manifolds."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from spdtorch.geometry import exp_map, transport
from spdtorch.linalg import rectify
from spdtorch.linalg.internal import EPS, jit_script_for_import, refresh, symmetrise

with jit_script_for_import():
    import geoopt

RiemannianAdam = geoopt.optim.RiemannianAdam

# A weight within this many roundings of its manifold is left as it is, so that a module's results repeat exactly.
_ROUNDINGS = 16


class SPD(geoopt.SymmetricPositiveDefinite):
    """Geoopt's affine-invariant manifold, with the steps of its optimisers on our matrix functions.

    Geoopt's own give NaN gradients at repeated eigenvalues, and call TorchScript, which torch is removing.
    """

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return exp_map(u, x, "riemann", check=False)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return transport(v, x, y, "riemann", check=False)

    def projx(self, x: Tensor) -> Tensor:
        """Reflect the eigenvalues that are below a small floor. Clamped ones would get no gradient to recover by."""
        x, limits = symmetrise(x), torch.finfo(x.dtype)
        floor = (limits.eps**0.5 * x.detach().abs().amax((-2, -1))).clamp_min(limits.tiny**0.5)
        return 2 * rectify(x, floor, check=False) - x


class Stiefel(geoopt.EuclideanStiefel):
    """Matrices with orthonormal columns. A step ends in a QR factorisation, so orthogonality does not drift."""

    def __new__(cls) -> Self:
        return object.__new__(cls)  # geoopt's would pick one of its own classes

    def projx(self, x: Tensor) -> Tensor:
        # Geoopt's SVD takes several times as long, and has no derivative on the manifold itself.
        q, r = torch.linalg.qr(x)
        return q.where(r.diagonal(0, -2, -1)[..., None, :] >= 0, -q)


STIEFEL = Stiefel()


class ManifoldModule(Module):
    """A module that keeps the parameters named in ``manifolds`` on them.

    Geoopt's optimisers step along the manifolds. Any other update may leave them, so a parameter is projected
    back whenever it is used, read or saved.
    """

    manifolds: ClassVar[dict[str, geoopt.Manifold]]

    def stored(self, name: str) -> Tensor:
        """Return a parameter without projecting it, which may fail on memory that was never written."""
        # A copy that DataParallel makes holds its weights as plain attributes.
        found: Any = self._parameters[name] if name in self._parameters else getattr(self, name)
        return found

    def on_manifold(self, name: str) -> Tensor:
        """Return a parameter's projection onto its manifold, which also becomes its value.

        Gradients pass through the projection, so they never reward a step off the manifold.
        """
        stored = self.stored(name)
        given = stored if stored.dtype in EPS else stored.float()  # half precision has no QR
        point = self.manifolds[name].projx(given)
        given, projected = given.detach(), point.detach()
        strayed = (projected - given).norm() > _ROUNDINGS * EPS[given.dtype] * given.norm()
        value = projected.where(strayed, given)
        if isinstance(stored, geoopt.ManifoldParameter):  # not a tensor that a caller has lent to the module
            refresh(stored, value)
        return value + (point - projected)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name in self.manifolds and isinstance(found, geoopt.ManifoldParameter):
            self.on_manifold(name)
        return found

    def _save_to_state_dict(self, *args: Any) -> None:
        for name in self.manifolds:
            getattr(self, name)  # which projects it
        super()._save_to_state_dict(*args)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Keep it geoopt's: ``load_state_dict(assign=True)`` and some moves between devices bring a plain one."""
        if name in self.manifolds and type(param) is Parameter:
            # Geoopt's own constructor reads the values, which a meta or empty tensor does not have.
            kept = Parameter.__new__(geoopt.ManifoldParameter, param.detach(), param.requires_grad)
            kept.manifold, kept.grad = self.manifolds[name], param.grad
            param = kept
        if name in self._parameters:
            self._parameters[name] = None  # or torch would read, and so project, the one that is replaced
        super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        for name in self.manifolds:
            self.register_parameter(name, self._parameters[name])
        return self
