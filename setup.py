"""Compiles the CPU kernels while the package is installed, so that no first call waits."""

import os
import subprocess
import sys
import warnings

from setuptools import setup
from setuptools.command.build_py import build_py

# The kernels need only Numba. Their parent packages import torch, which a build does not have, so stand-ins do.
_COMPILE = """
import runpy, sys, types
for name in ("spdtorch", "spdtorch.linalg"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [name.replace(".", "/")]
runpy.run_module("spdtorch.linalg.cpu.build", run_name="__main__", alter_sys=True)
"""


class BuildWithKernels(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # a developer installs often, and the Makefile compiles once
            return
        environment = os.environ | {"NUMBA_CACHE_DIR": ""}  # they belong in the package
        jobs = [
            subprocess.Popen(
                [sys.executable, "-B", "-c", _COMPILE, dtype], cwd=self.build_lib, env=environment
            )
            for dtype in ("float64", "float32")
        ]
        if [job.wait() for job in jobs] != [0, 0]:
            warnings.warn("the CPU kernels were not compiled: each will be at its first use", stacklevel=1)


setup(cmdclass={"build_py": BuildWithKernels})
