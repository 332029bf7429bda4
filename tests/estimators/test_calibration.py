import pickle

import numpy as np
import pytest
import torch
from scipy.special import softmax

from spdtorch.estimators.calibration import calibration_error, fit_temperature, held_out_scores, probabilities
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation import Holdout, KFold, LeaveOneSubjectOut, WithinSubject
from spdtorch.models import Kapur, Model, NearestNeighbours, Prototype, Tangent
from spdtorch.recognition.folds import cross_judge


class Direction(Model):
    """A user's model, with scores on a scale of their own."""

    def learn(self, rows, classes, subjects):
        means = rows.means(classes)
        return {"centre": means.mean(0), "directions": means - means.mean(0)}

    def score_rows(self, state, rows):
        return 1e6 * (rows.tensor() - state["centre"]) @ state["directions"].T


MODELS = [Prototype(), NearestNeighbours(k=3), Tangent(), Kapur("logistic"), Direction()]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def people(count, each, signal=1.0, seed=0):
    """Three classes in 12 dimensions, in which each person has a style of their own for each class."""
    random, index = np.random.default_rng(seed), np.arange(count * each)
    subjects, classes = index // each, index % 3
    styles = random.normal(size=(count, 3, 12))[subjects, classes]
    return 2 * signal * np.eye(12)[classes] + styles + random.normal(0, 0.3, styles.shape), classes, subjects


def test_the_temperature_behind_the_labels_is_found():
    random = np.random.default_rng(0)
    scores = random.normal(0, 300, (1000, 4))
    classes = (scores / 200 + random.gumbel(size=scores.shape)).argmax(1)
    assert fit_temperature(torch.tensor(scores), Targets.of(classes)) == pytest.approx(200, rel=0.15)
    np.testing.assert_allclose(probabilities(scores, 200), softmax(scores / 200, 1))


@pytest.mark.parametrize("temperature", [1e-3, 1.0, np.inf])
def test_a_class_that_was_not_trained_on_has_no_probability(temperature):
    shares = probabilities(np.array([[1.0, -np.inf, 2.0], [3.0, -np.inf, 3.0]]), temperature)
    assert not shares[:, 1].any() and shares.argmax(1).tolist() == [2, 0] and shares[1, 0] == 0.5


@every_model
def test_probabilities_hold_for_new_people(model):
    # Scores of people who were trained on would be far too sure: a nearest neighbour is then always right.
    model.fit(*people(90, 6))
    x, classes, _ = people(600, 3, seed=1)
    shares = model.predict_proba(x)
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(shares.argmax(1), model.predict(x))
    assert calibration_error(shares, classes) < 0.08


@every_model
def test_few_clips_are_never_certain_however_well_they_separate(model):
    x, classes, subjects = people(4, 3, signal=50)
    confidence = model.fit(x, classes, subjects).predict_proba(x).max(1)
    assert (confidence > 0.5).all() and (confidence < 0.97).all()


@pytest.mark.parametrize("model", [Prototype(), NearestNeighbours(), Direction()], ids=repr)
def test_with_nothing_to_leave_out_the_labels_are_about_equally_likely(model):
    x = np.array([[0.0], [1.0], [9.0]])
    shares = model.fit(x, [0, 0, 1], [0, 1, 1]).predict_proba(x)
    np.testing.assert_allclose(shares, 0.5, atol=0.2)
    np.testing.assert_array_equal(shares.argmax(1), model.predict(x))


@every_model
@pytest.mark.parametrize(
    "protocol",
    [LeaveOneSubjectOut(), KFold(3), WithinSubject(3), Holdout(["0", "1", "2"])],
    ids=lambda p: p.name,
)
def test_a_folds_temperature_owes_nothing_to_its_test_clips(model, protocol):
    x, classes, subjects = people(6, 18)
    folds = protocol.split(classes.astype(str), subjects.astype(str))

    def first_fold():
        rows, targets = Rows.of(torch.from_numpy(x)), Targets.of(classes, subjects)
        return next(cross_judge(model, rows, None, targets, folds))[:2]

    scores, temperature = first_fold()
    classes[folds[0].test] = 0
    torch.testing.assert_close(first_fold()[0], scores)
    x[folds[0].test] *= -3
    assert np.isfinite(temperature) and first_fold()[1] == pytest.approx(temperature, rel=1e-6)


def test_a_few_refits_serve_any_number_of_subjects_and_keep_them_apart():
    x, classes, subjects = people(21, 3)
    folds, refits = LeaveOneSubjectOut().split(classes.astype(str), subjects.astype(str)), []

    class Numbering(Direction):
        def cross_validate(self, rows, targets, inner):
            refits.extend(inner)
            return ((torch.full((len(fold.test), 3), float(i)), None) for i, fold in enumerate(inner))

    held_out = list(
        held_out_scores(Numbering(), Rows.of(torch.from_numpy(x)), Targets.of(classes, subjects), folds)
    )
    assert len(refits) < 10
    for fold, scores in zip(folds, held_out, strict=True):
        scored = scores[:, 0].isfinite().numpy()
        assert scored.mean() > 0.7
        for clip, refit in zip(fold.train[scored], scores[scored, 0].long(), strict=True):
            assert not np.isin(subjects[refits[refit].train], subjects[[clip, *fold.test]]).any()


@pytest.mark.parametrize("parent", [Tangent, Direction])
def test_a_subclass_that_changes_learn_is_not_bypassed_by_an_inherited_shortcut(parent):
    class Contrary(parent):
        def learn(self, rows, classes, subjects):
            return super().learn(rows, (classes + 1) % 3, subjects)

    x, classes, subjects = people(4, 6, signal=9)
    assert Contrary().fit(x, classes, subjects).score(x, classes) == 0
    folds = LeaveOneSubjectOut().split(classes, subjects)
    scores, _ = next(
        Contrary().cross_validate(Rows.of(torch.tensor(x)), Targets.of(classes, subjects), folds)
    )
    assert not (scores.argmax(1).numpy() == classes[folds[0].test]).any()


def test_refits_wait_for_the_first_probabilities_and_no_pickle_holds_the_clips(monkeypatch):
    x, classes, subjects = people(6, 90)
    expected, fits, learn = Direction().fit(x, classes, subjects).predict_proba(x), [], Direction.learn
    monkeypatch.setattr(Direction, "learn", lambda *arguments: fits.append(1) or learn(*arguments))
    given = torch.tensor(x)
    model = Direction().fit(given, classes, subjects)
    model.predict(given.zero_())
    assert len(fits) == 1
    pickled = pickle.dumps(model)
    assert len(pickled) < x.nbytes / 10
    for fitted in (model, pickle.loads(pickled)):
        np.testing.assert_array_equal(fitted.predict_proba(x), expected)
    assert len(fits) == 4


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("groups", [None, np.arange(30) // 10])
def test_as_many_neighbours_as_the_refits_have_clips_still_give_sound_probabilities(labels, groups):
    random, classes = np.random.default_rng(0), np.arange(630) % labels
    noise = random.normal(size=(630, 4))
    for signal, tolerance in ((30, 0.15), (0, 0.25)):
        x = signal * np.eye(4)[classes] + noise
        shares = NearestNeighbours(k=21).fit(x[:30], classes[:30], groups).predict_proba(x[30:])
        assert calibration_error(shares, classes[30:]) < tolerance


def test_an_error_in_a_refit_is_raised_and_explained():
    class Fussy(Direction):
        def learn(self, rows, classes, subjects):
            if len(rows) < 24:
                raise ValueError("too few")
            return super().learn(rows, classes, subjects)

    x, classes, subjects = people(4, 6)
    with pytest.raises(ValueError, match=r"(?s)too few.*fitted again"):
        Fussy().fit(x, classes, subjects).predict_proba(x)


def test_a_weight_of_zero_masks_a_clip_whatever_it_holds():
    x, classes, subjects = people(4, 6)
    expected = Prototype().fit(x[1:], classes[1:], subjects[1:]).predict_proba(x[1:])
    x[0], classes[0] = np.nan, 9
    masked = Prototype().fit(x, classes, subjects, 5.0 * (np.arange(24) > 0))
    np.testing.assert_allclose(masked.predict_proba(x[1:]), expected, atol=1e-9)
