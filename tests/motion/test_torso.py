import pytest

from spdtorch.motion.body.rigs import map_joints
from spdtorch.motion.body.torso import with_torso


@pytest.mark.parametrize(
    ("names", "left", "top"),
    [
        ("LASI RASI LPSI RPSI C7 T10 RBAK LSHO RSHO LHipAngles", "LASI LPSI LSHO", "LSHO RSHO"),
        ("LFWT RFWT LBWT RBWT CLAV STRN", "LFWT LBWT", "CLAV"),
        (
            "WaistLFront WaistRFront WaistBack Chest LShoulderTop RShoulderTop LArm RArm",
            "WaistLFront LShoulderTop",
            "LShoulderTop RShoulderTop",
        ),
        ("L_IAS R_IAS SNJ L_SAJ R_SAJ", "L_IAS L_SAJ", "L_SAJ R_SAJ"),
        (
            "L.ASIS R.ASIS V.Sacral L.Shoulder R.Shoulder L.Arm R.Arm L.Thigh R.Thigh",
            "L.ASIS L.Shoulder",
            "L.Shoulder R.Shoulder",
        ),
        ("ASISl ASISr PSISl PSISr", "ASISl PSISl", ""),
        (
            "Hips Spine LeftShoulder RightShoulder LeftArm RightArm LeftUpLeg RightUpLeg",
            "LeftArm LeftUpLeg",
            "LeftArm RightArm",
        ),
        (
            "Hips Chest LeftCollar RightCollar LeftShoulder RightShoulder LeftHip RightHip",
            "LeftShoulder LeftHip",
            "LeftShoulder RightShoulder",
        ),
        (
            "pelvis spine_01 thigh_l thigh_r upperarm_l upperarm_r",
            "thigh_l upperarm_l",
            "upperarm_l upperarm_r",
        ),
        (
            "SpineBase SpineMid HipLeft HipRight ShoulderLeft ShoulderRight",
            "HipLeft ShoulderLeft",
            "ShoulderLeft ShoulderRight",
        ),
        (
            "left_hip right_hip left_shoulder right_shoulder",
            "left_hip left_shoulder",
            "left_shoulder right_shoulder",
        ),
        ("LASI RASI SACR LPSI LSHO C7", "LASI", "C7"),
        ("LSHO RSHO C7 T10 STRN", "LSHO", "LSHO RSHO"),
        (
            "pLeftASI pRightASI pLeftCSI pRightCSI pSacrum pLeftAcromion pRightAcromion",
            "pLeftASI pLeftAcromion",
            "pLeftAcromion pRightAcromion",
        ),
        ("Hip Ab Chest LShoulder LUArm RShoulder RUArm LThigh RThigh", "LUArm LThigh", "LUArm RUArm"),
        ("LFWT RFWT C7 LFSH LBSH RFSH RBSH LHIP RHIP", "LFWT LFSH LBSH", "LFSH LBSH RFSH RBSH"),
        ("RACROM LACROM SACR RASI LASI", "LACROM LASI", "RACROM LACROM"),
        ("LHJC RHJC LSJC RSJC LKJC RKJC", "LHJC LSJC", "LSJC RSJC"),
    ],
)
def test_common_marker_sets(names, left, top):
    layout = with_torso(names.split(), None)
    assert [layout.markers[index] for index in layout.left] == left.split()
    assert [layout.markers[index] for index in layout.shoulders] == top.split()
    assert len(layout.left) == len(layout.right) and layout.pelvis
    assert not {"RBAK", "LHipAngles"} & {layout.markers[index] for index in layout.torso}


@pytest.mark.parametrize(
    ("sided", "central"),
    [
        ("J_Bip_{s}_{part}", "J_Bip_C_{part}"),
        ("mixamorig7{side}{part}", "mixamorig7{part}"),
        ("DEF-{part}.{s}", "DEF-{part}"),
        ("{part}_{side}_JNT", "{part}_M_JNT"),
        ("{side}_{part}#", "{part}#"),
        ("skel{part}{s}01", "skel{part}01"),
    ],
)
@pytest.mark.parametrize("parts", ["UpperArm UpperLeg", "Arm Thigh", "Shoulder Hip"])
def test_sides_prefixes_and_suffixes_are_read_by_rule(sided, central, parts):
    limbs = [sided.format(side=side, s=side[0], part=p) for side in ("Left", "Right") for p in parts.split()]
    layout = with_torso([*limbs, central.format(part="Hips"), central.format(part="Tail")], None)
    assert (layout.left, layout.right, layout.shoulders, layout.pelvis) == ((0, 1), (2, 3), (0, 2), (1, 3, 4))


@pytest.mark.parametrize(
    "names",
    [
        "AnnLASI AnnRASI AnnSACR BobLASI BobRASI BobSACR",
        "LASI RASI LKNE",
        "LHipAngles RHipAngles C7",
        "Hips Spine Neck",
        "LSHO RSHO C7",
    ],
)
def test_too_little_is_no_torso(names):
    assert with_torso(names.split(), None).torso == ()


@pytest.mark.parametrize(
    ("others", "shoulder", "elbow", "wrist", "knee", "ankle"),
    [
        ("ASIS PSIS LTHI", "SHO", "LEE MEE", "MW LW", "LEK MEK", "LM MM"),
        ("ASIS PSIS", "ACROMION", "ELB_LAT ELB_MED", "RS US", "MedialKnee LateralKnee", "MAL_OUT MAL_IN"),
        ("HIP", "SHLD", "ELBW", "WRST", "KNEE", "ANKL"),
        ("Shoulder LegUpper", "ArmUpper", "ArmLower", "HandWrist", "LegLower", "FootAnkle"),
        ("Shoulder", "Arm", "ForeArm", "Hand", "", ""),
    ],
)
def test_common_spellings_give_each_joint_its_own_markers(others, shoulder, elbow, wrist, knee, ankle):
    joints = {"shoulder": shoulder, "elbow": elbow, "wrist": wrist, "knee": knee, "ankle": ankle}
    names = [f"{side}_{word}" for side in "LR" for word in " ".join([others, *joints.values()]).split()]
    how = map_joints(names, None).how
    for joint, words in joints.items():
        assert set(how.get(f"right_{joint}", "").split()) - {"+", "below"} == {
            f"R_{w}" for w in words.split()
        }
