import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from spdtorch.evaluation import Holdout, KFold, LeaveOneSubjectOut, WithinSubject, evaluate, format_comparison
from spdtorch.evaluation.compare import compare
from spdtorch.io import Dataset, open_dataset
from spdtorch.models import Multiview, Prototype
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.reference import pipeline as reference
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers

FEW = Cleaning(include=["?ASI", "?SHO", "LWRA", "RANK"])


def reference_predictions(prepared):
    layout = prepared.layout
    torso = reference.Torso(layout.torso, layout.pelvis, layout.shoulders, layout.left, layout.right)
    labels, subjects = np.array([(clip.label, clip.subject) for clip in prepared.clips]).T
    clips = [prepared.frames(i) for i in range(len(labels))]
    return reference.leave_one_subject_out(clips, prepared.rates[0], torso, labels, subjects)


def test_the_files_tell_one_story(prepared, tmp_path):
    result = evaluate(prepared, Descriptor(), Prototype(), Holdout(["s02"]))
    result.write(tmp_path, {"command": "test"})
    saved = json.loads((tmp_path / "results.json").read_text())
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines()))
    truth, predicted = ([row[name] for row in rows] for name in ("label", "predicted"))
    assert [row["clip"] for row in rows] == [clip.name for clip in prepared.clips if clip.subject != "s02"]
    assert saved["confusion"] == metrics.confusion_matrix(truth, predicted, labels=saved["labels"]).tolist()
    assert saved["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert saved["folds"][0]["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    for name, values in zip(
        ("precision", "recall", "f1", "clips"),
        metrics.precision_recall_fscore_support(truth, predicted),
        strict=True,
    ):
        assert [one[name] or 0 for one in saved["per_class"].values()] == pytest.approx(values)
    assert {row["fold"] for row in rows} == {"holdout"}
    probabilities = np.array(
        [[float(row[f"probability_{label}"]) for label in saved["labels"]] for row in rows]
    )
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-5)
    assert [saved["labels"][best] for best in probabilities.argmax(1)] == predicted
    low, high = saved["balanced_accuracy_interval"]
    assert low <= saved["balanced_accuracy"] <= high
    assert (saved["synthetic"], saved["command"], saved["protocol"]["train"]) == (True, "test", ["s02"])
    assert "synthetic" in str(result)


@pytest.mark.parametrize("tune", [None, {"descriptor.floor": [0.01, 0.3]}])
def test_probabilities_are_those_of_each_folds_own_model(prepared, tune):
    later, at_once = (
        evaluate(prepared, Descriptor(), Multiview(), tune=tune, calibrate=c) for c in (False, True)
    )
    np.testing.assert_allclose(later.probabilities, at_once.probabilities, atol=1e-9)
    fold, model, _, rows = later.fit_fold(1)
    expected = model.predict_proba(rows[fold.test].tensor())
    np.testing.assert_allclose(later.probabilities[fold.test], expected, atol=1e-5)


def test_a_clip_that_would_be_declined_is_counted_and_still_labelled():
    walkers = Walkers(30, subjects=3)
    takes = [walkers.load(i) for i in range(30)]
    takes[4] = replace(takes[4], positions=takes[4].positions[:1].repeat(600, 0))
    subjects, labels = zip(*((clip.subject, clip.label) for clip in walkers.clips), strict=True)
    result = evaluate(
        prepare(Dataset.from_recordings(takes, subjects, labels), FEW), Descriptor(), Prototype()
    )
    assert result.reasons[4] and result.confusion.sum() == 30
    assert 1 / 30 <= result.results()["declined_share"] <= 0.1


def test_continuous_ratings_are_refused():
    walks = list(map(Walkers(30).load, range(30)))
    rated = Dataset.from_recordings(walks, ["a", "b"] * 15, np.linspace(1, 7, 30).round(2))
    with pytest.raises(DataError, match="ratings"):
        evaluate(prepare(rated, FEW), Descriptor(), Prototype())


def test_a_folder_of_c3d_files_gives_the_references_predictions(tmp_path):
    Walkers(15, subjects=3).write(tmp_path)
    prepared = prepare(open_dataset(tmp_path), FEW, workers=1)
    result = evaluate(prepared, Descriptor(), Prototype())
    np.testing.assert_array_equal(result.predicted, reference_predictions(prepared))


def test_recentring_subtracts_each_subjects_mean_and_says_so(prepared):
    store = Store(prepared)
    result = evaluate(prepared, Descriptor(), Prototype(), recentre=True, store=store)
    plain = evaluate(prepared, Descriptor(), Prototype(), store=store)
    logs = plain.features(range(0, 30, 3))
    np.testing.assert_allclose(result.features(range(0, 30, 3)), logs - logs.mean(0), atol=1e-12)
    assert "unlabelled" in str(result)
    assert "unlabelled" not in str(plain)
    with pytest.raises(OptionError, match="logeuclid"):
        evaluate(prepared, Descriptor(), Prototype("riemann"), recentre=True)


def test_kapurs_table_says_which_column_keeps_subjects_apart(prepared):
    protocols = KFold(), WithinSubject(), LeaveOneSubjectOut()
    row = [evaluate(prepared, Descriptor(), Prototype(), protocol) for protocol in protocols]
    text = format_comparison({"Prototype": row})
    each = [fold["accuracy"] for fold in row[2].results()["folds"]]
    assert text.splitlines()[1].endswith(f"{np.mean(each):.1%} +- {np.std(each, ddof=1):.1%}")
    assert "Only Leave One Out keeps" in text
    assert "All, Subject: The test subjects were also trained on." in text.splitlines()
    assert text.count("\nThe data are synthetic") == 1
    assert "also trained on" in str(row[0])


def test_jobs_that_cannot_be_right_are_refused(prepared):
    with pytest.raises(DataError, match="two or more"):
        evaluate(prepare(Walkers(2), FEW), Descriptor(), Prototype())
    with pytest.raises(OptionError, match="store"):
        evaluate(prepared, Descriptor(floor=0.1), Prototype(), store=Store(prepared))


def test_real_bvh_files_give_the_references_predictions(real_data):
    prepared = prepare(open_dataset(real_data / "ebmdb4"))
    result = evaluate(prepared, Descriptor(), Prototype())
    assert len(result.clips) == 111
    assert result.balanced_accuracy >= 0.45
    np.testing.assert_array_equal(result.predicted, reference_predictions(prepared))
    assert evaluate(prepared, Descriptor(), Multiview()).balanced_accuracy >= 0.53


def test_the_default_model_keeps_its_accuracy_on_real_clips(real_data):
    emotions = open_dataset(real_data / "ebmdb.npz", labels=["anger", "fear", "joy", "neutral", "sadness"])
    assert evaluate(prepare(emotions), Descriptor(), Multiview()).balanced_accuracy >= 0.40
    actions, odd = open_dataset(real_data / "msr_action3d.npz"), Holdout(["s01", "s03", "s05", "s07", "s09"])
    assert evaluate(prepare(actions), Descriptor(), Multiview(), odd).accuracy >= 0.89


def test_a_sweep_of_format_1_is_still_ranked():
    comparison = compare(Path(__file__).parent / "frozen")
    assert [run.name for run in comparison.runs] == ["model.k=1", "model.k=3"]
    assert [run.score for run in comparison.runs] == pytest.approx([0.9, 0.75])
    assert [name for name, _ in comparison.failures] == ["job 2 model.k=50"]


def test_an_interval_without_width_has_a_caveat():
    # Both subjects give nearly the same two walks, so each is labelled right.
    walks = [Walkers(2).load(i) for i in (0, 1)]
    walks += [replace(walk, positions=walk.positions[1:]) for walk in walks]
    result = evaluate(prepare(Dataset.from_recordings(walks, "aabb", "xyxy"), FEW), Descriptor(), Prototype())
    assert result.interval == (1, 1) and "The interval has no width" in str(result)
