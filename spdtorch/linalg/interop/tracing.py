"""Making eager code (threads, Numba, checks that read values) work under autograd, vmap and compile."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import lru_cache, wraps
from typing import Any, NoReturn, TypeVar, cast

import torch
from numpy import ndarray
from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.interop.arrays import WITHOUT_FLOAT64, call_on_cpu, call_with_arrays, each
from spdtorch.linalg.interop.torch_private import (
    dispatch_mode_count,
    forward_level,
    is_legacy_batched,
    jit_tracing,
    transforms_active,
)
from spdtorch.runtime.devices import capturing, explain_full
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.threads import serial_torch

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

_library = torch.library.Library("spdtorch", "DEF")
_PLAIN, _OPERANDS = (Tensor, torch.nn.Parameter), (Tensor, ndarray)


def opaque(*tensors: Tensor) -> bool:
    """Whether more than a plain backward pass is at work: forward mode, vmap, a compiler, the meta device.

    Only torch's operations may then touch the tensors, and no code may branch on their values.
    """
    if transforms_active() or dispatch_mode_count() or forward_level() >= 0:
        return True
    return any(type(x) not in _PLAIN or x.is_meta or is_legacy_batched(x) for x in tensors)


def differentiated(*tensors: Tensor) -> bool:
    """Whether a derivative may be asked for. ``requires_grad`` is False in forward mode and under vmap."""
    if transforms_active() or forward_level() >= 0:
        return True
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def tracked(*tensors: Tensor) -> bool:
    """Whether these tensors are `opaque` or `differentiated`, so that no kernel may be handed them."""
    return opaque(*tensors) or differentiated(*tensors)


def surely(condition: Tensor, check: bool = False) -> bool:
    """Whether all of ``condition`` is known to hold, so that a shortcut may be taken.

    It is not known under a transform. Nor is it on a GPU, unless ``check`` gives leave to wait for the device.
    """
    return (check or condition.is_cpu) and not opaque(condition) and bool(condition.all())


def constant(make: Callable[..., R]) -> Callable[..., R]:
    """Keep the tables that ``make(dtype, device, *sizes)`` builds, as ``get(like, *sizes)``. Never write to one."""

    def lasting(*key: Any) -> R:
        with torch.inference_mode(False):  # a later call may be differentiated
            return make(*key)

    small, large = lru_cache(32)(lasting), lru_cache(1)(lasting)

    def get(like: Tensor, *sizes: float) -> R:
        if opaque(like) or (not like.is_cpu and capturing(like.device)):  # it would hold no values yet
            return make(like.dtype, like.device, *sizes)
        kept = small if max(sizes) <= thresholds.KEPT_TABLE_ORDER else large
        return kept(like.dtype, like.device, *sizes)

    return get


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


def _refuse_gradient(ctx: Any, grad: Tensor) -> NoReturn:
    raise OptionError("an exported spdtorch function has no gradient: train the original, or compile it")


_library.define("without_gradient(Tensor result, Tensor[] inputs) -> Tensor")
_library.impl("without_gradient", lambda result, inputs: result.clone(), "CompositeExplicitAutograd")
torch.library.register_autograd("spdtorch::without_gradient", _refuse_gradient, lib=_library)


def _operands(values: Iterable[Any]) -> list[Any]:
    """Return the tensors and arrays among a call's arguments, those in a list or tuple too."""
    found = []
    for value in values:
        if isinstance(value, _OPERANDS):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _operands(value)
    return found


def _call_while_tracing(function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
    """Call an entry point for a tracer. An exported graph drops custom derivatives, so its backward pass raises."""
    if jit_tracing():
        raise OptionError("torch.jit.trace cannot record spdtorch: use torch.compile or torch.export")
    result = function(*args, **kwargs)
    if not torch.compiler.is_exporting():
        return result
    inputs = [x for x in tensors if x.is_floating_point() or x.is_complex()]
    return each(Tensor, lambda part: torch.ops.spdtorch.without_gradient(part, inputs), result)


def _suits_serial_torch(x: Tensor | ndarray[Any, Any]) -> bool:
    """Large work needs torch's own threads, and training keeps them busy anyway."""
    if x.ndim == 0:
        return True
    is_small = math.prod(x.shape) <= thresholds.SERIAL_ENTRIES and x.shape[-1] <= thresholds.KERNEL_ORDER
    return is_small and not (isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled())


def public(function: F) -> F:
    """Make a function of tensors an entry point.

    It then takes NumPy arrays, tensors on a device without float64 and, if it is declared `hermitian`, complex
    matrices. It is one node for ``torch.compile``, which cannot trace a ``jvp``.
    """
    name = f"{function.__module__}:{function.__qualname__}"
    on_complex = getattr(function, "on_complex", function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from spdtorch.linalg.interop.compiling import call_in_graph  # registering takes over a second

            if any(map(callable, (*args, *kwargs.values()))):  # a graph cannot hold the user's function
                return torch.compiler.disable(call)(*args, **kwargs)
            return call_in_graph(name, *args, **kwargs)
        given, run = _operands((*args, *kwargs.values())), function
        tensors = [x for x in given if isinstance(x, Tensor)]
        for x in tensors:
            if not x.is_cpu and x.device.type in WITHOUT_FLOAT64:
                return call_on_cpu(call, args, kwargs, x.device)
        if any(x.is_complex() if isinstance(x, Tensor) else x.dtype.kind == "c" for x in given):
            run = on_complex
        if dispatch_mode_count() or jit_tracing():
            return _call_while_tracing(run, args, kwargs, tensors)
        try:
            with serial_torch() if all(map(_suits_serial_torch, given)) else nullcontext():
                if len(tensors) < len(given):
                    return call_with_arrays(run, args, kwargs, tensors)
                return run(*args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise explain_full(error) from None

    # Dynamo counts recompilations by code object, so each entry point gets its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return cast(F, call)
