"""Calibrating to the person: in evaluations, in saved models, and on another lab's rig."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from spdtorch.evaluation import Holdout, choose, evaluate
from spdtorch.io import Dataset, Recording
from spdtorch.models import Multiview, NearestNeighbours, Prototype, Recogniser
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.centres import Baselines
from spdtorch.runtime.errors import DataError, OptionError

WAYS = pytest.mark.parametrize("way", [{"recentre": True}, {"baseline": "Neutral"}], ids=str)
NEW = "s04"


def part(dataset, keep):
    return dataset.subset(i for i, clip in enumerate(dataset.clips) if keep(clip))


def fitted(dataset, model=None, **way):
    known = prepare(part(dataset, lambda clip: clip.subject != NEW))
    return Recogniser.fit(known, Descriptor(), model or Prototype(), **way)


def new_person(dataset):
    return part(dataset, lambda clip: clip.subject == NEW)


@WAYS
def test_a_saved_model_agrees_with_the_evaluation(as_dataset, prepared, way, tmp_path):
    result = evaluate(prepared, Descriptor(), Multiview(), Holdout(["s01", "s02", "s03"]), **way)
    fitted(as_dataset(), Multiview(), **way).save(tmp_path / "model.npz")
    prediction = Recogniser.load(tmp_path / "model.npz").predict(new_person(as_dataset()))
    assert prediction.labels == result.labels and ("neutral" in result.labels) == ("recentre" in way)
    assert [clip.name for clip in prediction.clips] == [clip.name for clip in result.clips]
    assert_allclose(prediction.probabilities, result.probabilities, atol=1e-8)
    used = [
        c.name for c in prepared.clips if c.subject == NEW and ("recentre" in way or c.label == "neutral")
    ]
    assert prediction.references == result.results()["references"] == {NEW: used}
    assert prediction.table()[1][0][-1].startswith(used[0])


def test_a_baseline_is_the_same_persons_clips_of_that_label(prepared, walks):
    _, labels, subjects = walks
    rows = evaluate(prepared, Descriptor(), Prototype()).features(range(60))
    centres = np.array([rows[(subjects == subject) & (labels == "neutral")].mean(0) for subject in subjects])
    result = evaluate(prepared, Descriptor(), Prototype(), baseline="neutral")
    assert_allclose(result.features(range(48)), (rows - 0.7 * centres)[labels != "neutral"], atol=1e-12)
    assert result.confusion.sum() == 48 and "neutral clips, the test subject's too" in str(result)


def test_the_default_model_also_divides_by_the_persons_spread(prepared, walks):
    own = np.flatnonzero(walks[2] == NEW)
    plain, result = (evaluate(prepared, Descriptor(), Multiview(), recentre=way) for way in (False, True))
    for view in plain.descriptor.columns(plain.rows.width).values():
        rows = plain.features(own)[:, view]
        expected = (rows - rows.mean(0)) / np.sqrt((rows.var(0) + rows.var(0).mean()) / 2)
        assert_allclose(result.features(own)[:, view], expected, atol=1e-9)


def test_a_baseline_unlike_all_that_were_trained_on_is_subtracted_whole():
    people = torch.randn(20, 60, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    views = [slice(30), slice(30, 60)]
    baselines = Baselines.of(lambda: people[1:], 19, views)
    shifted = people[0] + 50 * (torch.arange(60) >= 30)
    left_in = shifted - baselines.centre(shifted, views).offset
    assert_allclose(left_in, 0.3 * torch.cat([people[0, :30], people[1:, 30:].mean(0)]), atol=1e-12)


@WAYS
def test_tuning_and_permutations_see_the_centred_rows(prepared, way):
    tune, model = {"model.k": [1, 3]}, NearestNeighbours()
    result = evaluate(prepared, Descriptor(), model, tune=tune, permutations=19, **way)
    assert result.p_value == 0.05 and result.null_scores.mean() == pytest.approx(
        1 / len(result.labels), abs=0.06
    )
    others = prepared.subset(i for i, clip in enumerate(prepared.clips) if clip.subject != NEW)
    assert choose(others, Descriptor(), model, tune, **way).options == result.tuned[-1]


@WAYS
@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("window", [None, 4])
def test_nonsense_does_not_enter_the_reference(as_dataset, walks, way, force, window):
    clips, labels, subjects = walks
    noise = np.random.default_rng(0).normal(0, 300, clips[0].shape)
    spoilt = as_dataset([*clips, noise], [*labels, "neutral"], [*subjects, NEW])
    recogniser = fitted(as_dataset(), **way)
    clean, found = (recogniser.predict(new_person(d), window, force=force) for d in (as_dataset(), spoilt))
    assert found.references == clean.references
    assert_allclose(found.scores[: len(clean)], clean.scores, atol=1e-9)
    result = evaluate(prepare(spoilt), Descriptor(), Prototype(), **way)
    assert result.references[NEW] == clean.references[NEW]


@WAYS
def test_a_test_subjects_clips_do_not_shape_the_training_rows(as_dataset, walks, way):
    # One training clip is short. Whether that is odd must not depend on how long the test subject's clips are.
    clips, labels, subjects = walks
    odd = np.flatnonzero((labels == "neutral") & (subjects != NEW))[0]
    trained = []
    for length in (None, 30):
        cut = [c[: 30 if i == odd else length if subjects[i] == NEW else None] for i, c in enumerate(clips)]
        result = evaluate(prepare(as_dataset(cut)), Descriptor(), Prototype(), **way)
        fold, _, _, rows = result.fit_fold(result.subjects.index(NEW))
        trained.append(rows[fold.train].tensor())
    assert_allclose(*trained, atol=1e-9)


@WAYS
def test_references_may_be_given_apart_without_subjects_or_labels(as_dataset, way):
    recogniser, takes = fitted(as_dataset(), **way), new_person(as_dataset())
    together = recogniser.predict(takes)
    recordings = {clip.name: takes.load(i) for i, clip in enumerate(takes.clips)}
    reference = [recordings[name] for name in together.references[NEW]]
    alone = recogniser.predict(recordings[together.clips[2].name], reference=reference)
    assert_allclose(alone.scores, together.scores[2:3], atol=1e-9)
    assert_allclose(recogniser.predict(takes, reference=as_dataset()).scores, together.scores, atol=1e-9)
    with pytest.raises(DataError, match="some takes have no subject"):
        recogniser.predict(as_dataset(), reference=reference)
    with pytest.raises(DataError, match="no subject is given for clip 0"):
        recogniser.predict(reference)


def test_a_person_without_enough_references_is_named(as_dataset, walks):
    dataset = as_dataset()
    first = next(clip for clip in dataset.clips if clip.subject == NEW and clip.label != "neutral")
    lacking = part(dataset, lambda clip: clip.subject != NEW or clip is first)
    message, recogniser = "no baseline clip of subject s04", fitted(dataset, baseline="neutral")
    for train in (evaluate, Recogniser.fit):
        with pytest.raises(DataError, match=message):
            train(prepare(lacking), Descriptor(), Prototype(), baseline="neutral")
    for window in (None, 4):
        with pytest.raises(DataError, match=message):
            recogniser.predict(lacking, window)
    frozen = as_dataset([walks[0][0], walks[0][0][:1].repeat(200, 0)], ["", "neutral"], [NEW, NEW])
    with pytest.raises(DataError, match=r"subject s04.*clip 1 \(hardly moves\)"):
        recogniser.predict(frozen)
    assert all(recogniser.predict(frozen, force=True).predicted)


def test_a_person_with_one_take_gets_the_plain_models_probabilities(as_dataset):
    take = new_person(as_dataset()).subset([0])
    plain, found = (fitted(as_dataset(), recentre=way).predict(take) for way in (False, True))
    assert found.recentred == {NEW: 0}
    assert_allclose(found.probabilities, plain.probabilities, atol=1e-9)


def test_wrong_options_are_refused(prepared, as_dataset):
    with pytest.raises(OptionError, match=r"labels are: .*neutral"):
        evaluate(prepared, Descriptor(), Prototype(), baseline="calm")
    with pytest.raises(OptionError, match="not both"):
        evaluate(prepared, Descriptor(), Prototype(), baseline="neutral", recentre=True)
    with pytest.raises(OptionError, match="logeuclid"):
        Recogniser.fit(prepared, Descriptor(), Prototype("riemann"), baseline="neutral")
    with pytest.raises(OptionError, match="takes no reference"):
        fitted(as_dataset()).predict(as_dataset(), reference=as_dataset())
    with pytest.raises(DataError, match="every clip is of the baseline"):
        fitted(as_dataset(), baseline="neutral").predict(part(as_dataset(), lambda c: c.label == "neutral"))


def test_a_lab_of_shorter_takes_is_not_declined_but_a_fragment_is(as_dataset, walks):
    short = [clip[: 12 if i == 59 else 45] for i, clip in enumerate(walks[0])]
    takes = new_person(as_dataset(short))
    assert not any(fitted(as_dataset()).predict(takes).predicted)
    assert fitted(as_dataset(), recentre=True).predict(takes).reasons == [""] * 14 + [
        "far shorter than the training clips"
    ]


def test_a_name_saved_with_undecoded_bytes_is_found(as_dataset):
    recogniser, take = fitted(as_dataset()), as_dataset().load(0)
    expected = recogniser.predict(take).scores

    def renamed(markers, name):
        return tuple(name if marker == "RANK" else marker for marker in markers)

    today = Dataset.from_recordings([Recording(take.positions, renamed(take.markers, r"Kn\xf6chel"), 30)])
    for saved in ("Kn\ufffdchel", "Kn?chel"):
        layout = replace(recogniser.layout, markers=renamed(recogniser.layout.markers, saved))
        assert_allclose(replace(recogniser, layout=layout).predict(today).scores, expected)
