"""What must hold for every model."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

from spdtorch.estimators.targets import Targets
from spdtorch.evaluation import KFold, LeaveOneSubjectOut, WithinSubject, evaluate
from spdtorch.io import open_dataset, write_packed
from spdtorch.models import Kapur, Learned, Multiview, NearestNeighbours, Prototype, Recogniser, Tangent
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.memory import memory_budget

MODELS = [Prototype(), NearestNeighbours(k=3), Tangent(), Multiview(), Kapur(), Learned(rank=8, rounds=2)]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


def scores(prepared, model, **options):
    return evaluate(prepared, Descriptor(), model, **{"device": "cpu", **options}).scores


@every_model
def test_it_learns_on_the_device(prepared, model, device):
    result = evaluate(prepared, Descriptor(), model, device=device)
    assert result.rows.device.type == device.type
    assert result.balanced_accuracy > 0.4
    labelled = Recogniser.fit(prepared, Descriptor(), model, device=device).predict(prepared, device=device)
    assert np.mean(labelled.predicted == result.truth) > 0.6


@every_model
def test_shuffled_labels_score_at_chance(prepared, walks, model):
    _, labels, subjects = walks
    rows = Store(prepared, device="cpu").rows(model)
    folds, hits = LeaveOneSubjectOut().split(labels, subjects), []
    for seed in range(4):
        classes = np.random.default_rng(seed).permutation(np.unique(labels, return_inverse=True)[1])
        results = model.cross_validate(rows, Targets.of(classes, subjects), folds)
        for fold, result in zip(folds, results, strict=True):
            hits += list(result.scores.argmax(1).numpy() == classes[fold.test])
    assert abs(np.mean(hits) - 0.2) < 3 * np.sqrt(0.2 * 0.8 / len(hits))


@every_model
@pytest.mark.parametrize("protocol", [LeaveOneSubjectOut(), KFold(3), WithinSubject(3)], ids=lambda p: p.name)
def test_a_fold_scores_as_a_model_that_never_saw_its_test_clips(as_dataset, prepared, model, protocol):
    result = evaluate(prepared, Descriptor(), model, protocol, device="cpu")
    _, train, test = result.folds[1]
    alone = Recogniser.fit(prepare(as_dataset().subset(train)), Descriptor(), model, device="cpu")
    expected = alone.predict(as_dataset().subset(test), device="cpu").scores
    np.testing.assert_allclose(result.scores[test], expected, atol=1e-6)


@every_model
def test_the_lab_and_the_marker_order_change_nothing(as_dataset, prepared, walks, model):
    rng, order = np.random.default_rng(0), [5, 2, 7, 0, 3, 6, 1, 4]
    moved = [
        rng.uniform(1e-3, 30)
        * (clip[:, order] @ Rotation.random(rng=rng).as_matrix() + rng.normal(0, 1e4, 3))
        for clip in walks[0]
    ]
    other = prepare(as_dataset(moved, markers=tuple(prepared.layout.markers[i] for i in order)))
    np.testing.assert_array_equal(scores(other, model).argmax(1), scores(prepared, model).argmax(1))


@every_model
def test_chunks_threads_and_the_cache_change_nothing(prepared, model, tmp_path, monkeypatch):
    expected = scores(prepared, model)
    for _ in ("cold", "warm"):
        np.testing.assert_allclose(scores(prepared, model, cache=Cache(tmp_path)), expected, atol=1e-6)
    monkeypatch.setattr("spdtorch.motion.descriptor.batches._CPU_BATCH_BYTES", 1)
    monkeypatch.setattr("spdtorch.estimators.rows.room", lambda device: 0)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1 if threads > 1 else 2)
        np.testing.assert_allclose(scores(prepared, model), expected, atol=1e-6)
    finally:
        torch.set_num_threads(threads)


@every_model
def test_it_fits_the_budget_or_refuses_at_once(prepared, model, monkeypatch):
    expected, read, frames = scores(prepared, model), [], prepared.frames
    monkeypatch.setattr(prepared, "frames", lambda i: read.append(i) or frames(i))
    with memory_budget(20_000):
        if model.name == "prototype":
            np.testing.assert_allclose(scores(prepared, model), expected, atol=1e-8)
            return
        with pytest.raises(ResourceError, match=r"needs .*B for 60 clips"):
            scores(prepared, model)
    assert len(read) <= 1


@every_model
def test_it_works_in_a_pipeline_on_arrays_and_tensors(prepared, walks, model):
    clips, labels, subjects = walks
    describer = model.describer(Descriptor()).set_params(markers=prepared.layout.markers, rate=30)
    pipeline = make_pipeline(describer, clone(model))
    grid = {f"{pipeline.steps[0][0]}__step": [0.03, 0.06]}
    search = GridSearchCV(pipeline, grid, cv=LeaveOneGroupOut(), error_score="raise")
    search.fit(clips[:40], labels[:40], groups=subjects[:40])
    assert search.score(clips[40:], labels[40:]) > 0.4
    tensors = [torch.from_numpy(clip) for clip in clips[40:]]
    np.testing.assert_allclose(search.decision_function(tensors), search.decision_function(clips[40:]))


@every_model
def test_bad_training_data_is_refused(prepared, walks, model):
    rows = Store(prepared, device="cpu").rows(model).tensor()
    with pytest.raises(DataError, match="two labels"):
        clone(model).fit(rows, ["joy"] * 60)
    with pytest.raises(DataError, match="one label"):
        clone(model).fit(rows, walks[1][:5])
    with pytest.raises(DataError, match="not finite"):
        clone(model).fit(rows / 0, walks[1])
    with pytest.raises(DataError, match="same markers"):
        clone(model).fit(rows, walks[1]).predict(rows[:, :10])


def test_saved_models_predict_the_same_in_a_new_process(prepared, as_dataset, tmp_path):
    write_packed(tmp_path / "new.npz", as_dataset().subset(range(5)))
    expected = []
    for i, model in enumerate(MODELS):
        recogniser = Recogniser.fit(prepared, Descriptor(), model)
        recogniser.save(tmp_path / f"{i}.npz")
        expected.append(recogniser.predict(open_dataset(tmp_path / "new.npz")).scores)
    script = f"""
import numpy as np
from spdtorch.io import open_dataset
from spdtorch.models import Recogniser
models = [Recogniser.load(f"{{i}}.npz") for i in range({len(MODELS)})]
np.save("scores.npy", [model.predict(open_dataset("new.npz")).scores for model in models])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-6)
