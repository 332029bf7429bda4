"""Kapur's classifiers keep only numbers, and still answer as scikit-learn's own estimators do."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from spdtorch import DataError, OptionError
from spdtorch.recognition.kapur import CLASSIFIERS, Kapur

pytestmark = pytest.mark.filterwarnings("error")
each = pytest.mark.parametrize("classifier", CLASSIFIERS)


def blobs(classes, count=80, seed=0):
    y = np.arange(count) % classes
    centres = np.random.default_rng(9).normal(size=(classes, 6))
    return (centres[y] + np.random.default_rng(seed).normal(size=(count, 6))) * np.logspace(-3, 3, 6), y


@each
@pytest.mark.parametrize("classes", [2, 4])
def test_scores_are_those_of_scikit_learn(classifier, classes, device):
    (x, y), (new, _) = blobs(classes), blobs(classes, seed=1)
    model = Kapur(classifier, seed=3).fit(torch.tensor(x, device=device), y)
    if classifier == "svm":
        oracle = make_pipeline(MinMaxScaler(), SVC(kernel="linear", break_ties=True)).fit(x, y)
        assert (model.predict(new) == oracle.predict(new)).all()
        if classes > 2:
            np.testing.assert_allclose(model.class_scores(new), oracle.decision_function(new), atol=1e-2)
        return
    peers = {
        "logistic": LogisticRegression(),
        "bayes": GaussianNB(var_smoothing=1e-4),
        "tree": DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=3),
        "mlp": MLPClassifier(
            [3 + classes // 2], "logistic", learning_rate_init=0.003, max_iter=500, tol=1e-3, random_state=3
        ),
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        oracle = make_pipeline(StandardScaler(), peers[classifier]).fit(x, y)
    np.testing.assert_allclose(model.class_scores(new), oracle.predict_proba(new), atol=1e-4)


@each
def test_neither_units_nor_other_test_clips_nor_rounding_noise_matter(classifier):
    (x, y), (new, _) = blobs(3), blobs(3, seed=1)
    x[:, 0] = new[:, 0] = 0
    expected = Kapur(classifier).fit(x, y).class_scores(new)
    x[:, 0], new[:, 0] = 1e-15 * y, 1e-15
    crowd = np.vstack([new, 50 * new])
    scores = Kapur(classifier).fit(1024 * x, y).class_scores(1024 * crowd)
    np.testing.assert_allclose(scores[: len(new)], expected, atol=1e-9)


@each
@pytest.mark.parametrize("x", [np.eye(30), np.ones((30, 4)), np.eye(30, dtype=np.float32)])
def test_one_clip_a_class_gives_finite_scores_quietly(classifier, x):
    assert np.isfinite(Kapur(classifier).fit(x, np.arange(30)).class_scores(x)).all()


def test_the_seed_decides_the_perceptron():
    x, y = blobs(3)
    first, again, other = (Kapur("mlp", seed).fit(x, y).class_scores(x) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def test_an_interrupted_perceptron_is_not_kept(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(MLPClassifier, "_backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Kapur("mlp").fit(*blobs(3))


def test_bad_input_is_refused():
    x, y = blobs(3)
    with pytest.raises(OptionError, match="logistic, bayes"):
        Kapur("smo").fit(x, y)
    x[4, 2] = np.nan
    with pytest.raises(DataError, match="not finite"):
        Kapur().fit(x, y)
