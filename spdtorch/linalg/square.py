"""Inverses and determinants of square matrices that need not be symmetric, such as the factors of a mean."""

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import tracked

# Once torch.set_num_threads has been called, torch's batched LU on the CPU gives invalid pivots for large matrices.
_LARGEST_FOR_LU = 128


def _needs_qr(x: Tensor) -> bool:
    return x.is_cpu and (n := x.shape[-1]) > _LARGEST_FOR_LU and (x.numel() > n * n or tracked(x))


def invert(x: Tensor) -> Tensor:
    """Return the inverses, without raising for a singular matrix."""
    if not _needs_qr(x):
        return torch.linalg.inv_ex(x).inverse
    q, r = torch.linalg.qr(x)
    return torch.linalg.solve_triangular(r, q.mT, upper=True)


def log_abs_determinant(x: Tensor) -> Tensor:
    if not _needs_qr(x):
        return torch.linalg.slogdet(x).logabsdet
    return torch.linalg.qr(x).R.diagonal(0, -2, -1).abs().log().sum(-1)
