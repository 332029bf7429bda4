import csv
import json

import numpy as np
import pytest
import torch
from scipy import stats

from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings
from spdtorch.evaluation import KFold, LeaveOneSubjectOut, WithinSubject, choose, evaluate, format_comparison
from spdtorch.evaluation.compare import compare
from spdtorch.evaluation.ratings import correlation_interval, rating_sums
from spdtorch.io import open_dataset
from spdtorch.models import Multiview, Prototype, Tangent
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError, OptionError

RANDOM, SUBJECTS = np.random.default_rng(0), np.arange(48) // 8
AROUSAL, NOISE = RANDOM.uniform(-2, 2, 48), RANDOM.normal(size=48)


@pytest.fixture(scope="module")
def rated(wavers):
    return lambda **ratings: prepare(wavers(80 * 1.4**AROUSAL, SUBJECTS, ratings=ratings))


@pytest.mark.parametrize("model", [Multiview(), Tangent()], ids=lambda model: model.name)
def test_the_files_tell_one_story(rated, model, tmp_path):
    result = evaluate(rated(arousal=AROUSAL, noise=NOISE), Descriptor(), model, permutations=19)
    result.write(tmp_path)
    saved = json.loads((tmp_path / "results.json").read_text())["ratings"]
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    for name, own in saved.items():
        truth, predicted, low, high = (
            np.array([float(row[kind + name]) for row in rows])
            for kind in ("", "predicted_", "low_", "high_")
        )
        means = [truth[subject != SUBJECTS].mean() for subject in SUBJECTS]
        assert own["r"] == pytest.approx(stats.pearsonr(truth, predicted).statistic, abs=1e-6)
        assert own["mae"] == pytest.approx(np.abs(truth - predicted).mean())
        assert own["mae_of_mean"] == pytest.approx(np.abs(truth - means).mean())
        assert own["coverage"] == np.mean((low <= truth) & (truth <= high))
        errors = np.abs(truth - predicted).reshape(6, 8).mean(1)
        assert own["mae_interval"] == pytest.approx(
            stats.ttest_1samp(errors, 0).confidence_interval(), abs=1e-6
        )
    assert saved["arousal"]["r_interval"][0] > 0.8 and saved["noise"]["r_interval"][0] < 0.1
    assert "that of the mean" in str(result) and len(result.null_scores) == 19


def test_a_ratings_scale_and_the_other_ratings_change_nothing(rated):
    alone = evaluate(rated(a=AROUSAL), Descriptor(), Tangent())
    other = evaluate(rated(noise=1e3 * NOISE, a=1e6 - 1e-2 * AROUSAL), Descriptor(), Tangent())
    np.testing.assert_allclose(100 * (1e6 - other.predicted[:, 1]), alone.predicted[:, 0], atol=1e-4)
    np.testing.assert_allclose(100 * other.margins[:, 1], alone.margins[:, 0], atol=1e-4)
    assert other.ratings["a"]["r"] == pytest.approx(alone.score, abs=1e-5)


@pytest.mark.parametrize("protocol", [LeaveOneSubjectOut(), KFold(3), WithinSubject(4)], ids=lambda p: p.name)
def test_a_fold_predicts_as_a_model_that_never_saw_its_test_clips(rated, protocol):
    result = evaluate(
        rated(a=AROUSAL), Descriptor(), Multiview(), protocol, tune={"model.penalty": [30, 0.1]}
    )
    fold, model, _, rows = result.fit_fold(1)
    np.testing.assert_allclose(
        result.predicted[fold.test], model.predict(rows[fold.test].tensor()), atol=1e-6
    )
    np.testing.assert_allclose(result.margins[fold.test[0]], model.margins_, atol=1e-6)
    assert model.penalty == 0.1


@pytest.mark.parametrize("clips", [15, 300])
def test_prediction_intervals_hold_for_new_people(clips):
    held = []
    for seed in range(20):
        random, subjects = np.random.default_rng(seed), np.arange(clips + 300) // 3
        x = torch.tensor(random.normal(size=(len(subjects), 4)))
        y = x[:, 0].numpy() + random.normal(size=len(subjects))[subjects] + 0.3 * random.normal(size=len(x))
        model = Tangent().fit_targets(Rows.of(x[:clips]), Ratings.named({"y": y[:clips]}, subjects[:clips]))
        held.append(np.abs(model.predict(x[clips:])[:, 0] - y[clips:]) <= model.margins_)
    assert 0.9 < np.mean(held) < 0.98


def test_the_interval_of_r_covers_the_truth_with_few_subjects():
    random, subjects, covered = np.random.default_rng(0), np.arange(40) // 8, []
    for _ in range(500):
        x, noise = random.normal(size=(2, 5, 1))[:, subjects] + random.normal(size=(2, 40, 1))
        low, high = correlation_interval(rating_sums(x, 0.8 * x + 0.6 * noise, subjects))
        covered.append(low <= 0.8 <= high)
    assert 0.93 <= np.mean(covered) <= 0.98


def test_ratings_that_vary_only_between_people_can_beat_chance(wavers):
    subjects = np.arange(36) // 3
    level = np.linspace(-2, 2, 12)[subjects]
    clips = prepare(wavers(80 * 1.4**level, subjects, ratings={"x": level + 0.01 * NOISE[:36]}))
    result = evaluate(clips, Descriptor(), Tangent(), permutations=19, by=["subject"])
    assert result.p_value == 0.05 and result.null_scores.mean() < 0.3
    assert {(own["r"], own["r_interval"]) for own in result.by["subject"]} == {(None, None)}


def test_runs_are_tuned_tested_ranked_and_paired(rated, tmp_path):
    clips, runs = rated(a=AROUSAL), {}
    assert choose(clips, Descriptor(), Tangent(), {"model.penalty": [1e4, 0.1]}).model.penalty == 0.1
    for name, penalty in (("weak", 1e4), ("sound", None)):
        runs[name] = [run := evaluate(clips, Descriptor(), Tangent(penalty), permutations=19)]
        run.write(tmp_path / name)
    comparison = compare(tmp_path)
    best, other = comparison.runs
    assert (best.name, best.score, best.p_value) == ("sound", run.score, 0.05)
    assert other.difference.value == pytest.approx(other.score - best.score) and not other.tied
    assert f"{best.score:.2f}" in str(comparison) and f"{best.score:.2f}" in format_comparison(runs)


def test_what_cannot_be_predicted_is_refused(rated):
    class Own(Tangent):
        def learn(self, rows, classes, subjects):
            return super().learn(rows, classes, subjects)

    for model in (Prototype(), Own()):
        with pytest.raises(OptionError, match="predicts labels, not ratings"):
            evaluate(rated(a=AROUSAL), Descriptor(), model)
    with pytest.raises(DataError, match="the same calm"):
        evaluate(rated(a=AROUSAL, calm=np.ones(48)), Descriptor(), Tangent())


def test_real_extraversion_is_predicted_for_takes_that_are_left_out(real_data):
    data = open_dataset(real_data / "zeggs.npz", columns={"subject": "take"}, target=["extraversion"])
    found = evaluate(prepare(data), Descriptor(), Multiview()).ratings["extraversion"]
    assert found["r"] > 0.8 and found["mae"] < 0.6 * found["mae_of_mean"] and found["coverage"] > 0.88
