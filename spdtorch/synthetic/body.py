"""A body of 13 rigid segments that carries 43 markers named as in Plug-in Gait.

Offsets are in millimetres for a person of 1.75 m who stands upright: x forward, y left, z up.
"""

from typing import NamedTuple

import numpy as np

Offset = tuple[float, float, float]


class Segment(NamedTuple):
    parent: str | None
    joint: Offset  # where the segment hinges, in its parent's axes
    markers: dict[str, Offset]


_TRUNK = {
    "pelvis": Segment(
        None,
        (0, 0, 0),
        {"LASI": (85, 125, 65), "RASI": (85, -125, 65), "LPSI": (-105, 50, 90), "RPSI": (-105, -50, 90)},
    ),
    "thorax": Segment(
        "pelvis",
        (-20, 0, 110),
        {
            "C7": (-65, 0, 460),
            "T10": (-110, 0, 220),
            "CLAV": (65, 0, 400),
            "STRN": (115, 0, 240),
            "RBAK": (-110, -90, 330),
            "LSHO": (0, 180, 430),
            "RSHO": (0, -180, 430),
        },
    ),
    "head": Segment(
        "thorax",
        (0, 0, 490),
        {"LFHD": (95, 60, 165), "RFHD": (95, -60, 165), "LBHD": (-65, 60, 150), "RBHD": (-65, -60, 150)},
    ),
}
_LEFT_LIMBS = {
    "arm": Segment("thorax", (0, 180, 385), {"UPA": (0, 50, -140), "ELB": (0, 40, -295)}),
    "forearm": Segment(
        "arm",
        (0, 0, -295),
        {"FRM": (0, 40, -125), "WRA": (35, 5, -255), "WRB": (-35, 5, -255), "FIN": (10, 20, -345)},
    ),
    "thigh": Segment("pelvis", (0, 88, 0), {"THI": (15, 85, -230), "KNE": (0, 55, -425)}),
    "shank": Segment(
        "thigh", (0, 0, -425), {"TIB": (5, 55, -220), "ANK": (0, 40, -420), "MED": (0, -38, -412)}
    ),
    "foot": Segment(
        "shank", (0, 0, -420), {"HEE": (-65, 0, -40), "TOE": (145, -5, -40), "MT5": (110, 48, -45)}
    ),
}


def _limbs(side: str, sign: int) -> dict[str, Segment]:
    def mirror(offset: Offset) -> Offset:
        forward, left, up = offset
        return forward, sign * left, up

    return {
        side + name: Segment(
            parent if parent in _TRUNK else f"{side}{parent}",
            mirror(joint),
            {side + marker: mirror(offset) for marker, offset in markers.items()},
        )
        for name, (parent, joint, markers) in _LEFT_LIMBS.items()
    }


SEGMENTS = _TRUNK | _limbs("L", 1) | _limbs("R", -1)
MARKERS = tuple(marker for segment in SEGMENTS.values() for marker in segment.markers)


def _levers() -> np.ndarray:
    """Return each marker's offset within every segment between it and the pelvis: (markers, segments, 3)."""
    order = list(SEGMENTS)
    levers = np.zeros((len(MARKERS), len(order), 3), np.float32)
    for carrier, segment in SEGMENTS.items():
        for marker, offset in segment.markers.items():
            name: str | None = carrier
            while name is not None:
                levers[MARKERS.index(marker), order.index(name)] = offset
                offset = SEGMENTS[name].joint
                name = SEGMENTS[name].parent
    return levers


LEVERS = _levers()


def pose(angles: np.ndarray, levers: np.ndarray) -> np.ndarray:
    """Place the markers about the pelvis.

    ``angles`` is (3, segments, frames): each segment's yaw, pitch and roll in the lab, in radians.
    A positive pitch tips the top of a segment forward. The result is (markers, 3, frames).
    """
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    axes = np.array(
        [
            [cy * cp, sy * cp, -sp],
            [cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr],
            [cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr],
        ]
    )
    # A marker is the sum of its rotated levers, so the whole chain is one product for each lab axis.
    weights = levers.transpose(0, 2, 1).reshape(len(levers), -1)
    return (weights @ axes.swapaxes(0, 1).reshape(3, weights.shape[1], -1)).swapaxes(0, 1)
