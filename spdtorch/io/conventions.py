"""The joints of pose estimators and depth cameras, in their order, for arrays that only number them."""

import re
from dataclasses import replace

import numpy as np

from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError

_UNUSED = "-"


def _names(text: str) -> tuple[str, ...]:
    """Spell out a list in which a star stands for left and then right, and ``left:`` or ``right:`` for a limb's."""
    names: list[str] = []
    for group in text.split(","):
        side, _, parts = group.strip().rpartition(":")
        for part in parts.split():
            names += [f"{each}_{part[1:]}" for each in ("left", "right")] if part[0] == "*" else [part]
            names[-1] = f"{side}_{part}" if side and part != _UNUSED else names[-1]
    return tuple(names)


_SMPL = _names(
    "pelvis *hip spine1 *knee spine2 *ankle spine3 *foot neck *collar head *shoulder *elbow *wrist"
)
_SMPL_24 = (*_SMPL, *_names("*hand"))
_KINECT_LIMBS = """head, left: shoulder elbow wrist hand, right: shoulder elbow wrist hand,
    left: hip knee ankle foot, right: hip knee ankle foot"""
KINECT = _names(
    f"spine_base spine_mid neck {_KINECT_LIMBS}, spine_shoulder, left: hand_tip thumb, right: hand_tip thumb"
)
_H36M = _names(
    """pelvis, right: hip knee ankle - -, left: hip knee ankle - -, - spine thorax nose head -,
    left: shoulder elbow wrist - - - - -, right: shoulder elbow wrist - - - -"""
)

# Each convention's lists, which differ in length. The SMPL family goes on with fingers or points of the surface.
CONVENTIONS = {
    "coco": [_names("nose *eye *ear *shoulder *elbow *wrist *hip *knee *ankle")],
    "mediapipe": [
        _names(
            """nose, left: eye_inner eye eye_outer, right: eye_inner eye eye_outer,
            *ear *mouth *shoulder *elbow *wrist *pinky *index *thumb *hip *knee *ankle *heel *foot_index"""
        )
    ],
    "h36m": [tuple(name for name in _H36M if name != _UNUSED), _H36M],
    "smpl": [_SMPL, _SMPL_24, _SMPL_24 + (_UNUSED,) * 21, *(_SMPL + (_UNUSED,) * more for more in (30, 33))],
    "kinect": [_names(f"hip_center spine shoulder_center {_KINECT_LIMBS}"), KINECT],
    "azure": [
        _names(
            """pelvis spine_navel spine_chest neck, left: clavicle shoulder elbow wrist hand hand_tip thumb,
            right: clavicle shoulder elbow wrist hand hand_tip thumb, left: hip knee ankle foot,
            right: hip knee ankle foot, head nose, left: eye ear, right: eye ear"""
        )
    ],
    "body25": [
        _names(
            """nose neck, right: shoulder elbow wrist, left: shoulder elbow wrist, mid_hip, right: hip knee ankle,
            left: hip knee ankle, right_eye left_eye right_ear left_ear, left: big_toe small_toe heel,
            right: big_toe small_toe heel"""
        )
    ],
}
_ROOTS = {"pelvis", "spine_base", "hip_center", "mid_hip"}


def conventions_of(joints: int) -> list[str]:
    """Return the conventions that have this many joints."""
    return [name for name, lists in CONVENTIONS.items() if joints in map(len, lists)]


def named(recording: Recording, convention: str) -> Recording:
    """Return a recording of numbered joints under the names of a convention."""
    count, lists = len(recording.markers), CONVENTIONS[convention]
    if not (names := next((names for names in lists if len(names) == count), None)):
        counts = " or ".join(str(len(names)) for names in lists)
        others = " or ".join(conventions_of(count)) or "a list of names"
        raise DataError(f"it has {count} joints, and data.names={convention} has {counts}: try {others}")
    # A table may have its columns in the order of the alphabet: 0, 1, 10, 11.
    numbers = [int(re.sub(r"\D", "", marker)[:9] or 0) for marker in recording.markers]
    order = sorted(range(count), key=numbers.__getitem__)
    used = {column: name for column, name in zip(order, names, strict=True) if name != _UNUSED}
    return _with_root(replace(recording.only(list(used)), markers=tuple(used.values())))


def _with_root(recording: Recording) -> Recording:
    """Restore a root that stays at the origin. Until it had a name, its zeros were read as gaps."""
    positions, markers = recording.positions, recording.markers
    root = next((index for index, name in enumerate(markers) if name in _ROOTS), None)
    if root is None or not np.isnan(positions[:, root]).all():
        return recording
    left, right = (positions[:, markers.index(f"{side}_hip")] for side in ("left", "right"))
    between_hips = np.linalg.norm(left + right, axis=1) / 2 < np.linalg.norm(left - right, axis=1)
    positions = positions.copy()
    positions[between_hips, root] = 0
    return replace(recording, positions=positions)
