"""Compile the Triton kernel for cards that need not be there, and print what ptxas reports, as JSON.

It runs in a process of its own, because Triton either interprets or compiles, as decided at its import.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas

from spdtorch.linalg.cuda.jacobi_kernel import TILES, launch, spectral_kernel
from spdtorch.linalg.validation import EPS


def build(dtype, order):
    """Take the library's own call as far as the launch, so that Triton infers the argument types as on a card."""
    built, run = [], spectral_kernel.run
    with patch.object(spectral_kernel, "run", lambda *a, **k: built.append(run(*a, **k | {"warmup": True}))):
        launch("log", torch.ones(1, order, order, dtype=dtype), None, True, True)
        launch(None, torch.ones(49, order - 1, order - 1, dtype=dtype)[1:], None, False, False)
    assert built[0] is built[1], "another function, batch or alignment compiled a second kernel"
    return built[0]


def report(built):
    ptx = built.asm["ptx"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        assembler = get_ptxas(built.metadata.target.arch).path
        command = [assembler, "-v", "--gpu-name", re.search(r"\.target (\w+)", ptx)[1], "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return {
        "registers": int(re.search(r"(\d+) registers", log)[1]),
        "spilled": sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
        "shared": built.metadata.shared,
        "approximations": sorted(set(re.findall(r"\b(?:div\.full|\w+\.approx)\S*\.f32", ptx))),
    }


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    print(json.dumps({f"{dtype} {order}": report(build(dtype, order)) for dtype in EPS for order in TILES}))
