"""The learned model, on synthetic matrices whose noise and classes lie along different directions."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation import evaluate
from spdtorch.io import open_dataset
from spdtorch.models import Learned, Prototype
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor

# Too few directions for whitening to remove the noise, so that rounds of mini-batches follow it.
TRAINED = {"rank": 2, "rounds": 3, "batch_size": 16}


def people(count=6, each=18, seed=0, device="cpu"):
    rng, turn = np.random.default_rng(seed), np.linalg.qr(np.random.default_rng(7).normal(size=(6, 6)))[0]
    subjects, labels = np.arange(count).repeat(each), np.arange(count * each) % 3
    logs = rng.normal(0, 0.05, (len(labels), 6, 6))
    logs[:, :3, :3] += rng.normal(0, 0.4, (count, 3, 3))[subjects] + rng.normal(0, 0.7, (len(labels), 3, 3))
    logs[np.arange(len(labels)), 3 + labels, 3 + labels] += 0.25
    return spdtorch.expm(torch.tensor(turn @ (logs + logs.mT) @ turn.T, device=device)), labels, subjects


def logs_of(x):
    values, vectors = np.linalg.eigh(x.numpy())
    return vectors * np.log(values)[:, None] @ vectors.mT


def rows_of(x):
    return Rows.of(spdtorch.linalg.pack(spdtorch.logm(x)))


@pytest.fixture(scope="module")
def fitted():
    return Learned(**TRAINED).fit(*people())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_beats_the_prototypes_on_new_subjects(device, dtype):
    (x, *rest), (new, labels, _) = people(device=device), people(20, seed=1, device=device)
    model = Learned(rank=3, rounds=3).fit(x.to(dtype), *rest)
    assert model.state_["weighting"].device.type == device.type
    assert model.score(new, labels) > 0.9 > 0.7 > Prototype().fit(x, *rest).score(new, labels)


def test_scores_are_minus_the_weighted_distances_to_the_class_means(fitted):
    (x, labels, _), m = people(), fitted.state_["weighting"].numpy()
    assert fitted.rounds_ > 0 and np.linalg.eigvalsh(m).min() > 0
    logs = logs_of(x)
    means = np.array([logs[labels == label].mean(0) for label in range(3)])
    expected = np.linalg.norm(m @ (logs[:, None] - means) @ m, axis=(2, 3))
    np.testing.assert_allclose(fitted.class_scores(x), -expected, atol=1e-7)


def test_its_metric_is_a_learned_metric_that_gives_its_scores(fitted):
    x, labels, _ = people()
    distances = fitted.metric_.pairwise_distance(x, spdtorch.mean(x, groups=torch.tensor(labels)))
    assert fitted.metric_.weight.shape == (2, 2)
    np.testing.assert_allclose(fitted.class_scores(x), -distances.detach(), atol=1e-7)


def test_it_starts_by_whitening_the_scatter_within_classes():
    x, labels, subjects = (values[7:] for values in people())  # groups of unequal size
    model, logs = Learned(learning_rate=1e-9, rounds=1).fit(x, labels, subjects), logs_of(x)
    residuals = logs - np.array([logs[labels == label].mean(0) for label in range(3)])[labels]
    scatter = (residuals @ residuals).sum(0)
    scatter += 0.03 * np.trace(scatter) / 6 * np.eye(6)
    whitened = np.linalg.matrix_power(model.state_["weighting"].numpy(), 4) @ scatter
    np.testing.assert_allclose(whitened / whitened[0, 0], np.eye(6), atol=1e-3)


@pytest.mark.parametrize("batch_size", [16, 64])
def test_held_out_scores_owe_nothing_to_their_own_subjects_labels(batch_size):
    (x, labels, subjects), model = people(5, 60), Learned(rank=2, rounds=2, batch_size=batch_size)
    swapped = labels[[1, 0, *range(2, len(x))]]
    runs = [model.train(rows_of(x), Targets.of(y, subjects)) for y in (labels, swapped)]
    assert runs[0].state["rounds"] == runs[1].state["rounds"] == 2
    change = (runs[0].held_out - runs[1].held_out).abs().amax(1).numpy()
    assert change[subjects == 0].max() < 1e-4 < 1e-3 < change[subjects != 0].min()


def test_whitening_is_declined_where_the_classes_differ_along_the_scatter():
    rng, subjects, labels = np.random.default_rng(0), np.arange(6).repeat(20), np.arange(120) % 2
    logs = rng.normal(0, 0.08, (120, 12, 12))
    logs[:, 0, 0] += 0.6 * labels
    logs[:, 0, 1:] += rng.normal(0, 0.5, (120, 11))
    x = spdtorch.expm(torch.tensor(logs + logs.mT))
    learned = Learned(rounds=1).fit(x, labels, subjects).state_["weighting"]
    assert torch.linalg.eigvalsh(learned).min() > 0.7


def test_the_rounds_gain_where_whitening_cannot(device):
    # The noise is the same in all directions, and the classes differ along one.
    rng, labels = np.random.default_rng(0), np.arange(1080) % 2
    logs = rng.normal(0, 0.1, (1080, 24, 24))
    logs[:, 0, 0] += 0.4 * labels
    x = spdtorch.expm(torch.tensor(logs + logs.mT, device=device))
    training, test = (x[:80], labels[:80], np.arange(80) // 8), (x[80:], labels[80:])
    model = Learned().fit(*training)
    assert model.rounds_ > 0 and model.score(*test) > Prototype().fit(*training).score(*test) + 0.02


def test_a_large_set_trains_on_a_sample_and_takes_its_means_from_all():
    x, labels, subjects = people(3, 300)
    state, held_out = Learned(rank=3).train(rows_of(x), Targets.of(labels, subjects))
    scored, m = held_out.isfinite().all(1).numpy(), state["weighting"].numpy()
    assert np.bincount(subjects[scored]).tolist() == [128] * 3
    assert np.mean(held_out.numpy()[scored].argmax(1) == labels[scored]) > 0.9
    means = np.array([logs_of(x)[labels == label].mean(0) for label in range(3)])
    np.testing.assert_allclose(spdtorch.linalg.unpack(state["prototypes"]), m @ means @ m, atol=1e-10)


@pytest.mark.parametrize("case", ["shuffled labels", "two subjects", "equal clips", "three clips"])
def test_without_evidence_of_a_gain_it_is_the_prototype_model(case):
    x, labels, subjects = people()
    data = {
        "shuffled labels": (x, np.random.default_rng(0).permutation(labels), subjects),
        "two subjects": (x, labels, subjects % 2),
        "equal clips": (x[:1].expand_as(x), labels, subjects),
        "three clips": (x[:3], labels[:3], subjects[:3]),
    }[case]
    model = Learned(rounds=2).fit(*data)
    assert model.rounds_ == 0
    np.testing.assert_allclose(model.class_scores(x), Prototype().fit(*data).class_scores(x), atol=1e-9)


def test_it_learns_without_subjects_with_many_and_with_a_class_that_only_one_has():
    x, labels, subjects = people(24, 6)
    lone = np.where(np.arange(len(labels)) == 0, 3, labels)
    for y, groups in ((labels, None), (lone, subjects)):
        assert Learned(rank=3, rounds=4).fit(x, y, groups).score(x, y) > 0.9


def test_many_subjects_share_metrics_that_saw_none_of_them_and_keep_their_own_prototypes():
    (x, labels, subjects), model = people(40, 3), Learned(rank=3, rounds=1)
    folds = [Fold(str(s), np.flatnonzero(subjects != s), np.flatnonzero(subjects == s)) for s in range(40)]
    tested = list(model.cross_validate(rows_of(x), Targets.of(labels, subjects), folds))
    others, logs = subjects % 10 != 3, logs_of(x)
    m = model.fit(x[others], labels[others], subjects[others]).state_["weighting"].numpy()
    assert not np.allclose(m, np.eye(6))
    for subject in 3, 23:
        means = np.array([logs[(labels == label) & (subjects != subject)].mean(0) for label in range(3)])
        expected = np.linalg.norm(m @ (logs[subjects == subject, None] - means) @ m, axis=(2, 3))
        np.testing.assert_allclose(tested[subject].scores, -expected, atol=1e-6)


def test_it_keeps_its_gain_on_real_walks(real_data):
    walks = prepare(open_dataset(real_data / "walks.npz"))
    learned, plain = (evaluate(walks, Descriptor(), model) for model in (Learned(), Prototype()))
    assert learned.balanced_accuracy > plain.balanced_accuracy + 0.05


def test_only_its_own_seed_decides_it(fitted):
    x, before = people()[0], torch.get_rng_state()
    with torch.inference_mode():
        again = Learned(**TRAINED, seed=0).fit(*people())
    assert torch.get_rng_state().equal(before)
    assert (again.class_scores(x) == fitted.class_scores(x)).all()
    assert not np.allclose(Learned(**TRAINED, seed=1).fit(*people()).class_scores(x), fitted.class_scores(x))


def test_rows_streamed_from_disk_give_the_same_model(fitted):
    x, labels, subjects = people()
    with spdtorch.memory_budget(1):
        rows = Rows.empty(len(x), 21, x.dtype, x.device)
    rows.write(spdtorch.linalg.pack(spdtorch.logm(x)))
    model = Learned(**TRAINED).fit_rows(rows, labels, subjects)
    np.testing.assert_allclose(model.predict_rows(rows), fitted.class_scores(x), atol=1e-5)


def test_too_many_labels_for_the_budget_are_refused():
    x, _, subjects = people()
    with spdtorch.memory_budget(200_000), pytest.raises(spdtorch.ResourceError, match="for 54 labels"):
        Learned().fit(x, np.arange(len(x)) // 2, subjects)


@pytest.mark.parametrize("bad", [{"rank": 0}, {"rounds": 1.5}, {"batch_size": None}, {"learning_rate": 2}])
def test_bad_options_are_refused(bad):
    with pytest.raises(spdtorch.OptionError, match=next(iter(bad))):
        Learned(**bad).fit(*people())
