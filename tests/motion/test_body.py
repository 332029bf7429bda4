"""One knowledge of the body: names against geometry, upper bodies, conventions, mirror pairs and people."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from spdtorch.io import Dataset, Recording, open_dataset, read
from spdtorch.io.conventions import CONVENTIONS
from spdtorch.motion import Cleaning, Layout, prepare
from spdtorch.motion.body.anatomy import mirror_partners
from spdtorch.motion.body.rigs import map_joints
from spdtorch.motion.body.skeleton import JOINTS, UPPER_BODY
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.motion.preparation.person import legacy_torso
from spdtorch.report.viewer.bones import bones
from spdtorch.runtime.errors import DataError
from spdtorch.synthetic import Walkers


def run(*recordings, layout=None, **options):
    return prepare(Dataset.from_recordings(recordings), Cleaning(**options), layout)


@cache
def body():
    return Recording(prepare(Walkers(count=1), Cleaning(skeleton="common")).frames(0)[:240], JOINTS, 120)


def joint(name):
    return body().positions[:, JOINTS.index(name)]


def upper():
    return body().only([JOINTS.index(name) for name in UPPER_BODY])


def with_collarbones(arms):
    """Shoulders that are 7 cm apart, in a rig that nothing else shows to be an animator's."""
    roots = [joint("neck") + 0.2 * (joint(f"{side}_shoulder") - joint("neck")) for side in ("left", "right")]
    names = [name.replace("shoulder", arms) for name in JOINTS[1:]]
    positions = np.concatenate([body().positions[:, 1:], np.stack(roots, 1)], 1)
    return Recording(positions, (*names, "left_shoulder", "right_shoulder"), 120)


def test_shoulders_that_are_too_close_give_way_to_the_arms():
    assert run(with_collarbones("arm")).layout.roles["shoulders"] == ["left_arm", "right_arm"]
    assert_allclose(run(with_collarbones("arm"), skeleton="common").frames(0), body().positions, atol=1e-9)
    assert run(with_collarbones("oberst")).layout.roles["shoulders"] == ["neck"]
    with pytest.raises(DataError, match=r"(?s)too close together.*_shoulder:(left|right)_oberst"):
        run(with_collarbones("oberst"), skeleton="common")


@pytest.mark.parametrize("skeleton", [None, "common"])
def test_where_names_fail_the_error_proposes_an_option_that_works(skeleton):
    order = np.random.default_rng(0).permutation(15).tolist()
    unnamed = replace(body().only(order), markers=tuple(f"p{index}" for index in order))
    with pytest.raises(DataError) as error:
        run(unnamed, skeleton=skeleton)
    option, text = re.search(r"suggest data\.(\w+)=(\{.*\})", str(error.value)).groups()
    proposed = json.loads(re.sub(r"(\w+)", r'"\1"', text))
    assert {JOINTS[int(index)] for index in re.findall(r"\d+", text)} == {
        j for j in JOINTS if re.search("hip|shoulder", j)
    }
    assert run(unnamed, skeleton=skeleton, **{option: proposed}).layout.upright
    assert text in inspect(Dataset.from_recordings([unnamed]), Cleaning(skeleton=skeleton))[0]


@pytest.mark.parametrize("skeleton", [None, "common"])
def test_an_upper_body_is_described_alike_in_any_room(skeleton):
    turned = replace(upper(), positions=upper().positions @ Rotation.random(random_state=0).as_matrix() + 3)
    first, second = Descriptor(cleaning=Cleaning(skeleton=skeleton)).fit_transform([upper(), turned])
    assert_allclose(first, second, atol=1e-8)
    layout = run(upper(), skeleton=skeleton).layout
    assert (layout.markers, layout.roles["head"], layout.pelvis) == (UPPER_BODY, ["head"], ())


def test_the_common_upper_body_is_one_for_whole_bodies_mirrored_axes_and_hips_under_a_desk():
    hidden = body().positions.copy()
    hidden[30:, [JOINTS.index(name) for name in JOINTS if name not in UPPER_BODY]] = np.nan
    desk = replace(body(), positions=hidden)
    mirrored = replace(upper(), positions=upper().positions * (-100, 100, 100))
    for prepared in (
        run(desk, mirrored, body(), skeleton="common", trim=False),
        run(body(), skeleton="common", exclude=["*_hip", "*_knee", "*_ankle"]),
    ):
        assert prepared.layout.markers == UPPER_BODY
        for index in range(len(prepared)):
            assert_allclose(prepared.frames(index), upper().positions, atol=1e-9)
    assert run(desk).layout.markers == UPPER_BODY


def test_an_upper_body_may_be_named_by_role():
    unnamed = replace(upper(), markers=tuple("nhabcxyz"))
    roles = {"shoulders": ["a", "x"], "head": "h", "left": "a", "right": "x"}
    assert_allclose(run(unnamed, torso=roles).layout.weights[1:], run(upper()).layout.weights[1:])


# Where the sources put the left and right shoulder, wrist, hip and ankle.
ORDERS = [
    ("coco", 17, (5, 6, 9, 10, 11, 12, 15, 16)),
    ("mediapipe", 33, (11, 12, 15, 16, 23, 24, 27, 28)),
    ("h36m", 17, (11, 14, 13, 16, 4, 1, 6, 3)),
    ("h36m", 32, (17, 25, 19, 27, 6, 1, 8, 3)),
    *(("smpl", count, (16, 17, 20, 21, 1, 2, 7, 8)) for count in (22, 24, 45, 52, 55)),
    *(("kinect", count, (4, 8, 6, 10, 12, 16, 14, 18)) for count in (20, 25)),
    ("azure", 32, (5, 12, 7, 14, 18, 22, 20, 24)),
    ("body25", 25, (5, 2, 7, 4, 12, 9, 14, 11)),
]


@pytest.mark.parametrize(("convention", "count", "columns"), ORDERS)
def test_a_convention_gives_a_bare_array_a_torso_and_a_common_skeleton(convention, count, columns):
    (names,) = (names for names in CONVENTIONS[convention] if len(names) == count)
    parts = [f"{side}_{part}" for part in ("shoulder", "wrist", "hip", "ankle") for side in ("left", "right")]
    assert [names[column] for column in columns] == parts
    stand_ins = [
        name if name in JOINTS else name.replace("foot", "ankle") if "foot" in name else "head"
        for name in names
    ]
    positions = np.stack([joint(name if name in JOINTS else "head") for name in stand_ins], 1)
    bare = Recording(positions, tuple(map(str, range(count))), 120)
    alphabetical = bare.only(sorted(range(count), key=str))
    assert run(bare, names=convention.upper()).layout.roles["shoulders"] in (parts[:2], parts[1::-1])
    assert_allclose(
        run(alphabetical, names=convention, skeleton="common").frames(0), body().positions, atol=1e-9
    )
    with pytest.raises(DataError, match=f"it has 14 joints, and data.names={convention} has"):
        run(bare.only(range(14)), names=convention)


def test_a_root_at_the_origin_is_kept_once_it_has_a_name(tmp_path):
    (names,) = CONVENTIONS["h36m"][:1]
    np.save(
        tmp_path / "a.npy",
        np.stack([joint(n if n in JOINTS else "head") - joint("pelvis") for n in names], 1),
    )
    prepared = prepare(open_dataset(tmp_path, labelled=False), Cleaning(names="h36m", rate=120))
    assert prepared.layout.markers == names and not prepared.frames(0)[:, 0].any()


@pytest.mark.parametrize(
    ("pairs", "midline", "lone"),
    [
        ("LFIN RFIN LTHL RTHL LTHR RTHR LASIS R.ASI", "C7 CLAV Root LowerBack L5", "RBAK"),
        ("LeftHandIndex1 RightHandIndex1 hand_l hand_r Ankle.L Ankle.R", "pelvis Ring", "right_thumb"),
        ("J_Bip_L_x J_Bip_R_x WaistLFront WaistRFront Tete.G Tete.D", "J_Bip_C_Hips", "J_Bip_L_y"),
    ],
)
def test_mirror_partners(pairs, midline, lone):
    names = f"{pairs} {midline} {lone}".split()
    count = len(pairs.split())
    assert mirror_partners(names) == (*(i ^ 1 for i in range(count)), *range(count, len(names) - 1), -1)


def test_the_viewer_joins_any_spelling_of_the_limbs():
    spelt = [re.sub(r"(left|right)_(.*)", lambda m: f"DEF-{m[2]}.{m[1][0]}", name) for name in JOINTS]
    prepared = run(replace(body(), markers=tuple(name if "-" in name else f"DEF-{name}" for name in spelt)))
    expected = run(body(), skeleton="common").links(0)
    assert bones(prepared, 0, prepared.frames(0)) == sorted(expected)


def test_each_person_asked_for_is_a_clip_unless_one_is_the_subject():
    people = {"Ann": body().positions, "Bob": body().positions[::-1], "Eve": body().positions + 5}
    take = Recording(
        np.hstack(list(people.values())), [f"{p}:{name}" for p in people for name in JOINTS], 120
    )
    both = prepare(Dataset.from_recordings([take]), Cleaning(person=["Ann", "Eve"]))
    assert [(clip.name, clip.subject) for clip in both.clips] == [
        ("clip 0[Ann]", "Ann"),
        ("clip 0[Eve]", "Eve"),
    ]
    assert_array_equal(both.frames(1), people["Eve"])
    own = prepare(Dataset.from_recordings([take], ["bob"]), Cleaning(person="*"))
    assert len(own) == 1
    assert_array_equal(own.frames(0), people["Bob"])


def test_older_models_keep_their_joints_and_torsos():
    markers = ["LASI", "RASI", "LSHO", "RSHO", "LELB", "LIEL"]
    elbows = [map_joints(markers, None, legacy=legacy).how["left_elbow"] for legacy in (True, False)]
    assert elbows == ["inside LELB", "LELB + LIEL"]
    old = Layout(
        ("LASI", "RASI", "C7", "LACROM", "RACROM"), pelvis=(0, 1), shoulders=(2,), left=(0,), right=(1,)
    )
    assert legacy_torso(old) == old.roles
    assert legacy_torso(replace(old, markers=old.markers[:3])) is None


def test_inspect_shows_lengths_by_label_ratings_and_columns():
    clips = [replace(body(), positions=body().positions[:frames]) for frames in (60, 120, 240)]
    dataset = Dataset.from_recordings(
        clips, "abc", "xxy", ratings={"v": [1, [2, 4], 0]}, columns={"age": "123"}
    )
    text = " ".join(inspect(dataset)[0].split())
    assert "x 0.50 0.75 1.00 y 2.00 2.00 2.00" in text
    assert "Ratings v: 0.0 to 3.0 Raters 1 to 2 for each clip Columns age" in text


@pytest.mark.parametrize(
    ("name", "options", "shoulders", "joints"),
    [
        ("motive_bones.csv", {}, "LUArm RUArm", 15),
        ("motive_bones_and_prop_constraints.csv", {}, "LUArm RUArm", 15),
        ("shogun_53_markers.c3d", {}, "LFSH LBSH RFSH RBSH", 15),
        ("acrom_shoulders.c3d", {}, "RACROM LACROM", 10),
        ("xsens.mvnx", {}, "RightUpperArm LeftUpperArm", 15),
        ("ntu_one.skeleton", {}, "left_shoulder right_shoulder", 15),
        ("ntu_A058.skeleton", {"person": "body2"}, "left_shoulder right_shoulder", 15),
        ("humanml3d_joints.npy", {"names": "smpl", "rate": 20}, "left_shoulder right_shoulder", 15),
        ("captury_two_header_rows.csv", {"rate": 50}, "LShoulderPositions RShoulderPositions", 14),
        ("mediapipe_time_ms_repeated_name.csv", {}, "LEFT_SHOULDER RIGHT_SHOULDER", None),
    ],
)
def test_real_exports_have_a_torso_and_a_common_skeleton(real_data, name, options, shoulders, joints):
    recording = read(real_data / "exports" / name)
    assert run(recording, **options).layout.roles["shoulders"] == shoulders.split()
    if joints:
        assert len(run(recording, skeleton="common", **options).layout.markers) == joints
