"""The backend that runs the Triton kernel wherever it has passed its trial. Elsewhere torch stands in."""

import warnings
from functools import cache
from importlib.util import find_spec
from threading import Lock

import torch
from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Evaluation, GpuBackend
from spdtorch.linalg.cuda import trial
from spdtorch.runtime.devices import capturing

_SHORT_SAMPLE, _LONG_SAMPLE = 32, 2048  # matrices in the trials for short batches and for long


@cache
def _installed() -> bool:
    return torch.backends.cuda.is_built() and find_spec("triton") is not None


class KernelBackend(GpuBackend):
    """The Triton kernel, unconditionally."""

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        from spdtorch.linalg.cuda.jacobi_kernel import launch  # Triton is optional, and slow to import

        return Eigen(*launch(None, x, None, check, vectors)[1:])

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        from spdtorch.linalg.cuda.jacobi_kernel import FUNCTIONS, launch

        if name not in FUNCTIONS:  # a function that the kernel lacks still gets its eigenvectors
            return super().function(name, x, p, check, vectors)
        y, w, v = launch(name, x, p, check, vectors)
        return Evaluation(y, w, v if vectors else None)


class TritonBackend(GpuBackend):
    """The kernel or plain torch, as a trial decides at the first use of a card, dtype, order and length of batch."""

    largest_order = thresholds.TRITON_ORDER

    def __init__(self) -> None:
        self.kernel, self.plain = KernelBackend(), GpuBackend()
        self.verdicts: dict[tuple[torch.device, torch.dtype, int, int], bool] = {}
        self._judging = Lock()

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        return self.choose(x).decompose(x, check, vectors)

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        return self.choose(x).function(name, x, p, check, vectors)

    def choose(self, x: Tensor) -> GpuBackend:
        """Return the backend for ``(B, n, n)``, after the trial if it is still to be held."""
        count, n, _ = x.shape
        # The kernel is deterministic, but a verdict rests on a timing, which may differ in the next run.
        if not count or not _installed() or torch.are_deterministic_algorithms_enabled():
            return self.plain
        key = x.device, x.dtype, n, _SHORT_SAMPLE if count <= thresholds.SHORT_BATCH else _LONG_SAMPLE
        if key not in self.verdicts and not capturing(x.device):  # a trial synchronises
            with self._judging:
                if key not in self.verdicts:
                    self._judge(*key)
        return self.kernel if self.verdicts.get(key) else self.plain

    def _judge(self, device: torch.device, dtype: torch.dtype, n: int, count: int) -> None:
        try:
            x = trial.sample(count, n).to(device, dtype)
            trial.require_agreement(self.kernel, x)
            verdict = trial.is_faster(self.kernel, self.plain, x)
        except torch.OutOfMemoryError:  # says nothing about the kernel, so a later call tries again
            return
        except Exception as error:  # whatever stops Triton, torch gives the same results
            problem = f"spdtorch runs without its Triton kernel for {dtype}: {error}"
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
            verdict = False
        self.verdicts[device, dtype, n, count] = verdict
