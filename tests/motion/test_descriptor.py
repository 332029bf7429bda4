from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

import spdtorch
from spdtorch.estimators.charts import embed
from spdtorch.io import Dataset, Recording
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor, Moments
from spdtorch.motion.descriptor.filtering import smooth, thin
from spdtorch.motion.descriptor.kinematics import Motion, pca_axes
from spdtorch.motion.descriptor.views import Views
from spdtorch.reference import pipeline as reference
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers

MARKERS = ("LASI", "RASI", "LPSI", "RPSI", "C7", "LSHO", "RSHO", "LWRA", "RANK")
DAOUDI = {"scale": False, "step": None, "floor": 0, "ridge": 1e-6}


@pytest.fixture(scope="module")
def clips():
    prepared = prepare(Walkers(5), Cleaning(include=MARKERS))
    columns = [prepared.layout.markers.index(name) for name in MARKERS]
    return [prepared.frames(i)[:, columns].astype(float) for i in range(5)]


def describe(kind, clips, rate=120, **options):
    return kind(markers=MARKERS, rate=rate, **options).fit_transform(clips)


def torso_of(layout):
    return reference.Torso(layout.torso, layout.pelvis, layout.shoulders, layout.left, layout.right)


@pytest.mark.parametrize("axes", ["anatomical", "pca"])
@pytest.mark.parametrize("options", [{}, DAOUDI])
def test_it_matches_the_reference_at_mixed_rates_and_across_gaps(clips, axes, options, device):
    gapped = clips[0].copy()
    gapped[200:260, 7] = np.nan
    recordings = [Recording(gapped, MARKERS, 120), Recording(clips[1][::2], MARKERS, 60)]
    prepared = prepare(Dataset.from_recordings(recordings + [Recording(c, MARKERS, 120) for c in clips[2:]]))
    assert len(prepared.breaks(0)) == 1
    motion = Motion.gather(prepared, np.arange(5), torch.float64).part(slice(None), device)
    for i, matrix in enumerate(Descriptor(axes=axes, **options).describe(motion).cpu().numpy()):
        expected = reference.descriptor(
            prepared.frames(i),
            prepared.rates[i],
            torso_of(prepared.layout),
            breaks=prepared.breaks(i),
            pca=axes == "pca",
            **(options and options | {"step": 1 / 120}),  # a frame at the commonest rate
        )
        np.testing.assert_allclose(matrix, expected, atol=1e-11 * expected.max())


def test_following_the_torso_removes_the_walked_path(clips):
    turns = Rotation.from_rotvec(np.linspace(0, [1, 2, 3], len(clips[0]))).as_matrix()
    carried = clips[0] @ turns + np.linspace(0, [[900, 0, 50]], len(turns))
    for axes in ("anatomical", "pca"):
        np.testing.assert_allclose(
            *describe(Descriptor, [clips[0], carried], frame="follow", axes=axes), atol=1e-9
        )


@pytest.mark.parametrize("kind", [Descriptor, Moments, Views])
@pytest.mark.parametrize("axes", ["anatomical", "pca"])
@given(seed=st.integers(0, 2**32), power=st.floats(-4, 4))
def test_rotating_shifting_and_rescaling_the_lab_changes_nothing(clips, kind, axes, seed, power):
    rng, clip = np.random.default_rng(seed), clips[0][:120]
    moved = 10**power * (clip @ Rotation.random(rng=rng).as_matrix() + rng.normal(0, 1e4, 3))
    np.testing.assert_allclose(*describe(kind, [clip, moved], axes=axes), atol=1e-7)


def test_starting_a_frame_later_barely_moves_the_descriptor(clips):
    matrices = torch.from_numpy(describe(Descriptor, [clips[0][1:], *clips]))
    distances = spdtorch.distance(matrices[1], matrices)
    assert distances[0] < 0.1 * distances[2:].min()


@pytest.mark.parametrize("kind", [Descriptor, Moments, Views])
def test_a_clip_does_not_depend_on_its_batch(clips, kind):
    ragged = [clips[0][:301], clips[1][:400:2], clips[2][:2], clips[3][:7]]
    recordings = [
        Recording(clip, MARKERS, rate) for clip, rate in zip(ragged, (120, 60, 120, 100), strict=True)
    ]
    prepared = prepare(Dataset.from_recordings(recordings))
    together = kind().describe(Motion.gather(prepared, np.arange(4), torch.float64))
    assert together.isfinite().all()
    for i in range(4):
        alone = kind().describe(Motion.gather(prepared, np.array([i]), torch.float64))
        torch.testing.assert_close(together[i], alone[0], rtol=0, atol=1e-8)


def test_kapurs_features_are_the_moments_of_the_derivatives(clips):
    features = describe(Moments, clips, frame="lab", scale=False, step=1)
    for clip, row in zip(clips, features, strict=True):
        x, v, a = (np.diff(clip.reshape(len(clip), -1), order, 0) * 120**order for order in range(3))
        expected = [v.mean(0), a.mean(0), *(series.std(0, ddof=1) for series in (x, v, a))]
        np.testing.assert_allclose(row, np.concatenate(expected), rtol=1e-9, atol=1e-7)
    assert Moments().feature_markers(9).shape == (2, features.shape[1])


def test_thinning_averages_runs_and_keeps_stretches_apart(clips):
    gapped = clips[0][:163].copy()
    gapped[62:122, 7] = np.nan
    prepared = prepare(Dataset.from_recordings([Recording(gapped, MARKERS, 120)]))
    motion = Motion.gather(prepared, np.arange(1), torch.float64)
    expected = prepared.frames(0)[:100].reshape(25, 4, 9, 3).mean(1)
    np.testing.assert_allclose(thin(motion, 1 / 30, blend_gaps=True).positions[0], expected)
    expected[15] = gapped[60]  # the run that the gap cuts
    thinned = thin(motion, 1 / 30)
    np.testing.assert_allclose(thinned.positions[0], expected)
    assert np.flatnonzero(~thinned.moved[0]).tolist() == [0, 15, 16]


def test_each_view_is_the_same_at_another_capture_rate(clips):
    slow = describe(Views, [clips[0][:400].reshape(200, 2, 9, 3).mean(1)], rate=60)
    fast = describe(Views, [clips[0][:400]])
    np.testing.assert_allclose(slow, fast, atol=1e-8)
    assert Views().feature_markers(9).shape == (2, fast.shape[1])


def test_coordination_is_the_pattern_of_relative_motion(clips):
    row = describe(Views, [clips[0]], frame="lab", scale=False, step=None, floor=1.5, smoothing=0, jitter=0)[
        0
    ]
    i, j = np.triu_indices(9, 1)
    steps = np.diff(clips[0][:, i] - clips[0][:, j], axis=0)
    expected = np.log((steps**2).sum(2).mean(0) + 0.1**2)
    speeds = row[Views().columns(len(row))["coordination"]].reshape(3, -1)[1]
    np.testing.assert_allclose(speeds, expected - expected.mean(), atol=1e-8)


@pytest.mark.parametrize("markers", [MARKERS, MARKERS[:4] + MARKERS[7:]], ids=["upright", "pelvis"])
def test_views_of_a_motionless_body_are_finite(clips, markers):
    still = np.repeat(clips[0][:1, [MARKERS.index(name) for name in markers]], 20, 0)
    assert np.isfinite(Views(markers=markers, rate=30).fit_transform([still])).all()


def test_one_collapsed_frame_does_not_cost_a_clip_its_views(clips):
    glitched = clips[0][::4].copy()
    glitched[40] = glitched[40, 0]
    assert np.isfinite(describe(Views, [glitched], rate=30)).all()


def test_tensors_give_tensors_and_float32_is_close(clips, device):
    result = describe(Descriptor, [torch.tensor(clip, device=device) for clip in clips], dtype="float32")
    assert (result.device.type, result.dtype) == (device.type, torch.float32)
    np.testing.assert_allclose(result.cpu(), describe(Descriptor, clips), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"frame": "x"}, {"axes": "x"}, {"floor": -1}, {"ridge": np.nan}, {"step": 0}, {"dtype": "half"}],
)
def test_bad_arguments_are_refused(clips, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        describe(Descriptor, clips, **options)


def test_bare_arrays_need_names_a_rate_and_three_axes(clips):
    with pytest.raises(OptionError, match="markers="):
        Descriptor().fit(clips)
    with pytest.raises(DataError, match=r"\(frames, markers, 3\)"):
        describe(Descriptor, clips[0])


def test_every_backend_finds_the_torsos_principal_axes(backend, device):
    random = np.random.default_rng(0)
    turns = Rotation.random(600, 0).as_matrix().reshape(2, 300, 3, 3)
    torso = np.linalg.qr(random.normal(size=(2, 300, 7, 3)))[0] * [2, 3, 1] @ turns.swapaxes(-1, -2)
    near = turns @ Rotation.from_rotvec([0.1, 0.2, -0.1]).as_matrix()
    axes = pca_axes(torch.tensor(torso, device=device), torch.tensor(near, device=device))
    np.testing.assert_allclose(axes.cpu(), turns, atol=1e-10)


def test_smoothing_is_a_gaussian_average_within_each_stretch(clips):
    gapped = clips[0][:400].copy()
    gapped[150:210, 7] = np.nan
    prepared = prepare(Dataset.from_recordings([Recording(gapped, MARKERS, 120)]))
    smoothed = smooth(Motion.gather(prepared, np.arange(1), torch.float64), 0.05).positions[0]
    expected = []
    for stretch in np.split(prepared.frames(0), prepared.breaks(0)):
        total, weight = (
            gaussian_filter1d(x, 6, 0, mode="constant", radius=19) for x in (stretch, stretch * 0 + 1)
        )
        expected.append(total / weight)
    assert len(expected) == 2
    np.testing.assert_allclose(smoothed, np.concatenate(expected), atol=1e-8)


@pytest.mark.parametrize("spoil", ["jitter", "rate"])
def test_the_sensor_moves_every_view_far_less_than_another_walk_does(clips, spoil):
    if spoil == "rate":
        spoiled = describe(Views, [clips[0][2::4]], rate=30)[0]
    else:
        spoiled = describe(Views, [clips[0] + np.random.default_rng(0).normal(0, 2, clips[0].shape)])[0]
    own, *others = describe(Views, clips)
    for columns in Views().columns(len(own)).values():
        nearest = min(np.linalg.norm((own - other)[columns]) for other in others)
        assert np.linalg.norm((own - spoiled)[columns]) < 0.2 * nearest


def test_the_matrices_take_the_same_markers_in_any_order_and_name_them():
    walk = prepare(Walkers(1))
    frames, names = walk.frames(0)[:200].astype(float), np.array(walk.layout.markers)
    chosen = []
    for order in (np.arange(43), np.random.default_rng(0).permutation(43)):
        views = Views(markers=names[order].tolist(), rate=120)
        row = views.fit_transform([frames[:, order]])[0]
        owners, columns = views.feature_markers(views.layout_), views.columns(len(row))
        assert owners.shape == (2, len(row))
        chosen.append(set(np.array(views.layout_.markers)[owners[0, columns["phases"]]]))
    assert chosen[0] == chosen[1] and len(chosen[0]) == 20
    for limb in set(range(43)) - set(views.layout_.torso):
        shaken = frames[:, order].copy()
        shaken[:, list(views.markers).index(views.layout_.markers[limb]), 2] += 300 * np.sin(
            np.arange(200) / 9
        )
        change = np.abs(views.transform([shaken])[0] - row)[columns["whole clip"]]
        named = (owners[:, columns["whole clip"]] == limb).any(0)
        assert named[change.argmax()] if named.any() else change.max() < 1e-9


@pytest.mark.parametrize("kind", [Descriptor, Moments, Views])
def test_markers_that_only_serve_the_torso_are_not_described(clips, kind):
    prepared = prepare(Dataset.from_recordings([Recording(clips[0], MARKERS, 120)]))
    motion = Motion.gather(prepared, np.arange(1), torch.float64)
    fewer = replace(motion, layout=replace(motion.layout, undescribed=2))
    row = embed(kind().describe(fewer), "euclid")[0]
    assert kind().feature_markers(fewer.layout).shape == (2, len(row))
    if kind is not Views:
        kept = (kind().feature_markers(9) < 7).all(0)
        torch.testing.assert_close(row, embed(kind().describe(motion), "euclid")[0, kept])


def test_velocity_per_frame_is_per_frame_of_the_layouts_rate(clips):
    prepared = prepare(Dataset.from_recordings([Recording(clips[0], MARKERS, 120)]))
    motion = Motion.gather(prepared, np.arange(1), torch.float64)
    slower = replace(motion, layout=replace(motion.layout, rate=60))
    torch.testing.assert_close(
        Descriptor(step=None).describe(slower), Descriptor(step=1 / 60).describe(motion)
    )


@pytest.mark.parametrize("shift", [0, 2, 4])
def test_a_turn_that_is_hidden_in_a_gap_adds_no_effort(shift):
    walk = prepare(Walkers(1))
    whole = walk.frames(0)
    gapped = whole.copy()
    gapped[320 + shift : 560 + shift] = np.nan
    vectors = Views().fit_transform([Recording(clip, walk.layout.markers, 120) for clip in (whole, gapped)])
    efforts = vectors[:, Views().columns(vectors.shape[1])["effort about the torso"]]
    assert np.linalg.norm(efforts[0] - efforts[1]) < 0.5  # another emotion is about 4 away


def test_a_short_clips_logs_by_the_smaller_matrix_are_the_same_and_so_is_their_gradient():
    frames = torch.randn(3, 5, 18, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    frames[1, 3:], frames[2] = 0, 0  # padding, and a clip that does not move
    results = []
    for views in (Views(), Views(ridge=1e-300)):
        given = frames.clone().requires_grad_()
        logs = views._log_covariance(given, 2)
        results.append([logs, *torch.autograd.grad(logs.sin().sum(), given)])
    torch.testing.assert_close(*results, atol=1e-9, rtol=0)
