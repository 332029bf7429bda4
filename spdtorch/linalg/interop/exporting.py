"""``torch.export`` and ``torch.jit.trace``: a recorded graph is right, or raises."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from spdtorch.linalg.interop.torch_private import jit_tracing
from spdtorch.runtime.errors import OptionError

_library = torch.library.Library("spdtorch", "FRAGMENT")


def _refuse_gradient(ctx: Any, grad: Tensor) -> NoReturn:
    raise OptionError(
        "an exported spdtorch function has no gradient: train the original, or use torch.compile"
    )


_library.define("without_gradient(Tensor result, Tensor[] inputs) -> Tensor")
_library.impl("without_gradient", lambda result, inputs: result.clone(), "CompositeExplicitAutograd")
torch.library.register_autograd("spdtorch::without_gradient", _refuse_gradient, lib=_library)


def call_while_tracing(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call an entry point for a tracer. An exported graph drops custom derivatives, so its backward pass raises."""
    if jit_tracing():
        raise OptionError("torch.jit.trace cannot record spdtorch: use torch.compile or torch.export")
    result = function(*args, **kwargs)
    if not torch.compiler.is_exporting():
        return result
    given = [value if isinstance(value, list | tuple) else [value] for value in (*args, *kwargs.values())]
    inputs = [x for values in given for x in values if isinstance(x, Tensor) and x.is_floating_point()]
    if isinstance(result, Tensor):
        return torch.ops.spdtorch.without_gradient(result, inputs)
    return tuple(torch.ops.spdtorch.without_gradient(part, inputs) for part in result)
