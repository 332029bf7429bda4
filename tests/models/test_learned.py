"""The learned model, on synthetic matrices whose noise and classes lie along different directions."""

import numpy as np
import pytest
import torch

import spdtorch
from spdtorch.models import Prototype
from spdtorch.models.learned import Learned
from spdtorch.motion.storage.rows import Rows


def people(count=6, each=18, seed=0, device="cpu"):
    rng, turn = np.random.default_rng(seed), np.linalg.qr(np.random.default_rng(7).normal(size=(6, 6)))[0]
    subjects, labels = np.arange(count).repeat(each), np.arange(count * each) % 3
    logs = rng.normal(0, 0.05, (len(labels), 6, 6))
    logs[:, :3, :3] += rng.normal(0, 0.4, (count, 3, 3))[subjects] + rng.normal(0, 0.7, (len(labels), 3, 3))
    logs[np.arange(len(labels)), 3 + labels, 3 + labels] += 0.25
    return spdtorch.expm(torch.tensor(turn @ (logs + logs.mT) @ turn.T, device=device)), labels, subjects


@pytest.fixture(scope="module")
def fitted():
    return Learned(rank=3, rounds=3).fit(*people())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_beats_the_prototypes_on_new_subjects(device, dtype):
    (x, *rest), (new, labels, _) = people(device=device), people(20, seed=1, device=device)
    model = Learned(rank=3, rounds=3).fit(x.to(dtype), *rest)
    assert model.state_["weighting"].device.type == device.type
    assert model.score(new, labels) > 0.9 > 0.7 > Prototype().fit(x, *rest).score(new, labels)


def test_scores_are_minus_the_weighted_distances_to_the_class_means(fitted):
    (x, labels, _), m = people(), fitted.state_["weighting"].numpy()
    assert fitted.rounds_ > 0 and np.linalg.eigvalsh(m).min() > 0
    values, vectors = np.linalg.eigh(x.numpy())
    logs = vectors * np.log(values)[:, None] @ vectors.mT
    means = np.array([logs[labels == label].mean(0) for label in range(3)])
    expected = np.linalg.norm(m @ (logs[:, None] - means) @ m, axis=(2, 3))
    np.testing.assert_allclose(fitted.class_scores(x), -expected, atol=1e-7)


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


def test_only_its_own_seed_decides_it(fitted):
    x, before = people()[0], torch.get_rng_state()
    with torch.inference_mode():
        again = Learned(rank=3, rounds=3, seed=0).fit(*people())
    assert torch.get_rng_state().equal(before)
    assert (again.class_scores(x) == fitted.class_scores(x)).all()
    assert (Learned(rank=3, rounds=3, seed=1).fit(*people()).class_scores(x) != fitted.class_scores(x)).any()


def test_rows_streamed_from_disk_give_the_same_model(fitted):
    x, labels, subjects = people()
    with spdtorch.memory_budget(1):
        rows = Rows.empty(len(x), 21, x.dtype, x.device)
    rows.write(spdtorch.linalg.pack(spdtorch.logm(x)))
    model = Learned(rank=3, rounds=3).fit_rows(rows, labels, subjects)
    np.testing.assert_allclose(model.predict_rows(rows), fitted.class_scores(x), atol=1e-5)


def test_too_many_labels_for_the_budget_are_refused():
    x, _, subjects = people()
    with spdtorch.memory_budget(100_000), pytest.raises(spdtorch.ResourceError, match="for 54 labels"):
        Learned().fit(x, np.arange(len(x)) // 2, subjects)


@pytest.mark.parametrize("bad", [{"rank": 0}, {"rounds": 1.5}, {"batch_size": None}, {"learning_rate": 2}])
def test_bad_options_are_refused(bad):
    with pytest.raises(spdtorch.OptionError, match=next(iter(bad))):
        Learned(**bad).fit(*people())
