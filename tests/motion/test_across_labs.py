"""Other rigs, other units, props in the room, and parts of the body."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from spdtorch.io import Dataset, Recording
from spdtorch.models import Prototype, Recogniser
from spdtorch.motion import Cleaning, Layout, prepare
from spdtorch.motion.body.rigs import map_joints
from spdtorch.motion.body.skeleton import BONES, JOINTS
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.motion.preparation.live import LiveTake
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers
from spdtorch.synthetic.body import MARKERS, SEGMENTS

# Names for the head, shoulder, elbow, wrist, hip, knee and ankle, then for joints that must not be taken for them.
RIGS = {
    "mixamo": ("Head {side}Arm {side}ForeArm {side}Hand {side}UpLeg {side}Leg {side}Foot", "Hips {side}Shoulder"),
    "biovision": ("Head {side}Shoulder {side}Elbow {side}Wrist {side}Hip {side}Knee {side}Ankle", "Hips {side}Collar"),
    "cmu": ("head {s}humerus {s}radius {s}wrist {s}femur {s}tibia {s}foot", "lowerback {s}hipjoint {s}hand"),
    "unreal": ("head upperarm_{s} lowerarm_{s} hand_{s} thigh_{s} calf_{s} foot_{s}", "pelvis clavicle_{s}"),
    "daz": ("head {s}Shldr {s}ForeArm {s}Hand {s}Thigh {s}Shin {s}Foot", "hip {s}Collar"),
    "kinect": ("Head Shoulder{side} Elbow{side} Wrist{side} Hip{side} Knee{side} Ankle{side}", "HipCenter Hand{side}"),
    "smpl": ("head {side}_shoulder {side}_elbow {side}_wrist {side}_hip {side}_knee {side}_ankle", "pelvis {s}_hand"),
    "coco": ("nose {side}_shoulder {side}_elbow {side}_wrist {side}_hip {side}_knee {side}_ankle", "{side}_pinky"),
    "vrm": (
        "J_Bip_C_Head J_Bip_{s}_UpperArm J_Bip_{s}_LowerArm J_Bip_{s}_Hand J_Bip_{s}_UpperLeg J_Bip_{s}_LowerLeg "
        "J_Bip_{s}_Foot",
        "J_Bip_C_Hips J_Bip_{s}_Shoulder",
    ),
}  # fmt: skip


def run(*recordings, layout=None, **options):
    return prepare(Dataset.from_recordings(recordings), Cleaning(**options), layout)


@cache
def walker():
    return Recording(prepare(Walkers(count=1)).frames(0)[:360].astype(float), MARKERS, 120, "mm")


@cache
def body():
    return run(walker(), skeleton="common").frames(0)


def rigged(rig):
    """The common body under another rig's names, with decoys."""
    joints, decoys = (
        list(dict.fromkeys(n.format(side=s, s=s[0]) for s in ("Left", "Right") for n in names.split()))
        for names in RIGS[rig]
    )
    positions = np.concatenate([body()[:, 2:], body()[:, [1] * len(decoys)] + 0.05], axis=1)
    return Recording(positions, (*joints, *decoys), 120)


@pytest.mark.parametrize("rig", RIGS)
def test_rigs_in_any_units_and_handedness_give_one_body(rig):
    recording = rigged(rig)
    mirrored = replace(recording, positions=recording.positions * (-39, 39, 39))
    prepared = run(walker(), recording, mirrored, skeleton="common")
    assert prepared.layout.markers == JOINTS and len(prepared.links(1)) == 14
    for index in (1, 2):
        assert_allclose(prepared.frames(index), body(), atol=1e-9)


def test_bones_get_standard_lengths_and_keep_their_directions():
    recording, turn = rigged("biovision"), Rotation.random(random_state=0).as_matrix()
    elbow, wrist = recording.positions[:, 2], recording.positions[:, 3]
    wrist += 0.4 * (wrist - elbow)
    frames = run(replace(recording, positions=recording.positions @ turn), skeleton="common").frames(0)
    assert_allclose(frames - frames[:, :1], (body() - body()[:, :1]) @ turn, atol=1e-9)
    for joint, (parent, length) in BONES.items():
        bone = frames[:, JOINTS.index(joint)] - frames[:, JOINTS.index(parent)]
        assert_allclose(np.linalg.norm(bone, axis=1), length)


def test_joint_centres_from_markers_lie_near_the_true_ones():
    hinge, standing = {None: np.zeros(3)}, {}
    for name, segment in SEGMENTS.items():
        hinge[name] = hinge[segment.parent] + segment.joint
        standing |= {marker: hinge[name] + offset for marker, offset in segment.markers.items()}
    centres = map_joints(list(standing), None).centres
    limbs = {"shoulder": "arm", "elbow": "forearm", "hip": "thigh", "knee": "shank", "ankle": "foot"}
    for side in ("left", "right"):
        for joint, segment in limbs.items():
            estimate = centres[f"{side}_{joint}"] @ np.array(list(standing.values()))
            assert np.linalg.norm(estimate - hinge[side[0].upper() + segment]) < 35  # mm


def test_the_mapping_is_told_and_the_rest_is_named_by_the_user():
    recording = rigged("mixamo")
    odd = replace(recording, markers=("Kopf", *recording.markers[1:]))
    assert "left_elbow = LeftForeArm" in " ".join(run(recording, skeleton="common").notes)
    assert "inside LKNE" in " ".join(inspect(Walkers(2), Cleaning(skeleton="common"))[0].split())
    assert "head" not in run(odd, skeleton="common").layout.markers
    with pytest.raises(DataError, match=r"head cannot be found.*Kopf.*data\.joints"):
        run(odd, skeleton="common", layout=run(recording, skeleton="common").layout)
    assert_allclose(
        run(recording, odd, skeleton="common", joints={"head": "kopf"}).frames(1), body(), atol=1e-9
    )
    with pytest.raises(OptionError, match=r"data\.joints names Kpof"):
        run(odd, skeleton="common", joints={"head": "Kpof"})
    with pytest.raises(OptionError, match=r"data\.skeleton=common"):
        Cleaning(joints={"head": "Kopf"})


def test_errors_for_other_rigs_name_the_option():
    with pytest.raises(DataError, match=r"lacks 43 of the 43 markers.*data\.skeleton=common"):
        run(rigged("smpl"), layout=run(walker()).layout)
    with pytest.raises(DataError, match=r"no marker is shared.*data\.skeleton=common"):
        run(rigged("smpl"), walker())


def test_the_common_body_survives_hidden_markers_and_spikes():
    positions = walker().positions.copy()
    positions[100:300, MARKERS.index("LFHD")] = positions[:, MARKERS.index("RBAK")] = np.nan
    positions[50, MARKERS.index("LWRA")] += 900
    prepared = run(replace(walker(), positions=positions), skeleton="common")
    assert_allclose(prepared.frames(0), body(), atol=0.03)
    assert [repair.marker for repair in prepared.repairs(0)] == ["LWRA"]
    assert np.argwhere(prepared.repaired(0)).tolist() == [[50, JOINTS.index("left_wrist")]]


@pytest.mark.parametrize("options", [{}, {"skeleton": "common"}, {"include": "?KNE"}])
def test_frames_as_they_come_are_mapped_like_a_whole_clip(options):
    trained = run(walker(), **options)
    take = LiveTake([f"Ann:{name}" for name in MARKERS[::-1]], 120, None, trained.cleaning, trained.layout)
    frames = walker().positions[:, ::-1] / 10
    plan = take.plan(frames, take.start(frames[:60]))
    assert_allclose(plan.convert(plan.mend(frames, None)), trained.frames(0), atol=1e-9)


@pytest.mark.parametrize("stated", [None, "mm"])
@pytest.mark.parametrize("unit", [1, 10, 1000, 25.4])
@pytest.mark.parametrize("height", [0.9, 1.15])
def test_unstated_units_are_judged_by_size_in_a_set_and_for_a_saved_layout(stated, unit, height):
    known = replace(walker(), units=stated)
    other = replace(walker(), positions=walker().positions * height / unit, units=None)
    together = run(known, known, other)
    later = run(other, layout=Layout.from_json(together.layout.to_json()))
    for frames in (together.frames(2), later.frames(0)):
        assert_allclose(frames, walker().positions * height)
    assert any("Rescaled" in note for note in later.notes) == (unit != 1)


def test_the_layout_keeps_the_commonest_rate():
    assert run(walker(), walker(), replace(walker(), rate=60)).layout.rate == 120


def test_markers_that_stand_in_the_room_are_left_out_unless_a_model_has_them():
    blocks = np.repeat(walker().positions[:1, [MARKERS.index("LHEE"), MARKERS.index("RHEE")]], 360, axis=0)
    recording = Recording(np.concatenate([walker().positions, blocks], axis=1), (*MARKERS, "S1", "S2"), 120)
    prepared = run(recording)
    assert prepared.layout.markers == MARKERS and "away from the body: S1, S2" in prepared.notes[0]
    assert_array_equal(
        run(recording, layout=run(recording, include="*").layout).frames(0), recording.positions
    )


def test_planted_legs_are_part_of_the_body_whatever_their_names():
    positions = np.repeat(walker().positions[:1], 100, axis=0)
    legs = positions[0, :, 2] < positions[0, MARKERS.index("LASI"), 2] - 200
    positions[:, ~legs, 0] += np.linspace(0, 200, 100)[:, None]
    names = tuple(f"M{index}" if legs[index] else name for index, name in enumerate(MARKERS))
    assert run(Recording(positions, names, 120)).layout.markers == names


@pytest.mark.parametrize(
    ("skeleton", "include"), [(None, ["?ELB", "?FIN"]), ("common", ["*_elbow", "*_wrist"])]
)
def test_arms_alone_take_their_body_frame_from_the_whole_torso(skeleton, include):
    whole, arms = run(walker(), skeleton=skeleton), run(walker(), skeleton=skeleton, include=include)
    columns = [whole.layout.markers.index(name) for name in arms.layout.markers]
    assert arms.layout.described == 4 == min(arms.layout.torso)
    assert_allclose(arms.layout.weights @ arms.frames(0), whole.layout.weights @ whole.frames(0), atol=0.05)
    assert_allclose(arms.frames(0), whole.frames(0)[:, columns], atol=0.05)
    assert_array_equal(
        run(walker(), layout=arms.layout, skeleton=skeleton, include=include).frames(0), arms.frames(0)
    )


def test_no_torso_is_added_where_none_is_needed():
    prepared = prepare(Walkers(2), Cleaning(include="?KNE"), need_torso=False)
    assert prepared.layout.markers == ("LKNE", "RKNE")


def test_inspect_shows_a_clock_that_does_not_start_at_zero():
    assert "starts at 12.5 s" in inspect(Dataset.from_recordings([replace(walker(), clock_start=12.5)]))[0]
    assert "Clock" not in inspect(Dataset.from_recordings([walker()]))[0]


def test_only_the_included_markers_are_described():
    whole = Descriptor().fit_transform([walker()])[0]
    knees = Descriptor(cleaning=Cleaning(include="?KNE")).fit_transform([walker()])[0]
    features = [3 * MARKERS.index(name) + axis for name in ("LKNE", "RKNE") for axis in range(3)]
    features += [3 * len(MARKERS) + feature for feature in features]
    assert_allclose(knees, whole[np.ix_(features, features)], atol=1e-9)


def test_the_papers_descriptor_is_the_same_in_other_units_and_nearly_at_half_the_rate():
    centimetres = replace(walker(), positions=walker().positions / 10, units=None)
    metres = replace(centimetres, positions=centimetres.positions / 100)
    halved = replace(centimetres, positions=centimetres.positions[::2], rate=60)
    descriptor = Descriptor(scale=False, step=None, floor=0).fit([centimetres])
    expected, converted, slower = descriptor.transform([centimetres, metres, halved])
    assert_allclose(converted, expected, atol=1e-7)
    assert_allclose(*(matrix.diagonal()[129:].sum() for matrix in (slower, expected)), rtol=0.05)


def test_a_model_trained_on_markers_labels_a_skeleton_alike(tmp_path):
    common = Cleaning(skeleton="common")
    Recogniser.fit(prepare(Walkers(10), common), Descriptor(), Prototype()).save(tmp_path / "model.npz")
    scores = Recogniser.load(tmp_path / "model.npz").predict([walker(), rigged("kinect")]).scores
    assert_allclose(scores[1], scores[0], rtol=1e-6)
