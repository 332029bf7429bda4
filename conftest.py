import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device to test on: cpu or cuda")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["torch"] = torch


@pytest.fixture(autouse=True, scope="session")
def _scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPDTORCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
