"""Every use of torch's private API, and the shim that geoopt's import needs.

When a new release of torch breaks the package, look here first.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.autograd import forward_ad
from torch.nn.modules import batchnorm

autocast_enabled = torch._C._is_any_autocast_enabled  # on any device
transforms_active = torch._C._are_functorch_transforms_active  # inside torch.func.vmap, grad, jvp, ...
dispatch_mode_count = torch._C._len_torch_dispatch_stack  # above 0 while compiling or exporting
jit_tracing = torch._C._is_tracing  # inside torch.jit.trace
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor  # as torch.autograd.functional makes them
forward_level = partial(getattr, forward_ad, "_current_level")  # -1 outside forward_ad.dual_level
TorchBatchNorm = batchnorm._BatchNorm  # what torch.optim.swa_utils.update_bn looks for


@contextmanager
def jit_script_for_import() -> Iterator[None]:
    """Let the block import geoopt, which decorates functions with ``torch.jit.script``.

    Where torch has deprecated that decorator, its warning is silenced. Where torch has removed it, an
    identity decorator stands in until the block ends, so geoopt's functions run as plain Python.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.script")
        if hasattr(torch.jit, "script"):
            yield
            return
        torch.jit.script = lambda function: function  # type: ignore[assignment]
        try:
            yield
        finally:
            del torch.jit.script
