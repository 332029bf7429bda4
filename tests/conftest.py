import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from spdtorch.linalg import routes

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
