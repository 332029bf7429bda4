"""Each command, from its command line to its files."""

import csv
import json
import re
import shlex
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from spdtorch.evaluation import evaluate
from spdtorch.io import open_dataset, write_packed
from spdtorch.models import Prototype
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor

QUICK = ("model=prototype", "report=false")
AWKWARD = "é (1) [a,b] x=${y} it's"


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_evaluate_gives_the_librarys_result_and_records_the_run(spdtorch, takes):
    outcome = spdtorch("evaluate", takes, "model=prototype", "descriptor.floor=0.1")
    expected = evaluate(prepare(open_dataset(takes)), Descriptor(floor=0.1), Prototype())
    results = outcome.results
    assert results["confusion"] == expected.confusion.tolist()
    assert [row["predicted"] for row in rows_of(outcome.folder / "predictions.csv")] == list(
        expected.predicted
    )
    assert results["config"]["descriptor"]["floor"] == 0.1
    assert results["fingerprint"] == expected.prepared.fingerprint
    assert results["device"] and results["versions"]["torch"] and results["timings"]["reading"] > 0
    assert str(expected) in outcome.out
    assert (outcome.folder / "report.html").exists() and (outcome.folder / ".hydra/config.yaml").exists()


def test_the_walkers_stay_synthetic_when_written_out(spdtorch):
    size = ("data.synthetic.count=10", "data.synthetic.subjects=2")
    assert spdtorch("synthesize", "walks", *size).status == 0
    generated, written = spdtorch("evaluate", *size, *QUICK), spdtorch("evaluate", "walks", *QUICK)
    assert generated.results["confusion"] == written.results["confusion"]
    assert "synthetic" in generated.out and "synthetic" in written.out
    assert not (written.folder / "report.html").exists()
    assert spdtorch("synthesize", "walks", *size).status != 0


def test_pasted_paths_patterns_and_numeric_names(spdtorch, takes, workplace):
    shutil.copytree(takes, AWKWARD, ignore=shutil.ignore_patterns("*.csv"))
    options = ["data.pattern={subject}_{label}_*.c3d", "data.labels=[1,2]", "protocol=holdout"]
    options += ["protocol.train=[01,03]", f"runtime.cache=cache {AWKWARD}", *QUICK]
    single = spdtorch("evaluate", AWKWARD, *options, f"hydra.run.dir=run {AWKWARD}")
    assert single.folder == Path(f"run {AWKWARD}") and single.results["labels"] == ["1", "2"]
    assert {row["subject"] for row in rows_of(single.folder / "predictions.csv")} == {"02", "04"}
    swept = spdtorch("evaluate", "-m", f"data.path={AWKWARD}", *options, f"hydra.sweep.dir=sweep {AWKWARD}")
    assert swept.status == 0, swept.err
    assert Path(f"sweep {AWKWARD}/0/predictions.csv").read_text(encoding="utf-8") == single.predictions
    assert len(list(workplace.iterdir())) == 4


def test_the_users_own_config(spdtorch, takes, monkeypatch):
    monkeypatch.setenv("HOME", str(takes.parent))
    Path("my configs/experiment").mkdir(parents=True)
    lines = ["# @package _global_", "defaults: [override /protocol: holdout]"]
    lines.append(f"data: {{path: ~/{takes.name}}}")
    for train, status in (('["01", "03"]', 0), ("[01, 03]", 2)):
        Path("my configs/experiment/lab.yaml").write_text(
            "\n".join([*lines, f"protocol: {{train: {train}}}"])
        )
        assert spdtorch("evaluate", "--config-dir", "my configs", "experiment=lab", *QUICK).status == status


def test_no_run_overwrites_another(spdtorch, takes, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "now")
    assert len({spdtorch("evaluate", takes, *QUICK).folder for _ in range(2)}) == 2
    for seed in (1, 2):
        assert spdtorch("evaluate", takes, *QUICK, f"seed={seed}", "hydra.run.dir=run").status == 0
    seeds = [
        json.loads(Path(f"{f}/results.json").read_text())["config"]["seed"] for f in ("run/earlier", "run")
    ]
    assert seeds == [1, 2]


@pytest.mark.parametrize("case", ["missing", "empty", "one subject"])
def test_unusable_data_gets_one_line_and_leaves_no_folder(spdtorch, takes, tmp_path, workplace, case):
    folder = tmp_path / case
    if case == "empty":
        folder.mkdir()
    if case == "one subject":
        shutil.copytree(takes, folder)
        lines = (folder / "labels.csv").read_text().splitlines()
        (folder / "labels.csv").write_text("\n".join([lines[0], *(s for s in lines if s.startswith("01"))]))
        for path in folder.glob("0[234]*"):
            path.unlink()
    outcome = spdtorch("evaluate", folder)
    assert outcome.status == 1 and outcome.err.count("\n") == 1
    assert {"missing": "missing", "empty": "no recordings", "one subject": "two subjects"}[
        case
    ] in outcome.err
    assert not any(workplace.iterdir())


def test_daoudi_side_by_side_on_descriptors_computed_once_for_each_chart(spdtorch, takes, monkeypatch):
    described, describe = [], Descriptor.describe
    monkeypatch.setattr(
        Descriptor, "describe", lambda *a: described.append(len(a[1].lengths)) or describe(*a)
    )
    common = ("evaluate", takes, "experiment=daoudi2017", "report=false", "runtime.cache=null")
    table = spdtorch(*common)
    assert sum(described) == 2 * 20
    assert all(
        title in table.out for title in ("Prototypes, LERM", "neighbour, LERM", "neighbour, Frobenius")
    )
    alone = spdtorch(*common, "model=knn", "model.metric=euclid").results
    assert table.results["methods"]["frobenius-loso"]["accuracy"] == alone["accuracy"]
    assert table.results["model"]["name"] == "prototype" and alone["descriptor"]["axes"] == "pca"
    assert spdtorch("compare", table.folder).out.count("methods/") == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_kapur_table_2(spdtorch, takes):
    pairs = "data.rename=[03:01,04:02]"  # so that a subject shows each label twice
    folds = ("protocols.kfold.folds=2", "protocols.within.folds=2")
    outcome = spdtorch("evaluate", takes, "experiment=kapur2005", "report=false", pairs, *folds)
    assert len(outcome.results["methods"]) == 15 and outcome.results["protocol"]["name"] == "loso"
    assert "Only Leave One Out keeps" in outcome.out


def test_fit_and_predict(spdtorch, takes):
    fit = ("fit", takes, "model=knn", "out=model.npz")
    assert spdtorch(*fit).status == 0
    saved = Path("model.npz").read_bytes()
    assert "overwrite=true" in spdtorch(*fit, "data.labels=[1,2]").err
    assert Path("model.npz").read_bytes() == saved
    shutil.copytree(takes, "new", ignore=shutil.ignore_patterns("*.csv"))
    rows = rows_of(spdtorch("predict", "model.npz", "new").folder)
    assert [row["predicted"] for row in rows] == [row["clip"].split("_")[1] for row in rows] and len(
        rows
    ) == 20
    one = next(takes.glob("*.c3d"))
    timeline = rows_of(spdtorch("predict", "model=model.npz", one, "window=2", "hop=1", "out=w.csv").folder)
    assert [float(row["start"]) for row in timeline][:2] == [0, 1]
    shutil.copy(one, AWKWARD + ".c3d")
    several = rows_of(spdtorch("predict", "model.npz", one, AWKWARD + ".c3d").folder)
    assert [row["clip"] for row in several] == [str(one), AWKWARD + ".c3d"]
    swapped = spdtorch("predict", one, "model.npz")
    assert swapped.status == 1 and one.name in swapped.err


def test_inspect_fails_on_a_bad_file_and_writes_nothing(spdtorch, takes, tmp_path, workplace):
    assert "LASI" in spdtorch("inspect", next(takes.glob("*.c3d"))).out
    shutil.copytree(takes, tmp_path / "copy")
    broken = next((tmp_path / "copy").glob("*.c3d"))
    broken.write_bytes(b"")
    outcome = spdtorch("inspect", tmp_path / "copy")
    assert outcome.status == 1 and broken.name in outcome.out and not any(workplace.iterdir())
    assert list(spdtorch("evaluate", tmp_path / "copy", *QUICK, "data.skip_bad=true").results["skipped"]) == [
        broken.name
    ]


def test_export(spdtorch, takes):
    assert spdtorch("extract", takes, "model=prototype", "export=all.npz", "runtime.cache=null").status == 0
    with np.load("all.npz") as file:
        assert file["descriptors"].shape == (20, 54, 54) and file["distances"].shape == (20, 20)


def test_view(spdtorch, takes):
    name = next(takes.glob("*.c3d")).name
    assert name in spdtorch("view", takes, f"clip={name}").folder.read_text(encoding="utf-8")
    assert spdtorch("view", takes / name, "strip=3").folder.read_bytes().startswith(b"\x89PNG")
    assert spdtorch("view", takes / name, "out=a.txt").status == 2


def test_study(spdtorch, takes):
    assert spdtorch("study", takes, "out=study", "deadline=5").status == 0
    assert Path("study/index.html").exists() and Path("study.key.json").exists()
    Path("responses").mkdir()
    outcome = spdtorch("study", "score", "study.key.json", "responses")
    assert outcome.status == 1 and "responses" in outcome.err


def test_the_real_recordings_need_no_option(spdtorch, real_data):
    results = spdtorch("evaluate", f"data.path={real_data / 'ebmdb4'}", *QUICK).results
    assert np.sum(results["confusion"]) == 111 and results["balanced_accuracy"] >= 0.45


def test_a_report_holds_its_figures_and_only_the_options_that_applied(spdtorch, takes):
    folder = spdtorch("evaluate", takes, "model=prototype").folder
    assert len(list(folder.glob("figures/*"))) == 16
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg+xml") == 5
    assert "data.max_gap" in page and "data.synthetic" not in page and '"packed"' in page


def test_a_report_without_motion_gives_the_command_that_plays_a_clip(spdtorch, takes):
    options = "data.exclude=[R*E]", "data.labels=[1,3]", "data.repair=false"
    folder = spdtorch("evaluate", takes, "model=prototype", "report_motion=false", *options).folder
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert '"packed"' not in page
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    index, case = data["cases"].popitem()
    viewer = spdtorch(*shlex.split(case["command"])[1:]).folder
    shown = viewer.read_text(encoding="utf-8")
    assert f"<h1>{data['clips'][index]['name']}<" in shown and "LELB" in shown and "RKNE" not in shown


def test_a_packed_set_with_lookalikes_and_a_copy_is_usable_as_it_is(spdtorch, takes):
    whole = open_dataset(takes)
    write_packed("set.npz", whole.subset([*range(20), 0]).rename_subjects({"02": "1"}))
    quick = ("model=prototype", "data.skip_bad=true")
    refused = spdtorch("fit", "set.npz", *quick)
    assert refused.status == 1 and '"data.rename=[01:1]" if they are one' in refused.err

    merged = spdtorch("evaluate", "set.npz", *quick, "report=false", "data.rename=[01:1]").results
    assert len(merged["subjects"]) == 3 and len(merged["skipped"]) == 1
    apart = spdtorch("evaluate", "set.npz", *quick, "report=false", "data.rename=[1:02]").results
    assert apart["confusion"] == spdtorch("evaluate", takes, *quick, "report=false").results["confusion"]

    assert spdtorch("fit", takes, *quick, "out=model.npz").status == 0
    assert len(rows_of(spdtorch("predict", "model.npz", "set.npz").folder)) == 21
    assert "it is a folder, not a model" in spdtorch("predict", takes, "model.npz").err
    for wrong in ("01", "01:", "[01:a,01:b]", "05:1"):
        assert spdtorch("fit", "set.npz", f"data.rename={wrong}").status == 2
