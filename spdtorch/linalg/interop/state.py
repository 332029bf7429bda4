"""Updating a module's stored tensors from its forward pass."""

import torch
from torch import Tensor

from spdtorch.linalg.interop.tracing import opaque


def refresh(stored: Tensor, equivalent: Tensor) -> None:
    """Replace the values of ``stored`` by others that the module treats alike, without autograd's knowledge.

    As no result depends on it, this is skipped where writing is not allowed: in a trace or a transform.
    """
    if not (torch.compiler.is_compiling() or opaque(equivalent) or stored.is_inference()):
        stored.data.copy_(equivalent.detach())
