"""Logarithm, exponential and powers of symmetric matrices."""

import math
from numbers import Real

import torch
from torch import Tensor

from spdtorch.linalg.autograd import apply
from spdtorch.linalg.backends.batching import broadcast_matrices
from spdtorch.linalg.elementwise import function_of
from spdtorch.linalg.interop.hermitian import hermitian
from spdtorch.linalg.interop.tracing import public, surely, tracked
from spdtorch.linalg.products import identity, matmul
from spdtorch.linalg.routes import Bounds, Call
from spdtorch.linalg.validation import EPS, as_matrices, broadcasts, cast, require, without_overflow
from spdtorch.runtime.errors import OptionError

METHODS = ("auto", "eigh", "matmul")
# torch.compile makes a symbol of a number that changes.
_NUMBERS = (float, Real, torch.SymFloat, torch.SymInt)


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
@hermitian("x", itemwise=True)
def logm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the matrix logarithm ``V diag(log w) V^T`` of ``x = V diag(w) V^T``.

    Args:
        x: SPD matrices ``(..., n, n)``, float32 or float64, or complex Hermitian ones. The result has their
            shape, dtype and device, and is exactly symmetric.
        method: ``"auto"`` takes the fastest algorithm, ``"eigh"`` torch's eigensolver, and
            ``"matmul"`` matrix products. Under each, a matrix in mixed units or a singular one is decomposed again.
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
@hermitian("x", itemwise=True)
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
@hermitian("x", itemwise=True)
def sqrtm(x: Tensor, method: str = "auto", check: bool = True, bounds: Bounds | None = None) -> Tensor:
    """Return the square root ``V diag(sqrt w) V^T`` of positive semi-definite matrices ``(..., n, n)``.

    Arguments and derivatives are as for `logm`. At a singular matrix the gradient is finite, and exact for
    changes that keep the rank.

    >>> sqrtm(torch.tensor([[5.0, 4.0], [4.0, 5.0]]))
    tensor([[2.0000, 1.0000],
            [1.0000, 2.0000]])
    """
    return apply(_call("sqrt", method, check, bounds), *as_matrices(x))


@public
@hermitian("x", itemwise=True)
def invsqrtm(
    x: Tensor,
    method: str = "auto",
    check: bool = True,
    bounds: Bounds | None = None,
    *,
    rtol: float | None = None,
) -> Tensor:
    """Return the inverse square root ``V diag(1 / sqrt w) V^T`` of SPD matrices ``(..., n, n)``.

    Arguments and derivatives are as for `logm`, and ``rtol`` as for `powm`.

    >>> invsqrtm(torch.tensor([[5.0, 4.0], [4.0, 5.0]]))
    tensor([[ 0.6667, -0.3333],
            [-0.3333,  0.6667]])
    """
    call, (x,) = _call("invsqrt", method, check, bounds), as_matrices(x)
    return apply(call, x) if rtol is None else _truncated_power(x, -0.5, rtol, check)


@public
@hermitian("x", itemwise=True)
def powm(
    x: Tensor,
    p: float | Tensor,
    method: str = "auto",
    check: bool = True,
    bounds: Bounds | None = None,
    *,
    rtol: float | None = None,
) -> Tensor:
    """Return the power ``V diag(w ** p) V^T`` of SPD matrices ``(..., n, n)``.

    ``p`` is a number, or a tensor that broadcasts against the batch ``(...)`` and gets a gradient.
    Other arguments and derivatives are as for `logm`; unless ``p`` is negative, singular matrices are as for `sqrtm`.

    With ``rtol``, eigenvalues up to ``rtol`` times the largest count as zero, and stay zero whatever ``p`` is. So a
    negative power of a singular matrix is that of its pseudo-inverse. It always takes one eigendecomposition, and its
    derivatives are as for `funm`.

    >>> powm(torch.tensor([[2.0, 1.0], [1.0, 2.0]]), -1)
    tensor([[ 0.6667, -0.3333],
            [-0.3333,  0.6667]])
    """
    call, (x,) = _call("power", method, check, bounds), as_matrices(x)
    return power(call, x, p) if rtol is None else _truncated_power(x, p, rtol, check)


def _truncated_power(x: Tensor, p: float | Tensor, rtol: float, check: bool) -> Tensor:
    if not (isinstance(rtol, _NUMBERS) and 0 <= rtol < 1):
        raise OptionError(f"rtol must be a number from 0 to below 1, not {rtol!r}")
    x, exponent = broadcast_matrices(x, per_matrix(p, x))

    def power_of_large(w: Tensor) -> Tensor:
        kept = w > rtol * w.detach().amax(-1, keepdim=True).clamp_min(0)
        return w.where(kept, 1).pow(exponent[..., 0]).where(kept, 0)

    result = function_of(x, power_of_large, check, float(rtol))
    problem = f"has a power that is not finite in {x.dtype}: check p and rtol"
    return without_overflow(result, problem) if check else result


def rounding_level(x: Tensor) -> Tensor:
    """Return ``(..., 1, 1)``, a positive number that is more than rounding can move each matrix's eigenvalues."""
    size = torch.linalg.vector_norm(x.detach(), dim=(-2, -1), keepdim=True, dtype=torch.float64)
    return cast(size * (8 * EPS[x.dtype]) + torch.finfo(x.dtype).tiny, x.dtype)


def per_matrix(value: float | Tensor, *matrices: Tensor) -> Tensor:
    """Return a number, or a tensor over the batch, in a shape that scales the matrices."""
    if not isinstance(value, Tensor):
        if not (isinstance(value, _NUMBERS) and -math.inf < value < math.inf):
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
