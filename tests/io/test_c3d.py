import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spdtorch.io import Recording, read, write_c3d
from spdtorch.runtime.errors import DataError


@pytest.mark.parametrize("dec", [False, True])
@pytest.mark.parametrize("scale", [-1.0, 0.5])
@pytest.mark.parametrize("analog", [0, 3])
def test_every_encoding_gives_the_same_recording(make, save, positions, dec, scale, analog):
    recording = read(save("é (1).C3D", make.c3d(positions, dec=dec, scale=scale, analog=analog, first=40)))
    assert_array_equal(recording.positions, positions)
    assert (recording.markers, recording.rate, recording.units) == (make.names, 100, "mm")


@pytest.mark.parametrize("gap", ["residual", "nan", "zero"])
def test_every_kind_of_gap_is_nan(make, save, positions, gap):
    assert_array_equal(read(save("a.c3d", make.c3d(positions, gap=gap))).positions, positions)


def test_only_physical_markers_are_kept(make, save):
    virtual = ["PELO", "PELA", "PELL", "PELP", "HEAD_X", "HEAD_Y", "HEAD_Z", "LHJC", "CentreOfMass"]
    names = ["A:LASI", "*12", "A:LHipAngles", "A:Tilt", "A:LCLA", "A:RFOO", *(f"A:{n}" for n in virtual)]
    values = np.arange(1.0, 1 + 2 * len(names) * 3).reshape(2, -1, 3)
    recording = read(save("a.c3d", make.c3d(values, names, extra={"POINT:ANGLES": ["A:Tilt"]})))
    assert recording.markers == ("A:LASI", "A:LCLA", "A:RFOO")
    assert_array_equal(recording.positions, values[:, [0, 4, 5]])


def test_labels_continue_past_255_points(make, save):
    names = tuple(f"M{i}" for i in range(300))
    assert read(save("a.c3d", make.c3d(np.ones((2, 300, 3)), names))).markers == names


def test_labels_in_a_legacy_encoding_stay_printable_and_distinct(make, save):
    markers = read(save("a.c3d", make.c3d(np.ones((2, 2, 3)), ["tête", "tète"]))).markers
    assert len({name.encode() for name in markers}) == 2


@pytest.mark.parametrize("frames", [40_000, 70_000])
@pytest.mark.parametrize("stated", ["LONG_FRAMES", "TRIAL", "nowhere"])
def test_takes_too_long_for_the_header_are_whole(make, save, frames, stated):
    values = np.arange(1.0, frames + 1)[:, None, None] * np.ones((1, 3))
    extra = {
        "LONG_FRAMES": {"POINT:LONG_FRAMES": float(frames)},
        "TRIAL": {
            "TRIAL:ACTUAL_START_FIELD": [1, 0],
            "TRIAL:ACTUAL_END_FIELD": [frames & 0xFFFF, frames >> 16],
        },
    }.get(stated, {})
    content = make.c3d(values, ["A"], extra=extra)
    assert_array_equal(read(save("a.c3d", content)).positions, values)
    if stated != "nowhere":
        with pytest.raises(DataError, match="cut short"):
            read(save("a.c3d", content[:-1600]))


def test_a_cut_file_is_never_a_shorter_clip(make, save, positions):
    with pytest.raises(DataError, match=r"a\.c3d: it is cut short.*12 frames.*holds 11"):
        read(save("a.c3d", make.c3d(positions)[:-1]))


@pytest.mark.parametrize(
    "extra",
    [{"POINT:FRAMES": 5}, {"POINT:USED": 3}, {"POINT:SCALE": 0.25}, {"POINT:RATE": 50.0}, {"ANALOG:USED": 1}],
)
def test_parameters_that_contradict_the_header_are_refused(make, save, positions, extra):
    with pytest.raises(DataError, match=r"header|ezc3d cannot"):
        read(save("a.c3d", make.c3d(positions, scale=0.5, analog=3, extra=extra)))


def test_a_header_that_counts_too_few_frames_is_refused(make, save):
    content = bytearray(make.c3d(np.ones((100, 4, 3))))
    struct.pack_into("<H", content, 8, 50)
    with pytest.raises(DataError, match="header has 50 frames"):
        read(save("a.c3d", bytes(content)))


@pytest.mark.parametrize(
    ("at", "patch", "cause"),
    [(515, b"\x56", "MIPS"), (2, b"\0\0", "no markers"), (2, b"\xff\xff", "limit is 4096")],
)
def test_what_is_not_supported_is_refused_by_name(make, save, positions, at, patch, cause):
    content = make.c3d(positions)
    with pytest.raises(DataError, match=cause):
        read(save("a.c3d", content[:at] + patch + content[at + len(patch) :]))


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
