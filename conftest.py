import os
from importlib.util import find_spec

import pytest
import torch

collect_ignore = (
    []
    if find_spec("triton")
    else ["spdtorch/linalg/cuda/jacobi_kernel.py", "tests/linalg/compile_kernels.py"]
)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device to test on: cpu or cuda")
    parser.addoption("--device-only", action="store_true", help="run only the tests that use that device")


def pytest_configure(config):
    # Users get the same results from torch, with a warning. Here a kernel that does not build is a failure.
    config.addinivalue_line("filterwarnings", "error:spdtorch runs without its")
    # Without a card, Triton's interpreter runs the kernels. Triton reads this once, as it is imported.
    if config.getoption("--device") == "cpu" or not torch.backends.cuda.is_built():
        os.environ["TRITON_INTERPRET"] = "1"


def _uses_the_device(item):
    fixtures = getattr(item, "fixturenames", ())
    if "backend" in fixtures and item.callspec.params["backend"] != "gpu":
        return False  # for tensors on a card, that fixture's cases are one and the same
    return "bare_device" in fixtures or ("card" in fixtures and not os.environ.get("TRITON_INTERPRET"))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device-only"):
        items[:] = filter(_uses_the_device, items[:])


@pytest.fixture(autouse=True)
def _no_compiler_on_a_simulated_card(request, monkeypatch):
    if request.config.getoption("--device") != "cpu" and not torch.backends.cuda.is_built():
        monkeypatch.setattr(torch, "compile", lambda *_, **__: pytest.skip("torch.compile needs a real card"))


@pytest.fixture(autouse=True)
def _no_complex_tests_where_conjugates_are_lost(request):
    test = request.node.nodeid.partition("[")[0]
    if "bare_device" in request.fixturenames and ("complex" in test or "hermitian" in test):
        z = torch.tensor([1j], device=request.config.getoption("--device"))
        if (z + z.conj()).cpu() != 0:
            pytest.skip("this simulated card drops torch's lazy conjugate")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["torch"] = torch


@pytest.fixture(autouse=True, scope="session")
def _scratch_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPDTORCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
