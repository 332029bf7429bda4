import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spdtorch.io import read
from spdtorch.runtime.errors import DataError

FORMATS = [("trc", ".trc", "\t"), ("vicon", ".csv", ","), ("qualisys", ".tsv", "\t")]
EDITS = {
    "clean": lambda text, sep: text,
    "windows": lambda text, sep: "\ufeff" + text.replace("\n", "\r\n"),
    "european": lambda text, sep: text.replace(sep, ";").replace(".", ","),
    "commas": lambda text, sep: text.replace(sep, ","),
    "padded": lambda text, sep: text.replace("\n", sep * 20 + "\n"),
    "ragged": lambda text, sep: re.sub(f"{sep}+\n", "\n", text),
    "spaces": lambda text, sep: text.replace(sep, f" {sep} "),
    "empty rows": lambda text, sep: text.replace("\n", "\n\n"),
    "quoted": lambda text, sep: re.sub(f"[^{sep}\n]+", lambda cell: f'"{cell[0]}"', text),
    "no final break": lambda text, sep: text.rstrip("\n"),
}


@pytest.mark.parametrize(("kind", "extension", "separator"), FORMATS)
@pytest.mark.parametrize("edit", EDITS)
def test_values_stay_with_their_marker(make, save, positions, kind, extension, separator, edit):
    recording = read(save("a" + extension.upper(), EDITS[edit](getattr(make, kind)(positions), separator)))
    assert_array_equal(recording.positions, positions)
    assert (recording.markers, recording.rate) == (make.names, 100)
    assert recording.units == (None if kind == "qualisys" else "mm")


@pytest.mark.parametrize(("kind", "extension", "separator"), FORMATS)
def test_a_file_cut_inside_a_row_is_refused(make, save, positions, kind, extension, separator):
    with pytest.raises(DataError, match="cut short"):
        read(save("a" + extension, getattr(make, kind)(positions)[:-20]))


def test_trc_ignores_a_wrong_marker_count_and_unnamed_columns(make, save, positions):
    text = make.trc(positions).replace("12\t4\tmm", "10\t66\tmm").rstrip("\n") + "\t1\t2\t3\n"
    assert_array_equal(read(save("a.trc", text)).positions, positions)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("12\t4\tmm", "13\t4\tmm", "promises 13 frames"),
        ("100\t100\t", "60\t60\t", "60 Hz and its time column 100 Hz"),
        ("LASI\t\t\t", "\t", "do not line up"),
        ("\n3\t0.02", "\n1\t0.02", "do not count upwards"),
        ("\n3\t0.02\t", "\n3\t0.02\t1,234\t", "line 9 holds '1,234'"),
    ],
)
def test_trc_that_contradicts_itself_is_refused(make, save, positions, old, new, cause):
    with pytest.raises(DataError, match=cause):
        read(save("a.trc", make.trc(positions).replace(old, new)))


def test_trc_names_may_stand_side_by_side(make, save, positions):
    text = make.trc(positions).replace("I\t\t\t", "I\t").replace("SACR\t\t\t", "SACR\t")
    recording = read(save("a.trc", text))
    assert recording.markers == make.names
    assert_array_equal(recording.positions, positions)


def test_a_missing_column_is_not_taken_for_a_gap(make, save, positions):
    with pytest.raises(DataError, match="column 12 lacks its X, Y or Z"):
        read(save("a.tsv", re.sub(r"(?m)^(\d.*)\t.*$", r"\1", make.qualisys(positions))))


def test_skipped_frame_numbers_are_gaps_and_thinning_lowers_the_rate(make, save, positions):
    lines = make.vicon(positions).splitlines(keepends=True)
    expected = positions.copy()
    expected[8] = np.nan
    assert_array_equal(read(save("a.csv", "".join(lines[:13] + lines[14:]))).positions, expected)
    thinned = read(save("a.csv", "".join(lines[:5] + lines[5::2])))
    assert_array_equal(thinned.positions, positions[::2])
    assert thinned.rate == 50


def test_vicon_reads_only_the_physical_markers_of_its_trajectories_block(make, save, positions):
    other = "1000\n,,Plate\nFrame,Sub Frame,Fx\n,,N\n1,0,5\n\n"
    block = make.vicon(positions, ["A:LASI", "*3", "A:LHipAngles", "A:C7"])
    recording = read(save("a.csv", f"Devices\n{other}{block}\nModel Outputs\n{other}"))
    assert recording.markers == ("A:LASI", "A:C7")
    assert_array_equal(recording.positions, positions[:, [0, 3]])


def test_the_older_vicon_layout(save):
    text = "Title\nDate:\n\nTRAJECTORIES\n120,Hz\n,C7,,\nField #,X,Y,Z\n1,1,2,3\n2,4,5,6\n\nANALOG\n960,Hz\n"
    recording = read(save("a.csv", text))
    assert (recording.positions.tolist(), recording.rate, recording.units) == (
        [[[1, 2, 3]], [[4, 5, 6]]],
        120,
        None,
    )


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize("titles", [False, True])
@pytest.mark.parametrize("gap", ["0.000", "", "NULL", "NaN"])
def test_qualisys_columns_are_optional(make, save, positions, clock, titles, gap):
    text = make.qualisys(positions, clock=clock, titles=titles).replace("0.000", gap)
    assert_array_equal(read(save("a.tsv", text)).positions, positions)


def test_qualisys_type_columns_are_skipped(make, save):
    text = make.qualisys(np.arange(1.0, 13).reshape(2, 2, 3), ["A", "B"], titles=False)
    text = re.sub(r"\t(3|6|9|12)(?=\t|\n[2]|\n$)", r"\t\1\tMeasured", text)
    assert read(save("a.tsv", text)).positions.ravel().tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "Model Outputs\n100\n,,A\nFrame,Sub Frame,X\n,,deg\n1,0,1\n", "Model Outputs"),
        ("a.tsv", "NO_OF_FRAMES\t1\nDATA_INCLUDED\t6D\nBODY_NAMES\tA\n1\t2\n", "rigid bodies"),
        ("a.csv", "Format Version,1.23\n\n,Type,Rigid Body,Rigid Body\n", "Motive CSV of rigid bodies"),
    ],
)
def test_exports_without_markers_are_refused_by_name(save, name, text, cause):
    with pytest.raises(DataError, match=cause):
        read(save(name, text))
