import csv
import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from spdtorch.io import open_dataset
from spdtorch.io.tables import read_table, write_table
from spdtorch.motion.preparation.leaks import check_subjects
from spdtorch.runtime.errors import DataError, OptionError

CLEAN = "file,subject,label\nday 1/é [a].trc,01,anger\nb.trc,02,anger\nc.trc,02,joy\n"
CLIPS = [("é [a].trc", "01", "anger"), ("b.trc", "02", "anger"), ("c.trc", "02", "joy")]


@pytest.fixture
def folder(make, save, positions, tmp_path):
    for name in ("day 1/é [a].trc", "b.trc", "c.trc"):
        save(name, make.trc(positions))
    return tmp_path


def listing(dataset):
    return [(clip.path.name, clip.subject, clip.label) for clip in dataset.clips]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("file,subject,label", "File , SUBJECT,Label ").replace(",0", " , 0"),
        "Walks; May, 2024\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";note\n"),
        CLEAN.replace("/", "\\").replace("b.trc", ".\\B.TRC").replace("c.trc", "c").replace("é", "e\u0301"),
        CLEAN.replace("01,anger", "01,Anger"),
        CLEAN.replace("01,anger", "01,anger."),
        CLEAN.replace("file,subject,label", "File name,Participant,Emotion"),
        CLEAN.replace("\n", ",x\n").replace("label,x", "label,class"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", ",90\0\n").encode().replace(b"\0", b"\xb0"),
        CLEAN.replace("\n", ",3,2024-05-01,1\n").replace(
            "label,3,2024-05-01,1", "label,duration,Start date,gender"
        ),
        CLEAN.replace("c.trc", "file,subject,label\nc.trc"),
    ],
)
def test_manifests_as_people_save_them(folder, save, text):
    save("Labels.CSV", text)
    dataset = open_dataset(folder)
    assert listing(dataset) == CLIPS
    assert all(clip.path.exists() for clip in dataset.clips)
    assert not dataset.notes and not dataset.synthetic


def test_a_workbook_is_read_as_it_is_shown(folder):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet()
    for row in [["Walks"], [], ["Label", "File", "Subject"], ["anger", "b.trc", 1], ["joy", "c.trc", 2.0]]:
        sheet.append(row)
    sheet["C4"].number_format = "00"
    book.save(folder / "list.xlsx")
    assert listing(open_dataset(folder / "list.xlsx")) == [("b.trc", "01", "anger"), ("c.trc", "2", "joy")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "./B.trc,02,joy\n", "row 3 and row 5 list .* twice"),
        (CLEAN + "b.trc,03,anger\n", "under two subjects, 02 and 03"),
        ("file,subject,label,start,end\nb.trc,1,a,0,9\nb.trc,1,a,1,2\nb.trc,2,a,5,\n", "under two subjects"),
        (CLEAN + "d.trc,,joy\ne.trc,03,\n", "row 5 has no subject.*\n.*row 6 has no label"),
        ("file,subject,emotion,class\nb.trc,1,a,b\n", "two columns that give the label"),
        (CLEAN + "d.trc,03,#N/A\n", "row 5 has #N/A"),
        ("file,subject,label,Start (ms),End (ms)\nb.trc,1,a,0,900\n", "in seconds"),
        ("file,subject,label,start,Last frame\nb.trc,1,a,0,900\n", "in seconds"),
        (CLEAN + "d.trc,03,joy,extra\n", "row 5 has more cells"),
        (CLEAN.replace("01,anger", '01,"anger'), "quote that is not closed"),
        (CLEAN.replace("label", "mood"), "no column named label"),
        (CLEAN.replace("label", "label,Label"), "two columns that give the label"),
        ("file,subject,label\n", "lists no clips"),
        ("file,subject,label,start\nb.trc,1,a,soon\n", "'soon' under 'start'"),
        ("file,subject,label,Start (mm:ss)\nb.trc,1,a,1.30\n", r"'1.30' under 'Start \(mm:ss\)'"),
        ("file,subject,label,offset,duration\nb.trc,1,a,1,2\n", "column 'offset' seems to cut"),
        ("file,subject,label,onset,duration_ms\nb.trc,1,a,1,200\n", "column 'duration_ms' seems to cut"),
        ("file,subject,label,gestureStart\nb.trc,1,a,1\n", "column 'gestureStart' seems to cut"),
        ("file,subject,label,start,end\nb.trc,1,a,2,1\n", "does not end after"),
        ("file,subject,label,Start Frame\nb.trc,1,a,2\n", "in seconds"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
)
def test_faulty_manifests_name_the_row_and_cause(folder, save, content, cause):
    with pytest.raises(DataError, match=cause):
        open_dataset(save("labels.csv", content))


def test_start_and_end_cut_clips_from_a_take(folder, save, positions):
    text = "file;subject;label;start;end\nb.trc;1;a;;0,05\nb.trc;1;b;0,05;\nb.trc;1;c;3;9\n"
    dataset = open_dataset(save("list.csv", text))
    assert_array_equal(dataset.load(0).positions, positions[:5])
    assert_array_equal(dataset.load(1).positions, positions[5:])
    assert len({clip.name for clip in dataset.clips}) == len({dataset.key(i) for i in range(3)}) == 3
    with pytest.raises(DataError, match=r"lasts only 0\.12 s: give start and end in seconds"):
        dataset.load(2)


def test_labels_are_chosen_and_unlisted_files_mentioned(folder, save):
    save("labels.csv", "file,subject,label,synthetic\nb.trc,1,anger,yes\nc.trc,2,joy,yes\n")
    dataset = open_dataset(folder, labels=["JOY"])
    assert listing(dataset) == [("c.trc", "2", "joy")]
    assert dataset.synthetic and "é [a].trc" in dataset.notes[0]
    with pytest.raises(OptionError, match="names jolly, but the data's labels are: anger, joy"):
        open_dataset(folder, labels=["jolly"])


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{subject}_{label}_*.c3d", ["S1_joy_1.C3D", "old/S2_Joy_2_retake.c3d"]),
        ("{subject}_{label}", ["S1_joy.c3d", "S2_joy.bvh"]),
        ("{label}\\{subject} (*)", ["joy/S1 (a).c3d", "joy/S2 (b).c3d"]),
        ("{subject}/**/{label}??.trc", ["S1/joy01.trc", "S2/joy02.trc"]),
        ("{subject}/{subject}-{take}-{label}", ["S1/S1-a-joy.trc", "S2/S2-b-joy.trc"]),
    ],
)
def test_patterns_take_subject_and_label_from_the_path(tmp_path, save, pattern, names):
    for name in [*names, "._S3_joy_1.c3d", "S3_joy_notes.txt", "static.c3d"]:
        save(name, "x")
    dataset = open_dataset(tmp_path, pattern)
    assert [(clip.subject, clip.label) for clip in dataset.clips] == [("S1", "joy"), ("S2", "joy")]
    assert dataset.notes == ("Left out 1 file(s) not matching data.pattern: static.c3d.",)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{subject}_{label}_*", "Ann_Lee_joy_1.c3d in more than one way"),
        ("{subject}-{label}", "matches none"),
        ("{subject}_*", "needs"),
        ("{subject}_{label}*", "where a field ends"),
    ],
)
def test_a_pattern_that_could_mislabel_is_refused(tmp_path, save, pattern, cause):
    save("Ann_Lee_joy_1.c3d", "x")
    save("Bob_joy_1.c3d", "x")
    with pytest.raises(OptionError, match=cause):
        open_dataset(tmp_path, pattern)


def test_paths_that_give_no_labelled_clips(folder):
    (folder / "empty").mkdir()
    for name, cause in [
        ("", "no labels.csv"),
        ("empty", "no recordings"),
        ("x", "no such"),
        ("b.trc", "a label"),
    ]:
        with pytest.raises(DataError, match=cause):
            open_dataset(folder / name)
    assert len(open_dataset(folder, labelled=False)) == 3
    assert np.ndim(open_dataset(folder / "b.trc", labelled=False).load(0).positions) == 3


@given(st.lists(st.text("=+-@'\",;a é", min_size=1).map(lambda text: f"{text.strip()}x"), min_size=1))
def test_written_cells_stay_text_and_read_back(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, ["label", "score"], [(label, -1.5) for label in labels])
    assert [row for _, row in read_table(path, ["label", "score"])] == [
        {"label": x, "score": "-1.5"} for x in labels
    ]
    assert not any(row[0][0] in "=+-@" for row in csv.reader(path.read_text(encoding="utf-8").splitlines()))


def test_an_export_beside_its_c3d_is_not_a_second_take(make, save, positions, tmp_path):
    for name in ("01_joy.C3D", "01_joy.trc", "02_joy .trc"):
        save(name, make.trc(positions))
    for options in ({"labelled": False}, {"pattern": "{subject}_{label}"}):
        dataset = open_dataset(tmp_path, **options)
        assert [clip.name for clip in dataset.clips] == ["01_joy.C3D", "02_joy .trc"]
        assert "01_joy.trc" in dataset.notes[0]
    exports = open_dataset(tmp_path, "{subject}_{label}.trc")
    assert listing(exports) == [("01_joy.trc", "01", "joy"), ("02_joy .trc", "02", "joy")]
    save("labels.csv", "file,subject,label\n01_joy,01,joy\n")
    assert listing(open_dataset(tmp_path)) == [("01_joy.C3D", "01", "joy")]


@pytest.mark.parametrize(
    "header",
    ["start,end", "Start (s),End (s)", "start_time,end_time", "Begin,Stop", "Start Time [sec],EndTime"],
)
def test_start_and_end_are_found_under_their_usual_names(folder, save, header):
    save("labels.csv", f"file,subject,label,start frame,{header}\nb.trc,1,a,50,0.5,2\n")
    (clip,) = open_dataset(folder).clips
    assert (clip.start, clip.end) == (0.5, 2)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("onset,offset", "61.5,63"),
        ("onset,duration", "61.5,1.5"),
        ("start,end,duration", "61.5,63,9"),
        ("Start (mm:ss),End (mm:ss)", "1:01.5,01:03"),
        ("from,to", "0:01:01.5,63 s"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - ss.msec,End Time - ss.msec", "00:01:01.500,61.5,63"),
    ],
)
def test_a_stretch_may_be_given_as_annotation_tools_do(folder, save, header, cells):
    (clip,) = open_dataset(save("list.csv", f"file,subject,label,{header}\nb.trc,1,a,{cells}\n")).clips
    assert (clip.start, clip.end) == (61.5, 63)


@pytest.mark.parametrize(
    ("one", "other"),
    [("01", "1"), ("S02", "s2"), ("1", "1.0"), ("Anna", "Anna."), ("P-1", "P1"), ("Zoe", "Zoé")],
)
def test_subjects_that_look_like_one_person_are_refused(folder, save, one, other):
    with pytest.raises(DataError, match=f"{one} and {other} look like one person"):
        check_subjects(
            open_dataset(save("list.csv", f"file,subject,label\nb.trc,{one},a\nc.trc,{other},a\n")).clips
        )
    save(f"named/{one}_a.c3d", "x")
    with pytest.raises(DataError, match="look like one person"):
        check_subjects(open_dataset(save(f"named/{other}_a.c3d", "x").parent, "{subject}_{label}").clips)


@pytest.mark.parametrize("subjects", [["101", "11"], ["1-11", "11-1"], ["A+", "A"]])
def test_subjects_that_only_resemble_each_other_stay_apart(folder, save, subjects):
    dataset = open_dataset(save("list.csv", "file,subject,label\nb.trc,{},a\nc.trc,{},a\n".format(*subjects)))
    check_subjects(dataset.clips)
    assert [clip.subject for clip in dataset.clips] == subjects


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [["file", "subject", "label", "start"], ["b.trc", 1, "joy", 2], ["c.trc", 1, "fear", None]]:
        sheet.append(row)
    return sheet


def opened(sheet, folder):
    sheet.parent.save(folder / "list.xlsx")
    return [(clip.subject, clip.label, clip.start) for clip in open_dataset(folder / "list.xlsx").clips]


def test_a_workbook_shows_formats_and_merged_cells_and_no_hidden_sheet(folder, sheet):
    hidden = sheet.parent.copy_worksheet(sheet)
    hidden.sheet_state = "hidden"
    sheet.parent.move_sheet(hidden, -1)
    sheet.parent.active = sheet
    sheet["B2"].number_format, sheet["B3"].number_format = '"P"00', r"\C00"
    sheet["D2"], sheet["D2"].number_format = datetime.time(1, 30), "h:mm"
    sheet.merge_cells("D2:D3")
    assert opened(sheet, folder) == [("P01", "joy", 90), ("C01", "fear", 90)]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda sheet: sheet.cell(3, 4, "=D2+1"), "start in row 3 is a formula with no stored value"),
        (lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), "row 3 is hidden"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "sheets Sheet, Sheet Copy each hold"),
    ],
)
def test_a_workbook_that_does_not_show_its_clips_is_refused(folder, sheet, edit, cause):
    edit(sheet)
    with pytest.raises(DataError, match=cause):
        opened(sheet, folder)
