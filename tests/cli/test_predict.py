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


def test_labels_are_scored_in_any_letter_case(spdtorch, takes):
    shutil.copytree(takes, "own")
    listing = Path("own/labels.csv").read_text()
    for name, word in (("lower", "mood"), ("upper", "MOOD")):
        Path(f"own/{name}.csv").write_text(re.sub(r",(\d)$", rf",{word}\1", listing, flags=re.MULTILINE))
    assert spdtorch("fit", "own/lower.csv", "model=knn", "out=m.npz").status == 0
    assert "100.0% of 20 takes" in spdtorch("predict", "m.npz", "own/upper.csv").out


def test_a_recentred_model_needs_subjects_and_says_which_takes_it_used(spdtorch, takes):
    assert spdtorch("fit", takes, "model=knn", "recentre=true", "tune.model.k=[1,3]", "out=m.npz").status == 0
    shutil.copytree(takes, "new", ignore=shutil.ignore_patterns("labels.csv"))
    assert "no subject is given" in spdtorch("predict", "m.npz", "new").err
    outcome = spdtorch("predict", "m.npz", "new", "data.pattern={subject}_*")
    assert "Subject 04 was re-centred on 04_" in outcome.out
    for row in csv.DictReader(outcome.folder.read_text("utf-8-sig").splitlines()):
        assert row["compared_with"].split(", ") == sorted(p.name for p in takes.glob(f"{row['clip'][:2]}_*"))
    assert "predict has no option baseline" in spdtorch("predict", "m.npz", takes, "baseline=1").err


def test_a_baseline_is_not_scored_and_may_be_a_file_of_its_own(spdtorch, takes):
    results = spdtorch("evaluate", takes, "model=prototype", "baseline=1", "report=false").results
    neutral, take = (next(takes.glob(f"02_{label}_*")) for label in (1, 3))
    assert results["labels"] == ["2", "3", "4", "5"] and results["references"]["02"] == [neutral.name]
    assert spdtorch("fit", takes, "model=prototype", "baseline=1", "out=m.npz").status == 0
    assert "of 16 takes" in spdtorch("predict", "m.npz", takes, "out=all.csv").out
    assert spdtorch("predict", "m.npz", take, f"reference={neutral}", "out=one.csv").status == 0
    every, (one,) = (
        csv.DictReader(Path(f).read_text("utf-8-sig").splitlines()) for f in ("all.csv", "one.csv")
    )
    expected = next(row for row in every if row["clip"] == take.name)
    assert float(one["score_3"]) == pytest.approx(float(expected["score_3"]))
    assert "no effect" in spdtorch("fit", takes, "baseline=1", "recentre=true").err


def test_predict_repairs_as_in_training_unless_told(spdtorch, takes):
    assert spdtorch("fit", takes, "model=prototype", "out=m.npz").status == 0
    take = read(sorted(takes.glob("*.c3d"))[0])
    take.positions[50, 7] += 2000
    write_c3d("spike.c3d", take)
    scores = [
        spdtorch("predict", "m.npz", "spike.c3d", *option).folder.read_text("utf-8-sig")
        for option in ([], ["data.repair=true"], ["data.repair=false"])
    ]
    assert scores[0] == scores[1] != scores[2]
