import os
import struct
import subprocess
import sys

import ezc3d
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spdtorch.io import Recording, read, workers, write_c3d
from spdtorch.runtime.errors import DataError, ResourceError


@pytest.mark.parametrize("cpu", ["intel", "dec", "mips"])
@pytest.mark.parametrize("scale", [-1.0, 0.5])
@pytest.mark.parametrize("analog", [0, 3])
def test_every_encoding_gives_the_same_recording(make, save, positions, cpu, scale, analog):
    recording = read(save("é (1).C3D", make.c3d(positions, cpu=cpu, scale=scale, analog=analog, first=40)))
    assert_array_equal(recording.positions, positions)
    assert (recording.markers, recording.rate, recording.units) == (make.names, 100, "mm")
    assert recording.clock_start == 0.39


@pytest.mark.parametrize("gap", ["residual", "nan", "zero"])
def test_every_kind_of_gap_is_nan(make, save, positions, gap):
    assert_array_equal(read(save("a.c3d", make.c3d(positions, gap=gap))).positions, positions)


def test_only_physical_markers_are_kept(make, save):
    virtual = ["PELO", "PELA", "PELL", "PELP", "HEAD_X", "HEAD_Y", "HEAD_Z", "LHJC", "CentreOfMass"]
    virtual += ["RAbsAnkleAngle", "uname*1", "Unlabel#1"]
    names = [
        "A:LASI",
        "*12",
        "A:LHipAngles",
        "A:Tilt",
        "A:LCLA",
        "A:SternalAngle",
        *(f"A:{n}" for n in virtual),
    ]
    values = np.arange(1.0, 1 + 2 * len(names) * 3).reshape(2, -1, 3)
    recording = read(save("a.c3d", make.c3d(values, names, extra={"POINT:ANGLES": ["A:Tilt"]})))
    assert recording.markers == ("A:LASI", "A:LCLA", "A:SternalAngle")
    assert_array_equal(recording.positions, values[:, [0, 4, 5]])


def test_labels_continue_past_255_points(make, save):
    names = tuple(f"M{i}" for i in range(300))
    assert read(save("a.c3d", make.c3d(np.ones((2, 300, 3)), names))).markers == names


def test_labels_in_a_legacy_encoding_stay_printable_and_distinct(make, save):
    markers = read(save("a.c3d", make.c3d(np.ones((2, 2, 3)), ["tête", "tète"]))).markers
    assert len({name.encode() for name in markers}) == 2


@pytest.mark.parametrize("frames", [40_000, 70_000])
@pytest.mark.parametrize("stated", ["LONG_FRAMES", "TRIAL", "FRAMES", "wrapped", "nowhere"])
def test_takes_too_long_for_the_header_are_whole(make, save, frames, stated):
    values = np.arange(1.0, frames + 1)[:, None, None] * np.ones((1, 3))
    extra = {
        "LONG_FRAMES": {"POINT:LONG_FRAMES": float(frames)},
        "FRAMES": {"POINT:FRAMES": float(frames)},
        "wrapped": {"POINT:FRAMES": frames & 0xFFFF},
        "TRIAL": {
            "TRIAL:ACTUAL_START_FIELD": [1, 0],
            "TRIAL:ACTUAL_END_FIELD": [frames & 0xFFFF, frames >> 16],
        },
    }.get(stated, {})
    content = make.c3d(values, ["A"], extra=extra)
    for padding in (0, 512):
        assert_array_equal(read(save("a.c3d", content + bytes(padding))).positions, values)
    # Where no count is stated, only a partial last frame shows the cut.
    with pytest.raises(DataError, match="cut short"):
        read(save("a.c3d", content[: -1604 if stated == "nowhere" else -1600]))


def test_a_cut_file_is_never_a_shorter_clip(make, save, positions):
    with pytest.raises(DataError, match=r"a\.c3d: it is cut short.*12 frames.*holds 11"):
        read(save("a.c3d", make.c3d(positions)[:-1]))


@pytest.mark.parametrize(
    "extra",
    [
        {"POINT:FRAMES": 5},
        {"POINT:FRAMES": 13},
        {"POINT:FRAMES": 12.0},
        {"POINT:USED": 3},
        {"POINT:SCALE": -0.5},
        {"POINT:DATA_START": 0},
        {"POINT:DATA_START": 2},
        {"ANALOG:USED": 1},
        {"TRIAL:ACTUAL_START_FIELD": [1, 0], "TRIAL:ACTUAL_END_FIELD": [900, 0]},
    ],
)
def test_the_size_settles_parameters_that_contradict_the_header(make, save, positions, extra):
    content = make.c3d(positions, scale=0.5, analog=3, extra=extra)
    assert_array_equal(read(save("a.c3d", content)).positions, positions)


@pytest.mark.parametrize(("at", "word"), [(2, 0), (2, 5), (4, 7), (8, 50), (8, 101), (8, 5000), (16, 0)])
@pytest.mark.parametrize("padding", [0, 256])
def test_the_size_settles_a_header_that_contradicts_the_parameters(make, save, at, word, padding):
    values = np.random.default_rng(0).integers(1, 999, (100, 4, 3))
    content = bytearray(make.c3d(values) + bytes(padding))
    struct.pack_into("<H", content, at, word)
    assert_array_equal(read(save("a.c3d", bytes(content))).positions, values)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"POINT:RATE": 50.0}, "100 Hz and POINT:RATE says 50"),
        ({"POINT:SCALE": 0.25}, "scale 0.5 and POINT:SCALE 0.25"),
        ({"POINT:USED": 3, "ANALOG:USED": 7}, r"points \(3 or 4\).*size does not settle"),
    ],
)
def test_what_the_size_cannot_settle_is_refused(make, save, positions, extra, cause):
    with pytest.raises(DataError, match=cause):
        read(save("a.c3d", make.c3d(positions, scale=0.5, analog=3, extra=extra)))


def test_of_two_scales_only_one_that_gives_a_body_is_taken(make, save):
    body = np.array([[[5, 5, 100], [200, 5, 900], [5, 300, 1500], [5, 5, 1700]]] * 3)
    assert_array_equal(
        read(save("a.c3d", make.c3d(body, scale=0.5, extra={"POINT:SCALE": 0.2}))).positions, body
    )


def test_cortex_marks_gaps_with_nines(make, save, positions):
    assert_array_equal(
        read(save("a.c3d", make.c3d(np.nan_to_num(positions, nan=9999999)))).positions, positions
    )


def test_points_without_names_are_numbered_if_they_are_in_view(make, save):
    values = np.ones((4, 3, 3))
    values[1:, 2] = np.nan
    assert read(save("a.c3d", make.c3d(values, ["", "A", ""]))).markers == ("0", "A")


@pytest.mark.parametrize("cpu", ["intel", "dec"])
@pytest.mark.parametrize("scale", [-1.0, 0.1])
def test_samples_equal_those_of_ezc3d(make, save, positions, cpu, scale):
    path = save("a.c3d", make.c3d(positions * np.pi, cpu=cpu, scale=scale, analog=2))
    np.testing.assert_allclose(read(path).positions, ezc3d.c3d(str(path))["data"]["points"][:3].T, rtol=1e-7)


@pytest.mark.parametrize(("points", "cause"), [(0, "no markers"), (65535, "limit is 4096")])
def test_no_points_or_too_many_are_refused(make, save, positions, points, cause):
    content = make.c3d(positions, extra={"POINT:USED": points})
    with pytest.raises(DataError, match=cause):
        read(save("a.c3d", content[:2] + struct.pack("<H", points) + content[4:]))


def test_a_parameter_that_claims_gigabytes_is_refused(make, save, positions):
    content = make.c3d(positions)
    at = content.index(b"LABELS") + 9
    with pytest.raises(DataError, match="parameter section is damaged"):
        read(save("a.c3d", content[:at] + b"\5" + b"\xff" * 5 + content[at + 6 :]))


def test_model_outputs_alone_are_refused(make, save):
    with pytest.raises(DataError, match="only model outputs"):
        read(save("a.c3d", make.c3d(np.ones((3, 1, 3)), ["LKneeAngles"])))


@pytest.mark.parametrize("units", ["m", None])
def test_what_is_written_reads_back(tmp_path, make, positions, units):
    write_c3d(tmp_path / "new" / "a.C3D", Recording(positions, make.names, 59.94, units))
    recording = read(tmp_path / "new" / "a.C3D")
    assert_array_equal(recording.positions, positions)
    assert (recording.markers, recording.units, recording.rate) == (make.names, units, pytest.approx(59.94))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.C3D"]


@pytest.mark.parametrize(("frames", "markers"), [(1, 1), (9, 300), (40_000, 2)])
def test_ezc3d_reads_what_is_written(tmp_path, frames, markers):
    positions = np.random.default_rng(0).normal(size=(frames, markers, 3)).astype(np.float32)
    positions[1:3, -1] = np.nan
    names = [f"Zoé:point {number}" for number in range(markers)]
    write_c3d(path := tmp_path / "a.c3d", Recording(positions, names, 120, "mm"))
    theirs = ezc3d.c3d(str(path))
    point = theirs["parameters"]["POINT"]
    assert_array_equal(theirs["data"]["points"][:3].T, positions)
    assert point["LABELS"]["value"] + point.get("LABELS2", {"value": []})["value"] == names
    assert (point["UNITS"]["value"], point["RATE"]["value"]) == (["mm"], [120])
    assert read(path).markers == tuple(names)


def test_a_name_that_c3d_cannot_hold_is_refused(tmp_path):
    with pytest.raises(DataError, match="names are too long"):
        write_c3d(tmp_path / "a.c3d", Recording(np.ones((2, 1, 3)), ["x" * 200], 120))


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_full_disk_is_an_error_and_leaves_no_file(tmp_path):
    import resource

    workers.stop_idle()
    resource.prlimit(workers.isolated(0, os.getpid), resource.RLIMIT_FSIZE, (2**13, 2**13))
    try:
        with pytest.raises(ResourceError, match=r"a\.C3D cannot be written"):
            write_c3d(tmp_path / "a.C3D", Recording(np.ones((1000, 1, 3)), ["A"], 120))
    finally:
        workers.stop_idle()
    assert not list(tmp_path.iterdir())


def test_a_worker_that_has_leaked_much_is_replaced():
    first, again, other = (workers.isolated(0, os.getpid, leak=leak) for leak in (1, 2**30, 0))
    assert first == again != other


def test_only_writing_needs_ezc3d(make, save, positions):
    script = """
import sys
sys.modules["ezc3d"] = None
from spdtorch import io, motion
print(len(motion.prepare(io.open_dataset(sys.argv[1], labelled=False), need_torso=False)))
io.write_c3d(sys.argv[1], io.read(sys.argv[1]))
"""
    path = save("a.c3d", make.c3d(positions))
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.stdout == "1\n" and "writing C3D needs ezc3d" in result.stderr
