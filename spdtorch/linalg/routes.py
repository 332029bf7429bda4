"""What a call asks for, and the one place that routes it to a backend."""

from dataclasses import dataclass

from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.interface import Backend, GpuBackend
from spdtorch.linalg.cpu.numba_backend import LargeBackend, NumbaBackend
from spdtorch.linalg.cuda.triton_backend import TritonBackend

Bounds = tuple[float, float]

TORCH, GPU, TRITON = Backend(), GpuBackend(), TritonBackend()
CPU: Backend = NumbaBackend()
LARGE = LargeBackend()


@dataclass
class Call:
    """Which matrix function to apply, and how."""

    name: str  # "log", "exp", "sqrt", "invsqrt", "power", "rectify", "rectified_log"; "eigen" only decomposes
    method: str = "auto"
    check: bool = False
    bounds: Bounds | None = None

    @property
    def positive(self) -> bool:
        """Whether the function needs eigenvalues that are not negative."""
        return self.name in ("log", "sqrt", "invsqrt", "power")


def backend_for(x: Tensor) -> Backend:
    """Return the backend for matrices like ``x``, whatever their number and whatever calls came before."""
    if not x.is_cpu:
        return TRITON if x.is_cuda and x.shape[-1] <= thresholds.TRITON_ORDER else GPU
    return CPU if x.shape[-1] <= thresholds.KERNEL_ORDER else LARGE
