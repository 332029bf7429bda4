"""The estimators on plain matrices, against pyRiemann."""

import numpy as np
import pytest
import torch
from pyriemann import estimation, tangentspace, transfer
from pyriemann.artifact_detection import Potato as TheirPotato
from pyriemann.classification import MDM
from pyriemann.clustering import Kmeans
from pyriemann.geometry.distance import pairwise_distance
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

import spdtorch
from spdtorch.estimators.charts import embed
from spdtorch.estimators.rows import Rows
from spdtorch.geometry import METRICS, get_metric
from spdtorch.io import Clip
from spdtorch.models import Covariances, KMeans, Potato, Prototype, Recentre, TangentSpace
from spdtorch.recognition.centres import own_mean
from spdtorch.recognition.people import by_subject, less_centres
from spdtorch.runtime.errors import DataError, MatrixError, OptionError

GROUPS = np.arange(60) % 3
RANDOM = np.random.default_rng(0)
SIGNALS = RANDOM.normal(size=(3, 4, 4))[GROUPS] @ RANDOM.normal(size=(60, 4, 50))
MATRICES = np.array([np.cov(signal) for signal in SIGNALS])


@pytest.mark.parametrize(("ours", "theirs"), [(None, "cov"), ("ledoit_wolf", "lwf"), ("oas", "oas")])
def test_covariances_take_channels_before_times(ours, theirs):
    # Scikit-learn's shrinkage estimators divide by the number of times, not by one less.
    expected = estimation.Covariances(theirs).fit_transform(SIGNALS) * (50 / 49 if ours else 1)
    np.testing.assert_allclose(Covariances(ours).fit_transform(SIGNALS), expected, atol=1e-10)


@pytest.mark.parametrize("metric", ["riemann", "euclid"])
def test_the_tangent_space_is_pyriemanns(metric):
    ours, theirs = (
        TangentSpace(metric).fit(MATRICES[:40]),
        tangentspace.TangentSpace(metric).fit(MATRICES[:40]),
    )
    vectors = ours.transform(MATRICES[40:])
    np.testing.assert_allclose(vectors, theirs.transform(MATRICES[40:]), atol=1e-5)
    np.testing.assert_allclose(ours.inverse_transform(vectors), MATRICES[40:], atol=1e-8)
    assert len(ours.get_feature_names_out()) == 10


@pytest.mark.parametrize("metric", [name for name in METRICS if get_metric(name).defines("log_map")])
def test_a_vectors_length_is_the_distance_from_the_mean(metric):
    space = TangentSpace(metric)
    vectors = space.fit_transform(MATRICES)
    np.testing.assert_allclose(
        np.linalg.norm(vectors, axis=1), spdtorch.distance(MATRICES, space.reference_, metric)
    )
    np.testing.assert_allclose(space.inverse_transform(vectors), MATRICES, atol=1e-8)


def test_each_band_has_its_own_tangent_space():
    bands, space = MATRICES.reshape(20, 3, 4, 4), TangentSpace()
    expected = np.hstack([TangentSpace().fit_transform(bands[:, band]) for band in range(3)])
    np.testing.assert_allclose(space.fit_transform(bands), expected, atol=1e-6)
    np.testing.assert_allclose(space.inverse_transform(expected), bands, atol=1e-5)


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
def test_sample_weights_are_pyriemanns_and_zero_masks_anything(metric):
    weights, spoiled = np.arange(60) % 7, MATRICES.copy()
    spoiled[weights == 0] = np.nan
    kept = MATRICES[weights > 0], GROUPS[weights > 0], weights[weights > 0].astype(float)
    reference = TangentSpace(metric).fit(spoiled, sample_weight=weights).reference_
    np.testing.assert_allclose(reference, tangentspace.TangentSpace(metric).fit(*kept).reference_, atol=1e-6)
    distances = Prototype(metric).fit(spoiled, GROUPS, sample_weight=weights).transform(MATRICES)
    np.testing.assert_allclose(distances, MDM(metric).fit(*kept).transform(MATRICES), atol=1e-5)


@pytest.mark.parametrize("estimator", [TangentSpace(), Recentre()])
def test_one_matrix_is_not_erased_by_its_own_mean(estimator):
    with pytest.raises(DataError, match="its own mean"):
        estimator.fit_transform(MATRICES[:1])


def test_a_flat_epoch_is_named():
    signals = SIGNALS * (np.arange(60) != 4)[:, None, None]
    with pytest.raises(MatrixError, match=r"matrix 4 .*flat"):
        make_pipeline(Covariances("oas"), TangentSpace()).fit(signals)


def test_recentring_each_batch_by_its_own_mean_is_pyriemanns_tsupdate():
    ours, theirs = (
        make_pipeline(Recentre(new="own"), TangentSpace()),
        tangentspace.TangentSpace(tsupdate=True),
    )
    fitted, new = MATRICES[GROUPS == 0], MATRICES[GROUPS == 1]
    np.testing.assert_allclose(ours.fit(fitted).transform(new), theirs.fit(fitted).transform(new), atol=1e-5)


@pytest.mark.parametrize("new", ["own", "training"])
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", "roc_auc", "neg_log_loss"])
def test_routed_groups_work_with_any_scorer(scoring, new, recwarn):
    labels = np.arange(60) // 3 % 2
    x = MATRICES * (1 + labels)[:, None, None]
    options = {"cv": LeaveOneGroupOut(), "scoring": scoring, "error_score": "raise"}
    centred, last = Recentre().fit_transform(x, groups=GROUPS), (TangentSpace(), LogisticRegression())
    expected = cross_val_score(make_pipeline(*last), centred, labels, groups=GROUPS, **options)
    with config_context(enable_metadata_routing=True):
        first = Recentre(new=new).set_fit_request(groups=True).set_transform_request(groups=True)
        scores = cross_val_score(make_pipeline(first, *last), x, labels, params={"groups": GROUPS}, **options)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert any("new='own'" in str(w.message) for w in recwarn) == (new != "own" and scoring is not None)


def test_recentring_is_pyriemanns_for_known_and_new_groups():
    _, encoded = transfer.encode_domains(MATRICES, np.zeros(60, int), GROUPS.astype(str))
    expected = transfer.TLCenter("0").fit_transform(MATRICES, encoded)
    fitted = Recentre().fit(MATRICES[GROUPS < 2], groups=GROUPS[GROUPS < 2])
    np.testing.assert_allclose(fitted.transform(MATRICES, GROUPS), expected, atol=1e-5)
    np.testing.assert_allclose(fitted.transform(MATRICES[1:2], [1]), expected[1:2], atol=1e-5)
    with pytest.raises(DataError, match="its own mean"):
        fitted.transform(MATRICES[:1], [2])
    with pytest.raises(DataError, match="pass groups"):
        fitted.transform(MATRICES)


@pytest.mark.parametrize("metric", METRICS)
def test_recentred_groups_have_the_identity_as_their_mean(metric):
    gains = np.random.default_rng(0).lognormal(size=(60, 4, 1))  # which spread each group widely
    centred = Recentre(metric).fit_transform(gains * MATRICES * gains.mT, groups=GROUPS)
    for group in range(3):
        np.testing.assert_allclose(spdtorch.mean(centred[group == GROUPS], metric), np.eye(4), atol=1e-5)


@pytest.mark.parametrize("metric", ["riemann", "logchol", "chol", "wasserstein"])
def test_each_band_is_recentred_by_its_own_mean(metric):
    bands, groups, fitted = MATRICES.reshape(20, 3, 4, 4), np.arange(20) % 2, Recentre(metric)
    expected = np.stack([fitted.fit_transform(bands[:, band], groups=groups) for band in range(3)], 1)
    np.testing.assert_allclose(fitted.fit_transform(bands, groups=groups), expected, atol=1e-5)
    with pytest.raises(DataError, match="in fitting"):
        fitted.transform(bands[..., :3, :3], groups)


def test_the_pipeline_recentres_as_the_estimator_does():
    x = torch.from_numpy(MATRICES)
    rows, clips = Rows.of(embed(x, "logeuclid")), [Clip("take", subject=str(group)) for group in GROUPS]
    centres = {
        name: own_mean(rows[own], [clips[i] for i in own], []) for name, own in by_subject(clips).items()
    }
    rows = less_centres(rows, clips, centres.__getitem__)
    expected = embed(Recentre("logeuclid").fit_transform(x, groups=GROUPS), "logeuclid")
    torch.testing.assert_close(rows.tensor(), expected)


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
def test_k_means_finds_pyriemanns_clusters(metric):
    ours = KMeans(3, metric, random_state=0).fit(MATRICES)
    theirs = Kmeans(3, metric=metric, init=MATRICES[:3], n_init=1).fit(MATRICES)
    order = ours.labels_[:3]
    np.testing.assert_array_equal(ours.labels_, order[theirs.predict(MATRICES)])
    np.testing.assert_allclose(ours.cluster_centers_[order], theirs.centroids(), atol=1e-5)
    distances = pairwise_distance(MATRICES, ours.cluster_centers_, metric)
    np.testing.assert_allclose(ours.transform(MATRICES), distances, atol=1e-8)
    assert ours.inertia_ == pytest.approx((distances.min(1) ** 2).sum()) == -ours.score(MATRICES)


def test_k_means_survives_copies_and_empty_clusters():
    assert KMeans(3, random_state=0).fit(MATRICES[[0] * 5]).inertia_ < 1e-12
    start = np.stack([MATRICES[0], 1e9 * np.eye(4)])
    fitted = KMeans(2, init=start).fit(MATRICES)
    assert not fitted.labels_.any() and np.array_equal(fitted.cluster_centers_[1], start[1])
    with pytest.raises(OptionError, match="init must be 3"):
        KMeans(3, init=start).fit(MATRICES)


def test_the_potato_is_pyriemanns():
    x = np.concatenate([MATRICES[GROUPS == 0], MATRICES[GROUPS == 0] * 1.1, 1e3 * MATRICES[1:3]])
    ours, theirs = Potato().fit(x), TheirPotato().fit(x)
    np.testing.assert_allclose(ours.z_scores(MATRICES), theirs.transform(MATRICES), atol=1e-5)
    assert ours.predict(x).tolist() == [1] * 40 + [-1] * 2 == (2 * theirs.predict(x) - 1).tolist()


def test_a_pipeline_runs_from_signals_to_labels():
    pipeline = make_pipeline(Covariances("oas"), Recentre(), TangentSpace(), LogisticRegression())
    assert pipeline.fit(SIGNALS[:30], GROUPS[:30]).score(SIGNALS[30:], GROUPS[30:]) == 1


@pytest.mark.parametrize("estimator", [Covariances(), TangentSpace(), Recentre(), KMeans(random_state=0)])
def test_tensors_give_tensors_and_reversed_arrays_work(estimator, device):
    expected = estimator.fit(MATRICES[::-1]).transform(MATRICES)
    np.testing.assert_allclose(estimator.transform(MATRICES[:1][::-1]), expected[:1], atol=1e-10)
    result = estimator.transform(torch.tensor(MATRICES, dtype=torch.float32, device=device))
    assert (result.dtype, result.device.type) == (torch.float32, device.type)
    np.testing.assert_allclose(result.cpu(), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("metric", ["riemann", "logeuclid"])
@pytest.mark.parametrize("kind", [TangentSpace, Recentre, KMeans, Potato])
def test_what_is_not_spd_is_refused(kind, metric):
    estimator = kind(metric=metric).fit(MATRICES)
    with pytest.raises(MatrixError):
        kind(metric=metric).fit(-MATRICES)
    for method in (estimator.predict if kind is Potato else estimator.transform, estimator.fit):
        with pytest.raises(MatrixError):
            method(np.triu(MATRICES))
        with pytest.raises(DataError, match="one matrix"):
            method(MATRICES[0])
