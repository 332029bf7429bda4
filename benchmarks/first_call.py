"""The time to a first result in a new process, in units of ``import torch``."""

import subprocess
import sys
from statistics import median

from benchmarks.timing import table

_PRELUDE = """
import time
start = time.perf_counter()
import torch
unit = time.perf_counter() - start
import spdtorch
frames = torch.randn(48, 20, 60, dtype=torch.float64)
x = frames @ frames.mT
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


def first_call(script: str) -> float:
    code = f"{_PRELUDE}\n{script}\nprint((time.perf_counter() - start) / unit)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def first_calls() -> str:
    """Return a table of the median of three runs, with the kernels on disk, as ``pip install`` leaves them."""
    rows = [[name, f"{median(first_call(code) for _ in range(3)):.1f}"] for name, code in SCRIPTS.items()]
    return table(["a whole script, after `pip install`", "its time over that of `import torch`"], rows)
