import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from spdtorch.linalg import routes
from spdtorch.linalg.backends.interface import GpuBackend

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def bare_device(request):
    """The device under test, for code in which torch itself makes tensors without ``device=``."""
    return torch.device(request.config.getoption("--device"))


@pytest.fixture
def device(bare_device):
    """The device under test. On the CPU, any tensor made without ``device=`` lands on meta and fails."""
    with torch.device("meta") if bare_device.type == "cpu" else nullcontext():
        yield bare_device


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SPDTORCH_TEST_DATA"):
        pytest.skip("SPDTORCH_TEST_DATA does not name a folder of real recordings")
    return Path(os.environ["SPDTORCH_TEST_DATA"])


@pytest.fixture(params=[torch.float64, torch.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=["torch", "kernels", "gpu"])
def backend(request, monkeypatch):
    """Each family of algorithms: the CPU's with and without its kernels, and a GPU's, on whatever device."""
    if request.param != "kernels":
        monkeypatch.setattr(routes, "CPU", routes.GPU if request.param == "gpu" else routes.TORCH)
    return request.param


class _OffTheCard(GpuBackend):
    """The Triton kernel's results, by way of the host: on a simulated card, with no wait and no launch."""

    @staticmethod
    def _run(method, x, *arguments):
        def to_host(a):  # a.to("cpu", non_blocking=True) would ask for pinned memory
            return torch.empty(a.shape, dtype=a.dtype, device="cpu").copy_(a, non_blocking=True)

        results = method(*(to_host(a) if torch.is_tensor(a) else a for a in arguments))
        return type(results)(*(r.to(x.device, non_blocking=True) for r in results))

    def decompose(self, x, check, vectors=True):
        return self._run(routes.CPU.decompose, x, x, check, vectors)

    def function(self, name, x, p, check, vectors):
        return self._run(routes.CPU.function, x, name, x, p, check, True)


@pytest.fixture
def as_with_triton(bare_device, monkeypatch):
    """For counting waits and launches. A simulated card cannot run the kernel, so something stands in for it."""
    if bare_device.type == "cuda" and not torch.backends.cuda.is_built():
        monkeypatch.setattr(routes, "TRITON", _OffTheCard())
