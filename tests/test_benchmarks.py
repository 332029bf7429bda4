"""The benchmarks run, and check their results. No time is asserted."""

import json

import pytest
import torch

from benchmarks import gpu, ops
from benchmarks.catalogue import CATALOGUE
from benchmarks.peers import OPERATIONS


def test_the_gpu_benchmark_runs(tmp_path, bare_device):
    gpu.main(["--device", str(bare_device), "--quick", "--out", str(tmp_path)])
    record = json.loads((tmp_path / "gpu.json").read_text())
    assert [cell["operation"] for cell in record["cells"]] == list(OPERATIONS)
    assert all(cell["errors"]["spdtorch"] < 1e-8 for cell in record["cells"])
    assert all(
        row["error"] < 1e-9 for row in record["logm"] if row["contender"].startswith(("spdtorch", "method"))
    )
    assert "The main job" in (tmp_path / "gpu.md").read_text()


def test_the_cpu_benchmark_writes_its_files(tmp_path):
    ops.main(["--sizes", "1x3", "256x3", "--only", "invsqrtm", "whiten", "--out", str(tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ops.json", "ops.md", "ops.png"]
    assert len(json.loads((tmp_path / "ops.json").read_text())["cells"]) == 8


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CATALOGUE)
def test_spdtorch_and_a_peer_do_the_same_job(name):
    case = CATALOGUE[name](16, 4, torch.float64, torch.device("cpu"))
    assert case.error(case.ours()) < 1e-2
    assert case.error(next(iter(case.peers.values()))()) < 1e-2
