"""Copies of a clip, and two names for one person, are caught in every kind of data set."""

from dataclasses import replace

import pytest

from spdtorch.evaluation import choose, evaluate
from spdtorch.io import Dataset, open_dataset, write_c3d, write_packed
from spdtorch.models import Prototype, Recogniser
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers


@pytest.fixture(scope="module")
def walk():
    whole = Walkers(1).load(0)
    return replace(whole, positions=whole.positions[:60])


@pytest.fixture(params=["memory", "packed", "folder"])
def source(request, tmp_path):
    def make(recordings, subjects):
        dataset = Dataset.from_recordings(recordings, subjects, ["joy"] * len(subjects))
        if request.param == "packed":
            write_packed(tmp_path / "set.npz", dataset)
            return open_dataset(tmp_path / "set.npz")
        if request.param == "folder":
            for number, (recording, subject) in enumerate(zip(recordings, subjects, strict=True)):
                write_c3d(tmp_path / "takes" / f"{number}_{subject}_joy.c3d", recording)
            return open_dataset(tmp_path / "takes", "*_{subject}_{label}")
        return dataset

    return make


def test_a_copy_is_a_bad_clip_but_one_that_only_starts_alike_is_not(source, walk, tmp_path):
    other = replace(walk, positions=walk.positions.copy())
    other.positions[30, 0] += 1
    dataset = source([walk, other, replace(walk, positions=walk.positions.copy())], "abc")
    first, _, copy = (clip.name for clip in dataset.clips)
    for _ in range(2):  # the second time, surveys come from the cache
        with pytest.raises(DataError, match=f"1 of 3 clips.*\n  {copy}: it is the same clip as {first}"):
            prepare(dataset, cache=Cache(tmp_path / "cache"))
    assert list(prepare(dataset, skip_bad=True).skipped) == [copy]


def test_subjects_that_look_alike_open_but_are_not_trained_on(source, walk):
    dataset = source([walk, replace(walk, positions=walk.positions + 1)], ["01", "1"])
    assert [clip.subject for clip in dataset.clips] == ["01", "1"]
    with pytest.raises(DataError, match="01 and 1 look like one person"):
        evaluate(prepare(dataset, skip_bad=True), Descriptor(), Prototype())
    text, ok = inspect(dataset)
    assert not ok and "01 and 1 look like one person" in text


def test_letter_case_does_not_make_two_subjects(source, walk):
    assert len({clip.subject for clip in source([walk, walk], ["Ann", "ann"]).clips}) == 1


def test_a_generated_clip_that_is_taken_twice_is_a_copy():
    assert len(prepare(Walkers(2).subset([0, 1, 0]), skip_bad=True)) == 2


def test_unlabelled_clips_may_repeat(walk):
    assert len(prepare(Dataset.from_recordings([walk, walk], ["01", "1"]))) == 2


@pytest.fixture(scope="module")
def recogniser():
    few = Cleaning(include=["?ASI", "?SHO", "?WRA"])
    return Recogniser.fit(prepare(Walkers(6, subjects=2), few), Descriptor(), Prototype())


def test_copies_and_lookalikes_are_labelled_and_described(source, walk, recogniser):
    dataset = source([walk, walk], ["01", "1"])
    first, second = recogniser.predict(dataset, force=True).predicted
    assert first == second != ""
    assert len(Descriptor().fit_transform(dataset)) == 2


@pytest.mark.parametrize(
    "train", [evaluate, Recogniser.fit, lambda *given: choose(*given, {"descriptor.floor": [1, 2]})]
)
def test_copies_that_were_kept_are_not_trained_on(recogniser, train):
    clips = prepare(Walkers(6, subjects=2).subset([*range(6), 0]), recogniser.cleaning, recogniser.layout)
    with pytest.raises(DataError, match="training needs each clip once, and walk00001"):
        train(clips, Descriptor(), Prototype())
    train(clips.subset(range(6)), Descriptor(), Prototype())


def test_renaming_subjects_changes_nothing_else(source, walk):
    dataset = source([walk, walk, walk], ["01", "1", "Ann"])
    renamed = dataset.rename_subjects({"01": "1", "ann": "Bo"})
    assert list(renamed.clips) == [
        replace(c, subject=s) for c, s in zip(dataset.clips, ["1", "1", "Bo"], strict=True)
    ]
    assert renamed.key(2) == dataset.key(2) and dataset.clips[0].subject == "01"
    with pytest.raises(OptionError, match="cannot rename 2: the data's subjects are 01, 1, Ann"):
        dataset.rename_subjects({"2": "1"})
