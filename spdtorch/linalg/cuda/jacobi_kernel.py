"""The Triton kernel: checks, eigenvalues, eigenvectors and a function of small symmetric matrices in one launch.

It runs the two-sided Jacobi method in the modulus ordering (Luk and Park, 1989), which rotates n / 2 disjoint
pairs at once. A program holds a tile ``(MATRICES, ORDER, ORDER)`` on chip, padded with zeros, which no rotation
touches. Only this module imports Triton.

Triton may round a Python float to float32, so the constants that must be exact are powers of two.
"""

import math
from contextlib import nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

from spdtorch.linalg.validation import EPS, SKEW

# The function is an argument and no compile-time constant, so that a dtype and an order compile only once.
_VALUES, _VECTORS, _LOG, _EXP, _SQRT, _INVSQRT, _POWER, _RECTIFY, _RECTIFIED_LOG = map(tl.constexpr, range(9))
FUNCTIONS = {
    "log": _LOG,
    "exp": _EXP,
    "sqrt": _SQRT,
    "invsqrt": _INVSQRT,
    "power": _POWER,
    "rectify": _RECTIFY,
    "rectified_log": _RECTIFIED_LOG,
}
# Padded order: matrices and warps in a program, chosen for few instructions a matrix with the tile in registers.
TILES = {4: (8, 1), 8: (1, 1), 16: (1, 1), 32: (1, 4)}
_REGISTERS = 255  # all that a thread can have; left to itself, the assembler spills to fit more programs
_MOST_SWEEPS = tl.constexpr(40)  # about ten suffice


@triton.jit
def _divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A correctly rounded quotient. In float32, Triton's ``/`` and ``sqrt`` are approximations."""
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def _root(a: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)


@triton.jit
def _largest(a: tl.tensor) -> tl.tensor:
    """The largest entry of each matrix."""
    return tl.max(tl.max(a, 2), 1)


@triton.jit
def _power_of_two_below(size: tl.tensor) -> tl.tensor:
    """Round down to a power of two by clearing the significand. Zero and subnormals give the least normal number."""
    if size.dtype == tl.float32:
        bits = tl.maximum(size.to(tl.int32, bitcast=True) >> 23, 1) << 23
    else:
        bits = tl.maximum(size.to(tl.int64, bitcast=True) >> 52, 1) << 52
    return bits.to(size.dtype, bitcast=True)


@triton.jit
def _matters(off: tl.tensor, first: tl.tensor, second: tl.tensor, EPSILON: tl.constexpr) -> tl.tensor:
    """Whether an entry is above rounding beside its own two diagonal entries, so that graded matrices stay accurate."""
    return off * off > tl.abs(first * second) * (EPSILON * EPSILON / 4)


@triton.jit
def _rotate(
    a: tl.tensor, partner: tl.tensor, sine: tl.tensor, tau: tl.tensor, AXIS: tl.constexpr
) -> tl.tensor:
    """Rotate each row (axis 1) or column (axis 2) with its partner.

    This is Rutishauser's form, with ``tau = tan(angle / 2)``: a small rotation adds a small correction.
    """
    other = tl.gather(a, tl.broadcast_to(tl.expand_dims(partner, 3 - AXIS), a.shape), AXIS)
    return a - tl.expand_dims(sine, 3 - AXIS) * (other + tl.expand_dims(tau, 3 - AXIS) * a)


@triton.jit
def _diagonalise(
    a: tl.tensor, n: tl.tensor, vectors: tl.tensor, EPSILON: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the eigenvalues, the eigenvectors in rows if asked for, and the largest entry left off the diagonal."""
    index = tl.broadcast_to(tl.arange(0, a.shape[1])[None, :], (a.shape[0], a.shape[1]))
    row, column = index[:, :, None], index[:, None, :]
    w, v = tl.sum(tl.where(row == column, a, 0.0), 1), (row == column).to(a.dtype)
    a = tl.where(row == column, 0.0, a)  # from here on, the diagonal lives in w
    sweeps, unfinished = 0, tl.max(_matters(a, w[:, :, None], w[:, None, :], EPSILON).to(tl.int32))
    while (unfinished > 0) & (sweeps < _MOST_SWEEPS):
        step = 0
        while step < n:
            partner = tl.where(index < n, tl.where(index <= step, step - index, step - index + n), index)
            pivot, leads = row == partner[:, None, :], index < partner
            # Summing down columns leaves a thread one rotation to work out, where rows would leave it several.
            off = tl.sum(tl.where(pivot, a, 0.0), 1)
            off = tl.where(leads, tl.gather(off, partner, 1), off)  # both take the upper triangle's entry
            other = tl.gather(w, partner, 1)
            turns, half_gap = _matters(off, w, other, EPSILON), (other - w) * 0.5
            tangent = _divide(off, tl.abs(half_gap) + _root(half_gap * half_gap + off * off))
            # Partners turn by opposite angles, also where their diagonal entries are equal.
            forwards = (half_gap > 0) | ((half_gap == 0) & leads)
            tangent = tl.where(turns, tl.where(forwards, tangent, -tangent), 0.0)
            secant = _root(1 + tangent * tangent)
            sine, tau = _divide(tangent, secant), _divide(tangent, 1 + secant)
            w -= tangent * off
            a = _rotate(_rotate(a, partner, sine, tau, 1), partner, sine, tau, 2)
            a = tl.where((pivot & turns[:, None, :]) | (row == column), 0.0, a)
            if vectors:
                v = _rotate(v, partner, sine, tau, 1)
            step += 1
        upper = _matters(a, w[:, :, None], w[:, None, :], EPSILON) & (row < column)
        sweeps, unfinished = sweeps + 1, tl.max(upper.to(tl.int32))
    return w, v, _largest(tl.where(row < column, tl.abs(a), 0.0))


@triton.jit
def _power(w: tl.tensor, p: tl.tensor) -> tl.tensor:
    """``w ** p``. Plain ``exp2(p * log2(w))`` would lose digits in proportion to that logarithm."""
    exponent = tl.log2(w)
    whole = tl.where(tl.abs(exponent) < 1022, exponent, 0.0).to(tl.int32).to(tl.float64)
    leading = p.to(tl.float32).to(tl.float64)  # so short that its product with a whole number is exact
    rest = (p - leading) * whole + p * tl.log2(w * tl.exp2(-whole))
    return tl.where((w == 0) & (p == 0), 1.0, tl.exp2(leading * whole) * tl.exp2(rest))


@triton.jit
def _evaluate(function: tl.tensor, w: tl.tensor, p: tl.tensor) -> tl.tensor:
    """`torch_products.evaluate`, in float64, because Triton's float32 exponential is an approximation."""
    # These floors keep a NaN, as tl.maximum does not.
    if (function == _SQRT) | (function == _POWER):
        w = tl.where(w < 0, 0.0, w)
    elif function >= _RECTIFY:
        w = tl.where(w < p, p, w)
    if (function == _LOG) | (function == _RECTIFIED_LOG):
        w = tl.log(w)
    elif function == _EXP:
        w = tl.exp(w)
    elif function == _SQRT:
        w = tl.sqrt(w)
    elif function == _INVSQRT:
        w = 1 / tl.sqrt(w)
    elif function == _POWER:
        w = _power(w, p)
    return w


@triton.jit
def _compose(values: tl.tensor, v: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Return the sum of ``values[k] * outer(v[k], v[k])``, which is exactly symmetric."""
    index = tl.arange(0, v.shape[1])[None, :]
    # What all values share goes straight to the diagonal, so that large or small units cost a logarithm no accuracy.
    least, most = (
        tl.min(tl.where(index < n, values, math.inf), 1),
        tl.max(tl.where(index < n, values, -math.inf), 1),
    )
    shared = tl.where(least > 0, least, tl.where(most < 0, most, 0.0))
    result, k = tl.zeros_like(v), 0
    while k < n:
        vector = tl.sum(tl.where(index[:, :, None] == k, v, 0.0), 1)
        value = tl.sum(tl.where(index == k, values, 0.0), 1) - shared
        result += value[:, None, None] * (vector[:, :, None] * vector[:, None, :])
        k += 1
    return result + tl.where(index[:, :, None] == index[:, None, :], shared[:, None, None], 0.0)


_POINTERS = ["x_pointer", "p_pointer", "y_pointer", "w_pointer", "v_pointer"]


@triton.jit(do_not_specialize=[*_POINTERS, "count", "n", "function", "keep_vectors"])
def spectral_kernel(
    x_pointer: tl.tensor,
    p_pointer: tl.tensor,
    y_pointer: tl.tensor,
    w_pointer: tl.tensor,
    v_pointer: tl.tensor,
    count: tl.tensor,
    n: tl.tensor,
    function: tl.tensor,
    keep_vectors: tl.tensor,
    skew_limit: tl.tensor,
    EPSILON: tl.constexpr,
    MATRICES: tl.constexpr,
    ORDER: tl.constexpr,
) -> None:
    matrix = tl.program_id(0).to(tl.int64) * MATRICES + tl.arange(0, MATRICES)
    index = tl.arange(0, ORDER)[None, :]
    row, column, start = index[:, :, None], index[:, None, :], (matrix * n * n)[:, None, None]
    in_vector = (matrix < count)[:, None] & (index < n)
    in_matrix = in_vector[:, :, None] & (column < n)
    x = tl.load(x_pointer + start + row * n + column, in_matrix, 0.0)

    finite = _largest(tl.where(tl.abs(x) < math.inf, 0, 1)) == 0
    x = tl.where(finite[:, None, None], x, 0.0)
    scale = _power_of_two_below(_largest(tl.abs(x)))  # exact, and keeps squares in range
    x = _divide(x, scale[:, None, None])
    mirrored = tl.permute(x, (0, 2, 1))
    skewed = _largest(x - mirrored) > skew_limit * _largest(tl.abs(x))

    w, v, residual = _diagonalise((x + mirrored) * 0.5, n, function != _VALUES, EPSILON)
    valid = finite & ~skewed & (residual <= EPSILON * tl.max(tl.abs(w), 1))
    w = tl.where(valid[:, None], w * scale[:, None], math.nan)
    tl.store(w_pointer + matrix[:, None] * n + index, w, in_vector)
    if keep_vectors != 0:
        tl.store(v_pointer + start + row * n + column, v, in_matrix)
    if function > _VECTORS:
        p = tl.load(p_pointer + matrix, matrix < tl.where(function >= _POWER, count, 0), 0.0)
        values = _evaluate(function, w.to(tl.float64), p.to(tl.float64)[:, None]).to(w.dtype)
        tl.store(y_pointer + start + row * n + column, _compose(values, v, n), in_matrix)


def launch(name: str | None, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> tuple[Tensor, ...]:
    """Return one of `FUNCTIONS` of ``(B, n, n)``, the eigenvalues, and the eigenvectors in rows.

    Without a ``name`` or ``vectors``, that part is empty. An invalid matrix gets NaN eigenvalues.
    """
    count, n, _ = x.shape
    order = min(order for order in TILES if order >= n)
    matrices, warps = TILES[order]
    function = FUNCTIONS[name] if name else _VECTORS if vectors else _VALUES
    y, v = (x.new_empty(count, n if wanted else 0, n) for wanted in (name, vectors))
    w = x.new_empty(count, n)
    # A pointer that the kernel will not follow must still be a valid one.
    tensors = x.contiguous(), w if p is None else p.contiguous(), y if name else w, w, v if vectors else w
    options = count, n, function.value, int(vectors), SKEW[x.dtype] if check else math.inf
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():  # Triton launches on the current card
        spectral_kernel[(triton.cdiv(count, matrices),)](
            *tensors,
            *options,
            EPS[x.dtype],
            matrices,
            order,
            num_warps=warps,
            maxnreg=_REGISTERS,
            enable_fp_fusion=True,
        )
    return y, w, v
