"""The one place that imports geoopt: manifolds, the optimiser, and modules that keep their manifolds."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from spdtorch.geometry import distance, exp_map, log_map, transport
from spdtorch.linalg import expm, rectify
from spdtorch.linalg.interop.torch_private import jit_script_for_import
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.validation import as_matrices
from spdtorch.runtime.errors import OptionError

with jit_script_for_import():
    import geoopt

RiemannianAdam = geoopt.optim.RiemannianAdam
RiemannianOptimiser = geoopt.optim.mixin.OptimMixin  # what all of geoopt's optimisers derive from


class SPD(geoopt.SymmetricPositiveDefinite):
    """Geoopt's affine-invariant manifold, on our matrix functions.

    Geoopt's own give NaN gradients at repeated eigenvalues, and call TorchScript, which torch has removed.
    """

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return exp_map(u, x, "riemann", check=False)

    def logmap(self, x: Tensor, u: Tensor) -> Tensor:
        return log_map(u, x, "riemann", check=False)

    def random(self, *size: int, **placement: Any) -> Tensor:
        return expm(symmetrise(torch.randn(*size, **placement)) / 2)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return transport(v, x, y, "riemann", check=False)

    def dist(self, x: Tensor, y: Tensor, keepdim: bool = False) -> Tensor:
        result = distance(x, y, "riemann")
        return result[..., None, None] if keepdim else result

    def projx(self, x: Tensor) -> Tensor:
        return rectify(symmetrise(x), torch.finfo(x.dtype).eps ** 0.5 * float(x.detach().abs().max()))


class Stiefel(geoopt.EuclideanStiefel):
    """Matrices with orthonormal columns. A step ends in a QR factorisation, so orthogonality does not drift."""

    def __new__(cls) -> Self:
        return object.__new__(cls)  # geoopt's would pick one of its own classes

    def projx(self, x: Tensor) -> Tensor:
        return self.retr(x, torch.zeros_like(x))  # geoopt's SVD takes several times as long


STIEFEL = Stiefel()


class ManifoldModule(Module):
    """A module on ``size`` x ``size`` matrices whose parameters named in ``manifolds`` stay geoopt's.

    Torch puts a plain parameter in their place in ``load_state_dict(assign=True)`` and in some moves between
    devices, after which the optimiser would silently step off the manifold.
    """

    manifolds: ClassVar[dict[str, geoopt.Manifold]]
    size: int
    columns: int

    def __init__(self, size: int, columns: int) -> None:
        super().__init__()
        if not (isinstance(size, Integral) and isinstance(columns, Integral) and 1 <= columns <= size):
            raise OptionError(
                f"{type(self).__name__} projects onto 1 to {size!r} whole directions, not {columns!r}"
            )
        self.size, self.columns = size, columns

    def extra_repr(self) -> str:
        return f"{self.size}, {self.columns}"

    def accept(self, x: Tensor) -> Tensor:
        """Return ``x`` if it holds matrices of this module's size."""
        (x,) = as_matrices(x)
        if x.shape[-1] != self.size:
            raise OptionError(f"{self} takes shape (..., {self.size}, {self.size}), not {tuple(x.shape)}")
        return x

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if name in self.manifolds and param is not None and not isinstance(param, geoopt.ManifoldParameter):
            # Geoopt's own constructor reads the values, which a meta or empty tensor does not have.
            kept = Parameter.__new__(geoopt.ManifoldParameter, param.detach(), param.requires_grad)
            kept.manifold, kept.grad = self.manifolds[name], param.grad
            param = kept
        super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        for name in self.manifolds:
            self.register_parameter(name, self._parameters[name])
        return self
