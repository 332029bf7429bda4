import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from spdtorch.io import read, write_c3d


def test_a_labelled_set_gets_a_confusion_matrix_with_its_declined_takes(spdtorch, takes):
    assert spdtorch("fit", takes, "model=knn", "out=model.npz").status == 0
    shutil.copytree(takes, "new")
    frozen = sorted(Path("new").glob("*_1_*.c3d"))[0]
    whole = read(frozen)
    write_c3d(frozen, replace(whole, positions=whole.positions[:1] + 0 * whole.positions))
    manifest = Path("new/labels.csv")
    manifest.write_text(re.sub(r",5$", ",other", manifest.read_text(), flags=re.MULTILINE))

    outcome = spdtorch("predict", "model.npz", "new")
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert {"1 3 0 0 0 0 1 75.0%", "2 0 4 0 0 0 0 100.0%", "other 0 0 0 0 4 0 -"} <= set(lines)
    assert "accuracy 93.8% of 16 takes" in lines
    assert "No label for 1 of 20 takes (hardly moves: 1)" in outcome.out
    for row in csv.DictReader(outcome.folder.read_text("utf-8-sig").splitlines()):
        assert (row["predicted"] == "") == (row["reason"] != "") == row["clip"].endswith(frozen.name)
        assert sum(float(row[f"probability_{label}"]) for label in range(1, 6)) == pytest.approx(1)
    assert "No label" not in spdtorch("predict", "model.npz", "new", "force=true").out
    assert "recall" not in spdtorch("predict", "model.npz", frozen).out
