"""Copies of a clip, and two names for one person, are caught in every kind of data set."""

from dataclasses import replace

import pytest

from spdtorch.io import Dataset, open_dataset, write_c3d, write_packed
from spdtorch.motion import prepare
from spdtorch.motion.clean.inspection import inspect
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError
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


def test_subjects_that_look_alike_open_but_are_not_prepared(source, walk):
    dataset = source([walk, replace(walk, positions=walk.positions + 1)], ["01", "1"])
    assert [clip.subject for clip in dataset.clips] == ["01", "1"]
    with pytest.raises(DataError, match="01 and 1 look like one person"):
        prepare(dataset, skip_bad=True)
    text, ok = inspect(dataset)
    assert not ok and "01 and 1 look like one person" in text


def test_letter_case_does_not_make_two_subjects(source, walk):
    assert len({clip.subject for clip in source([walk, walk], ["Ann", "ann"]).clips}) == 1


def test_a_generated_clip_that_is_taken_twice_is_a_copy():
    assert len(prepare(Walkers(2).subset([0, 1, 0]), skip_bad=True)) == 2


def test_unlabelled_clips_may_repeat(walk):
    assert len(prepare(Dataset.from_recordings([walk, walk], ["01", "1"]))) == 2
