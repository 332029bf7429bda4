import os
from pathlib import Path

import pytest
import torch

from spdtorch.cli.commands import extract
from spdtorch.recognition.store import Store


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Stand in for Slurm with an sbatch that keeps the script, and refuses it."""
    (tmp_path / "bin").mkdir()
    for name, body in {"sbatch": f'cp "$1" "{tmp_path}/script"; exit 1', "srun": "exit 1"}.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return Path(tmp_path, "script")


def test_only_shards_that_compute_ask_for_gpus(spdtorch, takes, script, monkeypatch):
    line = ("extract", takes, "executor=slurm", "slurm.gpus_per_node=1", "slurm.cpus_per_task=6")
    assert "Slurm refused" in spdtorch(*line).err
    assert "export SRUN_CPUS_PER_TASK=6\n" in script.read_text() and "--gpus" not in script.read_text()
    run = extract.run_shards
    monkeypatch.setattr(extract, "run_shards", lambda *job, needs_device: needs_device and run(*job, True))
    assert "Slurm refused" in spdtorch(*line).err
    assert "--gpus-per-node=1" in script.read_text()


def test_a_sweep_passes_its_cores_to_srun_and_keeps_the_users_setup(spdtorch, takes, script):
    launcher = ("hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=3")
    assert spdtorch(
        "evaluate", "-m", takes, "seed=1,2", *launcher, "hydra.launcher.setup=['cd $HOME/a,b']"
    ).status
    assert "export SRUN_CPUS_PER_TASK=3\ncd $HOME/a,b\n" in script.read_text()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB.\nSee the documentation"),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
@pytest.mark.parametrize("line", ["fit", "evaluate -m"])
def test_a_full_card_gives_one_message(spdtorch, takes, monkeypatch, error, line):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Store, "rows", fail)
    outcome = spdtorch(*line.split(), takes)
    assert outcome.status == 1 and "runtime.device=cpu" in outcome.err and "Traceback" not in outcome.err
