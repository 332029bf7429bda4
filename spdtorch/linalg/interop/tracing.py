"""Making eager code (threads, Numba, checks that read values) work under autograd, vmap and compile."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from numpy import ndarray
from torch import Tensor

from spdtorch.linalg.interop.arrays import call_with_arrays
from spdtorch.linalg.interop.exporting import call_while_tracing
from spdtorch.linalg.interop.torch_private import (
    dispatch_mode_count,
    forward_mode_active,
    is_legacy_batched,
    jit_tracing,
    transforms_active,
)
from spdtorch.runtime.devices import explain_full

F = TypeVar("F", bound=Callable[..., Any])

_library = torch.library.Library("spdtorch", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)


def _watched(tensors: tuple[Tensor, ...], by_autograd: bool) -> bool:
    if transforms_active() or dispatch_mode_count():
        return True
    for x in tensors:
        if type(x) not in _PLAIN or (by_autograd and x.requires_grad) or x.is_meta or is_legacy_batched(x):
            return True
    return False


def opaque(*tensors: Tensor) -> bool:
    """Whether the values cannot be read: under vmap or another transform, while compiling, on meta."""
    return _watched(tensors, False)


def differentiated(*tensors: Tensor) -> bool:
    """Whether a derivative may be asked for. ``requires_grad`` is False in forward mode and under vmap."""
    if forward_mode_active() or transforms_active():
        return True
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def tracked(*tensors: Tensor) -> bool:
    """Whether these tensors are `opaque` or `differentiated`, so that only torch operations may touch them."""
    return forward_mode_active() or _watched(tensors, torch.is_grad_enabled())


def only_backward(*tensors: Tensor) -> bool:
    """Whether all that may watch these tensors is a plain backward pass, which a simple ``Function`` can serve."""
    return not (forward_mode_active() or opaque(*tensors))


def readable(check: bool, *tensors: Tensor) -> bool:
    """Whether code may branch on these values. On a GPU that waits, which only a check has leave to do."""
    return (check or tensors[0].is_cpu) and not opaque(*tensors)


def operator(schema: str, shapes: Callable[..., Any]) -> Callable[[F], F]:
    """Register a function as a torch operator, so that it always sees plain tensors.

    Its tensors share their leading batch dimensions, and its results are fresh and contiguous.
    ``shapes`` takes the same arguments and returns empty results. An operator has no derivative:
    call it on detached tensors or inside an ``autograd.Function``.
    """

    def register(function: F) -> F:
        name = function.__name__
        _library.define(name + schema)
        _library.impl(name, function, "CompositeExplicitAutograd")
        _library.impl(name, shapes, "Meta")
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        op = getattr(torch.ops.spdtorch, name).default

        def batched(info: Any, dims: tuple[Any, ...], *args: Any) -> tuple[Any, Any]:
            def lead(arg: Any, dim: Any) -> Any:
                if not isinstance(arg, Tensor):
                    return arg
                return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

            result = op(*map(lead, args, dims))
            return result, 0 if isinstance(result, Tensor) else (0,) * len(result)

        torch.library.register_vmap(op, batched, lib=_library)

        @wraps(function)
        def call(*args: Any) -> Any:
            return (op if opaque(*[arg for arg in args if isinstance(arg, Tensor)]) else function)(*args)

        return cast(F, call)

    return register


def public(function: F) -> F:
    """Make an entry point take NumPy arrays, and be one node for ``torch.compile``, which cannot trace a ``jvp``."""
    name = f"{function.__module__}:{function.__qualname__}"

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from spdtorch.linalg.interop.compiling import call_in_graph  # registering takes over a second

            return call_in_graph(name, *args, **kwargs)
        if dispatch_mode_count() or jit_tracing():
            return call_while_tracing(function, args, kwargs)
        try:
            for value in (*args, *kwargs.values()) if kwargs else args:
                if isinstance(value, ndarray) or (
                    type(value) in (list, tuple) and ndarray in map(type, value)
                ):
                    return call_with_arrays(function, args, kwargs)
            return function(*args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise explain_full(error) from None

    # Dynamo counts recompilations by code object, so each entry point gets its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return cast(F, call)
