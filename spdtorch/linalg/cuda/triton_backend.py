"""The backend that runs the Triton kernel wherever it has passed its trial. Elsewhere torch stands in."""

import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from threading import Lock

import torch
from torch import Tensor

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.interface import Evaluation, GpuBackend
from spdtorch.linalg.cuda import trial
from spdtorch.runtime.devices import capturing, kept_verdict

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
    """The kernel or plain torch, as trials decide at the first use of a card, dtype and order."""

    def __init__(self) -> None:
        self.kernel, self.plain = KernelBackend(), GpuBackend()
        # By card, dtype, order and the matrices in the race, which are none in the trial of soundness.
        self.verdicts: dict[tuple[torch.device, torch.dtype, int, int], bool] = {}
        self._judging = Lock()

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        return self.choose(x, check).decompose(x, check, vectors)

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        return self.choose(x, check).function(name, x, p, check, vectors)

    def choose(self, x: Tensor, check: bool = True) -> GpuBackend:
        """Return the backend for ``(B, n, n)``. Unchecked, a sound kernel need not be faster: only it never waits."""
        if not len(x) or not _installed() or not self._passes(x, 0):
            return self.plain
        if not check:
            return self.kernel
        if torch.are_deterministic_algorithms_enabled():  # another machine's timing may differ
            return self.plain
        raced = _SHORT_SAMPLE if len(x) <= thresholds.SHORT_BATCH else _LONG_SAMPLE
        return self.kernel if self._passes(x, raced) else self.plain

    def _passes(self, x: Tensor, raced: int) -> bool:
        key = x.device, x.dtype, x.shape[-1], raced
        if key not in self.verdicts and not capturing(x.device):  # a trial synchronises
            # A full card says nothing about the kernel, so a later call tries again.
            with self._judging, suppress(torch.OutOfMemoryError):
                if key not in self.verdicts:
                    self.verdicts[key] = self._judge(*key)
        return self.verdicts.get(key, False)

    def _judge(self, device: torch.device, dtype: torch.dtype, n: int, raced: int) -> bool:
        def race() -> bool:
            return trial.is_faster(self.kernel, self.plain, trial.sample(raced, n).to(device, dtype))

        try:
            if raced:
                return kept_verdict(race, device, "kernel", str(dtype), n, raced)
            trial.require_agreement(self.kernel, trial.sample(trial.COMPARED, n).to(device, dtype))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # whatever stops Triton, torch gives the same results
            problem = f"spdtorch runs without its Triton kernel for {dtype}: {error}"
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
            return False
        return True
