"""The time to a first result in a new process, in units of ``import torch``."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

_PRELUDE = """
import time
start = time.perf_counter()
import torch
unit = time.perf_counter() - start
import spdtorch
frames = torch.randn(48, 20, 60, dtype=torch.float64)
x = frames @ frames.mT
"""
_WITHOUT_STORED_KERNELS = """
from spdtorch.linalg.cpu import build
first = build.cache_folders()[:1]
build.cache_folders = lambda: first
"""
SCRIPTS = {
    "A `riemann` mean of 48 matrices of 20 x 20": "spdtorch.mean(x, 'riemann')",
    "One step of an `SPDNet` with batch norm": """
import spdtorch.nn
net = spdtorch.nn.SPDNet([20, 16, 8], 4, batch_norm=True)
optimiser = torch.optim.Adam(net.parameters())
net(x.float()).sum().backward()
optimiser.step()
""",
}


def first_call(script: str, stored: bool) -> float:
    """Run a script with the kernels that an install ``stored``, or with none, as on another kind of processor."""
    parts = (
        _PRELUDE,
        "" if stored else _WITHOUT_STORED_KERNELS,
        script,
        "print((time.perf_counter() - start) / unit)",
    )
    with TemporaryDirectory() as empty:
        environment = None if stored else os.environ | {"NUMBA_CACHE_DIR": empty}
        command = [sys.executable, "-c", "\n".join(parts)]
        return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
