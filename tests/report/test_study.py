import base64
import csv
import json
import random
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spdtorch.io import Clip, Dataset
from spdtorch.io.tables import write_table
from spdtorch.motion import prepare
from spdtorch.report import build_study, score_study
from spdtorch.report.study.design import _design
from spdtorch.runtime.errors import DataError, OptionError, ResourceError
from spdtorch.synthetic import Walkers


@pytest.fixture(scope="module")
def walkers():
    return prepare(Walkers(20, subjects=2))


@pytest.fixture
def study(walkers, tmp_path):
    return build_study(walkers, tmp_path / "study", seconds=0.5, seed=0)


def embedded(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


def respond(study, /, name="a.json", participant="p1", choose=lambda truth: truth, **changes):
    key = json.loads(study.key.read_text())
    answers = [
        {"trial": i, "choice": choose(key["labels"].index(trial["label"])), "milliseconds": 9, "views": 1}
        for i, trial in enumerate(key["trials"])
    ]
    record = {"format": 1, "study": key["study"], "participant": participant, "answers": answers} | changes
    path = study.key.parent / "responses" / name
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(json.dumps(record))
    return path


@given(st.integers(1, 12), st.integers(2, 7), st.integers(1, 3), st.randoms(use_true_random=False))
def test_every_design_is_balanced(subjects, kinds, per_cell, rng):
    labels = [f"l{i}" for i in range(kinds)]
    clips = [Clip("", f"s{s}", label) for s in range(subjects) for label in labels * (per_cell + s % 2)]
    clips += [Clip("", "partial", label) for label in labels[1:] * per_cell]
    blocks, left_out = _design(clips, labels, per_cell, rng)
    chosen = [index for block in blocks for index in block]
    assert left_out == ["partial"]
    assert len(set(chosen)) == subjects * kinds * per_cell
    assert set(Counter((clips[i].subject, clips[i].label) for i in chosen).values()) == {per_cell}
    for block in blocks:
        assert len(set(Counter(clips[i].subject for i in block).values())) == 1
        spread = [sum(clips[i].label == label for i in block) for label in labels]
        assert np.ptp(spread) <= len(block) // subjects


def test_the_handed_out_folder_reveals_nothing(walkers, study, tmp_path):
    assert [path.name for path in study.page.parent.iterdir()] == ["index.html"]
    data = embedded(study.page)
    assert set(data) == {"format", "study", "labels", "deadline", "blocks", "clips"}
    assert {tuple(clip) for clip in data["clips"]} == {("body", "count", "low", "packed", "rate", "step")}
    text = re.sub(r'"packed": "[^"]*"', "", study.page.read_text(encoding="utf-8"))
    assert not re.search(r"walk0|s0[12]|LASI", text)
    assert len({text.count(label) for label in data["labels"]}) == 1
    # Each place in the page holds each label about as often as any other.
    rng = random.Random(0)
    orders = [_design(walkers.clips, data["labels"], 1, rng)[0][0] for _ in range(500)]
    counts = Counter((place, walkers.clips[i].label) for order in orders for place, i in enumerate(order))
    assert len(counts) == 50 and min(counts.values()) > 60 and max(counts.values()) < 140


def test_the_lab_and_capture_rate_of_a_clip_do_not_show(tmp_path):
    walk = Walkers(1).load(0)
    positions = np.nan_to_num(walk.positions[:121], nan=1)
    elsewhere = replace(walk, positions=positions[::2] @ [[0, 0, -1], [-1, 0, 0], [0, 1, 0]] + 900, rate=60)
    dataset = Dataset.from_recordings([replace(walk, positions=positions), elsewhere], "ss", "ab")
    first, second = embedded(build_study(prepare(dataset), tmp_path / "study").page)["clips"]
    steps = [np.frombuffer(base64.b64decode(clip["packed"]), "<u2").astype(int) for clip in (first, second)]
    assert first["rate"] == second["rate"] and np.abs(steps[0] - steps[1]).max() <= 1
    np.testing.assert_allclose(first["low"], second["low"], atol=1e-5)


def test_a_seed_repeats_the_draw_but_not_the_study(walkers, study, tmp_path):
    again = build_study(walkers, tmp_path / "again", seconds=0.5, seed=0)
    first, second = (json.loads(one.key.read_text()) for one in (study, again))
    assert first["trials"] == second["trials"] and first["study"] != second["study"]


def test_a_key_is_never_replaced_or_handed_out(walkers, study, tmp_path):
    key = study.key.read_bytes()
    with pytest.raises(OptionError, match="already in use"):
        build_study(walkers, study.page.parent, key=tmp_path / "other.json")
    shutil.rmtree(study.page.parent)
    with pytest.raises(OptionError, match="cannot be scored without it"):
        build_study(walkers, study.page.parent)
    with pytest.raises(OptionError, match="handed out"):
        build_study(walkers, tmp_path / "new", key=tmp_path / "x" / ".." / "new" / "key.json")
    assert study.key.read_bytes() == key and list(tmp_path.iterdir()) == [study.key]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_cell": 0}, "per_cell"),
        ({"per_cell": 3}, "no subject has 3"),
        ({"seconds": float("nan")}, "seconds"),
        ({"deadline": 0}, "deadline"),
        ({"up": "north"}, "up must be"),
    ],
)
def test_a_bad_option_writes_nothing(walkers, tmp_path, options, message):
    with pytest.raises((OptionError, DataError), match=message):
        build_study(walkers, tmp_path / "study", **options)
    assert not list(tmp_path.iterdir())


def test_a_study_too_large_for_a_page_is_refused(tmp_path):
    with pytest.raises(ResourceError, match="lower per_cell"):
        build_study(prepare(Walkers(2400)), tmp_path / "study", per_cell=60)


def test_unusable_responses_are_left_out_with_their_reasons(study):
    good = respond(study)
    one = {"trial": 0, "choice": 0, "milliseconds": 1, "views": 1}
    respond(study, "nested/late.JSON", "p2", choose=lambda truth: None if truth == 0 else 1)
    respond(study, "a (1).json").write_text(good.read_text(), encoding="utf-8-sig")
    respond(study, "foreign.json", "p3", study="0")
    respond(study, "partial.json", "p4", answers=[one])
    respond(study, "repeats.json", "p5", answers=[one] * 10)
    respond(study, "range.json", "p6", choose=lambda truth: -1)
    respond(study, "newer.json", "p7", format=2)
    respond(study, "cut.json").write_text(good.read_text()[:50])
    shutil.copy(study.key, good.parent / "key.json")
    score = score_study(study.key, good.parent)
    assert score.human[:, [0, 1, 2, 5]].tolist() == [
        [2, 0, 0, 2],
        [0, 4, 0, 0],
        [0, 2, 2, 0],
        *[[0, 2, 0, 0]] * 2,
    ]
    reasons = {
        "a (1).json": "copy of a.json",
        "foreign.json": "another study",
        "partial.json": "1 of 10",
        "repeats.json": "damaged",
        "range.json": "damaged",
        "newer.json": "upgrade",
        "cut.json": "damaged",
        "key.json": "a key",
    }
    assert set(score.left_out) == set(reasons)
    assert all(reason in score.left_out[name] and name in str(score) for name, reason in reasons.items())
    assert "accuracy 60.0%" in str(score) and "synthetic" in str(score)


def test_conflicting_or_absent_responses_stop_the_scoring(study):
    folder = respond(study, study="0").parent
    with pytest.raises(DataError, match=r"(?s)no finished response.*another study"):
        score_study(study.key, folder)
    with pytest.raises(DataError, match="not a study's key"):
        score_study(respond(study), folder)
    respond(study, "b.json", choose=lambda truth: 0)
    with pytest.raises(DataError, match="different answers from the same participant"):
        score_study(study.key, folder)


def test_the_model_is_scored_on_the_shown_clips_only(walkers, study, tmp_path):
    shown = {trial["clip"] for trial in json.loads(study.key.read_text())["trials"]}
    rows = [(c.name, c.label, "joy" if c.name in shown else "fear") for c in walkers.clips]
    folder, header = respond(study, participant="=1+1").parent, ("clip", "label", "predicted")
    write_table(tmp_path / "predictions.csv", header, rows)
    (tmp_path / "results.json").write_text('{"caveats": ["The test subjects were also trained on."]}')
    score = score_study(study.key, folder, tmp_path, tmp_path / "scores")
    assert "also trained on" in str(score) and "only part of 10" in str(score)
    assert score.model.tolist() == [[0, 0, 2, 0, 0]] * 5
    record = json.loads((tmp_path / "scores" / "study.json").read_text())
    assert (record["people"]["accuracy"], record["model"]["accuracy"]) == (1, 0.2)
    answers = list(csv.DictReader((tmp_path / "scores" / "answers.csv").read_text().splitlines()))
    assert {row["participant"] for row in answers} == {"'=1+1"} and {row["clip"] for row in answers} == shown
    for others, message in (
        ([row for row in rows if row[0] != min(shown)], f"no prediction for {min(shown)}"),
        ([(name, "joy", "joy") for name, _, _ in rows], "in the study it is"),
        ([(name, label, "pride") for name, label, _ in rows], "pride"),
        ([*rows, ("other", "shame", "joy")], "could also choose shame"),
    ):
        write_table(tmp_path / "predictions.csv", header, others)
        with pytest.raises(DataError, match=message):
            score_study(study.key, folder, tmp_path / "predictions.csv")


def test_a_run_that_had_more_labels_is_not_compared(walkers, study, tmp_path):
    rows = [(clip.name, clip.label, clip.label) for clip in walkers.clips]
    write_table(tmp_path / "predictions.csv", ("clip", "label", "predicted"), rows)
    (tmp_path / "results.json").write_text('{"caveats": [], "labels": ["joy", "pride"]}')
    with pytest.raises(DataError, match=r"could also choose pride.*data.labels=\[anger,fear,"):
        score_study(study.key, respond(study), tmp_path)


@pytest.mark.parametrize(
    ("results", "keep", "prefix", "message"),
    [
        ({"baseline": "neutral"}, lambda clip: clip.label != "neutral", "", "neutral clips as its baseline"),
        ({}, lambda clip: clip.label != "fear", "", r"without the study's labels fear: .*data.labels=\["),
        ({}, lambda clip: True, "other/", "of other data"),
        ({}, lambda clip: clip.subject == "s01", "", "evaluate the data set that the study was built from$"),
        (
            {"protocol": {"name": "holdout"}},
            lambda clip: clip.subject == "s01",
            "",
            ": use a protocol that tests",
        ),
    ],
)
def test_a_run_that_lacks_clips_is_told_the_real_cause(
    walkers, study, tmp_path, results, keep, prefix, message
):
    rows = [(prefix + clip.name, clip.label, clip.label) for clip in walkers.clips if keep(clip)]
    write_table(tmp_path / "predictions.csv", ("clip", "label", "predicted"), rows)
    (tmp_path / "results.json").write_text(
        json.dumps({"caveats": [], "protocol": {"name": "loso"}} | results)
    )
    with pytest.raises(DataError, match=message):
        score_study(study.key, respond(study), tmp_path)


def test_one_response_file_is_scored_alone(study, tmp_path):
    respond(study, "b.json", "p2")
    score = score_study(study.key, respond(study), out=tmp_path / "scores")
    assert str(score).startswith("1 participant, 10 clips") and not score.left_out
    assert "participants" not in (tmp_path / "scores" / "study.html").read_text(encoding="utf-8")
    with pytest.raises(DataError, match="does not exist"):
        score_study(study.key, tmp_path / "absent")


def test_a_study_in_format_1_still_scores():
    frozen = Path(__file__).parent / "frozen"
    score = score_study(frozen / "study.key.json", frozen / "responses")
    assert score.human.tolist() == [[1, 1, 0], [0, 1, 1]]
