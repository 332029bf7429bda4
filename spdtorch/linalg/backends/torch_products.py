"""Matrix products in plain torch and full precision, and a function of a matrix from its eigenvalues."""

import torch
from torch import Tensor

from spdtorch.linalg.interop.torch_private import autocast_enabled


def symmetrise(x: Tensor) -> Tensor:
    """Return ``(x + x.mT) / 2``, exactly symmetric and without overflow."""
    half = x * 0.5
    return half + half.mT


def _loses_precision(x: Tensor) -> bool:
    if x.dtype != torch.float32:
        return False
    library = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return library.matmul.fp32_precision not in ("none", "ieee") or autocast_enabled()


def torch_matmul(a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """Return ``a @ b``, or its symmetric part, untouched by TF32 and autocast."""
    # Both leave float64 alone, in the backward pass too, so no global flag has to change.
    multiply = torch.bmm if a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] else torch.matmul
    product = multiply(a.double(), b.double()).float() if _loses_precision(a) else multiply(a, b)
    return symmetrise(product) if symmetric else product


def evaluate(name: str, w: Tensor, p: Tensor | None) -> Tensor:
    """Apply a function to eigenvalues ``(..., n)``. ``p`` ``(...)`` is power's exponent or rectify's floor."""
    if name in ("sqrt", "power"):  # rounding leaves a singular matrix with slightly negative eigenvalues
        return w.clamp_min(0).sqrt_() if p is None else w.clamp_min(0).pow_(p[..., None])
    if p is not None:
        return w.maximum(p[..., None]) if name == "rectify" else w.maximum(p[..., None]).log_()
    return w.rsqrt() if name == "invsqrt" else getattr(w, name)()


def compose(values: Tensor, v: Tensor) -> Tensor:
    """Return the symmetric matrices with these eigenvalues and eigenvectors."""
    half = torch_matmul(v.mT, (values * 0.5).unsqueeze(-1) * v)
    return half + half.mT
