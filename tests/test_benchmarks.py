"""The benchmarks run, and check their results. No time is asserted."""

import json
import sys

import pytest
import torch

from benchmarks import first_call, gpu, jobs, ops
from benchmarks.catalogue import CATALOGUE
from benchmarks.peers import OPERATIONS


def test_the_gpu_benchmark_runs(tmp_path, bare_device):
    gpu.main(["--device", str(bare_device), "--quick", "--out", str(tmp_path)])
    record = json.loads((tmp_path / "gpu.json").read_text())
    assert [cell["operation"] for cell in record["cells"]] == list(OPERATIONS)
    assert record["failed"] == record["skipped"] == []
    assert all(cell["errors"]["spdtorch"] < 1e-8 for cell in record["cells"])
    assert all(
        row["error"] < 1e-9 for row in record["logm"] if row["contender"].startswith(("spdtorch", "method"))
    )
    assert "The main job" in (tmp_path / "gpu.md").read_text()


def test_the_gpu_page_is_saved_after_each_step_and_outlives_a_failure(tmp_path, bare_device, monkeypatch):
    def log(count, n, *_):
        raise KeyboardInterrupt if n > 3 else ArithmeticError("a wrong result")

    monkeypatch.setattr(gpu, "_test_command", lambda _: [sys.executable, "-c", "print('test_a PASSED')"])
    monkeypatch.setattr(gpu, "_logm", log)
    with pytest.raises(KeyboardInterrupt):
        gpu.main(["--device", str(bare_device), "--quick", "--tests", "--out", str(tmp_path)])
    page = (tmp_path / "gpu.md").read_text()
    assert all(text in page for text in ("1 passed", "a wrong result", "Not run: logm of 4"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_tests_that_run_out_of_time_still_tell_their_failures(tmp_path):
    hanging = """
import signal, sys, time
signal.signal(signal.SIGINT, lambda *_: sys.exit("E   the cause"))
print("test_a FAILED", flush=True)
time.sleep(60)
"""
    report = gpu._tests([sys.executable, "-S", "-c", hanging], 2, tmp_path / "tests.log")
    assert report.splitlines()[1:] == ["test_a FAILED", "E   the cause"]


def test_a_first_call_takes_longer_than_importing_torch():
    assert first_call.first_call(next(iter(first_call.SCRIPTS.values()))) > 1


def test_the_cpu_benchmark_writes_its_files(tmp_path):
    ops.main(["--sizes", "4x3", "256x3", "--only", "invsqrtm", "whiten", "--out", str(tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ops.json", "ops.md"]
    assert len(json.loads((tmp_path / "ops.json").read_text())["cells"]) == 8


def test_every_job_is_checked_and_drawn(tmp_path):
    jobs.main(["--quick", "--out", str(tmp_path)])
    page = (tmp_path / "jobs.md").read_text()
    assert all(name in page for name in jobs.JOBS)
    assert (tmp_path / "jobs.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CATALOGUE)
def test_spdtorch_and_a_peer_do_the_same_job(name):
    case = CATALOGUE[name](16, 4, torch.float64, torch.device("cpu"))
    assert case.error(case.ours()) < 1e-2
    assert case.error(next(iter(case.peers.values()))()) < 1e-2
