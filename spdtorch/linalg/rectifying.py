"""Raising the eigenvalues of symmetric matrices to a floor."""

from contextlib import suppress

from torch import Tensor

from spdtorch.linalg.autograd import apply
from spdtorch.linalg.backends.batching import broadcast_matrices
from spdtorch.linalg.cholesky import identity
from spdtorch.linalg.functions import logm, per_matrix, rounding_level
from spdtorch.linalg.interop.tracing import opaque, public, tracked
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.validation import as_matrices, require
from spdtorch.runtime.errors import MatrixError

_WORTH_A_TRIAL = 24  # from this order, a Cholesky factorisation costs under a tenth of a decomposition


@public
def rectify(x: Tensor, floor: float | Tensor, check: bool = True) -> Tensor:
    """Return ``V diag(max(w, floor)) V^T`` for symmetric matrices ``(..., n, n)``.

    ``floor`` is a number, or a tensor that broadcasts against the batch and gets a gradient. A positive floor
    rises to at least ``8 eps |x|_F``, which rounding cannot undo, so the result always has a logarithm.
    Derivatives are as for `logm`, except at an eigenvalue equal to the floor, where there is a corner.

    >>> rectify(torch.diag(torch.tensor([-1.0, 2.0])), 0.5)
    tensor([[0.5000, 0.0000],
            [0.0000, 2.0000]])
    """
    (x,) = as_matrices(x)
    call, floors = Call("rectify", check=check), _floors(x, floor, check)
    if not isinstance(floor, Tensor):
        return _rectify_those_below(call, x, floors)
    if not tracked(floors):  # they may be more than the matrices
        return _rectify_those_below(call, *broadcast_matrices(x, floors))
    # max(x, f + d) = max(x - d, f) + d. At d = 0 that carries every derivative by the floor.
    shift = (floors - floors.detach()).nan_to_num(0) * identity(x)
    return apply(call, x - shift, floors.detach()[..., 0, 0]) + shift


@public
def rectified_log(x: Tensor, floor: float | Tensor, check: bool = True) -> Tensor:
    """Return ``logm(rectify(x, floor))``; for a positive number ``floor``, from one decomposition.

    >>> rectified_log(torch.diag(torch.tensor([-1.0, 2.0])), 1.0)
    tensor([[0.0000, 0.0000],
            [0.0000, 0.6931]])
    """
    if isinstance(floor, Tensor) or not floor > 0:
        return logm(rectify(x, floor, check), check=check)
    (x,) = as_matrices(x)
    return apply(Call("rectified_log", check=check), x, _floors(x, floor, check)[..., 0, 0])


def _floors(x: Tensor, floor: float | Tensor, check: bool) -> Tensor:
    """Return each matrix's floor ``(..., 1, 1)``. A positive one rises to where rounding cannot undo it."""
    asked, least = per_matrix(floor, x), rounding_level(x)
    if not isinstance(floor, Tensor):
        return asked.maximum(least) if floor > 0 else asked.expand_as(least)
    if check:
        asked = (
            asked * require(asked.detach()[..., 0, 0].isfinite(), "a floor must be finite")[..., None, None]
        )
    return least.where((asked > 0) & (asked < least), asked)


def _rectify_those_below(call: Call, x: Tensor, floors: Tensor) -> Tensor:
    """A matrix that is above its floor, as most are in a network's later blocks, is its own result."""
    if x.is_cpu and x.shape[-1] >= _WORTH_A_TRIAL and not opaque(x, floors):
        # Twice a positive floor leaves a margin for rounding.
        lowered = x.detach().addcmul(floors + floors.abs(), identity(x), value=-1)
        above = backend_for(x).cholesky(lowered, x.dtype, True).valid
        if above is None or above.all():
            return symmetrise(x)
        if above.any():
            with suppress(MatrixError):  # the whole batch then names the matrix by its own position
                rest = apply(call, x[~above], floors[~above][:, 0, 0])
                return symmetrise(x).index_put_((~above,), rest)
    return apply(call, x, floors[..., 0, 0])
