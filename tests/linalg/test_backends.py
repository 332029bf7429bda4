"""That the backends agree, and how the CPU kernels are compiled, stored and loaded."""

import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.linalg.autograd import differential
from spdtorch.linalg.cpu import build, loading, numba_backend
from spdtorch.linalg.products import matmul
from spdtorch.linalg.routes import Call
from tests.matrices import relative, spd, tensor


@pytest.mark.parametrize("n", [2, 5, 40])
def test_a_symmetric_product_is_the_symmetric_part(n, backend):
    a, b = np.random.default_rng(0).normal(size=(2, 3, n, n))
    result = matmul(tensor(a), tensor(b), symmetric=True)
    assert torch.equal(result, result.mT)
    assert relative(result, (a @ b + (a @ b).swapaxes(1, 2)) / 2) < 1e-14


def run_python(code, **environment):
    command = [sys.executable, "-c", f"import sys, torch, spdtorch\n{code}"]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | environment)


def test_a_first_small_call_gives_the_bits_of_a_last_and_starts_no_process():
    code = """
started = []
sys.addaudithook(lambda event, args: event in ("subprocess.Popen", "os.fork") and started.append(args))
def results():
    x = spdtorch.covariance(torch.randn(2, 50, 20, generator=torch.Generator().manual_seed(0)))
    return [x, spdtorch.logm(x), spdtorch.expm(x[:, :3, :3]), spdtorch.distance(*x, metric="riemann")]
first = results()
spdtorch.linalg.load_kernels()
spdtorch.logm(first[0].repeat(500, 1, 1))
print(all(map(torch.equal, first, results())), [args for args in started if sys.executable in str(args)])
"""
    assert run_python(code).stdout == "True []\n"


def test_the_pool_leaves_torch_s_own_solvers_right():
    """``torch.set_num_threads``, in any thread, would make the batched inverse of large matrices wrong."""
    code = """
from spdtorch.runtime.threads import thread_map
x = torch.randn(4, 258, 258, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
print(thread_map(lambda _: torch.get_num_threads(), range(2)))
print(bool((torch.linalg.inv(x) @ x - torch.eye(258)).abs().max() < 1e-6))
"""
    assert run_python(code, OMP_NUM_THREADS="2").stdout == "[1, 1]\nTrue\n"


def test_without_numba_s_compiler_torch_does_the_work():
    code = """
x = spdtorch.covariance(torch.randn(300, 50, 20))
print(torch.equal(spdtorch.logm(x), spdtorch.logm(x, method="eigh")), spdtorch.pairwise_distance(x[:4]).shape[0])
"""
    result = run_python(code, NUMBA_DISABLE_JIT="1")
    assert (result.stdout, result.stderr) == ("True 4\n", "")


def test_results_come_without_kernels_that_cannot_be_built(monkeypatch):
    monkeypatch.setattr(build, "build", lambda name, dtype: 1 / 0)
    for module, name in ((numba_backend, "get_kernel"), (loading, "_load")):
        monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))
    x = tensor(spd(20, 3))
    with pytest.warns(RuntimeWarning, match="without its fast CPU kernels"):
        assert torch.equal(spdtorch.logm(x), spdtorch.logm(x, method="eigh"))


@pytest.fixture
def compiles(monkeypatch, tmp_path, caplog):
    """Build and run a kernel with a cache in ``tmp_path``, and return whether it said that it was compiling."""
    (tmp_path / "file").touch()  # nobody can write below a file, not even root
    folders = [tmp_path / "file" / "cache", tmp_path / "cache"]
    monkeypatch.setattr(build, "cache_folders", lambda: folders)

    def attempt():
        caplog.clear()
        assert build.build("exactly_symmetric", "float64")(np.ones((1, 2, 2)))
        return "compiling" in caplog.text

    return attempt


def test_a_damaged_or_empty_kernel_file_is_recompiled(compiles, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    for damaged in (whole[:2000] + bytes(4096) + whole[6096:], b""):
        file.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_kernels_compiled_ahead_need_no_writable_folder(compiles, monkeypatch):
    assert compiles()

    def refuse(*args, **kwargs):
        raise PermissionError

    for name in ("mkdir", "write_bytes", "replace"):
        monkeypatch.setattr(build.Path, name, refuse)
    assert not compiles()


def test_a_symmetric_product_inverts_the_square_root_s_differential(backend):
    """What a metric on square roots needs for ``exp_map(log_map(x)) == x``: here the product is not symmetric."""
    base, v = tensor(spd(6, 2))
    step = differential(Call("sqrt"), base, v)
    assert relative(2 * matmul(spdtorch.sqrtm(base), step, symmetric=True), v) < 1e-13
