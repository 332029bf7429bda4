"""Complex Hermitian matrices, as real symmetric ones of twice the order.

Each entry ``a + ib`` becomes the block ``[[a, -b], [b, a]]``. That keeps sums, products and triangular factors, and
turns the conjugate transpose into the transpose. So it keeps every function of a matrix too, and each eigenvalue
appears twice.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import tracked
from spdtorch.runtime.devices import allocate
from spdtorch.runtime.errors import MatrixError, OptionError

F = TypeVar("F", bound=Callable[..., Any])


def as_complex(x: Tensor) -> Tensor:
    """Return real numbers as complex ones of their own precision. Integers are exact, so they get the widest."""
    if x.is_complex():
        return x.resolve_conj()
    narrow = x.is_floating_point() and x.dtype is not torch.float64
    return x.to(torch.complex64 if narrow else torch.complex128)


def to_real(x: Tensor) -> Tensor:
    """Return the real form of complex or real matrices: ``(..., m, n) -> (..., 2m, 2n)``."""
    if x.ndim < 2:
        raise OptionError(f"expected matrices of shape (..., n, n), not {tuple(x.shape)}")
    *batch, m, n = x.shape
    a, b = torch.view_as_real(as_complex(x)).unbind(-1)
    if tracked(x):
        blocks = torch.stack([torch.stack([a, -b], -1), torch.stack([b, a], -1)], -3)
    else:  # with no temporaries, which would add half to the time of a large batch
        blocks = allocate((*batch, m, 2, n, 2), a.dtype, a.device)
        blocks[..., 0, :, 0], blocks[..., 1, :, 0], blocks[..., 1, :, 1] = a, b, a
        torch.neg(b, out=blocks[..., 0, :, 1])
    return blocks.reshape(*batch, 2 * m, 2 * n)


def to_complex(x: Tensor) -> Tensor:
    """Invert `to_real`. Each number is there twice, and the mean of the two makes a symmetric ``x`` Hermitian."""
    upper, lower = x.unflatten(-2, (x.shape[-2] // 2, 2)).unbind(-2)
    if tracked(x):
        return torch.complex(upper[..., ::2] + lower[..., 1::2], lower[..., ::2] - upper[..., 1::2]) / 2
    parts = allocate((*upper.shape[:-1], x.shape[-1] // 2, 2), x.dtype, x.device)
    torch.add(upper[..., ::2], lower[..., 1::2], out=parts[..., 0])
    torch.sub(lower[..., ::2], upper[..., 1::2], out=parts[..., 1])
    return torch.view_as_complex(parts.mul_(0.5))


def hermitian(
    *matrices: str,
    result: Callable[[Tensor], Tensor] = to_complex,
    scale: Callable[[dict[str, Any]], float] | None = None,
    **others: Callable[[Any], Any],
) -> Callable[[F], F]:
    """Let a `public` function of real matrices take complex ones. It goes below that decorator.

    Args:
        matrices: The arguments to pass through `to_real`, if any argument is complex.
        result: What makes the result complex again.
        scale: For a result that is real, such as a distance: the factor that it needs, given the arguments by name.
        others: Further arguments, each with a conversion of its own.
    """
    conversions = dict.fromkeys(matrices, to_real) | others

    def declare(function: F) -> F:
        signature = inspect.signature(function)

        def on_complex(*args: Any, **kwargs: Any) -> Tensor:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = bound.arguments
            for name, value in given.items():
                if name in conversions:
                    given[name] = _convert(conversions[name], value)
                elif isinstance(value, Tensor) and value.is_complex():
                    raise OptionError(f"{name} must be real, not {value.dtype}")
            try:
                value = function(**given)
            except (MatrixError, OptionError) as error:
                error.args = (_in_complex_terms(str(error)),)
                raise
            return result(value) if scale is None else value * scale(given)

        function.on_complex = on_complex  # type: ignore[attr-defined]
        return function

    return declare


def _convert(conversion: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert(conversion, item) for item in value]
    return conversion(value) if isinstance(value, Tensor) else value


def _in_complex_terms(message: str) -> str:
    message = message.replace("not symmetric", "not Hermitian").replace("x.mT", "x.mH")
    shows_shape = "shape" in message or "(..." in message
    return f"{message} (each complex row and column counts as two here)" if shows_shape else message
