"""Several raters, a study's own columns, a second data set, and the scores that reviewers ask for."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from spdtorch.evaluation import evaluate, train_and_test
from spdtorch.evaluation.raters import label_agreement, rating_agreement
from spdtorch.models import Recogniser, Tangent
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets_of
from spdtorch.runtime.errors import DataError, OptionError

SUBJECTS, CLASSES = np.arange(36) // 9, np.arange(36) % 3
LABELS = np.array(["calm", "keen", "wild"])[CLASSES]
REACHES = 60 + 20 * CLASSES + np.random.default_rng(0).normal(0, 9, 36)


def test_alpha_is_that_of_krippendorffs_worked_example():
    # "Computing Krippendorff's Alpha-Reliability" (2011): four observers, twelve units, some values missing.
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    assert label_agreement(units, ["1"] * 12)["alpha"] == pytest.approx(0.743, abs=5e-4)
    numbers = [list(map(float, unit)) for unit in units]
    assert rating_agreement(numbers, np.zeros(12))["alpha"] == pytest.approx(0.849, abs=5e-4)


def test_a_rater_and_the_model_are_judged_against_the_same_others():
    # Left out, each "a" meets a tie of a and b, and the "b" meets two of a.
    found = label_agreement([("a", "a", "b"), ("c",)], ["a", "c"])
    assert (found["raters"], found["model"]) == pytest.approx((1 / 3, 2 / 3))
    ratings, predicted = np.random.default_rng(0).normal(size=(2, 9, 2))
    found = rating_agreement(ratings.tolist(), predicted[:, 0])
    others = ratings[:, ::-1].ravel()
    assert found["raters"] == pytest.approx(stats.pearsonr(ratings.ravel(), others).statistic)
    assert found["model_mae"] == pytest.approx(np.abs(predicted[:, 0].repeat(2) - others).mean())


def test_raters_labels_are_soft_targets(wavers):
    data = wavers(REACHES, SUBJECTS, LABELS)
    hard = evaluate(prepare(data), Descriptor(), Tangent(penalty=1))
    data.clips = tuple(replace(clip, votes=(clip.label,) * 3 + ("calm", "odd")) for clip in data.clips)
    assert targets_of(prepare(data)).values[1].tolist() == [0.2, 0.6, 0]
    soft = evaluate(prepare(data), Descriptor(), Tangent(penalty=1))
    np.testing.assert_allclose(soft.scores, 0.6 * hard.scores + [0.2, 0, 0], atol=1e-9)
    assert soft.results()["agreement"]["raters"] == pytest.approx((0.8 + 2 * 0.6) / 3)
    assert "a rater matches the others" in str(soft) and hard.results()["agreement"] is None


def test_scores_by_a_column_and_a_reviewers_scores_follow_from_the_predictions(wavers, tmp_path):
    columns = {"Session": np.arange(36) % 2, "note": ["=1+1"] * 36, "fold": ["x"] * 36}
    clips = prepare(wavers(REACHES, SUBJECTS, LABELS, columns=columns))
    result = evaluate(clips, Descriptor(), Tangent(), by=["session"])
    result.write(tmp_path)
    rows, saved = (
        list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())),
        result.results(),
    )
    assert (rows[0]["note"], rows[0]["fold"], rows[0]["original_fold"]) == ("'=1+1", "0", "x")
    truth, predicted, session = (
        np.array([row[name] for row in rows]) for name in ("label", "predicted", "Session")
    )
    for own in saved["by"]["session"]:
        at = session == own["name"]
        assert own["balanced_accuracy"] == pytest.approx(
            metrics.balanced_accuracy_score(truth[at], predicted[at])
        )
    assert saved["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert saved["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, predicted))
    assert saved["auc"] == pytest.approx(
        metrics.roc_auc_score(truth, result.probabilities, multi_class="ovr")
    )
    recalls = (truth == predicted)[truth == "keen"].reshape(4, 3).mean(1)
    expected = np.clip(stats.ttest_1samp(recalls, 0).confidence_interval(), 0, 1)
    assert saved["per_class"]["keen"]["recall_interval"] == pytest.approx(expected)
    with pytest.raises(OptionError, match="Session"):
        evaluate(clips, Descriptor(), Tangent(), by=["sex"])


def test_a_second_set_is_scored_by_a_model_of_the_first(wavers):
    first = wavers(REACHES, SUBJECTS, LABELS)
    second = wavers(
        REACHES[:18],
        ["01"] * 9 + ["eve"] * 9,
        np.char.upper(LABELS[:18]),
        seed=1,
        columns={"sex": ["f", "m"] * 9},
    )
    both, protocol = train_and_test(first, second)
    result = evaluate(prepare(both), Descriptor(), Tangent(), protocol, by=["sex"])
    assert [own["clips"] for own in result.by["sex"]] == [9, 9]
    expected = Recogniser.fit(prepare(first), Descriptor(), Tangent()).predict(second, force=True)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-6)
    assert result.subjects == ["01 (test)", "eve"] and "subjects named 01" in str(result)
    both, protocol = train_and_test(first, wavers(REACHES, SUBJECTS, np.char.add(LABELS, "ness"), seed=1))
    with pytest.raises(DataError, match="trains on calm, keen, wild and tests calmness"):
        evaluate(prepare(both), Descriptor(), Tangent(), protocol)
    with pytest.raises(DataError, match=r"repeat|same"):
        prepare(train_and_test(first, first.subset([4]))[0])
