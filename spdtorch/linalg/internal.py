"""What the other layers use of `linalg` beyond its public names. None of it is promised to users.

These are plain functions of tensors. Each works under autograd, vmap and compile and on any device, and picks its
own route, so a caller never has to ask how a tensor is being watched or where it lives.
"""

from spdtorch.linalg.cholesky import cholesky, factorise, identity, inverse, invert_lower
from spdtorch.linalg.interop.state import refresh
from spdtorch.linalg.interop.torch_private import TorchBatchNorm, jit_script_for_import
from spdtorch.linalg.interop.tracing import public
from spdtorch.linalg.products import matmul, sandwich, symmetric_product, symmetrise, torch_matmul
from spdtorch.linalg.projection import project
from spdtorch.linalg.spectral.dispatch import eigenvectors
from spdtorch.linalg.symmetric import frobenius, squared_norm, symmetric_part
from spdtorch.linalg.validation import EPS, SKEW, after, as_floats, as_matrices, cast, require, validated

__all__ = [
    "EPS",
    "SKEW",
    "TorchBatchNorm",
    "after",
    "as_floats",
    "as_matrices",
    "cast",
    "cholesky",
    "eigenvectors",
    "factorise",
    "frobenius",
    "identity",
    "inverse",
    "invert_lower",
    "jit_script_for_import",
    "matmul",
    "project",
    "public",
    "refresh",
    "require",
    "sandwich",
    "squared_norm",
    "symmetric_part",
    "symmetric_product",
    "symmetrise",
    "torch_matmul",
    "validated",
]
