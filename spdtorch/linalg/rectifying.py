"""Raising the eigenvalues of symmetric matrices to a floor."""

from contextlib import suppress

import torch
from torch import Tensor

from spdtorch.linalg.autograd import apply, apply_with_eigenvalues
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import broadcast_matrices
from spdtorch.linalg.functions import logm, per_matrix, rounding_level
from spdtorch.linalg.interop.hermitian import hermitian
from spdtorch.linalg.interop.tracing import differentiated, opaque, operator, public, surely, tracked
from spdtorch.linalg.products import identity, symmetrise, try_factorise
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral.refinement import in_mixed_units
from spdtorch.linalg.validation import SKEW, as_matrices, require
from spdtorch.runtime.errors import MatrixError


@public
@hermitian("x", itemwise=True)
def rectify(x: Tensor, floor: float | Tensor, check: bool = True) -> Tensor:
    """Return ``V diag(max(w, floor)) V^T`` for symmetric matrices ``(..., n, n)``.

    ``floor`` is a number, or a tensor that broadcasts against the batch and gets a gradient. A positive floor
    rises to at least ``8 eps |x|_F``, which rounding cannot undo, so the result always has a logarithm. It need
    not rise for a matrix in mixed units that is clearly definite at unit diagonal.
    Derivatives are as for `logm`, except at an eigenvalue equal to the floor, where there is a corner.

    >>> rectify(torch.diag(torch.tensor([-1.0, 2.0])), 0.5)
    tensor([[0.5000, 0.0000],
            [0.0000, 2.0000]])
    """
    (x,) = as_matrices(x)
    call, (floors, risen) = Call("rectify", check=check), _floors(x, floor, check)
    if not (isinstance(floor, Tensor) and tracked(floors)):  # the floors may be more than the matrices
        return _rectify_those_below(call, *broadcast_matrices(x, floors, risen))
    # max(x, f + d) = max(x - d, f) + d. At d = 0 that carries every derivative by the floor.
    shift = (floors - floors.detach()).nan_to_num(0) * identity(x)
    return _floored(call, x - shift, floors.detach(), risen) + shift


@public
@hermitian("x", itemwise=True)
def rectified_log(x: Tensor, floor: float | Tensor, check: bool = True) -> Tensor:
    """Return ``logm(rectify(x, floor))``; for a positive number ``floor``, from one decomposition.

    >>> rectified_log(torch.diag(torch.tensor([-1.0, 2.0])), 1.0)
    tensor([[0.0000, 0.0000],
            [0.0000, 0.6931]])
    """
    if isinstance(floor, Tensor) or not floor > 0:
        return logm(rectify(x, floor, check), check=check)
    (x,) = as_matrices(x)
    return _floored(Call("rectified_log", check=check), x, *_floors(x, floor, check))


@operator("(Tensor x, bool check) -> Tensor", lambda x, _: x.new_empty(x.shape[:-2], dtype=torch.bool))
def _needs_no_floor(x: Tensor, check: bool) -> Tensor:
    """Return which matrices have small eigenvalues only for their units. Rounding leaves those positive."""
    flat = x.reshape(-1, *x.shape[-2:])
    mixed = in_mixed_units(flat) if check or x.is_cpu else None
    if mixed is None:
        return x.new_zeros(x.shape[:-2], dtype=torch.bool)
    clear = try_factorise(flat[mixed] * (1 - SKEW[x.dtype] * identity(x))).valid
    return (mixed if clear is None else mixed.masked_scatter(mixed, clear)).view(x.shape[:-2])


def _floors(x: Tensor, floor: float | Tensor, check: bool) -> tuple[Tensor, Tensor]:
    """Return each matrix's floor ``(..., 1, 1)``, and whether it has risen to where rounding cannot undo it."""
    asked, least = per_matrix(floor, x), rounding_level(x)
    if check and isinstance(floor, Tensor):
        asked = asked * require(asked[..., 0, 0].isfinite(), "a floor must be finite")[..., None, None]
    risen = (asked < least) & (asked > 0 if isinstance(floor, Tensor) else floor > 0)
    if not surely(~risen, check):
        risen = risen & ~_needs_no_floor(x.detach(), check)[..., None, None]
    return least.where(risen, asked), risen


def _floored(call: Call, x: Tensor, floors: Tensor, risen: Tensor) -> Tensor:
    """Apply the call. A floor that has risen is in proportion to the matrix, and the derivative follows that."""
    if not differentiated(x) or surely(~risen, call.check):
        return apply(call, x, floors[..., 0, 0])
    if x.is_cpu and not opaque(x):
        result, w = apply_with_eigenvalues(call, x, floors[..., 0, 0])
        if not ((w <= floors[..., 0]) & risen[..., 0]).any():
            return result
    squares = x.double().square().sum((-2, -1), keepdim=True).clamp_min(torch.finfo(torch.float64).tiny)
    growth = (squares / squares.detach()).sqrt().to(x.dtype).where(risen, 1)  # 1, with the floor's derivative
    result = apply(call, x / growth, floors[..., 0, 0])
    return result * growth if call.name == "rectify" else result.addcmul(growth.log(), identity(x))


def _rectify_those_below(call: Call, x: Tensor, floors: Tensor, risen: Tensor) -> Tensor:
    """A matrix that is above its floor, as most are in a network's later blocks, is its own result."""
    if x.is_cpu and x.shape[-1] >= thresholds.RECTIFY_TRIAL_ORDER and not opaque(x, floors):
        # Twice a positive floor leaves a margin for rounding.
        lowered = x.detach().addcmul(floors + floors.abs(), identity(x), value=-1)
        above = backend_for(x).cholesky(lowered, x.dtype, True).valid
        if above is None or above.all():
            return symmetrise(x)
        if above.any():
            with suppress(MatrixError):  # the whole batch raises it again, with the matrix's own position
                rest = _floored(call, x[~above], floors[~above], risen[~above])
                return symmetrise(x).index_put_((~above,), rest)
    return _floored(call, x, floors, risen)
