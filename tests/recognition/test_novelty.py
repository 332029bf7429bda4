import numpy as np
import pytest

from spdtorch.estimators.targets import number
from spdtorch.evaluation import LeaveOneSubjectOut
from spdtorch.models import Prototype, Recogniser
from spdtorch.motion import Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition import novelty
from spdtorch.recognition.profiles import Profiler
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError

RANDOM = np.random.default_rng(0)
NONSENSE = {
    "frozen": (lambda clip: clip[:1] + 0 * clip, novelty.STILL),
    "frozen, with a sensor's noise": (lambda clip: RANDOM.normal(clip[0], 5, clip.shape), novelty.STILL),
    "white noise": (lambda clip: RANDOM.uniform(0, 500, clip.shape), novelty.NOISE),
    "drifting noise": (lambda clip: RANDOM.normal(0, 20, clip.shape).cumsum(0), novelty.MISSHAPEN),
    "scrambled": (lambda clip: np.roll(clip, 3, 1), novelty.MISSHAPEN),
    "short": (lambda clip: clip[:15], novelty.SHORT),
}


@pytest.fixture(scope="module")
def new(walks):
    return np.flatnonzero(walks[2] == walks[2][0])


@pytest.fixture(scope="module")
def recogniser(as_dataset, new, tmp_path_factory):
    path, others = tmp_path_factory.mktemp("model") / "model.npz", np.delete(np.arange(60), new)
    Recogniser.fit(prepare(as_dataset().subset(others)), Descriptor(), Prototype()).save(path)
    return Recogniser.load(path)


@pytest.mark.parametrize("jitter", [0, 5])
def test_a_new_person_is_labelled(recogniser, as_dataset, walks, new, jitter):
    clips = [RANDOM.normal(walks[0][i], jitter) / 1000 for i in new]
    prediction = recogniser.predict(as_dataset(clips, None, None))
    assert prediction.reasons == [""] * len(new)
    assert prediction.predicted == [prediction.labels[i] for i in prediction.probabilities.argmax(1)]


@pytest.mark.parametrize("kind", NONSENSE)
def test_nonsense_gets_a_reason_and_no_label_unless_forced(recogniser, as_dataset, walks, new, kind):
    spoil, reason = NONSENSE[kind]
    clips = as_dataset([spoil(walks[0][i]) for i in new[:5]], None, None)
    declined, forced = recogniser.predict(clips), recogniser.predict(clips, force=True)
    assert (declined.predicted, declined.reasons) == ([""] * 5, [reason] * 5)
    assert [row[-1] for row in declined.table()[1]] == declined.reasons
    assert all(forced.predicted) and forced.predicted == declined.most_probable


def test_a_collapsed_torso_is_declined_or_if_forced_refused(recogniser, as_dataset, walks, new):
    good = walks[0][new[0]]
    bad = good.copy()
    bad[:, [1, 4]] = good[:, [0, 3]] + 0.1  # the right hip and shoulder lie on the left ones
    takes = as_dataset([good, bad], None, None)
    assert recogniser.predict(takes).reasons == ["", novelty.MISSHAPEN]
    with pytest.raises(DataError, match="torso"):
        recogniser.predict(takes, force=True)


def test_a_pause_in_a_timeline_gets_no_label(recogniser, as_dataset, walks, new):
    walk = walks[0][new[0]][:120]
    take = np.concatenate([walk, RANDOM.normal(walk[-1], 1, walk.shape), walk[::-1]])
    timeline = recogniser.predict(as_dataset([take], None, None), window=4, hop=4)
    assert timeline.reasons == ["", novelty.STILL, ""]


def test_a_model_that_was_trained_on_still_takes_labels_them(as_dataset, walks):
    clips = [clip[:1] + 0 * clip if i % 2 else clip for i, clip in enumerate(walks[0][:20])]
    prepared = prepare(as_dataset(clips, ["walking", "standing"] * 10, walks[2][:20]))
    prediction = Recogniser.fit(prepared, Descriptor(), Prototype()).predict(prepared)
    assert prediction.predicted == ["walking", "standing"] * 10


def test_a_fold_declines_by_its_own_training_clips(as_dataset, walks, new):
    clips = [clip[:15] if i in new else clip for i, clip in enumerate(walks[0])]
    folds = LeaveOneSubjectOut().split(*walks[1:])
    reasons = novelty.cross_reasons(Profiler(prepare(as_dataset(clips))).profiles(), number(walks[2]), folds)
    assert reasons.tolist() == [novelty.SHORT if i in new else "" for i in range(60)]


@pytest.mark.parametrize("kind", ["frozen", "frozen, with a sensor's noise", "white noise", "scrambled"])
def test_nonsense_stands_out_among_a_persons_own_takes(as_dataset, walks, kind):
    takes = as_dataset([*walks[0][:3], NONSENSE[kind][0](walks[0][3])], None, None)
    assert novelty.is_sound(Profiler(prepare(takes)).profiles()).tolist() == [True, True, True, False]


@pytest.mark.parametrize("recentre", [False, True])
def test_declining_costs_no_second_pass_over_the_frames(prepared, recentre, monkeypatch, tmp_path):
    expected = Recogniser.fit(prepared, Descriptor(), Prototype()).novelty
    loads, frames = [], Prepared.frames
    monkeypatch.setattr(Prepared, "frames", lambda self, i: loads.append(i) or frames(self, i))
    for _ in ("cold", "warm"):
        found = Recogniser.fit(prepared, Descriptor(), Prototype(), cache=Cache(tmp_path), recentre=recentre)
        np.testing.assert_equal(vars(found.novelty), vars(expected))
        assert set(loads) == set(range(60)) and len(loads) <= 61  # the first clip also sizes the job


def test_one_clip_is_refused_without_warnings(prepared, recwarn):
    with pytest.raises(DataError, match="two labels or more"):
        Recogniser.fit(prepared.subset([0]), Descriptor(), Prototype())
    assert not recwarn.list


def test_each_groups_shapes_are_measured_by_the_others():
    shapes, groups = np.random.default_rng(0).normal(size=(11, 5)), np.arange(11) % 3
    centre, scale, distances = novelty._shape_model(shapes, groups)
    np.testing.assert_allclose([centre, scale], [shapes.mean(0), np.hypot(shapes.std(0), 0.1)])
    for shape, group, found in zip(shapes, groups, distances, strict=True):
        others = shapes[groups != group]
        z_scores = (shape - others.mean(0)) / np.hypot(others.std(0), 0.1)
        assert found == pytest.approx(np.sqrt(np.mean(z_scores**2)))
