import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def device(request):
    """The device under test. On the CPU, any tensor made without ``device=`` lands on meta and fails."""
    chosen = torch.device(request.config.getoption("--device"))
    with torch.device("meta" if chosen.type == "cpu" else "cpu"):
        yield chosen


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SPDTORCH_TEST_DATA"):
        pytest.skip("SPDTORCH_TEST_DATA does not name a folder of real recordings")
    return Path(os.environ["SPDTORCH_TEST_DATA"])
