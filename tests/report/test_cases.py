"""What the report says of a single clip, on data whose answers are known."""

import base64
import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from spdtorch import report
from spdtorch.estimators.base import Work
from spdtorch.estimators.rows import Rows
from spdtorch.evaluation import Holdout, evaluate
from spdtorch.io import Dataset
from spdtorch.models import Model, Multiview, NearestNeighbours, Prototype, Tangent
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor, Moments
from spdtorch.report import write_report
from spdtorch.report.run import cases, neighbours, occlusion
from spdtorch.report.run.body_parts import body_parts
from spdtorch.report.run.verdicts import verdicts
from spdtorch.report.viewer.scene import stage
from spdtorch.synthetic import Walkers

MARKERS = ["*SI", "*SHO", "*WRA", "*ANK"]


class Counting(Model):
    """A user's model: the nearest mean, which counts its fits."""

    name = "counting"
    fits = 0

    def learn(self, rows, classes, subjects):
        Counting.fits += 1
        return {"means": rows.means(classes)}

    def score_rows(self, state, rows):
        return -torch.cdist(rows.tensor(), state["means"]).square()


@pytest.fixture(scope="module")
def shakers():
    """People who stand, and shake the left wrist or the right ankle or neither. Clip 0 has the wrong label."""
    walk, rng = Walkers(1).load(0), np.random.default_rng(0)
    moving = {"wave": ["LWRA"], "kick": ["RANK"], "rest": []}
    cells = [(f"s{subject}", label) for subject in range(4) for label in moving for _ in range(2)]
    recordings = []
    for _, label in cells:
        positions = walk.positions[0] + rng.normal(0, 1, (60, 43, 3))
        shake = 120 * np.sin(np.arange(60)[:, None] / [3, 4, 5] + rng.uniform(0, 0.5, 3))
        positions[:, [walk.markers.index(name) for name in moving[label]]] += shake[:, None]
        recordings.append(replace(walk, positions=positions, rate=30))
    cells[0] = ("s0", "rest")
    dataset = Dataset.from_recordings(recordings, *zip(*cells, strict=True))
    return prepare(dataset, Cleaning(include=MARKERS))


@pytest.fixture(scope="module")
def run(shakers):
    return evaluate(shakers, Descriptor(), Counting(), calibrate=True)


def embedded(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


def cases_of(run, motion=False, effort=np.inf):
    shown = verdicts(run), cases.Excerpts(run.prepared), np.arange(len(run.clips))
    return cases.cases(run, *shown, np.ones(run.rows.width), motion, effort)


@pytest.mark.parametrize(
    ("descriptor", "model"),
    [
        (Descriptor(), Multiview()),
        (Descriptor(), Tangent()),
        (Descriptor(), Prototype(metric="riemann")),
        (Descriptor(), NearestNeighbours(k=3)),
        (Descriptor(), Counting()),
        (Moments(), Prototype()),
    ],
)
def test_a_mistake_is_traced_to_the_limb_that_caused_it(shakers, descriptor, model):
    run = evaluate(shakers, descriptor, model, Holdout(["s1", "s2", "s3"]))
    assert (run.truth[0], run.predicted[0]) == ("rest", "wave")
    data = cases_of(run)
    pushes = data["cases"][0]["pushes"]
    assert data["parts"][np.argmax(pushes["by_part"])][0] == "left arm"
    assert pushes["lead"] == pytest.approx(run.scores[0, 2] - run.scores[0, 1], rel=1e-4)


def test_the_pushes_of_a_linear_model_are_its_weights_times_the_features(shakers, run):
    data, rows, train = cases_of(run), run.features(np.arange(24)), np.arange(6, 24)
    wave, rest = (rows[train][run.truth[train] == label].mean(0) for label in ("wave", "rest"))
    terms = 2 * (wave - rest) * (rows[0] - rows[train].mean(0))
    owners = run.descriptor.feature_markers(shakers.layout)
    expected = [terms[np.isin(owners, markers).any(0)].sum() for _, markers in data["parts"]]
    np.testing.assert_allclose(data["cases"][0]["pushes"]["by_part"], expected, atol=1e-6 * max(expected))


def test_neighbours_are_the_nearest_that_the_fold_trained_on(run):
    rows, subjects = run.features(np.arange(24)), np.array([clip.subject for clip in run.clips])
    for clip, case in cases_of(run)["cases"].items():
        other = case["rival"] if run.truth[clip] == run.predicted[clip] else case["predicted"]
        distances = np.where(subjects == subjects[clip], np.inf, np.linalg.norm(rows - rows[clip], axis=1))
        labels = run.truth[clip], run.labels[other]
        assert labels[0] != labels[1]
        assert case["near"] == [np.where(run.truth == label, distances, np.inf).argmin() for label in labels]


def test_a_tuned_fold_is_explained_with_its_own_settings(shakers):
    run = evaluate(shakers, Descriptor(), Prototype(), tune={"descriptor.floor": [0.01, 0.3]})
    for clip, case in cases_of(run)["cases"].items():
        lead = run.scores[clip, case["predicted"]] - run.scores[clip, case["rival"]]
        assert case["pushes"]["lead"] == pytest.approx(lead, rel=1e-4)


def test_neighbours_are_sought_in_the_maps_rows_when_folds_choose_other_descriptors(shakers):
    run = evaluate(shakers, Descriptor(), Prototype())
    expected, (usual, *others) = cases_of(run, effort=0)["cases"], run.chosen
    run.chosen = [replace(usual, rows=Rows.of(usual.rows.tensor().flip(0))), *others]
    found = cases_of(run, effort=0)["cases"]
    assert [case["near"] for case in found.values()] == [case["near"] for case in expected.values()]


def test_the_python_command_plays_the_chosen_clip_when_the_baseline_is_left_out(
    shakers, tmp_path, monkeypatch
):
    run = evaluate(shakers, Descriptor(), Prototype(), baseline="rest")
    data = embedded(write_report(run, tmp_path, motion=False, effort=0))
    monkeypatch.chdir(tmp_path)
    page = eval(data["cases"]["0"]["command"], {"report": report, "prepared": shakers, "evaluation": run})
    assert f"<h1>{data['clips']['0']['name']}</h1>" in page.read_text(encoding="utf-8")


def test_without_effort_one_fold_is_fitted_once_and_the_rest_keep_their_neighbours(run):
    before = Counting.fits
    found = cases_of(run, effort=0)["cases"]
    assert Counting.fits == before + 1
    assert [clip for clip, case in found.items() if case["pushes"]] == [0]
    assert all(len(case["near"]) == 2 for case in found.values())


def test_the_models_work_decides_what_is_explained(run, monkeypatch):
    monkeypatch.setattr(Counting, "work", lambda *_: Work(fit=occlusion._WORK, score=occlusion._WORK / 16))
    clips = np.arange(24).reshape(4, 6).T.ravel()  # a clip of each fold in turn
    found = occlusion.pushes(run, clips, verdicts(run).leads, [[0]], 1)
    assert set(clips[:5]) < set(found) < set(clips)
    assert len(occlusion.pushes(run, clips, verdicts(run).leads, [[0]], 3)) == 24


def test_a_refit_that_decides_otherwise_explains_nothing(run, monkeypatch):
    monkeypatch.setattr(
        Counting, "learn", lambda _, rows, classes, subjects: {"means": rows.means((classes + 1) % 3)}
    )
    assert occlusion.pushes(run, np.arange(24), verdicts(run).leads, [[0]], np.inf) == {}


def test_a_label_that_the_fold_never_saw_has_no_neighbour(shakers):
    clips = [(clip.subject, clip.label if i else "rare") for i, clip in enumerate(shakers.clips)]
    recordings = [
        replace(Walkers(1).load(0), positions=shakers.frames(i), markers=shakers.layout.markers)
        for i in range(24)
    ]
    run = evaluate(
        prepare(Dataset.from_recordings(recordings, *zip(*clips, strict=True))), Descriptor(), Prototype()
    )
    case = cases_of(run, motion=True)["cases"][0]
    assert [run.truth[i] for i in case["near"]] == ["wave"] and case["pushes"]["lead"] > 0


def test_movement_and_the_search_are_bounded_and_the_first_clips_come_first(run, monkeypatch):
    monkeypatch.setattr(cases, "_MOTION_BYTES", 20_000)
    monkeypatch.setattr(neighbours, "_MOST_SEARCHED", 12 * run.rows.width)
    data = cases_of(run, motion=True)
    assert len(json.dumps(data["movement"])) < 21_000 and data["searched"] == 12
    assert {0, *data["cases"][0]["near"]} <= set(data["movement"])


def test_a_report_says_that_it_holds_movement_or_holds_none(run, tmp_path):
    page = write_report(run, tmp_path)
    data = embedded(page)
    assert "recorded movement of 24 clips" in page.read_text(encoding="utf-8")
    assert len(base64.b64decode(data["movement"]["0"]["packed"])) == 40 * 10 * 3 * 2
    assert dict(data["cases"]["0"]["probabilities"]) == pytest.approx(
        dict(enumerate(run.probabilities[0])), abs=1e-4
    )
    text = write_report(run, tmp_path, motion=False).read_text(encoding="utf-8")
    assert '"packed"' not in text and "movement of" not in text and embedded(page)["cases"]["0"]["pushes"]


def test_each_figures_numbers_are_in_its_csv(run, tmp_path):
    write_report(run, tmp_path, motion=False)
    tables = {
        path.stem: list(csv.reader(path.read_text().splitlines())) for path in tmp_path.glob("figures/*.csv")
    }
    assert set(tables) == {"effects", *(path.stem for path in tmp_path.glob("figures/*.pdf"))}
    assert tables["confusion"][2] == ["rest", "0", "8", "1", str(8 / 9)]
    assert tables["subjects"][1] == ["s0", "6", str(5 / 6)]
    clips, probability, accuracy = np.array(tables["calibration"][1:], float).T
    assert clips @ np.abs(probability - accuracy) / 24 == pytest.approx(run.calibration_error)
    assert len(tables["map"]) == 25 and tables["map"][1][2:4] == ["rest", "wave"]
    assert {row[0] for row in tables["markers"][1:3]} == {"LWRA", "RANK"}


def test_markers_are_placed_by_name_or_by_what_they_move_with():
    prepared = prepare(Walkers(1))
    layout, staged = prepared.layout, stage(prepared.frames(0), prepared.layout)
    parts = {part: {layout.markers[i] for i in own} for part, own in body_parts(layout, staged).items()}
    assert set(parts) == {"head", "trunk", "left arm", "right arm", "left leg", "right leg"}
    assert parts["left arm"] == {"LSHO", "LUPA", "LELB", "LFRM", "LWRA", "LWRB", "LFIN"}
    nameless = body_parts(replace(layout, markers=[f"M{i}" for i in range(43)]), staged)
    assert len(nameless) == 6 and sorted(np.concatenate(list(nameless.values()))) == list(range(43))
    assert all(name.startswith(f"M{own[0]}") for name, own in nameless.items())
