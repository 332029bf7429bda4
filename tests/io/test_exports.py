"""What suits, depth cameras and pose estimators write, and what only looks like markers."""

import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from spdtorch.io import read
from spdtorch.io.formats.wide import find_columns
from spdtorch.runtime.errors import DataError

TABLES = {
    "trc": "\t",
    "vicon": ",",
    "qualisys": "\t",
    "motive": ",",
    "wide": ",",
    "stacked": ",",
    "long": ",",
}


def clean_or_refused(path, positions):
    try:
        found = read(path).positions
    except DataError:
        return
    assert_array_equal(found, positions)


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("added", [[], ["5", "5"]])
def test_a_row_with_a_cell_too_many_or_too_few_never_shifts_its_values(make, save, positions, kind, added):
    lines, separator = getattr(make, kind)(positions).split("\n"), TABLES[kind]
    for row in (-2, -7, -9):  # complete, ending in a gap, and starting with one
        cells = lines[row].split(separator)
        for column in range(2, len(cells) - 4, 2):
            edited = list(lines)
            edited[row] = separator.join(cells[:column] + added + cells[column + 1 :])
            clean_or_refused(save("a.trc" if kind == "trc" else "a.csv", "\n".join(edited)), positions)


@pytest.mark.parametrize("kind", ["trc", "vicon", "motive", "wide", "stacked"])
@pytest.mark.parametrize("last", ["L Knee", "*13"])
@pytest.mark.parametrize("added", [0, 2, 3, 4])
def test_blanks_at_the_end_of_every_row_hide_no_shift(make, save, positions, kind, last, added):
    values, separator = positions.copy(), TABLES[kind]
    values[:, 3] = np.nan
    text = getattr(make, kind)(values, (*make.names[:3], last)).replace(",2,2,2\n", ",,,\n")
    clean, lines = read(save("a.csv", text)).positions, text.split("\n")
    cells = lines[-3].split(separator)
    lines[-3] = separator.join(cells[:9] + ["5"] * added + cells[10:])
    clean_or_refused(save("a.csv", "\n".join(lines)), clean)


@pytest.mark.parametrize("kind", ["vicon", "motive", "wide", "stacked", "long"])
def test_unquoted_decimal_commas_are_refused(make, save, positions, kind):
    with pytest.raises(DataError, match="write decimals with a point"):
        read(save("a.csv", getattr(make, kind)(positions + 0.25).replace("1.23", "1").replace(".", ",")))


@pytest.mark.parametrize("style", ["{:.3f}", "{:g}", "{}"])
@pytest.mark.parametrize("kept", [1, 2, 3, 5])
def test_a_table_cut_inside_its_last_number_is_refused(save, style, kept):
    values = 1473.91 + np.arange(20)[:, None] * [1, 2, 0.5]
    text = "frame,a_x,a_y,a_z" + "".join(
        f"\n{i}," + ",".join(map(style.format, v)) for i, v in enumerate(values)
    )
    assert_allclose(read(save("a.csv", text)).positions[:, 0], values)
    with pytest.raises(DataError, match="inside its last number"):
        read(save("a.csv", text[: text.rindex(",") + 1 + kept]))


@pytest.mark.parametrize("rate", [15, 29.97, 240])
@pytest.mark.parametrize("start", [0, 1.7e9])
@pytest.mark.parametrize(
    ("title", "ticks"),
    [
        ("time", 1),
        ("Timestamp", 1e3),
        ("t", 1e6),
        ("timestamp", 1e9),
        ("ms", 1e3),
        ("Time [µs]", 1e6),
        ("time_nsec", 1e9),
        ("ns", 1e9),
        ("unix_time", 1),
        ("device_timestamp_usec", 1e6),
        ("RelativeTime", 1e3),
    ],
)
def test_time_in_any_unit_gives_the_rate(make, save, positions, title, ticks, rate, start):
    times = (start + np.arange(12) / rate) * ticks
    recording = read(save("a.csv", make.wide(positions, times=times, clock=title)))
    assert recording.rate == pytest.approx(rate, rel=1e-4)
    assert_array_equal(recording.positions, positions)


def test_a_stated_rate_settles_the_unit_of_time(make, save, positions):
    lines = [line.split("\t") for line in make.trc(positions).splitlines()]
    for index, cells in enumerate(lines[6:]):
        cells[1] = str(10 * index)
    assert read(save("a.trc", "".join("\t".join(cells) + "\n" for cells in lines))).rate == 100


@pytest.mark.parametrize("title", ["fnum", "", "Sample", "video_frame", "n"])
def test_a_column_that_counts_frames_shows_missing_rows(make, save, positions, title):
    counted = [*range(5), *range(8, 15)]
    found = read(save("a.csv", make.wide(positions, times=counted, clock=title))).positions
    assert_array_equal(found[counted], positions)
    assert len(found) == 15 and np.isnan(found[5:8]).all()
    assert_array_equal(
        read(save("a.csv", make.wide(positions, times=[3] * 12, clock=title))).positions, positions
    )


def test_of_several_counters_the_one_that_skips_is_taken_wherever_it_stands(make, save, positions):
    counted = [*range(5), *range(8, 15)]
    lines = make.wide(positions, times=range(12), clock="").splitlines()
    text = "".join(
        f"{line},{cell}\n" for line, cell in zip(lines, ["shot", *map(float, counted)], strict=True)
    )
    assert_array_equal(read(save("a.csv", text)).positions[counted], positions)


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("latency", np.arange(12) * 25 // 6),
        ("inference_time_ms", [*range(30, 40), 9, 50]),
        ("hold time", range(12)),
    ],
)
def test_other_rising_columns_are_no_clock(make, save, positions, title, values):
    recording = read(save("a.csv", make.wide(positions, times=values, clock=title)))
    assert_array_equal(recording.positions, positions)
    assert np.isnan(recording.rate)


@pytest.mark.parametrize(
    "style", ["0:01:{:06.3f}", "2024-05-01 23:59:{:09.6f}", "2024-05-01T10:00:{:05.2f}Z"]
)
def test_times_of_day_give_the_rate(make, save, positions, style):
    times = [style.format(7 + index / 25) for index in range(12)]
    assert read(save("a.csv", make.wide(positions, times=times))).rate == 25
    with pytest.raises(DataError, match="time column holds 'noon'"):
        read(save("a.csv", make.wide(positions, times=[*times[:11], "noon"])))


@pytest.mark.parametrize("titles", [False, True])
def test_qualisys_timecodes_are_skipped(make, save, positions, titles):
    lines = [line.split("\t") for line in make.qualisys(positions, titles=titles).splitlines()]
    for cells in lines[5:]:
        cells.insert(2, "SMPTE" if cells[0] == "Frame" else "01:36:04.14:01")
    assert_array_equal(read(save("a.tsv", "".join("\t".join(c) + "\n" for c in lines))).positions, positions)


@pytest.mark.parametrize(
    ("header", "row", "markers"),
    [
        (
            "Recorded;today\n;;A;;;A;;;B\nFrame;Note;X;Y;Z;X;Y;Z;X;Y;Z\n;;mm;mm;mm;deg;deg;deg;mm;mm;mm",
            "{};;1;2;3;7;7;7;4;5;6",
            "AB",
        ),
        (
            "\tA\tA\tA\tV\tV\tV\tB\tB\tB\n"
            + "\tTARGET" * 3
            + "\tLANDMARK" * 3
            + "\tTARGET" * 3
            + "\nITEM"
            + "\tX\tY\tZ" * 3,
            "{}\t1\t2\t3\t7\t7\t7\t4\t5\t6",
            "AB",
        ),
        (
            "parts,A,A,A,A,B,B,B,B\ncoords,x,y,z,likelihood,x,y,z,likelihood\nframe,,,,,,,,",
            "{},1,2,3,1,4,5,6,1",
            "AB",
        ),
        (
            "individuals,a,a,a,a,a,a,b,b,b\nparts,A,A,A,*1,*1,*1,A,A,A\ncoords" + ",x,y,z" * 3,
            "{},1,2,3,7,7,7,4,5,6",
            ("a:A", "b:A"),
        ),
        (",,A,,,B,\nframe,X,Z,Y,X,Z,Y", "{},1,3,2,4,6,5", "AB"),
        (",Ann,Ann,Ann,Ann,Ann,Ann\nframe,x0,y0,z0,x1,y1,z1", "{},1,2,3,4,5,6", "01"),
        ("Frame,A,,,B\n,X1,Y1,Z1,X2,Y2,Z2", "{},1,2,3,4,5,6", "AB"),
        ("frame,A_x,A_y,A_z,P_x (N),P_y (N),P_z (N),B_x,B_y,B_z", "{},1,2,3,7,7,7,4,5,6", "AB"),
        ("frame,FHx,FHy,FHz,Fx,Fy,Fz,max,may,LEx,LEy,LEz", "{},1,2,3,7,7,7,7,7,4,5,6", ("FH", "LE")),
        ("frame,A_x,A_y,A_z,B_x,B_y,B_z\n-,mm,mm,mm,mm,mm,mm", "{},1,2,3,4,5,6", "AB"),
        ("frame,X_eye,Y_eye,Z_eye,X_eye,Y_eye,Z_eye", "{},1,2,3,4,5,6", ("eye", "eye")),
    ],
)
def test_headers_of_several_rows_and_unusual_names(save, header, row, markers):
    recording = read(
        save("a.csv", f"{header}\n{row.format(1)}\n{row.format(3)}\n{row.format(4)}\n\nCameras\nOne;5\n")
    )
    assert recording.markers == tuple(markers)
    assert_array_equal(recording.positions[:, :, 0], [[1, 4], [np.nan] * 2, [1, 4], [1, 4]])


@given(st.randoms())
def test_a_long_tables_rows_may_come_in_any_order_or_not_at_all(make, positions, tmp_path_factory, random):
    header, *rows = make.long(positions).splitlines()
    rows = [row for row in rows if not row.endswith(",")]
    random.shuffle(rows)
    (path := tmp_path_factory.getbasetemp() / "long.csv").write_text("\n".join([header, *rows, ""]))
    recording = read(path)
    assert_array_equal(recording.positions[:, list(map(recording.markers.index, make.names))], positions)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("sync_index,point_id,x_coord,y_coord,z_coord", "{},{},{}"),
        ("frame,bone,position_x,position_y,position_z,rotation_x,rotation_y,rotation_z", "{},{},{},7,8,9"),
        ("frame,landmark,x,y,z,world_x,world_y,world_z,visibility", "{},{},7,8,9,{},1"),
    ],
)
def test_a_long_tables_axes_may_have_a_word_beside_them(save, positions, header, row):
    values = positions[:3]
    rows = [row.format(i, j, ",".join(map(str, values[i, j]))) for i, j in np.ndindex(3, 4)]
    assert_array_equal(read(save("a.csv", "\n".join([header, *rows, ""]))).positions, values)


def test_a_long_table_may_hold_people_visibility_and_a_root(save):
    rows = "0,1,hips,0,0,0,1\n0,1,7,1,2,3,0.9\n0,2,7,4,5,6,1\n50,1,7,1,2,3,0.1\n50,2,7,0,0,0,1\n50,1,Hips ,1,1,1,1\n"
    recording = read(save("a.csv", "time_ms,track_id,joint,X (m),Y (m),Z (m),score\n" + rows))
    assert (recording.markers, recording.rate, recording.units) == (("1:hips", "1:7", "2:7"), 20, "m")
    assert_array_equal(recording.positions[..., 0], [[0, 1, 4], [1, np.nan, np.nan]])
    with pytest.raises(DataError, match=r"2 rows for 7 at 0.*column named person"):
        read(save("a.csv", "time_ms,camera,joint,x,y,z,score\n" + rows))


@pytest.mark.parametrize("kind", ["vicon", "wide", "stacked", "long"])
def test_a_header_alone_and_a_line_of_text_are_refused(make, save, positions, kind):
    with pytest.raises(DataError, match="no frames"):
        read(save("a.csv", getattr(make, kind)(positions[:0])))
    with pytest.raises(DataError, match="where a number belongs"):
        read(save("a.csv", getattr(make, kind)(positions).replace(",time,", ",age,") + "---\n"))


def test_rows_of_a_live_feed_are_parsed_as_in_a_file(make, positions):
    header, *rows = make.wide(positions, clock="time_ms").splitlines()
    assert find_columns(["A title"]) is None
    columns = find_columns(["A title", header])
    assert (columns.markers, columns.first_row, columns.ticks) == (make.names, 2, 1000)
    assert_array_equal(np.concatenate([columns.parse([row]).positions for row in rows]), positions)
    for bad in (rows[0] + ",1", rows[0].rpartition(",")[0], rows[0] + "x"):
        with pytest.raises(DataError):
            columns.parse([bad])


@pytest.mark.parametrize("kind", ["c3d", "trc", "motive", "wide", "long", "mvnx"])
@pytest.mark.parametrize(("axis", "depth"), [(2, 0), (1, 0), (2, 1e-3)])
def test_pixels_are_refused_in_any_format(make, save, positions, kind, axis, depth):
    values = positions.copy()
    values[..., axis] *= depth
    with pytest.raises(DataError, match="it is flat"):
        read(save(f"a.{kind if kind in ('c3d', 'trc', 'mvnx') else 'csv'}", getattr(make, kind)(values)))


@pytest.mark.parametrize("kind", ["c3d", "wide"])
@pytest.mark.parametrize("noise", [0, 2])
def test_axes_are_left_out_whatever_their_names_and_a_square_cluster_is_not(
    make, save, positions, kind, noise
):
    rng = np.random.default_rng(0)
    corners = np.vstack([np.diag([40, 120, 75]), np.zeros(3)])
    frame = corners @ Rotation.random(12, random_state=0).as_matrix() + rng.uniform(1, 900, (12, 1, 3))
    values = np.hstack([positions[:, :2], frame + rng.normal(0, noise, frame.shape), positions[:, 2:]])
    names = (*make.names[:2], "up", "one", "k7", "Zed", *make.names[2:])
    recording = read(save("a.c3d" if kind == "c3d" else "a.csv", getattr(make, kind)(values, names)))
    assert recording.markers == (names if noise else make.names)


@pytest.mark.parametrize(
    "name", ["COP_FP1", "Force2", "ground_force_1", "Ann:HeadCOM", "CoM", "Center of Gravity", "FP1_Corner"]
)
def test_forces_and_centres_of_mass_are_left_out(make, save, positions, name):
    assert read(save("a.trc", make.trc(positions, ["LACROM", name, "Scope", "LFP1"]))).markers == (
        "LACROM",
        "Scope",
        "LFP1",
    )


@pytest.mark.parametrize("prop", ["Rigid Body Marker", "Marker"])
def test_motive_takes_a_persons_bones_before_a_props_markers(make, save, positions, prop):
    text = make.motive(positions, [f"Ann:{name}" for name in make.names], "Bone")
    text = text.replace("Marker,Marker,Marker", ",".join([prop] * 3)).replace(
        "Unlabeled 1000", "Ball:Marker 001"
    )
    assert_array_equal(read(save("a.csv", text)).positions, positions)


@pytest.mark.parametrize(
    "text",
    [
        "frame,"
        + ",".join(f"m{i}_{a}" for i in range(4096) for a in "xyz")
        + "".join(f"\n{i},1" for i in range(30_000)),
        "time,a_x,a_y,a_z," + ",".join(["x" + "_" * 190 + "y!"] * 5000) + "\nno\n",
        "time," + ",".join(f"m{i}_{a}" for i in range(300_000) for a in "xyz") + "\n",
        "frame,joint,x,y,z" + "".join(f"\n{i},{i % 4000},1,2,3" for i in range(30_000)) + "\n",
    ],
    ids=["short rows", "underscores", "markers", "long"],
)
def test_a_small_table_that_claims_much_is_refused_quickly(save, text):
    path, start = save("a.csv", text), time.process_time()
    with pytest.raises(DataError):
        read(path)
    assert time.process_time() - start < 2


def test_mvnx_gives_the_segments_of_its_normal_frames(make, save, positions):
    text = make.mvnx(positions, indices=[*range(10, 15), *range(16, 23)])
    text = text.replace("\n</frames>", '<!-- <frame type="normal"><position>1</position> --></frames>')
    recording = read(save("a.mvnx", text))
    assert_array_equal(np.delete(recording.positions, 5, axis=0), positions)
    assert (recording.markers, recording.parents) == (make.names, (-1, 0, 1, 2))
    assert (recording.rate, recording.units, recording.clock_start) == (100, "m", 0.1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<mvnx ", '<!DOCTYPE mvnx [<!ENTITY a "aaaa">]><mvnx ', "entities"),
        ("position>", "velocity>", "no positions"),
        ("nan nan nan", "nan nan", "three numbers for each of its 4 segments"),
        ("nan nan nan", "nan nan 8\0", "three numbers for each of its 4 segments"),
        ('index="5" type="normal"', 'index="5" type="nornal"', "no known type"),
        ('</frame>\n<frame time="50"', '</frane>\n<frame time="50"', "damaged"),
        ('frameRate="100"', "", "frameRate"),
        ('frameRate="100"', 'frameRate="60"', "60 Hz and its time column 100 Hz"),
        ("</subject>", "</subject><subject/>", "second subject"),
        ("</mvnx>", "", "cut short"),
    ],
)
def test_faulty_mvnx_is_refused(make, save, positions, old, new, cause):
    with pytest.raises(DataError, match=rf"a\.mvnx: .*{cause}"):
        read(save("a.mvnx", make.mvnx(positions).replace(old, new)))


def test_mvnx_is_not_held_in_memory(make, save, positions):
    values = np.tile(positions, (50, 1, 1))
    path = save("a.mvnx", make.mvnx(values).replace("1 0</o", "1 0 " * 12_000 + "</o"))
    tracemalloc.start()
    found, peak = read(path).positions, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found, values)
    assert peak < path.stat().st_size / 3


def test_ntu_follows_each_person_through_new_numbers_and_orders(make, save):
    ann, bob = np.random.default_rng(0).integers(1, 999, (2, 5, 25, 3)) / 4
    ann[1, 3] = ann[2] = bob[0] = bob[2] = np.nan
    frames = [{7: ann[0]}, {8: bob[1], 7: ann[1]}, {}, {9: ann[3], 8: bob[3]}, {8: bob[4], 9: ann[4]}]
    recording = read(save("a.skeleton", make.ntu(frames)))
    assert_array_equal(recording.positions, np.hstack([ann, bob]))
    assert (recording.markers[4], recording.markers[45]) == ("body1:left_shoulder", "body2:spine_shoulder")
    assert (recording.rate, recording.units, recording.parents[29]) == (30, "m", 45)
    assert read(save("a.skeleton", make.ntu([{7: ann[0]}, {9: ann[3]}]))).markers[0] == "spine_base"
    lines = make.ntu([{7: ann[0]}]).split("\n")
    with pytest.raises(DataError, match="cut short"):
        read(save("a.skeleton", "\n".join([*lines[:9], ",", *lines[10:]])))
    with pytest.raises(DataError, match="no body is tracked"):
        read(save("a.skeleton", make.ntu([{}, {}])))


@pytest.mark.parametrize(
    ("name", "shape"),
    [("xsens.mvnx", (112, 23)), ("ntu_one.skeleton", (71, 25)), ("ntu_A058.skeleton", (70, 50))],
)
def test_real_suits_and_depth_cameras_give_bones_of_a_human_length(real_data, name, shape):
    recording = read(real_data / "exports" / name)
    positions, parents = recording.positions, np.array(recording.parents)
    bones = np.linalg.norm(positions - positions[:, parents], axis=2)[:, parents >= 0]
    assert positions.shape[:2] == shape and 0.3 < np.median(bones, axis=0).max() < 0.55
