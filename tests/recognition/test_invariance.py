"""What may differ between people, takes and labs without changing the default model's answer."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from spdtorch.evaluation import Holdout, evaluate
from spdtorch.io import Dataset, Recording, open_dataset
from spdtorch.models import Multiview, Prediction, Recogniser
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.body.anatomy import mirror_partners
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.mend.repair import marker_spread
from spdtorch.recognition import novelty
from spdtorch.runtime.cache import Cache
from spdtorch.synthetic import Walkers

FEW = settings(max_examples=3)
RANDOM = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@dataclass(repr=False)
class Case:
    """A model of half of the people, some takes of the others, and its prediction for those."""

    recogniser: Recogniser
    takes: list[Recording]
    expected: Prediction

    def changed(self, prediction):
        return np.mean(np.array(prediction.most_probable) != self.expected.most_probable)


@cache
def synthetic():
    walks = prepare(Walkers(60, subjects=4), Cleaning(exclude="RBAK"))
    takes = [Recording(walks.frames(i)[::4].astype(float), walks.layout.markers, 30) for i in range(60)]
    return Dataset.from_recordings(takes, *zip(*((c.subject, c.label) for c in walks.clips), strict=True))


def is_trained_on(data):
    subjects = [clip.subject for clip in data.clips]
    return np.isin(subjects, np.unique(subjects)[::2])


def fit(data, index, **options):
    return Recogniser.fit(prepare(data.subset(np.flatnonzero(index))), Descriptor(), Multiview(), **options)


@pytest.fixture(scope="module", params=["synthetic", "walks.npz", "msr_action3d.npz"])
def case(request):
    is_real = request.param != "synthetic"
    data = open_dataset(request.getfixturevalue("real_data") / request.param) if is_real else synthetic()
    recogniser, others = fit(data, is_trained_on(data)), np.flatnonzero(~is_trained_on(data))
    takes = [data.load(i) for i in np.random.default_rng(0).permutation(others)[:30]]
    return Case(recogniser, takes, recogniser.predict(takes))


def mirrored(take, random):
    normal = Rotation.random(random_state=random).apply([1, 0, 0])
    reflection = np.eye(3) - 2 * np.outer(normal, normal)
    return replace(take, positions=take.positions[:, list(mirror_partners(take.markers))] @ reflection)


def in_another_lab(take, random):
    turned = take.positions @ Rotation.random(random_state=random).as_matrix() + random.normal(0, 100, 3)
    return replace(take, positions=turned * 10 ** random.uniform(-3, 3), units=None)


def without(take, *markers):
    kept = [i for i, name in enumerate(take.markers) if name not in markers]
    names, parents = tuple(take.markers[i] for i in kept), take.parents and (-1,) * len(kept)
    return replace(take, positions=take.positions[:, kept], markers=names, parents=parents)


def streamed(recogniser, take, window):
    stream = recogniser.stream(take.markers, take.rate, window)
    return [stream.push(take.positions), stream.flush()]


@pytest.mark.parametrize("change", [mirrored, in_another_lab])
@FEW
@given(random=RANDOM)
def test_a_left_hander_or_a_turned_and_rescaled_lab_gets_the_same_scores(case, change, random):
    found = case.recogniser.predict([change(take, random) for take in case.takes])
    assert_allclose(found.scores, case.expected.scores, atol=1e-4)
    assert found.predicted == case.expected.predicted
    take = case.takes[random.integers(len(case.takes))]
    live = ([part.scores for part in streamed(case.recogniser, t, 2)] for t in (take, change(take, random)))
    assert_allclose(*map(np.concatenate, live), atol=1e-4)


@FEW
@given(random=RANDOM)
def test_standing_before_or_after_changes_at_most_a_tenth_of_the_labels(case, random):
    def waiting(take):
        frames = np.rint(random.uniform(0, 10, 2) * take.rate).astype(int)
        positions = np.pad(take.positions, [frames, (0, 0), (0, 0)], "edge").astype(float)
        millimetre = marker_spread(positions[0]) / 450
        for standing in (positions[: frames[0]], positions[len(positions) - frames[1] :]):
            standing += random.normal(0, random.uniform(0, 2) * millimetre, standing.shape)
        return replace(take, positions=positions)

    takes = list(map(waiting, case.takes))
    found = case.recogniser.predict(takes)
    assert case.changed(found) <= 0.1 and novelty.LONG not in found.reasons
    # One window holds each whole take.
    assert case.changed(case.recogniser.predict(takes, window=60)) <= 0.1


@FEW
@given(rate=st.sampled_from([50, 60, 100, 120]), random=RANDOM)
def test_repeated_frames_get_the_repairs_of_the_distinct_ones(case, rate, random):
    def repairs(takes):
        prepared = prepare(Dataset.from_recordings(takes), layout=case.recogniser.layout)
        return [[repair.marker for repair in prepared.repairs(i)] for i in range(len(takes))]

    def repeated(take):
        index = np.arange(int(len(take.positions) * rate / take.rate)) * take.rate / rate
        return replace(take, positions=take.positions[index.astype(int)], rate=rate)

    assert case.changed(case.recogniser.predict(list(map(repeated, case.takes)))) <= 0.1
    spiky = [replace(take, positions=take.positions.copy()) for take in case.takes]
    for take in spiky:
        take.positions[random.integers(5, len(take.positions) - 5), -1] += 3 * marker_spread(
            take.positions[0]
        )
    assert all(repairs(spiky)) and repairs(list(map(repeated, spiky))) == repairs(spiky)


@FEW
@given(random=RANDOM)
def test_a_missing_marker_is_estimated_and_changes_few_labels_or_else_is_declined(case, random):
    markers, shifts = np.array(case.recogniser.layout.markers), case.recogniser.reliance.shifts
    marker = str(random.choice(markers[shifts <= 1]))
    takes = [without(take, marker) for take in case.takes]
    found = case.recogniser.predict(takes)
    assert found.estimated == [[marker]] * len(takes) and "estimated_markers" in found.table()[0]
    assert case.changed(found) <= 0.2 and novelty.MISSING not in found.reasons
    assert streamed(case.recogniser, takes[0], 60)[1].estimated == [[marker]]


def test_a_take_without_the_part_of_the_body_that_matters_most_is_declined_unless_forced(case):
    covariance, marker = case.recogniser.reliance.covariance, case.recogniser.reliance.shifts.argmax()
    nearest = np.array(case.recogniser.layout.markers)[
        np.argsort(covariance.diagonal() - 2 * covariance[marker])
    ]
    take = without(case.takes[0], *nearest[: int(0.4 * len(nearest))])
    assert case.recogniser.predict(take).reasons == [novelty.MISSING]
    assert all(case.recogniser.predict(take, force=True).predicted)


def test_a_clip_that_is_cut_from_a_take_has_the_takes_repairs(real_data):
    data = open_dataset(real_data / "precog").subset(range(100))
    clips, takes = prepare(data), prepare(data.uncut())
    in_takes = {
        (take.path, repair.marker, frame)
        for i, take in enumerate(takes.clips)
        for repair in takes.repairs(i)
        for frame in range(round(30 * repair.start), round(30 * repair.end))
    }
    in_clips = {
        (clip.path, repair.marker, frame + round(30 * (clip.start or 0)))
        for i, clip in enumerate(clips.clips)
        for repair in clips.repairs(i)
        for frame in range(round(30 * repair.start), round(30 * repair.end))
    }
    assert in_clips and in_clips <= in_takes


def sided_walks():
    """Each walk with one arm held to the hip, and labelled by that arm."""
    data, takes = synthetic(), []
    for i in range(40):
        take = data.load(i)
        positions, arm = take.positions.copy(), ("LELB", "LWRA", "LWRB", "LFIN")
        for column in map(take.markers.index, arm):
            hip = positions[:, take.markers.index("LASI")]
            positions[:, column] = (positions[:, column] + 4 * hip) / 5
        take = replace(take, positions=positions)
        takes.append(mirrored(take, i) if i // 4 % 2 else take)
    labels = [("left", "right")[i // 4 % 2] for i in range(40)]
    return Dataset.from_recordings(takes, [clip.subject for clip in data.clips[:40]], labels)


@pytest.mark.parametrize("source", ["synthetic", "precog"])
def test_labels_that_are_sides_are_found_out_and_lose_nothing(request, source, tmp_path):
    data = (
        open_dataset(request.getfixturevalue("real_data") / source) if source == "precog" else sided_walks()
    )
    prepared = prepare(data)
    found, unmirrored = (evaluate(prepared, Descriptor(), Multiview(mirror=way)) for way in (True, False))
    assert_allclose(found.scores, unmirrored.scores, atol=1e-9)
    assert found.balanced_accuracy > 0.9 and "are sides" in str(found)
    Recogniser.fit(prepared, Descriptor(), Multiview()).save(tmp_path / "model.npz")
    sides = Recogniser.load(tmp_path / "model.npz").sides
    assert sides and all("left" in pair and "right" in pair for pair in sides)


@pytest.mark.parametrize(("source", "labels"), [("synthetic", 1), ("walks.npz", 2), ("ebmdb4", 1)])
def test_a_person_with_few_labels_loses_little_by_recentring(request, source, labels, tmp_path):
    is_real, kept = source != "synthetic", Cache(tmp_path)
    takes = open_dataset(request.getfixturevalue("real_data") / source) if is_real else synthetic()
    whole = prepare(takes, cache=kept)
    names, subjects = (sorted({getattr(clip, part) for clip in whole.clips}) for part in ("label", "subject"))
    runs = {False: [], True: []}
    for tested in (subjects[start::4] for start in range(4)):
        # Each test person becomes several, who each show only some of the labels.
        data = whole.subset(range(len(whole)))
        data.clips = tuple(
            replace(c, subject=f"{c.subject} part {names.index(c.label) // labels}")
            if c.subject in tested
            else c
            for c in whole.clips
        )
        protocol = Holdout(sorted(set(subjects) - set(tested)))
        for way, own in runs.items():
            run = evaluate(
                data, Descriptor(), Multiview(), protocol, recentre=way, calibrate=True, cache=kept
            )
            own.append([run.accuracy, run.probabilities.max(1).mean()])
    (plain, plain_confidence), (right, confidence) = (np.mean(own, 0) for own in runs.values())
    assert right >= plain - 0.05
    assert confidence - right <= max(plain_confidence - plain, 0) + 0.1


def test_the_real_walks_keep_the_gain_of_recentring(real_data):
    walks = prepare(open_dataset(real_data / "walks.npz"))
    assert evaluate(walks, Descriptor(), Multiview(), recentre=True).balanced_accuracy >= 0.84


def test_a_movement_of_another_kind_is_declined_by_predict_evaluate_and_the_stream(as_dataset, walks):
    clips, _, subjects = walks

    def waving(clip):
        wave = clip[:1].repeat(len(clip), 0)
        wave[:, 6] += 150 * np.sin(np.arange(len(clip)) / 2)[:, None]
        return wave

    data = as_dataset([waving(c) if i >= 52 and subjects[i] == "s04" else c for i, c in enumerate(clips)])
    new = subjects == "s04"
    recogniser = fit(data, ~new)
    reasons = recogniser.predict(data.subset(np.flatnonzero(new))).reasons
    assert reasons[-2:] == [novelty.UNKNOWN] * 2 and sum(map(bool, reasons[:-2])) <= 1
    run = evaluate(prepare(data), Descriptor(), Multiview(), Holdout(["s01", "s02", "s03"]))
    assert run.reasons.tolist() == reasons
    assert set(streamed(recogniser, data.load(59), 4)[0].reasons) == {novelty.UNKNOWN}


def test_real_actions_are_declined_by_a_model_of_walks(real_data):
    walks, actions = (open_dataset(real_data / name) for name in ("walks.npz", "msr_action3d.npz"))
    known = is_trained_on(walks)
    prepared = prepare(walks.subset(np.flatnonzero(known)), Cleaning(skeleton="common"))
    recogniser = Recogniser.fit(prepared, Descriptor(), Multiview())
    assert np.mean(np.array(recogniser.predict(walks.subset(np.flatnonzero(~known))).predicted) != "") >= 0.92
    assert np.mean(np.array(recogniser.predict(actions.subset(range(0, 557, 10))).predicted) == "") >= 0.75
