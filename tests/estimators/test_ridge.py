"""The kernel ridge behind the default model: exact, and on landmarks."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

from spdtorch.estimators.landmarks import choose_landmarks
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.solvers import solve_dual, solve_on_landmarks, solve_primal
from spdtorch.estimators.targets import Targets
from spdtorch.estimators.task import Task
from spdtorch.estimators.teams import Team
from spdtorch.evaluation import KFold, LeaveOneSubjectOut, WithinSubject
from spdtorch.models import Multiview, Tangent
from spdtorch.motion.descriptor import Views

WIDTH = Views().feature_markers(2).shape[1]


def task_of(classes, subjects, takes=None):
    takes = np.arange(len(classes)) if takes is None else takes
    return Task(Team.of_all(len(classes)), Targets.of(classes, subjects), takes, torch.device("cpu"))


def people(count, subjects=6):
    """Rows that vary in ten directions, by class, by subject and by chance."""
    rng = np.random.default_rng(0)
    classes, subjects = rng.integers(3, size=count), np.arange(count) % subjects
    hidden = rng.normal(size=(count, 10)) + 2 * np.eye(10)[classes] + rng.normal(0, 0.5, (99, 10))[subjects]
    return hidden @ rng.normal(size=(10, WIDTH)), classes, subjects


def test_held_out_scores_equal_refitting_without_the_subject():
    points, subjects = np.random.default_rng(0).normal(size=(30, 5)), np.repeat(range(6), [1, 14, 2, 9, 1, 3])
    task = task_of(subjects % 3, subjects)
    weights, expected = task.weights.numpy(), np.empty((30, 3))
    for rest in subjects != np.arange(6)[:, None]:
        refit = Ridge(alpha=0.7 / 30).fit(points[rest], task.targets[rest].numpy(), weights[rest])
        expected[~rest] = refit.predict(points[~rest])
    dual = solve_dual(torch.tensor(points @ points.T)[None], task, [5, 0.7])
    centred = torch.tensor(points - weights @ points)
    primal = solve_primal(centred, torch.eye(5, dtype=torch.float64), task, task.merged(30), [5, 0.7])
    np.testing.assert_allclose(dual.held_out[0, 1], expected, atol=1e-9)
    np.testing.assert_allclose(primal.held_out[1], expected, atol=1e-9)


def test_a_label_for_each_subject_that_nothing_shows_gets_no_confidence():
    rng, subjects = np.random.default_rng(0), np.arange(100) // 10
    x = rng.normal(size=(10, WIDTH))[subjects] + rng.normal(size=(100, WIDTH))
    model = Multiview().fit(x[:80], subjects[:80] % 2, subjects[:80])
    assert model.predict_proba(x[80:]).max() < 0.6


def test_landmarks_that_span_the_rows_give_plain_ridge_regression():
    points = np.random.default_rng(0).normal(size=(60, 4))
    task, kernel = task_of(np.arange(60) % 3, np.arange(60) // 12), -(cdist(points, points[:20]) ** 2) / 2
    duals = solve_on_landmarks(torch.tensor(kernel[None]), torch.arange(20), task, [3]).coefficients[0, 0]
    theirs = Ridge(alpha=3 / 60).fit(points, task.targets.numpy(), task.weights.numpy())
    np.testing.assert_allclose(duals.numpy().T @ points[:20], theirs.coef_, atol=1e-5)


def test_the_blend_finds_the_kernel_that_tells():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    for view in ("posture", "whole clip"):
        x = rng.normal(size=(120, WIDTH))
        x[:, Views().columns(WIDTH)[view]] += 3 * y[:, None]
        assert Multiview().fit(x[:60], y[:60], groups=np.arange(60) // 10).score(x[60:], y[60:]) > 0.95


def test_landmarks_come_close_to_the_exact_fit():
    x, y, subjects = people(900)
    rough, exact = (Multiview(landmarks=m).fit(x[:600], y[:600], subjects[:600]) for m in (200, None))
    assert sum(map(torch.numel, rough.state_.values())) < sum(map(torch.numel, exact.state_.values())) / 2
    assert np.mean(rough.predict(x[600:]) == exact.predict(x[600:])) > 0.98


def test_an_offset_costs_the_landmarks_no_precision():
    x, y, subjects = people(120)
    plain, moved = (Multiview(landmarks=30).fit(rows, y, subjects).held_out_ for rows in (x, x + 1e6))
    np.testing.assert_allclose(moved, plain, atol=1e-5)


@pytest.mark.parametrize("protocol", [LeaveOneSubjectOut(), KFold(4), WithinSubject(2)], ids=lambda p: p.name)
@pytest.mark.parametrize("landmarks", [12, 30, None])
def test_every_fold_scores_as_a_fit_on_its_training_clips_alone(protocol, landmarks, device):
    x, y, subjects = people(240)
    model, folds = Multiview(landmarks=landmarks), protocol.split(y, subjects)
    results = model.cross_validate(Rows.of(torch.tensor(x, device=device)), Targets.of(y, subjects), folds)
    for (_, train, test), (scores, _) in zip(folds, results, strict=True):
        expected = model.fit(x[train], y[train], subjects[train]).class_scores(x[test])
        np.testing.assert_allclose(scores.cpu(), expected, atol=1e-5)


class Linear(Tangent):
    """One kernel and one penalty, with landmarks if asked for."""

    most_landmarks = None

    def tried(self, count):
        return [1e-3 * count]


@pytest.mark.parametrize(("width", "landmarks"), [(200, None), (200, 60), (9, None)])
def test_with_many_subjects_each_is_scored_by_a_ridge_on_all_the_others(width, landmarks, device):
    rng, subjects = np.random.default_rng(0), np.repeat(range(45), np.arange(45) % 7 + 1)
    x, y = (
        rng.normal(size=(len(subjects), 6)) @ rng.normal(size=(6, width)),
        rng.integers(3, size=len(subjects)),
    )
    model, targets, folds = Linear(), Targets.of(y, subjects), LeaveOneSubjectOut().split(y, subjects)
    model.most_landmarks = landmarks
    results = model.cross_validate(Rows.of(torch.tensor(x, device=device)), targets, folds)
    for (_, train, test), (scores, held_out) in zip(folds, results, strict=True):
        chosen_on = train[held_out[:, 0].isfinite().cpu().numpy()]
        assert 0.8 * len(train) < len(chosen_on) < len(train)
        weights = targets.weights_balanced_on(chosen_on)
        variance = np.trace(np.cov(x[chosen_on].T, aweights=weights[chosen_on], ddof=0))
        refit = Ridge(alpha=1e-3 * variance).fit(x[train], np.eye(3)[y[train]], weights[train])
        np.testing.assert_allclose(scores.cpu(), refit.predict(x[test]), atol=2e-3 if landmarks else 1e-8)


@pytest.mark.parametrize("landmarks", [None, 30])
def test_with_many_subjects_a_fold_owes_nothing_to_its_own(landmarks):
    x, y, subjects = people(160, 40)
    y[1], folds = 3, LeaveOneSubjectOut().split(y, subjects)  # one subject alone has the fourth label

    def run():
        job = Rows.of(torch.tensor(x)), Targets.of(y, subjects), folds
        return list(Multiview(landmarks=landmarks).cross_validate(*job))

    before, own = run(), folds[7].test
    assert [scores.shape[1] for scores, _ in before[:3]] == [4, 3, 4]
    y[own], x[own[1:]] = 0, 3 * x[own[1:]]
    after = run()
    torch.testing.assert_close(after[7].scores[0], before[7].scores[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(after[7].held_out, before[7].held_out, atol=1e-5, rtol=0, equal_nan=True)


@pytest.mark.parametrize("subjects", [4, 99])
def test_landmarks_cover_every_class_whatever_the_order(subjects):
    classes, people = np.tile(np.repeat(range(4), 25), subjects), np.repeat(range(subjects), 100)
    assert np.bincount(classes[choose_landmarks(classes, people, 100)]).min() >= 20


def test_remembered_tables_change_nothing():
    x, y, subjects = people(60)
    rows, folds = Rows.of(torch.tensor(x)), LeaveOneSubjectOut().split(y, subjects)

    def run(rows, classes):
        return [
            fold.scores for fold in Multiview().cross_validate(rows, Targets.of(classes, subjects), folds)
        ]

    expected = run(rows, y[::-1]), run(rows[::-1], y)
    with rows.remembering():
        run(rows, y)
        torch.testing.assert_close((run(rows, y[::-1]), run(rows[::-1], y)), expected)


def test_inner_groups_never_split_a_take():
    takes = np.arange(60) // 4
    groups = task_of(takes % 3, None, takes).groups
    assert len(set(groups)) == 5 and len(set(zip(takes, groups, strict=True))) == 15
