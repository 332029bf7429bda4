import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from spdtorch.io import read
from spdtorch.runtime.errors import DataError

TURNS = ["Xrotation", "Yrotation", "Zrotation"]
SHIFTS = ["Xposition", "Yposition", "Zposition"]
TREE = [("rig:Hips", -1), ("Bip01 L Thigh", 0), ("Knee", 1), ("Spine", 0), ("Head", 3)]
LEG = [
    ("Hips", -1, (0, 0, 0), SHIFTS + TURNS),
    ("Knee", 0, (0, -4, 0), TURNS),
    ("Foot", 1, (0, -4, 0), TURNS),
]


def world_positions(joints, values):
    columns, turns, places = iter(values.T), {-1: Rotation.identity(len(values))}, {-1: 0}
    for index, (_, parent, offset, channels) in enumerate(joints):
        shift, turns[index] = np.tile(offset, (len(values), 1)), turns[parent]
        for channel in channels:
            if channel in SHIFTS:
                shift[:, SHIFTS.index(channel)] = next(columns)
            else:
                turns[index] = turns[index] * Rotation.from_euler(
                    channel[0], next(columns)[:, None], degrees=True
                )
        places[index] = places[parent] + turns[parent].apply(shift)
    return np.stack([places[index] for index in range(len(joints))], axis=1)


@given(st.lists(st.lists(st.sampled_from(TURNS + SHIFTS), unique=True), min_size=4, max_size=4))
def test_each_joint_follows_its_own_channels(make, tmp_path_factory, channels):
    rng = np.random.default_rng(0)
    joints = [
        (*joint, rng.normal(size=3), own)
        for joint, own in zip(TREE, [TURNS + SHIFTS, *channels], strict=True)
    ]
    values = rng.uniform(-180, 180, (3, sum(len(joint[3]) for joint in joints)))
    path = tmp_path_factory.getbasetemp() / "channels.bvh"
    path.write_text(make.bvh(joints, values))
    recording = read(path)
    assert_allclose(recording.positions, world_positions(joints, values), atol=1e-9)
    assert list(zip(recording.markers, recording.parents, strict=True)) == TREE
    assert (recording.rate, recording.units) == (100, None)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").replace(" ", "\t"),
        lambda text: text.replace("\n{", " {").replace("\n", " \n\n"),
        lambda text: text.replace("rotation", "ROTATION").replace("End Site", "end site").rstrip(),
        lambda text: text.replace(".", ","),
    ],
)
def test_spelling_changes_nothing(make, save, edit):
    text = make.bvh(LEG, np.arange(24).reshape(2, 12) / 2)
    assert_array_equal(read(save("b.BVH", edit(text))).positions, read(save("a.bvh", text)).positions)


@pytest.mark.parametrize("word", ["-1.#IND00", "1.#QNAN", "-nan(ind)", "NaN", "inf"])
def test_a_lost_angle_is_a_gap_in_the_joints_below(make, save, word):
    positions = read(
        save("a.bvh", make.bvh(LEG, [[0, 0, 0] + [20] * 9, [0] * 6 + [word] + [0] * 5]))
    ).positions
    assert np.isnan(positions).any(axis=2).tolist() == [[False] * 3, [False, False, True]]
    assert positions[0, 0].tolist() == [0, 0, 0]  # a root at the origin is no gap


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Frames: 2", "Frames: 3", "cut short"),
        ("Frames: 2", "Frames: 99999999999", "limit"),
        ("Time: 0.01", "Time: 0", "frame rate"),
        (" 23\n", "\n", "line 25 holds 11 values, not 12"),
        (" 23\n", " x\n", "line 25 holds 'x'"),
        ("Xrotation", "Wrotation", "line 5"),
        ("}\nMOTION", "MOTION", "lacks a brace"),
        ("MOTION", "", "no MOTION"),
        ("JOINT Knee\n", "JOINT J\n{\nOFFSET 0 0 0\n" * 200, "deeper than the limit"),
        ("Zposition", "Zscale", "scaled"),
    ],
)
def test_damage_is_named(make, save, old, new, cause):
    with pytest.raises(DataError, match=cause):
        read(save("a.bvh", make.bvh(LEG, np.arange(24).reshape(2, 12)).replace(old, new)))
