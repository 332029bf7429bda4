import csv
import json
from pathlib import Path

import pytest

from spdtorch.models import Recogniser

TUNE = ("tune.descriptor.floor=[30,0.03]", "tune.model.penalty=[0.3,null]")


def test_a_tuned_sweep_records_its_choices_and_p_values(spdtorch, takes):
    grids = "tune.descriptor.floor=[30,0.03],[0.1]"
    outcome = spdtorch(
        "evaluate", "-m", takes, "model=tangent", grids, "permutations=4", "report=false", "hydra.sweep.dir=s"
    )
    assert outcome.status == 0, outcome.err
    assert "descriptor.floor=0.1 in 4 of 4 folds" in outcome.out
    assert spdtorch("compare", "s").status == 0
    rows = list(csv.DictReader(Path("s/comparison.csv").read_text().splitlines()))
    assert {row["run"] for row in rows} == {"tune.descriptor.floor=[30,0.03]", "tune.descriptor.floor=[0.1]"}
    for row in rows:
        results = json.loads(Path("s", row["folder"], "results.json").read_text())
        assert float(row["p_value"]) == results["p_value"] and len(results["null_scores"]) == 4
    assert rows[1]["difference"]
    assert Path("s/comparison.pdf").exists()


def test_evaluate_and_fit_tune(spdtorch, takes):
    tuned = spdtorch("evaluate", takes, *TUNE, "report=false").results["tuned"]
    assert [list(fold) for fold in tuned] == [["descriptor.floor", "model.penalty"]] * 4
    outcome = spdtorch("fit", takes, "model=knn", "descriptor.floor=0.05", "tune.model.k=[3,5]", "out=m.npz")
    saved = Recogniser.load("m.npz")
    assert f"Tuning chose model.k={saved.model.k}." in outcome.out
    assert saved.model.k in (3, 5) and saved.descriptor.floor == 0.05


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate tune.data.lowpass=[5,10]", "data.lowpass cannot be tuned"),
        ("evaluate tune.model=[knn,tangent]", "model cannot be tuned"),
        ("evaluate tune.descriptor.flor=[1,2]", "did you mean descriptor.floor"),
        ("evaluate tune.descriptor.floor=0.1", "takes a list"),
        ("evaluate tune=true", "takes a list"),
        ("evaluate tune.descriptor.floor=0.1,0.2", "in brackets"),
        ("evaluate -m tune.descriptor.floor=0.1,0.2", "in brackets"),
        ("evaluate tune.descriptor.floor=[0.1,high]", "each value of tune.descriptor.floor must be"),
        ("evaluate tune.descriptor.floor=[0.1,0.2] descriptor.floor=1", "because it is tuned"),
        ("evaluate model=kapur tune.descriptor.floor=[0.1,0.2]", "no effect"),
        ("evaluate -m model=tangent,knn tune.model.penalty=[1,2]", "model.penalty cannot be tuned"),
        ("fit tune.model.k=[1,2]", "model.k cannot be tuned"),
        ("extract tune.descriptor.floor=[1,2]", "only `evaluate` and `fit`"),
        ("evaluate permutations=0.5", "whole number"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_work(spdtorch, workplace, line, cause):
    outcome = spdtorch(*line.split())
    assert outcome.status == 2 and cause in outcome.err and outcome.err.count("\n") == 1
    assert not list(workplace.iterdir())
