"""Complex Hermitian matrices, as real symmetric ones of twice the order.

Each entry ``a + ib`` becomes the block ``[[a, b], [-b, a]]``. That keeps sums, products and triangular factors, and
turns the conjugate transpose into the transpose. So it keeps every function of a matrix too, and each eigenvalue
appears twice.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from spdtorch.linalg.interop.arrays import each
from spdtorch.linalg.pairs import in_chunks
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
    x = as_complex(x)
    return torch.view_as_real(torch.stack([x, 1j * x], -2)).flatten(-2).flatten(-3, -2)


def to_complex(x: Tensor) -> Tensor:
    """Invert `to_real`. Each number is there twice, and the mean of the two makes a symmetric ``x`` Hermitian."""
    rows = torch.view_as_complex(x.contiguous().unflatten(-1, (x.shape[-1] // 2, 2)))
    return rows[..., ::2, :].sub(rows[..., 1::2, :], alpha=1j).mul_(0.5)


def _in_chunks(
    run: Callable[[dict[str, Any]], Tensor], given: dict[str, Any], matrices: Sequence[str]
) -> Tensor:
    """Return ``run(given)``, a chunk of the batch at a time, so that the real forms stay in the cache."""
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    if not tensors or any(name not in matrices or x.ndim < 2 for name, x in tensors.items()):
        return run(given)

    def of_chunk(*parts: Tensor) -> Tensor:
        return run(given | dict(zip(tensors, parts, strict=True)))

    n = 2 * next(iter(tensors.values())).shape[-1]
    return in_chunks(of_chunk, *tensors.values(), item_bytes=n * n * torch.float64.itemsize)


def hermitian(
    *matrices: str,
    result: Callable[[Tensor], Tensor] = to_complex,
    scale: Callable[[dict[str, Any]], float] | None = None,
    itemwise: bool = False,
    **others: Callable[[Any], Any],
) -> Callable[[F], F]:
    """Let a `public` function of real matrices take complex ones. It goes below that decorator.

    Args:
        matrices: The arguments to pass through `to_real`, if any argument is complex.
        result: What makes the result complex again.
        scale: For a result that is real, such as a distance: the factor that it needs, given the arguments by name.
        itemwise: Whether each matrix of a batch has a result of its own, so that the batch may be split.
        others: Further arguments, each with a conversion of its own.
    """
    conversions = dict.fromkeys(matrices, to_real) | others

    def by_real_form(function: Callable[..., Tensor], given: dict[str, Any]) -> Tensor:
        converted = {name: each(Tensor, convert, given[name]) for name, convert in conversions.items()}
        value = function(**given | converted)
        return result(value) if scale is None else value * scale(given)

    def declare(function: F) -> F:
        signature, run = inspect.signature(function), partial(by_real_form, function)

        def on_complex(*args: Any, **kwargs: Any) -> Tensor:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = bound.arguments
            for name, value in given.items():
                if name not in conversions and isinstance(value, Tensor) and value.is_complex():
                    raise OptionError(f"{name} must be real, not {value.dtype}")
            try:
                return _in_chunks(run, given, matrices) if itemwise else run(given)
            except (MatrixError, OptionError) as error:
                error.args = (_in_complex_terms(str(error)),)
                raise

        function.on_complex = on_complex  # type: ignore[attr-defined]
        return function

    return declare


def _in_complex_terms(message: str) -> str:
    message = message.replace("not symmetric", "not Hermitian").replace("x.mT", "x.mH")
    shows_shape = "shape" in message or "(..." in message
    return f"{message} (each complex row and column counts as two here)" if shows_shape else message
