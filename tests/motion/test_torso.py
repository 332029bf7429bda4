import pytest

from spdtorch.motion.clean.torso import with_torso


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
    ],
)
def test_common_marker_sets(names, left, top):
    layout = with_torso(names.split(), None)
    assert [layout.markers[index] for index in layout.left] == left.split()
    assert [layout.markers[index] for index in layout.shoulders] == top.split()
    assert len(layout.left) == len(layout.right) and layout.pelvis
    assert not {"RBAK", "LHipAngles"} & {layout.markers[index] for index in layout.torso}


@pytest.mark.parametrize(
    "names", ["LASI RASI LKNE", "LHipAngles RHipAngles C7", "Hips Spine Neck", "LSHO RSHO C7"]
)
def test_too_little_is_no_torso(names):
    assert with_torso(names.split(), None).torso == ()
