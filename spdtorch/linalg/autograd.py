"""Derivatives of any order, in both modes, of a function of a symmetric matrix.

``<g, D^k f(x)[h1, ..., hk]>`` is symmetric in ``g`` and all the ``h``. So every derivative of a derivative
is again one of these, and the eigendecomposition is never differentiated: it has no derivative at
repeated eigenvalues. Every formula is free of cancellation and of thresholds, so ties need no special case.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends.batching import broadcast_matrices, map_batch
from spdtorch.linalg.interop.tracing import differentiated, operator, tracked
from spdtorch.linalg.products import gram, sandwich, symmetric_product, symmetrise
from spdtorch.linalg.routes import Call, backend_for
from spdtorch.linalg.spectral.dispatch import spectral
from spdtorch.linalg.spectral.jets import higher_derivative
from spdtorch.linalg.spectral.refinement import spans_much
from spdtorch.linalg.validation import EPS


def _ratio(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return ``function(x) / x`` for x >= 0 and a quotient that tends to 1 as x tends to 0."""
    x = x.clamp_min(torch.finfo(x.dtype).eps ** 2)  # which changes no quotient, and is quicker than a mask
    return function(x).div_(x)


def _decay(x: Tensor) -> Tensor:
    return x.neg().expm1_().neg_()


def divided_differences(name: str, w: Tensor, p: Tensor | None) -> Tensor:
    """Return ``(f(wi) - f(wj)) / (wi - wj)``, and ``f'(wi)`` where they are equal: ``(..., n) -> (..., n, n)``.

    Between two zero eigenvalues a root's slope is infinite, and is given as 0. No change of a covariance's frames,
    nor any other that keeps the rank, has a component there.
    """
    if (slopes := backend_for(w).fused_slopes(name, w, p)) is not None:
        return slopes
    if name == "rectified_log":
        assert p is not None
        of_log = divided_differences("log", w.maximum(p[..., None]), None)
        return divided_differences("rectify", w, p).mul_(of_log)
    if name in ("sqrt", "power"):
        w = w.clamp_min(0)
    a, b = w[..., :, None], w[..., None, :]
    if name == "sqrt":
        return (a.sqrt() + b.sqrt()).reciprocal_().nan_to_num_(torch.nan, 0)
    if name == "invsqrt":
        a, b = a.sqrt(), b.sqrt()
        return (a + b).mul_(a * b).reciprocal_().neg_()
    if name == "rectify":  # the share of the interval that is above the floor
        assert p is not None
        a, b = a - p[..., None, None], b - p[..., None, None]
        return (a.relu() + b.relu()).div_(a.abs() + b.abs()).nan_to_num_(0)
    if name == "exp":
        return _ratio(_decay, (a - b).abs_()).mul_(torch.maximum(a.exp(), b.exp()))
    low = torch.minimum(a, b)
    gap = (a - b).abs_().div_(low)
    log_slope = _ratio(torch.log1p, gap)
    if p is None:
        return log_slope.div_(low)
    p = p[..., None, None]
    slope = p * _ratio(_decay, p.abs() * gap.log1p()) * torch.maximum(a.pow(p), b.pow(p)) * log_slope / low
    from_zero = torch.maximum(a, b).pow(p - 1).nan_to_num_(torch.nan, 0) * (p != 0)
    return from_zero.where(low == 0, slope)


def scale_in_eigenbasis(h: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
    """Return ``v^T (slopes * (v h v^T)) v``, for ordinary tensors: the first derivative, given its slopes."""
    return backend_for(v).differential(h, v, slopes)


def _daleckii_krein(name: str, h: Tensor, w: Tensor, v: Tensor, p: Tensor | None = None) -> list[Tensor]:
    """The derivative in directions ``(..., k, n, n)``, from eigenvectors in the rows of ``v``. It broadcasts."""
    if h.shape[-3] == 1:
        return [scale_in_eigenbasis(h.squeeze(-3), v, divided_differences(name, w, p))]
    directions = [sandwich(v, direction) for direction in symmetrise(h).unbind(-3)]
    return [sandwich(v.mT, higher_derivative(name, w, p, directions, divided_differences))]


@operator(
    "(Tensor h, Tensor w, Tensor v, Tensor? p, str name) -> Tensor", lambda h, w, v, *_: v.new_empty(v.shape)
)
def _derivative(h: Tensor, w: Tensor, v: Tensor, p: Tensor | None, name: str) -> Tensor:
    inputs = [h, w, v] if p is None else [h, w, v, p]
    return map_batch(partial(_daleckii_krein, name), w.shape[:-1], *inputs, least=1)[0].contiguous()


class _Add(Function):
    """A sum for use inside ``jvp``, where an outer forward mode does not see plain operations."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        return a + b

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        return grads[0], grads[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Add.apply(*tangents)


def _term(ctx: Any, slot: int, new: Tensor) -> Tensor:
    """Differentiate by ``x`` (slot 0), which adds a direction, or by a direction, which replaces it."""
    p, w, v, x, *directions = ctx.saved_tensors
    kept = [direction for i, direction in enumerate(directions, 1) if i != slot]
    run = _Derivative.apply if tracked(x, new, *kept) else _Derivative.forward
    return run(ctx.call, p, w, v, x, *kept, new)


class _Derivative(Function):
    """``D^k f(x)[directions]``, from the eigenvalues ``w`` and eigenvectors ``v`` of ``x``."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, p: Tensor | None, w: Tensor, v: Tensor, x: Tensor, *directions: Tensor) -> Tensor:
        if call.name == "remainder" and len(directions) < 2:
            return torch.zeros_like(sum(directions, x))  # under vmap, batched as any of them is
        h = torch.stack(directions, -3) if len(directions) > 1 else directions[0].unsqueeze(-3)
        return _derivative(h, w, v, p, call.name)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (grad,), needs = grads, enumerate(ctx.needs_input_grad[4:])
        terms = [_term(ctx, i, grad) if needed and grad is not None else None for i, needed in needs]
        return None, None, None, None, *terms

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return reduce(_Add.apply, [_term(ctx, i, t) for i, t in enumerate(tangents[4:]) if t is not None])


def _evaluate(
    call: Call, x: Tensor, p: Tensor | None = None, factor: Tensor | None = None, *, vectors: bool
) -> tuple[Tensor, ...]:
    return spectral(x, p, factor, call.name, call.method, call.check, call.bounds, vectors)


class _Value(Function):
    """``f(x)``, with the eigenvalues and eigenvectors that its derivatives reuse."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, p: Tensor | None, factor: Tensor | None, x: Tensor) -> tuple[Tensor, ...]:
        return _evaluate(call, x, p, factor, vectors=True)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call, p, _, x = inputs
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(p, *output[1:], x)
        ctx.save_for_forward(p, *output[1:], x)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, None if grads[0] is None else _term(ctx, 0, grads[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        return _term(ctx, 0, tangents[-1]), None, None


def apply(call: Call, x: Tensor, p: Tensor | None = None, factor: Tensor | None = None) -> Tensor:
    """Return ``f(x)``. The exponents ``p`` ``(...)`` and a ``factor`` with ``factor @ factor.mT = x`` are constants."""
    if differentiated(x):
        return _Value.apply(call, p, factor, x)[0]
    return _evaluate(call, x, p, factor, vectors=False)[0]


def apply_with_eigenvalues(call: Call, x: Tensor, p: Tensor | None) -> tuple[Tensor, Tensor]:
    """`apply` for a matrix that is differentiated, whose eigenvalues then cost nothing."""
    return _Value.apply(call, p, None, x)[:2]


def remainder(x: Tensor, w: Tensor, v: Tensor, slopes: Tensor, curvatures: Tensor) -> Tensor:
    """Return what follows the linear term of any function's Taylor series: zero, with the second derivative.

    ``slopes`` are the function's divided differences at the eigenvalues ``w``, and ``curvatures`` is ``f''(w)``.
    """
    return _Derivative.apply(Call("remainder"), torch.cat([slopes, curvatures[..., None, :]], -2), w, v, x)


def lyapunov(x: Tensor, v: Tensor, check: bool = False) -> Tensor:
    """Solve ``s x + x s = v`` for an SPD ``x``: the square root's `differential` at ``x^2``."""
    _, w, vectors = _evaluate(Call("sqrt", check=check), x.detach(), vectors=True)
    # Eigenvalues of rounding's size are zero. In mixed units the second pass has seen to that, at each row's scale.
    rounding = x.shape[-1] * EPS[x.dtype] * w.amax(-1, keepdim=True)
    w = w.masked_fill((w < rounding) & ~spans_much(x.detach().diagonal(0, -2, -1))[..., None], 0)
    return _differential(Call("sqrt"), gram(x), w * w, vectors, v)


def differential(call: Call, x: Tensor, direction: Tensor) -> Tensor:
    """Return ``Df(x)[direction]``, broadcasting the two."""
    _, w, v = _evaluate(call, x.detach(), vectors=True)
    return _differential(call, x, w, v, direction)


def _differential(call: Call, x: Tensor, w: Tensor, v: Tensor, direction: Tensor) -> Tensor:
    if x.ndim == 2 and not tracked(x, direction):  # one point serves every direction
        return scale_in_eigenbasis(direction, v, divided_differences(call.name, w, None))
    w, v, x, direction = broadcast_matrices(w.unsqueeze(-2), v, x, direction)
    return _Derivative.apply(call, None, w.squeeze(-2), v, x, direction)


def gram_evaluation(
    name: str, factor: Tensor, vectors: bool, check: bool = False, p: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return ``f(factor @ factor.mT)`` with no derivative and, with ``vectors``, the eigenvalues and eigenvectors.

    It is accurate even where that product is too ill-conditioned to decompose. Nothing is refused: ``check`` only
    lets a GPU wait, to redo just the matrices that need it.
    """
    x = symmetric_product(factor, factor.mT)
    return _evaluate(Call(name, check=check), x, p, factor, vectors=vectors)
