"""Derivatives of any order, in both modes, of a function of a symmetric matrix.

``<g, D^k f(x)[h1, ..., hk]>`` is symmetric in ``g`` and all the ``h``. So every derivative of a derivative
is again one of these, and the eigendecomposition is never differentiated: it has no derivative at
repeated eigenvalues.
"""

import inspect
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends.batching import broadcast_matrices, is_small, map_batch
from spdtorch.linalg.interop.tracing import differentiated, operator, tracked
from spdtorch.linalg.products import gram, sandwich, symmetrise
from spdtorch.linalg.routes import Call
from spdtorch.linalg.spectral.derivatives import divided_differences, higher_derivative, scale_in_eigenbasis
from spdtorch.linalg.spectral.dispatch import compute, spectral


def _daleckii_krein(name: str, h: Tensor, w: Tensor, v: Tensor, p: Tensor | None = None) -> list[Tensor]:
    """The derivative in directions ``(..., k, n, n)``, from eigenvectors in the rows of ``v``. It broadcasts."""
    if h.shape[-3] == 1:
        return [scale_in_eigenbasis(h.squeeze(-3), v, divided_differences(name, w, p))]
    directions = [sandwich(v, direction) for direction in symmetrise(h).unbind(-3)]
    return [sandwich(v.mT, higher_derivative(name, w, p, directions))]


@operator(
    "(Tensor h, Tensor w, Tensor v, Tensor? p, str name) -> Tensor", lambda h, w, v, *_: v.new_empty(v.shape)
)
def _derivative(h: Tensor, w: Tensor, v: Tensor, p: Tensor | None, name: str) -> Tensor:
    if is_small(h):
        return _daleckii_krein(name, h, w, v, p)[0].contiguous()
    inputs = [h, w, v] if p is None else [h, w, v, p]
    return map_batch(partial(_daleckii_krein, name), w.shape[:-1], *inputs, least=1)[0].contiguous()


class Add(Function):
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
        return Add.apply(*tangents)


class _Derivative(Function):
    """``D^k f(x)[directions]``, from the eigenvalues ``w`` and eigenvectors ``v`` of ``x``."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, p: Tensor | None, w: Tensor, v: Tensor, x: Tensor, *directions: Tensor) -> Tensor:
        h = torch.stack(directions, -3) if len(directions) > 1 else directions[0].unsqueeze(-3)
        return _derivative(h, w, v, p, call.name)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def _term(ctx: Any, slot: int, new: Tensor) -> Tensor:
        """Differentiate by ``x`` (slot 0), which adds a direction, or by a direction, which replaces it."""
        p, w, v, x, *directions = ctx.saved_tensors
        kept = [direction for i, direction in enumerate(directions, 1) if i != slot]
        run = _Derivative.apply if tracked(x, new, *kept) else _Derivative.forward
        return run(ctx.call, p, w, v, x, *kept, new)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (grad,) = grads
        slots = enumerate(ctx.needs_input_grad[4:])
        terms = (
            _Derivative._term(ctx, i, grad) if needed and grad is not None else None for i, needed in slots
        )
        return None, None, None, None, *terms

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        return reduce(
            Add.apply, [_Derivative._term(ctx, i, t) for i, t in enumerate(tangents[4:]) if t is not None]
        )


class _Value(Function):
    """``f(x)``, with the eigenvalues and eigenvectors that its derivatives reuse."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, ...]:
        call, p, factor, x = inputs  # binding named arguments would cost a small call a tenth
        return spectral(x, p, factor, call.name, call.method, call.check, call.bounds, True)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.call, p, _, x = inputs
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(p, *output[1:], x)
        ctx.save_for_forward(p, *output[1:], x)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, None if grads[0] is None else _Derivative._term(ctx, 0, grads[0])

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        return _Derivative._term(ctx, 0, tangents[-1]), None, None


# Function.apply inspects this signature at every call, which is slow unless it is stored.
_Value.forward.__signature__ = inspect.signature(_Value.forward)  # type: ignore[attr-defined]


def apply(call: Call, x: Tensor, p: Tensor | None = None, factor: Tensor | None = None) -> Tensor:
    """Return ``f(x)``. The exponents ``p`` ``(...)`` and a ``factor`` with ``factor @ factor.mT = x`` are constants."""
    if not tracked(x):
        return compute(call, x, p, factor, False).value
    if differentiated(x):
        return _Value.apply(call, p, factor, x)[0]
    return spectral(x, p, factor, call.name, call.method, call.check, call.bounds, False)[0]


def lyapunov(x: Tensor, v: Tensor) -> Tensor:
    """Solve ``s x + x s = v`` for an SPD ``x``: the square root's `differential` at ``x^2``."""
    if x.ndim != 2 or tracked(x, v):
        return differential(Call("sqrt"), gram(x), v, x.detach())
    _, w, vectors = compute(Call("sqrt"), x, None, None, True)  # the square need not be formed
    assert vectors is not None
    return scale_in_eigenbasis(v, vectors, divided_differences("sqrt", w * w, None))


def differential(call: Call, x: Tensor, direction: Tensor, factor: Tensor | None = None) -> Tensor:
    """Return ``Df(x)[direction]``, broadcasting the two."""
    recorded = tracked(x, direction)
    if x.ndim == 2 and not recorded:  # one point serves every direction
        _, w, v = compute(call, x, None, factor, True)
        assert v is not None
        return scale_in_eigenbasis(direction, v, divided_differences(call.name, w, None))
    _, w, v = spectral(x.detach(), None, factor, call.name, call.method, call.check, None, True)
    w, v, x, direction = broadcast_matrices(w.unsqueeze(-2), v, x, direction)
    return (_Derivative.apply if recorded else _Derivative.forward)(
        call, None, w.squeeze(-2), v, x, direction
    )
