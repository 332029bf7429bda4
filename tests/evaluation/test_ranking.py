import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from spdtorch.evaluation.compare import compare

FROZEN = Path(__file__).parent / "frozen"


def write_run(folder, correct, clips=10, **changes):
    """Write the results of a run in which each subject (row) got this many of each label right."""
    correct, clips = np.broadcast_arrays(correct, clips)
    subjects = [
        {"name": f"s{i}", "correct_by_label": right.tolist(), "clips_by_label": total.tolist()}
        for i, (right, total) in enumerate(zip(correct, clips, strict=True))
    ]
    score = np.mean(correct.sum(0) / clips.sum(0))
    results = json.loads((FROZEN / "0/results.json").read_text())
    folder.mkdir()
    own = {"subjects": subjects, "balanced_accuracy": score, "overrides": []}
    (folder / "results.json").write_text(json.dumps(results | own | changes))


def test_differences_are_paired_t_tests_corrected_for_their_number(tmp_path):
    random = np.random.default_rng(0)
    best = random.integers(4, 10, (12, 3))
    runs = {
        "best": best,
        "near": best - random.integers(-1, 2, best.shape),
        "far": best - random.integers(0, 4, best.shape),
    }
    runs["near"][0, 0] -= runs["near"].sum() - best.sum() + 1
    for name, correct in runs.items():
        write_run(tmp_path / name, correct)
    write_run(tmp_path / "other", best // 2, fingerprint="other clips")
    comparison = compare(tmp_path)
    found = {run.name: run for run in comparison.runs}
    for name, factor in (("near", 1), ("far", 2)):
        test = stats.ttest_rel(runs[name].mean(1) / 10, best.mean(1) / 10)
        expected = ((runs[name] - best).mean() / 10, *test.confidence_interval(), factor * test.pvalue)
        assert found[name].difference == pytest.approx(expected)
    comparison.write_csv(tmp_path / "ranking.csv")
    rows = csv.DictReader((tmp_path / "ranking.csv").read_text().splitlines())
    assert {row["run"]: row["tied_with_best"] for row in rows} == {
        "best": "",
        "near": "True",
        "far": "False",
        "other": "",
    }
    assert [line.split()[0] for line in str(comparison).splitlines()[1:5] if "*" in line] == ["near"]
    assert "tune." in str(comparison)


def test_with_unequal_subjects_the_difference_is_that_of_the_ranked_scores(tmp_path):
    clips = np.array([[20, 20], [1, 0], [0, 2]])
    write_run(tmp_path / "a", [[18, 18], [0, 0], [0, 0]], clips)
    write_run(tmp_path / "b", [[10, 10], [1, 0], [0, 2]], clips)
    write_run(tmp_path / "same", [[18, 18], [0, 0], [0, 0]], clips)
    best, same, worse = compare(tmp_path).runs
    assert worse.difference.value == pytest.approx(worse.score - best.score)
    assert worse.tied and same.difference == (0, 0, 0, 1)


def test_results_without_counts_are_paired_by_their_subjects_scores():
    best, other = compare(FROZEN).runs
    test = stats.ttest_rel(*([one["balanced_accuracy"] for one in run.subjects] for run in (other, best)))
    assert other.difference.value == pytest.approx(-0.15)
    assert other.difference.p_value == pytest.approx(test.pvalue)


def test_runs_that_find_events_are_ranked_by_f1_and_paired(tmp_path):
    for name, hits in (("weak", [5, 6, 4]), ("sound", [9, 9, 9])):
        subjects = [{"name": i, "true": 10, "found": 10, "hits": own} for i, own in enumerate(hits)]
        results = {
            "format": 1,
            "events": True,
            "f1": sum(hits) / 30,
            "f1_interval": None,
            "subjects": subjects,
        }
        results |= {"false_alarms_per_minute": 0.5, "labels": ["kick"], "synthetic": False, "caveats": []}
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(
            json.dumps(results | {"protocol": {}, "fingerprint": ""})
        )
    comparison = compare(tmp_path)
    expected = stats.ttest_rel([5, 6, 4], [9, 9, 9]).pvalue
    assert [run.name for run in comparison.runs] == ["sound", "weak"] and "-0.400" in str(comparison)
    assert comparison.runs[1].difference.p_value == pytest.approx(expected)
