"""Changes of basis of symmetric matrices."""

import torch
from torch import Tensor

from spdtorch.linalg import products
from spdtorch.linalg.cholesky import cholesky
from spdtorch.linalg.functions import of_gram
from spdtorch.linalg.interop.tracing import public
from spdtorch.linalg.symmetric import symmetric_part
from spdtorch.linalg.validation import as_floats, as_matrices, broadcasts, cast
from spdtorch.runtime.errors import OptionError


@public
def congruence(x: Tensor, w: Tensor, check: bool = True) -> Tensor:
    """Return ``w @ x @ w.mT``, exactly symmetric: ``(..., n, n)`` and ``(..., m, n)`` to ``(..., m, m)``.

    ``x`` is any symmetric matrix, which ``check`` verifies. TF32 and autocast do not reach the products.

    >>> congruence(torch.tensor([[2.0, 1.0], [1.0, 2.0]]), torch.tensor([[1.0, 1.0]]))
    tensor([[6.]])
    """
    (x,), w = as_matrices(x), as_floats(w)
    if (
        w.ndim < 2
        or w.shape[-1] != x.shape[-1]
        or (w.ndim > 2 and not broadcasts(w.shape[:-2], x.shape[:-2]))
    ):
        raise OptionError(
            f"w must be (..., m, {x.shape[-1]}) and broadcast against {tuple(x.shape)}, not {tuple(w.shape)}"
        )
    dtype = torch.promote_types(x.dtype, w.dtype)
    return products.sandwich(cast(w, dtype), symmetric_part(x, check, wide=dtype is not x.dtype))


@public
def whiten(x: Tensor, base: Tensor, check: bool = True) -> Tensor:
    """Return ``base^-1/2 x base^-1/2``, which moves the SPD matrix ``base`` to the identity: ``(..., n, n)``.

    ``x`` is any symmetric matrix, and the two broadcast. It computes in float64, and is exactly symmetric.

    >>> whiten(8 * torch.eye(1), 4 * torch.eye(1))
    tensor([[2.]])
    """
    x, base = as_matrices(x, base)
    inverse_root = of_gram("invsqrt", cholesky(base, check))
    result = products.sandwich(inverse_root, symmetric_part(x, check, base, wide=True))
    return cast(result, torch.promote_types(x.dtype, base.dtype))
