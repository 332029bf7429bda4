"""Logarithm, exponential, powers and rectification of symmetric matrices."""

import math
from contextlib import suppress
from numbers import Real

import torch
from torch import Tensor

from spdtorch.linalg.autograd import apply
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import broadcast_matrices
from spdtorch.linalg.interop.tracing import opaque, public, surely, tracked
from spdtorch.linalg.products import identity, matmul, symmetrise
from spdtorch.linalg.routes import Bounds, Call, backend_for
from spdtorch.linalg.validation import EPS, as_matrices, broadcasts, cast, require
from spdtorch.runtime.errors import MatrixError, OptionError

METHODS = ("auto", "eigh", "matmul")


def _call(name: str, method: str, check: bool, bounds: Bounds | None) -> Call:
    if method not in METHODS:
        raise OptionError(f"unknown method {method!r}: use one of {', '.join(METHODS)}")
    if bounds is not None:
        floor = -math.inf if name == "exp" else 0
        if len(bounds) != 2 or not floor < bounds[0] <= bounds[1] < math.inf:
            raise OptionError(f"bounds must be finite (low, high) with {floor} < low <= high, not {bounds}")
        bounds = float(bounds[0]), float(bounds[1])
    return Call(name, method, check, bounds)


@public
def logm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the matrix logarithm ``V diag(log w) V^T`` of ``x = V diag(w) V^T``.

    Args:
        x: SPD matrices ``(..., n, n)``, float32 or float64. The result has their shape, dtype and
            device, and is exactly symmetric.
        method: ``"auto"`` takes the fastest algorithm, ``"eigh"`` torch's eigensolver, and
            ``"matmul"`` matrix products alone.
        check: Raise `MatrixError` for a matrix that is not finite, symmetric and positive definite.
            This synchronises a GPU. Without it such a matrix gives NaN or a meaningless result.
        bounds: ``(low, high)`` around all eigenvalues. They set the steps of the product algorithm,
            which with ``check=False`` then never synchronises. The other algorithms need none.

    Derivatives of any order, in either mode, are finite and accurate at repeated eigenvalues.
    The gradient is symmetric.

    >>> logm(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))
    tensor([[0.5493, 0.5493],
            [0.5493, 0.5493]])
    """
    return apply(_call("log", method, check, bounds), *as_matrices(x))


@public
def expm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the matrix exponential ``V diag(exp w) V^T`` of symmetric matrices ``(..., n, n)``.

    ``x`` may be indefinite. Arguments and derivatives are as for `logm`; ``check`` also refuses a result
    that overflows. For matrices that are not symmetric use ``torch.matrix_exp``.

    >>> expm(torch.tensor([[0.0, 1.0], [1.0, 0.0]]))
    tensor([[1.5431, 1.1752],
            [1.1752, 1.5431]])
    """
    return apply(_call("exp", method, check, bounds), *as_matrices(x))


@public
def sqrtm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the square root ``V diag(sqrt w) V^T`` of positive semi-definite matrices ``(..., n, n)``.

    Arguments and derivatives are as for `logm`. At a singular matrix the gradient is finite, and exact for
    changes that keep the rank. ``method="matmul"`` needs definite matrices.

    >>> sqrtm(torch.tensor([[5.0, 4.0], [4.0, 5.0]]))
    tensor([[2.0000, 1.0000],
            [1.0000, 2.0000]])
    """
    return apply(_call("sqrt", method, check, bounds), *as_matrices(x))


@public
def invsqrtm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the inverse square root ``V diag(1 / sqrt w) V^T`` of SPD matrices ``(..., n, n)``.

    Arguments and derivatives are as for `logm`.

    >>> invsqrtm(torch.tensor([[5.0, 4.0], [4.0, 5.0]]))
    tensor([[ 0.6667, -0.3333],
            [-0.3333,  0.6667]])
    """
    return apply(_call("invsqrt", method, check, bounds), *as_matrices(x))


@public
def powm(
    x: Tensor, p: float | Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None
) -> Tensor:
    """Return the power ``V diag(w ** p) V^T`` of SPD matrices ``(..., n, n)``.

    ``p`` is a number, or a tensor that broadcasts against the batch ``(...)`` and gets a gradient.
    Other arguments and derivatives are as for `logm`; unless ``p`` is negative, singular matrices are as for `sqrtm`.

    >>> powm(torch.tensor([[2.0, 1.0], [1.0, 2.0]]), -1)
    tensor([[ 0.6667, -0.3333],
            [-0.3333,  0.6667]])
    """
    return power(_call("power", method, check, bounds), as_matrices(x)[0], p)


def rounding_level(x: Tensor) -> Tensor:
    """Return ``(..., 1, 1)``, a positive number that is more than rounding can move each matrix's eigenvalues."""
    size = torch.linalg.vector_norm(x.detach(), dim=(-2, -1), keepdim=True, dtype=torch.float64)
    return cast(size * (8 * EPS[x.dtype]) + torch.finfo(x.dtype).tiny, x.dtype)


def per_matrix(value: float | Tensor, *matrices: Tensor) -> Tensor:
    """Return a number, or a tensor over the batch, in a shape that scales the matrices."""
    if not isinstance(value, Tensor):
        if not (isinstance(value, (float, Real)) and -math.inf < value < math.inf):
            raise OptionError(f"expected a finite number, a tensor or an array, not {value!r}")
        return matrices[0].new_full((1, 1), float(value))
    for x in matrices:
        if not broadcasts(value.shape, x.shape[:-2]):
            raise OptionError(
                f"shape {tuple(value.shape)} does not broadcast against the batch {tuple(x.shape[:-2])}"
            )
    return value.to(matrices[0])[..., None, None]


def power(call: Call, x: Tensor, p: float | Tensor, factor: Tensor | None = None) -> Tensor:
    """`powm` for a matrix whose shape and dtype are already checked."""
    exponent = per_matrix(p, x)
    if not isinstance(p, Tensor):
        return apply(call, x, exponent[0, 0].expand(x.shape[:-2]).contiguous(), factor)
    if call.check:
        exponent = exponent * require(p.detach().isfinite().to(x.device), "p must be finite")[..., None, None]
    x, spread = torch.broadcast_tensors(x, exponent)
    factor = None if factor is None else factor.expand_as(x)
    result = apply(call, x, spread.detach()[..., 0, 0], factor)
    if not tracked(p):
        return result
    # x**(p + d) = x**p exp(d log x). At d = 0 the second factor is I, and carries every derivative by p.
    log = apply(Call("log", call.method), x, factor=factor)
    if not surely(log.isfinite(), call.check):  # x**p log x tends to 0 with x
        singular = ~log.detach().isfinite().all((-2, -1), keepdim=True)
        log = apply(Call("log", call.method), identity(x).where(singular, x), factor=factor)
        log = apply(Call("rectified_log"), x, rounding_level(x)[..., 0, 0]).where(singular, log)
    shift = (exponent - exponent.detach()) * log
    return matmul(result, apply(Call("exp"), shift), symmetric=True)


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
    if not (isinstance(floor, Tensor) and tracked(floors)):  # the floors may be more than the matrices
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
        asked = asked * require(asked[..., 0, 0].isfinite(), "a floor must be finite")[..., None, None]
    return least.where((asked > 0) & (asked < least), asked)


def _rectify_those_below(call: Call, x: Tensor, floors: Tensor) -> Tensor:
    """A matrix that is above its floor, as most are in a network's later blocks, is its own result."""
    if x.is_cpu and x.shape[-1] >= thresholds.RECTIFY_TRIAL_ORDER and not opaque(x, floors):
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
