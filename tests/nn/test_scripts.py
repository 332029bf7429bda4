"""The training scripts and benchmark run, on small synthetic files."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import training

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(script, *arguments, size, spoil=False):
        index = np.arange(48)
        label, test = index % 2, index >= 32
        signals = np.random.default_rng(0).normal(size=(48, 60, size)) * (1 + 3 * np.eye(size)[label, None])
        matrices = (signals.mT @ signals).astype(np.float32)
        matrices[test & spoil] = np.nan
        arrays = {"matrices": matrices, "epochs": signals.mT, "label": label, "test": test}
        np.savez(tmp_path / "data.npz", subject=index // 16, **arrays)
        monkeypatch.setattr(sys, "argv", [script, str(tmp_path / "data.npz"), *arguments])
        runpy.run_path(str(SCRIPTS / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_fpha_script_validates_without_the_test_split(run):
    assert "Test accuracy 100.0%" in run("fpha.py", "--sizes", "4", size=4)
    assert "Validation accuracy 100.0%" in run("fpha.py", "--sizes", "4", "--validate", size=4, spoil=True)


def test_the_training_benchmark_finds_both_networks_equal(tmp_path):
    training.main(["--quick", "--out", str(tmp_path)])
    assert (tmp_path / "training.md").read_text().count("| 22, 12 |") == 4


def test_the_estimators_script_scores_both_libraries(run, tmp_path):
    printed = run("estimators.py", str(tmp_path / "data.npz"), "--only", "FgMDM", size=4)
    assert "| FgMDM | 100.0% | 100.0% |" in printed


def test_the_ssvep_script_finds_the_same_labels_as_pyriemann(run):
    rows = run("ssvep.py", size=16).splitlines()[2:]
    assert len(rows) == 7 and all(row.endswith("| 100.0% | 100.0% | 0 |") for row in rows[:4])
