"""Symmetric matrices in other coordinates: in another basis, or packed into vectors."""

import math

import torch
from torch import Tensor

from spdtorch.linalg.factors import of_factor
from spdtorch.linalg.interop.hermitian import as_complex, hermitian, to_complex, to_real
from spdtorch.linalg.interop.tracing import constant, public
from spdtorch.linalg.products import cholesky, sandwich, symmetric_part
from spdtorch.linalg.validation import as_floats, as_matrices, broadcasts, cast
from spdtorch.runtime.errors import OptionError


@public
@hermitian("x", "w", itemwise=True)
def congruence(x: Tensor, w: Tensor, check: bool = True) -> Tensor:
    """Return ``w @ x @ w.mH``, exactly symmetric: ``(..., n, n)`` and ``(..., m, n)`` to ``(..., m, m)``.

    ``x`` is any symmetric matrix, which ``check`` verifies. TF32 and autocast do not reach the products.

    >>> congruence(torch.tensor([[2.0, 1.0], [1.0, 2.0]]), torch.tensor([[1.0, 1.0]]))
    tensor([[6.]])
    """
    (x,), w = as_matrices(x), as_floats(w)
    if w.ndim < 2 or w.shape[-1] != x.shape[-1] or not broadcasts(w.shape[:-2], x.shape[:-2]):
        raise OptionError(
            f"w must be (..., m, {x.shape[-1]}) and broadcast against {tuple(x.shape)}, not {tuple(w.shape)}"
        )
    dtype = torch.promote_types(x.dtype, w.dtype)
    return sandwich(cast(w, dtype), symmetric_part(x, check, wide=dtype is not x.dtype))


@public
@hermitian("x", "base", itemwise=True)
def whiten(x: Tensor, base: Tensor, check: bool = True) -> Tensor:
    """Return ``base^-1/2 x base^-1/2``, which moves the SPD matrix ``base`` to the identity: ``(..., n, n)``.

    ``x`` is any symmetric matrix, and the two broadcast. It computes in float64, and is exactly symmetric.

    >>> whiten(8 * torch.eye(1), 4 * torch.eye(1))
    tensor([[2.]])
    """
    x, base = as_matrices(x, base)
    inverse_root = of_factor("invsqrt", cholesky(base, check), check)
    result = sandwich(inverse_root, symmetric_part(x, check, base, wide=True))
    return cast(result, torch.promote_types(x.dtype, base.dtype))


@constant
def _packing(dtype: torch.dtype, device: torch.device, n: int) -> tuple[Tensor, Tensor]:
    """Return each packed entry's position in the flattened matrix, and its weight."""
    rows, columns = torch.triu_indices(n, n, device=device)
    return rows * n + columns, ((rows != columns) + 1).to(dtype).sqrt()


@constant
def _unpacking(dtype: torch.dtype, device: torch.device, n: int) -> tuple[Tensor, Tensor]:
    """Return each flattened entry's position in the packed vector, and its weight."""
    index = torch.arange(n, device=device)
    low, high = torch.minimum(index, index[:, None]).flatten(), torch.maximum(index, index[:, None]).flatten()
    return low * (2 * n - low - 1) // 2 + high, (1 / ((low != high) + 1).to(dtype)).sqrt()


def _gather(x: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
    """Return ``x[..., positions] * weights``, which indexing is slower to give."""
    return x.gather(-1, positions.expand(*x.shape[:-1], -1)).mul_(weights)


@public
def pack(x: Tensor) -> Tensor:
    """Return the upper triangle row by row, off-diagonals times sqrt 2: ``(..., n, n) -> (..., n(n+1)/2)``.

    The vector's length is the matrix's Frobenius norm. Symmetry is assumed, not checked.

    >>> pack(torch.tensor([[1.0, 2.0], [2.0, 3.0]]))
    tensor([1.0000, 2.8284, 3.0000])
    """
    if isinstance(x, Tensor) and x.is_complex():
        return torch.complex(pack(x.real), pack(x.imag))
    (x,) = as_matrices(x)
    return _gather(x.flatten(-2), *_packing(x, x.shape[-1]))


@public
def unpack(v: Tensor) -> Tensor:
    """Invert `pack`: ``(..., n(n+1)/2) -> (..., n, n)``.

    >>> unpack(pack(torch.eye(2)))
    tensor([[1., 0.],
            [0., 1.]])
    """
    if isinstance(v, Tensor) and v.is_complex():
        imaginary = unpack(v.imag)
        return torch.complex(unpack(v.real), imaginary.triu(1) - imaginary.tril(-1))
    v = as_floats(v)
    n = int(math.sqrt(2 * v.shape[-1]))
    if n * (n + 1) != 2 * v.shape[-1]:
        raise OptionError(f"a packed triangle has n(n+1)/2 entries, not {v.shape[-1]}")
    return _gather(v, *_unpacking(v, n)).view(*v.shape[:-1], n, n)


def packed_to_real(v: Tensor) -> Tensor:
    """`to_real` for packed matrices."""
    return pack(to_real(unpack(as_complex(v))))


def packed_to_complex(v: Tensor) -> Tensor:
    """`to_complex` for packed matrices."""
    return pack(to_complex(unpack(v)))
