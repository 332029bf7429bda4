import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spdtorch.io import read
from spdtorch.runtime.errors import DataError

FORMATS = [("trc", ".trc", "\t"), ("vicon", ".csv", ","), ("qualisys", ".tsv", "\t")]
FORMATS += [("motive", ".csv", ","), ("wide", ".csv", ","), ("stacked", ".csv", ","), ("long", ".csv", ",")]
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
    "title": lambda text, sep: "Walk 1, May\n\n" + text,
    "no final break": lambda text, sep: text.rstrip("\n"),
}


@pytest.mark.parametrize(("kind", "extension", "separator"), FORMATS)
@pytest.mark.parametrize("edit", EDITS)
def test_values_stay_with_their_marker(make, save, positions, kind, extension, separator, edit):
    recording = read(save("a" + extension.upper(), EDITS[edit](getattr(make, kind)(positions), separator)))
    assert_array_equal(recording.positions, positions)
    assert (recording.markers, recording.rate) == (make.names, 100)
    assert recording.units == ("mm" if kind in ("trc", "vicon", "motive") else None)


@pytest.mark.parametrize(("kind", "extension", "separator"), FORMATS)
def test_a_file_cut_inside_a_row_is_refused(make, save, positions, kind, extension, separator):
    with pytest.raises(DataError, match="cut short"):
        read(save("a" + extension, getattr(make, kind)(positions).rsplit(separator, 2)[0]))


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
        ("\n3\t0.02\t", "\n3\t0.02\t1\t", "line 9 has more cells"),
        ("\n3\t0.02\t", "\n3\t0.02\t1,234", "line 9 holds '1,234"),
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
    with pytest.raises(DataError, match="marker L Knee lacks its X, Y or Z"):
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
        ("a.csv", "time,a_x,a_y,a_score\n0,1,2,1\n", "flat"),
    ],
)
def test_exports_without_markers_are_refused_by_name(save, name, text, cause):
    with pytest.raises(DataError, match=cause):
        read(save(name, text))


@pytest.mark.parametrize(("kind", "extension", "separator"), FORMATS)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "cp1252"])
def test_names_stay_apart_in_any_encoding(make, save, positions, kind, extension, separator, encoding):
    names = ("Knä", "Knö", "Hip", "Toe")
    recording = read(save("a" + extension, getattr(make, kind)(positions, names).encode(encoding)))
    assert recording.markers[:2] == ((r"Kn\xe4", r"Kn\xf6") if encoding == "cp1252" else names[:2])
    assert_array_equal(recording.positions, positions)


@pytest.mark.parametrize("rows", ["\t", " "])
@pytest.mark.parametrize("spaces", [" ", "   "])
@pytest.mark.parametrize("lead", ["\t", " "])
def test_trc_may_be_separated_by_spaces(make, save, positions, rows, spaces, lead):
    values, names = np.nan_to_num(positions, nan=1), ("A", "B", "C", "D")
    lines = make.trc(values, names).replace("\t", rows).split("\n")
    lines[3] = lead.join(["Frame#", "Time", spaces.join(names)])
    recording = read(save("a.trc", "\n".join(lines)))
    assert recording.markers == names
    assert_array_equal(recording.positions, values)


@pytest.mark.parametrize("stamp", ["1700000000123", "12:00:01.25"])
def test_trc_may_have_a_timestamp_column(make, save, positions, stamp):
    text = make.trc(positions).replace("Time\t", "Time\tTimestamp\t").replace("\tX1", "\t\tX1")
    text = re.sub(r"(?m)^(\d+\t0\.\d+\t)", rf"\g<1>{stamp}\t", text)
    assert_array_equal(read(save("a.trc", text)).positions, positions)


@pytest.mark.parametrize("kind", ["trc", "wide"])
@pytest.mark.parametrize(("rate", "digits"), [(100, 2), (60, 3), (120, 6), (400, 3), (29.97, 4)])
@pytest.mark.parametrize("removed", [[], [40], [10, 11, 12, *range(100, 160)]])
def test_the_time_column_shows_removed_rows(make, save, kind, rate, digits, removed):
    values = np.arange(1.0, 301)[:, None, None] * [1, 2, 3]
    kept = np.delete(np.arange(300), removed)
    times = (2 + kept / rate).round(digits)
    text = make.wide(values[kept], ["Hips"], times=times)
    if kind == "trc":
        head, _ = make.trc(values[kept], ["Hips"], rate).split("\n\n")
        text = head + "".join(f"\n{i},{row}" for i, row in enumerate(text.split()[1:], 1)).replace(",", "\t")
    recording = read(save("a.trc" if kind == "trc" else "a.csv", text))
    values[removed] = np.nan
    assert_array_equal(recording.positions, values)
    assert (recording.rate, recording.clock_start) == (pytest.approx(rate, rel=2e-3), 2)


def test_qualisys_under_an_external_clock_takes_its_rate_from_the_times(make, save, positions):
    for clock, rate in ((True, 100), (False, np.nan)):
        text = make.qualisys(positions, clock=clock).replace("FREQUENCY\t100", "FREQUENCY\tEXT")
        assert_array_equal(read(save("a.tsv", text)).rate, rate)


@pytest.mark.parametrize("clock", [False, True])
def test_qualisys_may_lack_titles_and_its_last_marker(make, save, positions, clock):
    values = positions.copy()
    values[:, 3] = np.nan
    text = make.qualisys(values, clock=clock, titles=False).replace("0.000", "")
    assert_array_equal(read(save("a.tsv", text)).positions, values)


def test_motive_falls_back_on_solved_points_but_not_on_rigid_bodies(make, save, positions):
    assert_array_equal(read(save("a.csv", make.motive(positions, kind="Bone"))).positions, positions)
    local = make.motive(positions, kind="Bone").replace("Length", "Coordinate Space,Local,Length")
    with pytest.raises(DataError, match="LASI lacks its X, Y or Z"):
        read(save("a.csv", make.motive(positions).replace("W,X,Y,Z,X,Y,Z", "W,X,Y,Z,X,Y,")))
    for text, cause in ((local, "global coordinates"), (make.motive(positions, kind="Rigid Body"), "rigid")):
        with pytest.raises(DataError, match=cause):
            read(save("a.csv", text))


@pytest.mark.parametrize(
    "style",
    ["{}.{}", "{} {}", "{}{}", "{1}_{0}", "{}[{}]", "{} ({})", "{}.position.{}", "{}_{} (cm)", "{}_{}_cm"],
)
@pytest.mark.parametrize(("clock", "step"), [("Time (s)", 0.01), ("timestamp_ms", 10), ("t", 0.01)])
def test_wide_tables_in_the_usual_spellings(make, save, positions, style, clock, step):
    names = ("Hips", "left_hip", "Thorax", "L Knee")
    recording = read(save("a.csv", make.wide(positions, names, style, np.arange(12) * step, clock)))
    assert (recording.markers, recording.rate, recording.units) == (
        names,
        100,
        "cm" if "cm" in style else None,
    )
    assert_array_equal(recording.positions, positions)


def test_wide_tables_take_columns_by_name_and_low_visibility_as_gaps(save):
    text = "note,frame,b_z,b_y,b_x,b_visibility,b_rot_x,b_rot_y,b_rot_z,Hips_x,Hips_y,Hips_z\n"
    recording = read(save("a.csv", text + '"so, so",0,3,2,1,0.9,7,7,7,0,0,0\nv1.2,1,6,5,4,0.2,7,7,7,1,1,1\n'))
    assert recording.markers == ("b", "Hips") and np.isnan(recording.rate)
    assert_array_equal(recording.positions, [[[1, 2, 3], [0, 0, 0]], [[np.nan] * 3, [1, 1, 1]]])


@pytest.mark.parametrize("other", ["{}_v{}", "{}.r{}", "{} Rot{}", "{}_ang{}", "{}_angle_{}", "{}_v_{}"])
@pytest.mark.parametrize("position", ["{}_{}", "{}.t{}", "{}.translate{}", "{}_p{}"])
def test_wide_tables_do_not_take_velocities_or_angles_for_markers(save, position, other):
    titles = [
        style.format(name, axis) for name in ("Hips", "Head") for style in (position, other) for axis in "xyz"
    ]
    recording = read(save("a.csv", ",".join(titles) + "\n" + "1,2,3,7,7,7,4,5,6,8,8,8\n" * 2))
    assert recording.markers == ("Hips", "Head")
    assert_array_equal(recording.positions[0], [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("\n0,1,2,3\n1,1,2,3\n", "or frame if it counts frames"),
        ("\n0,1,2,3\n0,4,5,6\n0.1,1,2,3\n0.1,4,5,6\n", "one person"),
        ("\n,1,2,3\n0.1,1,2,3\n", "give each row its time"),
        ("\nr1,0,1,2,3\n", "more cells than the header"),
        (",frame\n0,1,2,3,1\n0.1,1,2,3,\n", "no frame number"),
        (",a_x\n0,1,2,3,4\n", "2 columns for the x of a"),
        (",b_x,b_y\n0,1,2,3,4,5\n", "0 columns for the z of b"),
        (",a_score\n0,1,2,3,-4\n", "visibility values run from -4"),
    ],
)
def test_wide_tables_that_are_ambiguous_are_refused(save, rows, cause):
    with pytest.raises(DataError, match=cause):
        read(save("a.csv", "time,a_x,a_y,a_z" + rows))


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        ("time,a_px,a_py,a_pz", ""),
        ("time,a_x_px,a_y_px,a_z_px", ""),
        ("time,a_x,a_y,a_z,a_px,a_py", ",8,9"),
        ("time a_x a_y a_z trial", " 7"),
        ("time a_x a_y a_z note", " walking"),
        ('# time (s) a_x [mm] a_y [mm] a_z [mm] "a note"', " 7"),
    ],
)
def test_wide_tables_with_unusual_or_unused_columns(save, header, extra):
    rows = [("," if "," in header else " ").join(row) + extra for row in ("0123", ["0.1", *"456"])]
    recording = read(save("a.txt", "\n".join([header, *rows])))
    assert (recording.markers, recording.rate) == (("a",), 10)
    assert_array_equal(recording.positions, [[[1, 2, 3]], [[4, 5, 6]]])


def test_a_blank_between_spaces_is_refused_since_it_shifts_the_columns(save):
    with pytest.raises(DataError, match=r"line 3 holds 4 values, not 5: .*spaces cannot separate"):
        read(save("a.txt", "time a_x a_y a_z trial\n0 1 2 3 7\n0.1 4   6 7\n"))


@pytest.mark.parametrize("axis", range(3))
def test_a_motive_marker_that_lacks_a_column_is_not_dropped_in_silence(make, save, positions, axis):
    rows = [line.split(",") for line in make.motive(positions).splitlines()]
    lost = next(row for row in rows if "L Knee" in row).index("L Knee") + axis
    with pytest.raises(DataError, match="L Knee lacks its X, Y or Z"):
        read(save("a.csv", "".join(",".join(row[:lost] + row[lost + 1 :]) + "\n" for row in rows)))


@pytest.mark.parametrize("axis", range(3))
def test_a_marker_under_stacked_headers_that_lacks_a_column_is_refused(make, save, positions, axis):
    rows = [line.split(",") for line in make.stacked(positions).splitlines()]
    with pytest.raises(DataError, match=r"0 columns for the . of"):
        read(save("a.csv", "".join(",".join(row[: 5 + axis] + row[6 + axis :]) + "\n" for row in rows)))


def test_padding_with_nul_is_no_part_of_a_cell(make, save, positions):
    recording = read(save("a.trc", make.trc(positions).replace("mm", "mm\0").replace("SACR", "SACR\0\0")))
    assert (recording.units, recording.markers) == ("mm", make.names)
