"""Each classifier against an independent implementation."""

import numpy as np
import pytest
import torch
from pyriemann.classification import MDM
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import spdtorch
from spdtorch.estimators import tangent
from spdtorch.evaluation import evaluate
from spdtorch.geometry import METRICS
from spdtorch.models import Multiview, NearestNeighbours, Prototype, Tangent, find_model
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.reference import pipeline as reference
from spdtorch.runtime.errors import DataError, OptionError, ResourceError
from spdtorch.runtime.memory import memory_budget


@pytest.fixture(scope="module")
def matrices():
    rng = np.random.default_rng(0)
    classes = rng.choice(3, 50, p=[0.5, 0.3, 0.2])
    frames = rng.normal(size=(50, 12, 4)) * (1 + 0.5 * np.eye(4)[classes])[:, None]
    return frames.mT @ frames, classes


@pytest.mark.parametrize("metric", sorted({*METRICS} - {"thompson"}))  # pyRiemann stops short of that mean
def test_prototypes_agree_with_pyriemann(matrices, metric):
    x, y = matrices
    named = {"mean": "euclid" if metric == "kullback" else metric, "distance": metric}
    ours, theirs = Prototype(metric).fit(x[:35], y[:35]), MDM(metric=named).fit(x[:35], y[:35])
    np.testing.assert_allclose(ours.prototypes_, theirs.covmeans_, atol=5e-3)
    np.testing.assert_allclose(-ours.class_scores(x[35:]), theirs.transform(x[35:]), rtol=1e-3)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 5])
def test_neighbours_agree_with_scikit_learn(matrices, metric, k):
    x, y = matrices[0], matrices[1] > 0
    table = spdtorch.pairwise_distance(torch.from_numpy(x), metric=metric).numpy()
    theirs = KNeighborsClassifier(k, metric="precomputed").fit(table[:35, :35], y[:35])
    ours = NearestNeighbours(metric, k).fit(x[:35], y[:35])
    np.testing.assert_array_equal(ours.predict(x[35:]), theirs.predict(table[35:, :35]))
    np.testing.assert_array_equal(ours.decision_function(x[35:]) > 0, ours.predict(x[35:]))


def test_the_nearest_neighbour_breaks_a_tie():
    x = np.array([1.0, 5.0, 2.0, 4.0])[:, None, None]
    assert NearestNeighbours("euclid", 2).fit(x[:2], ["b", "a"]).predict(x[2:]).tolist() == ["b", "a"]


def test_tangent_is_weighted_ridge_regression_on_the_logs(matrices):
    x, y = matrices
    logs = np.array([reference.log_vector(matrix) for matrix in x])
    weights = 1 / (3 * np.bincount(y)[y])
    variance = weights @ ((logs - weights @ logs) ** 2).sum(1)
    theirs = Ridge(alpha=2 * variance / len(y)).fit(logs, np.eye(3)[y], weights)
    np.testing.assert_allclose(Tangent(2).fit(x, y).class_scores(x), theirs.predict(logs), atol=1e-9)


def test_the_main_job_gives_the_references_distances(prepared, walks):
    layout, (clips, labels, subjects) = prepared.layout, walks
    torso = reference.Torso(layout.torso, layout.pelvis, layout.shoulders, layout.left, layout.right)
    logs = np.array([reference.log_vector(reference.descriptor(clip, 30, torso)) for clip in clips])
    result = evaluate(prepared, Descriptor(), Prototype())
    np.testing.assert_allclose(
        -result.scores, reference.prototype_distances(logs, labels, subjects), rtol=1e-8
    )
    np.testing.assert_array_equal(
        result.predicted, reference.leave_one_subject_out(clips, 30, torso, labels, subjects)
    )


@pytest.mark.parametrize(
    "model", [Prototype(), Prototype("logdet"), NearestNeighbours(), Multiview()], ids=str
)
def test_a_class_of_the_test_subject_alone_is_never_predicted(as_dataset, walks, model):
    labels = np.where(np.arange(60) == 0, "bored", walks[1])
    result = evaluate(prepare(as_dataset(labels=labels)), Descriptor(), model)
    own = walks[2] == walks[2][0]
    assert np.isneginf(result.scores[own, result.labels.index("bored")]).all()
    assert np.isfinite(result.scores[~own]).all()
    assert result.accuracy > 0.4


def test_identical_training_clips_give_even_scores():
    x = np.broadcast_to(np.eye(2), (4, 2, 2))
    np.testing.assert_allclose(Tangent().fit(x, [0, 1, 0, 1]).class_scores(x), 0.5)


@pytest.mark.parametrize(
    "model",
    [
        Prototype("cosine"),
        NearestNeighbours(k=0),
        NearestNeighbours(k=51),
        Tangent(0),
        Tangent(1e-30),
        Tangent(np.nan),
    ],
)
def test_bad_arguments_are_refused(matrices, model):
    with pytest.raises(OptionError):
        model.fit(*(part[:30] for part in matrices)).predict(matrices[0])


def test_multiview_says_that_it_needs_views(matrices):
    with pytest.raises(DataError, match=r"Views\(\)"):
        Multiview().fit(*matrices)


def test_models_are_found_by_name():
    assert find_model("knn") is NearestNeighbours
    with pytest.raises(OptionError, match="prototype"):
        find_model("os.system")


@pytest.mark.parametrize("penalty", [None, 2])
@pytest.mark.parametrize("subjects", [1, 7])
def test_many_short_rows_get_the_same_fit_without_a_table(penalty, subjects, monkeypatch, device):
    random = np.random.default_rng(0)
    y, groups = random.choice(3, 400, p=[0.6, 0.3, 0.1]), random.integers(subjects, size=400)
    x = torch.tensor(50 + random.normal(size=(400, 60)) + 0.3 * np.eye(60)[y], device=device)
    with memory_budget(12 * 2**20):
        scores = Tangent(penalty).fit(x, y, groups).class_scores(x)
        np.testing.assert_allclose(Tangent(penalty).fit(x * 0 + 0.1, y).class_scores(x), 1 / 3)
        monkeypatch.setattr(tangent, "_TALL", 1000)
        with pytest.raises(ResourceError):
            Tangent(penalty).fit(x, y, groups)
    np.testing.assert_allclose(scores, Tangent(penalty).fit(x, y, groups).class_scores(x), atol=1e-9)
