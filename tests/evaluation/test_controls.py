"""Nuisances that give the labels away, and the permutation test that holds them fixed."""

import re

import numpy as np
import pytest

from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.evaluation import LeaveOneSubjectOut, WithinSubject, evaluate
from spdtorch.evaluation.controls import control
from spdtorch.evaluation.permutation import Parts, bands, p_value, shuffled
from spdtorch.io import open_dataset
from spdtorch.models import Multiview, Prototype, Tangent
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor

SUBJECTS, LABELS = np.arange(48) // 8, np.arange(48) % 2


def test_labels_that_differ_only_in_length_are_not_certified(wavers):
    frames = np.where(LABELS, 8, 60) + np.arange(48) % 3
    result = evaluate(
        prepare(wavers(80, SUBJECTS, LABELS, frames=frames)), Descriptor(), Tangent(), permutations=19
    )
    assert result.score > 0.9 and result.p_value > 0.5
    assert result.results()["controls"]["length"] == 1 and result.confounds == ["length"]
    assert "length alone       100.0%" in str(result) and "alike in clip length" in str(result)


def test_movement_that_adds_to_length_is_still_certified(wavers):
    frames = np.where((LABELS == 1) ^ (np.arange(48) % 8 < 2), 30, 60)
    clips = prepare(wavers(40 + 80 * LABELS, SUBJECTS, LABELS, frames=frames))
    result = evaluate(clips, Descriptor(), Tangent(), permutations=19)
    assert result.controls["length"] == 0.75 and result.confounds == ["length"]
    assert result.p_value == 0.05 and "p is at most 0.050" in str(result)


def test_patients_who_are_smaller_and_takes_with_gaps_are_noticed(wavers):
    subjects, labels = np.arange(48) // 3, np.arange(48) // 24
    data = wavers(80, subjects, labels, sizes=1 - 0.2 * labels)
    for clip in range(24):
        data.load(clip).positions[10:13, 4] = np.nan
    result = evaluate(prepare(data), Descriptor(), Prototype(), permutations=9)
    assert result.confounds == ["filled", "size"] and result.controls["rate"] == 0.5
    assert result.p_value == 1 and "of whole subjects" in str(result)


def test_ratings_that_follow_length_are_noticed(wavers):
    frames = np.random.default_rng(0).integers(20, 90, 48)
    result = evaluate(
        prepare(wavers(80, SUBJECTS, frames=frames, ratings={"x": frames})), Descriptor(), Tangent()
    )
    assert result.confounds == ["length"] and result.controls["length"] > 0.9


def test_of_several_ratings_the_one_that_a_nuisance_tells_of_is_named(wavers):
    frames, others = np.random.default_rng(0).integers(20, 90, (2, 48))
    clips = prepare(wavers(80, SUBJECTS, frames=frames, ratings={"mood": others, "pace": frames}))
    result = evaluate(clips, Descriptor(), Tangent())
    assert result.controls["length"] < 0.7 and re.search(r"length alone +0\.9\d for pace,", str(result))


def test_many_ratings_raise_no_more_false_alarms_than_one():
    random, folds, alarms = np.random.default_rng(0), LeaveOneSubjectOut().split(LABELS, SUBJECTS), 0
    for _ in range(200):
        targets = Ratings.named(dict(zip("abcdefghij", random.normal(size=(10, 48)), strict=True)), SUBJECTS)
        alarms += control(random.normal(size=48), targets, folds, Parts(targets, np.arange(48))).beats_chance
    assert alarms <= 6


def test_ratings_that_differ_between_people_are_no_nuisance_within_them(wavers):
    random = np.random.default_rng(0)
    ratings = {"x": 5 * SUBJECTS + random.normal(size=48)}
    clips = prepare(wavers(80, SUBJECTS, frames=random.integers(40, 50, 48), ratings=ratings))
    result = evaluate(clips, Descriptor(), Tangent(), WithinSubject(2))
    assert result.controls["length"] > 0.9 and not result.confounds


def test_the_length_that_was_recorded_counts_though_still_ends_are_dropped(wavers):
    data = wavers(80, SUBJECTS, LABELS, frames=np.where(LABELS, 150, 45))
    for clip in np.flatnonzero(LABELS):
        positions = data.load(clip).positions
        positions[15 + clip :] = positions[15 + clip]
    clips = prepare(data)
    assert clips.lengths[LABELS == 1].min() < 45 < clips.lengths.max() < 150
    assert evaluate(clips, Descriptor(), Prototype()).controls["length"] == 1


def test_a_nuisance_that_all_but_fixes_a_rating_is_not_taken_for_movement():
    random, subjects, p_values = np.random.default_rng(0), np.arange(200) // 25, []
    for seed in range(60):
        nuisance = random.normal(size=200)
        rating, seen = nuisance + 0.2 * random.normal(size=(2, 200))
        targets = Ratings.named({"x": rating}, subjects)
        parts = Parts(targets, np.arange(200))
        null = shuffled(targets, parts, bands(parts, targets, nuisance[:, None]), 19, seed)
        p_values.append(p_value(seen @ rating, np.array([seen @ each.values[:, 0] for each in null])))
    assert np.mean(np.array(p_values) <= 0.05) <= 0.1


def nearest_mean(x, targets, folds):
    """The share of clips that the nearest mean of two classes gets right, by class."""
    y, right = targets.classes, np.zeros(len(x))
    for _, train, test in folds:
        low, high = (x[train][y[train] == label].mean() for label in (0, 1))
        right[test] = (np.abs(x[test] - high) < np.abs(x[test] - low)) == y[test]
    return (np.bincount(y, right) / np.bincount(y)).mean()


@pytest.mark.parametrize("design", ["a nuisance shifts with the label", "one label a subject"])
def test_about_five_percent_of_null_studies_fall_under_five_percent(design):
    random, subjects, p_values = np.random.default_rng(0), np.arange(96) // 8, []
    folds = LeaveOneSubjectOut().split(subjects, subjects % 3)  # three folds of whole subjects
    for seed in range(200):
        if (
            design == "one label a subject"
        ):  # each person has a style, which has nothing to do with their label
            labels, nuisance = subjects % 2, random.normal(size=96)
            seen = random.normal(size=12)[subjects] + 0.3 * random.normal(size=96)
        else:  # the model sees the nuisance, and nothing else
            labels = random.permutation(96) % 2
            nuisance = 1.5 * labels + random.normal(size=96)
            seen = nuisance + 0.3 * random.normal(size=96)
        targets = Targets.of(labels, subjects)
        parts = Parts(targets, np.arange(96))
        telling = nuisance[:, None][:, : int(control(nuisance, targets, folds, parts).beats_chance)]
        null = shuffled(targets, parts, bands(parts, targets, telling), 19, seed)
        scores = np.array([nearest_mean(seen, each, folds) for each in null])
        p_values.append(p_value(nearest_mean(seen, targets, folds), scores))
    assert np.mean(np.array(p_values) <= 0.05) <= 0.08 and np.mean(np.array(p_values) <= 0.5) > 0.1


def test_on_real_walks_the_movement_adds_to_the_cadence(real_data):
    result = evaluate(
        prepare(open_dataset(real_data / "walks.npz")), Descriptor(), Multiview(), permutations=19
    )
    assert result.confounds == ["length"] and 0.42 < result.controls["length"] < 0.58
    assert result.p_value == 0.05 and result.null_scores.mean() > 0.35
