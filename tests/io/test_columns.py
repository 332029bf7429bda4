"""A study's own columns, ratings and raters, and whole takes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spdtorch.io import Dataset, Recording, open_dataset, write_packed
from spdtorch.runtime.errors import DataError, OptionError

STUDY = """file,subject,label,Perceived,session,valence
a.trc,1,anger,joy,am,"-1,5"
b.trc,2,joy,Joy,pm,2
"""
RATED = """file,subject,Observer,label,valence,sex
a.trc,1,r1,joy,1,f
b.trc,2,r1,fear,NA,m
A.trc,1,r2,anger,2,
a.trc,1,r3,Joy,,f
b.trc,2,r2,,-3,m
"""


@pytest.fixture
def listed(make, save, positions):
    for name in ("a.trc", "b.trc"):
        save(name, make.trc(positions))
    return lambda text, **options: open_dataset(save("list.csv", text), **options)


def said(dataset):
    return [(c.subject, c.label, c.votes, dict(c.ratings), dict(c.columns)) for c in dataset.clips]


def test_any_column_can_play_a_part_and_the_others_are_carried(listed):
    first, second = listed(STUDY, columns={"label": "perceived", "subject": "Session"}).clips
    assert (first.subject, first.label, second.subject, second.label) == ("am", "joy", "pm", "joy")
    assert list(first.columns) == ["subject", "label", "Perceived", "session", "valence"]
    assert (first.column("SUBJECT"), first.column("label")) == ("1", "anger")
    plain = listed(STUDY).clips[0]
    assert (plain.column("subject"), list(plain.columns)) == ("1", ["Perceived", "session", "valence"])
    with pytest.raises(OptionError, match="by names 'sex', but the data's columns are: Perceived, session"):
        plain.column("sex")


def test_columns_may_name_the_file_the_stretch_and_the_take(listed):
    columns = {"file": "trial", "start": "a", "end": "offset", "take": "scene"}
    text = "trial,subject,label,a,offset,scene\na.trc,1,x,0.02,0.1,7\nb.trc,1,x,NA,NA,7\n"
    first, second = listed(text, columns=columns).clips
    assert (first.start, first.end, second.end, first.take) == (0.02, 0.1, None, second.take)


def test_ratings_need_no_label(listed):
    clips = listed(STUDY.replace("label", "mood"), target="Valence").clips
    assert [(c.label, c.ratings, c.annotated) for c in clips] == [
        ("", {"Valence": (v,)}, True) for v in (-1.5, 2)
    ]
    assert not listed("file\na.trc\n", target="valence", labelled=False).clips[0].annotated


def test_a_row_for_each_rater_is_one_clip_and_survives_packing(listed, tmp_path):
    dataset = listed(RATED, target=["valence"])
    assert said(dataset) == [
        ("1", "joy", ("joy", "anger", "joy"), {"valence": (1, 2)}, {"sex": "f"}),
        ("2", "fear", (), {"valence": (-3,)}, {"sex": "m"}),
    ]
    write_packed(tmp_path / "set.npz", dataset)
    assert said(open_dataset(tmp_path / "set.npz", target="valence")) == said(dataset)


def test_columns_named_like_a_packed_files_own_arrays_survive_packing(listed, tmp_path):
    dataset = listed("file,subject,label,take,rate,a/b\na.trc,1,x,3,fast,\nb.trc,1,x,3,slow,é\n")
    write_packed(tmp_path / "set.npz", dataset)
    packed = open_dataset(tmp_path / "set.npz")
    assert said(packed) == said(dataset) and packed.clips[0].take != packed.clips[1].take


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (STUDY.replace(",2\n", ",high\n"), {"target": "valence"}, "row 3 has 'high' as its valence"),
        (STUDY.replace(",2\n", ",inf\n"), {"target": "valence"}, "row 3 has 'inf'"),
        (STUDY.replace(",2\n", ",NA\n"), {"target": "valence"}, "row 3 has no valence"),
        (RATED.replace(",-3", ",x"), {"target": "valence"}, "row 6 has 'x'"),
        (STUDY, {"target": "arousal"}, "no column named arousal"),
        (STUDY, {"columns": {"label": "felt"}}, "no column named felt"),
        (STUDY, {"columns": {"lable": "Perceived"}}, "some of file, subject, label"),
        (STUDY.replace("anger", "NA"), {}, "row 2 has no label"),
        (STUDY.replace(",2,", ",NA,"), {}, "row 3 has no subject"),
        (RATED.replace("fear", "NaN"), {}, "row 3 has no label"),
        (RATED.replace("r3", "R1"), {}, "R1 rates twice, in rows 2 and 5"),
        (RATED.replace("A.trc,1", "A.trc,2"), {}, "under two subjects"),
        (RATED.replace("Observer", "who"), {}, "twice: keep one, or add a column named rater"),
    ],
)
def test_bad_cells_and_options_are_named(listed, text, options, cause):
    with pytest.raises((DataError, OptionError), match=cause):
        listed(text, **options)


def test_na_among_initials_is_a_person(listed):
    assert listed("file,subject,label\na.trc,NA,none\nb.trc,JB,None\n").clips[0].subject == "NA"


@pytest.fixture
def pack(tmp_path, make, positions):
    def write(options, **arrays):
        arrays = {"subject": [1, 2], "label": ["a", "b"]} | arrays
        np.savez(
            tmp_path / "set.npz", positions=positions, lengths=[5, 7], markers=make.names, rate=30, **arrays
        )
        return open_dataset(tmp_path / "set.npz", **options)

    return write


def test_arrays_play_parts_as_columns_do(pack):
    arrays = {"take": ["t", "u"], "age": [20.0, np.nan], "v": [9, 9], "v_by_rater": [[1, 2], [np.nan, 0.5]]}
    arrays |= {"felt_by_rater": [["x", "X"], ["y", "NA"]], "unused": np.array([{}, {}]), "other": [1, 2, 3]}
    dataset = pack({"columns": {"subject": "Take", "label": "felt"}, "target": "v"}, **arrays)
    assert said(dataset) == [
        (
            "t",
            "x",
            ("x", "x"),
            {"v": (1, 2)},
            {"subject": "1", "label": "a", "take": "t", "age": "20", "v": "9"},
        ),
        ("u", "y", (), {"v": (0.5,)}, {"subject": "2", "label": "b", "take": "u", "age": "", "v": "9"}),
    ]
    with pytest.raises(DataError, match=r"set\.npz: clip 1, counting from 0, has 'low' as its v"):
        pack({"target": "v"}, v=["1", "low"])
    with pytest.raises(DataError, match="clip 0, counting from 0, has no label"):
        pack({}, label=["NA", "b"])
    with pytest.raises(OptionError, match=r"data\.target names 'w', but .*: subject, label, v"):
        pack({"target": "w"}, v=[1, 2])


def test_no_flipped_bit_in_the_directory_changes_what_is_read(pack, tmp_path):
    clean = pack({}, synthetic=True)
    content = (tmp_path / "set.npz").read_bytes()
    # The last two members and the end record, which hold every kind of field.
    for place in range(content.rindex(b"label.npy") - 46, len(content)):
        for bit in (0, 6):
            (tmp_path / "flipped.npz").write_bytes(
                content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]
            )
            try:
                flipped = open_dataset(tmp_path / "flipped.npz", labelled=False)
            except DataError:
                continue
            assert flipped.synthetic and said(flipped) == said(clean), (place, bit)


def test_ratings_and_raters_in_memory(make, positions):
    recordings = [Recording(positions, make.names, 30)] * 2
    dataset = Dataset.from_recordings(
        recordings,
        "ab",
        [["x", "y", "y"], 1],
        ratings={"v": np.array([[1, np.nan], [2, 3]])},
        columns={"n": [1, 2]},
    )
    assert said(dataset) == [
        ("a", "y", ("x", "y", "y"), {"v": (1,)}, {"n": "1"}),
        ("b", "1", (), {"v": (2, 3)}, {"n": "2"}),
    ]
    assert not any(clip.label for clip in Dataset.from_recordings(recordings, "ab", [np.nan, "NA"]).clips)
    with pytest.raises(DataError, match="clip 1: has 'low' as its v"):
        Dataset.from_recordings(recordings, ratings={"v": [1, "low"]})


def test_whole_takes_hold_their_clips_as_events(listed, positions):
    text = "file,subject,label,start,end,day\na.trc,1,y,0.06,0.1,3\nb.trc,2,,,,4\na.trc,1,x,0.01,0.05,3\n"
    dataset = listed(text, labelled=False).rename_subjects({"1": "Ann"})
    takes = dataset.uncut()
    assert [(c.name, c.subject, c.label, c.columns) for c in takes.clips] == [
        ("a.trc", "Ann", "", {"day": "3"}),
        ("b.trc", "2", "", {"day": "4"}),
    ]
    assert [[(event.label, event.start) for event in c.events] for c in takes.clips] == [
        [("x", 0.01), ("y", 0.06)],
        [],
    ]
    assert_array_equal(takes.load(0).positions, positions)
    whole = dataset.whole(0)
    assert_array_equal(whole.positions[dataset.clips[0].span(whole)], dataset.load(0).positions)
    assert takes.key(0) != dataset.key(0) and takes.key(1) == dataset.key(1)


@pytest.mark.parametrize("mark", ":_")
@pytest.mark.parametrize(
    "text",
    [
        "file,subject,label\nc.trc,Ann,x\nc.trc,eve,y\n",
        "file,subject,label,person\nc.trc,1,x,Ann\nc.trc,2,y,eve\n",
    ],
)
def test_a_row_for_each_person_in_a_take(listed, make, save, positions, text, mark):
    save("c.trc", make.trc(positions, [f"{person}{mark}{n}" for n in "AB" for person in ("Ann", "Eve")]))
    dataset = listed(text)
    assert [clip.name for clip in dataset.clips] == ["c.trc[Ann]", "c.trc[eve]"]
    for index in (0, 1):
        assert_array_equal(dataset.load(index).positions, positions[:, index::2])
    assert dataset.key(0) != dataset.key(1)


def test_people_who_are_not_in_the_take_cannot_share_its_frames(listed):
    with pytest.raises(DataError, match="under two subjects, 1 and 2"):
        listed("file,subject,label,person,start\na.trc,1,x,Ann,0\na.trc,2,y,Eve,0.02\n")


def test_the_real_studies_open(real_data):
    zeggs = open_dataset(real_data / "zeggs.npz", columns={"subject": "take"}, target="extraversion")
    assert len({clip.subject for clip in zeggs.clips}) == 32
    sami = open_dataset(real_data / "sami.npz", columns={"label": "emotion"}, target="valence")
    assert {(len(clip.votes), len(clip.ratings["valence"])) for clip in sami.clips} == {(19, 19)}
    with np.load(real_data / "sami.npz") as arrays:
        assert_allclose([np.mean(clip.ratings["valence"]) for clip in sami.clips], arrays["valence"])
    walks = open_dataset(real_data / "walks.npz", columns={"label": "perceived"})
    assert np.mean([clip.label == clip.column("label") for clip in walks.clips]) == pytest.approx(
        0.49, abs=0.01
    )
