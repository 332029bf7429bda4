"""Telling physical markers from the other things that lab software stores as points."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from spdtorch.io.recording import Recording

_UNLABELLED = r"\W*|\*.*|un(label|named|identified).*|uname\W*\d+|new \d{4}"
# Landmarks have names such as SternalAngle, so one angle is a model output only if it is a joint's.
_JOINT = "hip|knee|ankle|foot|progress(ion)?|pelvis|trunk|thorax|spine|neck|head|shoulder|elbow|wrist|joint"
_MODEL_OUTPUT = (
    rf".*(angles|({_JOINT})[ _.]?angle|force|moment|power|grf)|cent(re|er)ofmass(floor)?"
    r"|(left|right)hipcent(re|er)|fp\d+(corner\d|origin)"
)
_NEVER = re.compile(f"{_UNLABELLED}|{_MODEL_OUTPUT}", re.IGNORECASE)
# Plug-in Gait gives each segment an origin and three axis points.
_LIMBS = ("FE", "TI", "FO", "TO", "CL", "HU", "RA", "HN")
_SEGMENTS = ("PEL", "HED", "TRX", *(side + limb for side in "LR" for limb in _LIMBS))
_JOINT_CENTRE = re.compile(r"[LR][HKASEW]JC")
# pyCGM2's helper points. Alone, some of these names are real markers.
_CGM = re.compile(r"mid[A-Z]\w*|SACR|OT|HC|[LR](VWM|MWP|CVM|HO)")
# Models of formats 1 and 3 took the following for markers: what force plates give, and centres of mass.
_COMPUTED = re.compile(
    r"(?i:(raw)?(cop|cent(re|er)|vectip)[\W_]*(fp|(force)?plate)[\W_]*\d+|(fp|plate)[\W_]*\d+[\W_].+|force[\W_]?plate.*"
    r"|(.*[\W_])?(raw|ground[\W_]?)?(force|moment|torque|grf|grm)s?((fp)?\d+|[\W_].*)?"
    r"|.*cent(re|er)[\W_]?of[\W_]?(mass|gravity|pressure).*)"
    r"|(.*[\W_a-z]|[LRX])?C[Oo][MGP]([\W_].*|\d+)?"
)
_SQUARE = 3e-3  # the cosine between two axes, once rounded to the steps of an integer C3D
_FRAMES = 4


def physical(names: Sequence[str]) -> list[int]:
    """Return the indices of the names that are neither unlabelled, model outputs nor virtual points.

    >>> physical(["Ann:LASI", "*12", "Ann:LHipAngles", "LCLA", "PELO", "PELA", "PELL", "PELP"])
    [0, 3]
    """
    return list(_physical(tuple(names)))


@lru_cache(maxsize=16)  # the takes of a data set share their names
def _physical(names: tuple[str, ...]) -> list[int]:
    bare = ["" if name.lower().startswith("unlabel") else name.rpartition(":")[2].strip() for name in names]
    present = set(bare)
    virtual = {name for name in present if _NEVER.fullmatch(name)}
    # A single match does not show a virtual segment: LCLA and RFOO are also names of real markers.
    families = [{segment + end for end in "OALP"} for segment in _SEGMENTS]
    families += [{name[:-1] + end for end in "XYZ"} for name in present if name.endswith("_X")]
    virtual.update(*(family for family in families if len(family & present) >= 3))
    if {"midASIS", "midHJC"} <= present:
        virtual.update(filter(_CGM.fullmatch, present))
    centres = set(filter(_JOINT_CENTRE.fullmatch, present))
    if len(present - virtual) > 2 * len(centres):  # otherwise the file is a skeleton of joint centres
        virtual |= centres
    return [index for index, name in enumerate(bare) if name not in virtual]


@lru_cache(maxsize=2**14)
def is_computed(name: str) -> bool:
    """Say whether a name that ``physical`` keeps is that of a force or a centre of mass.

    >>> [is_computed(name) for name in ("Ann:HeadCOM", "COP_FP1", "RawForceFP2", "LACROM")]
    [True, True, True, False]
    """
    return bool(_COMPUTED.fullmatch(name.rpartition(":")[2].strip()[:80]))


def without_computed(recording: Recording) -> Recording:
    """Leave out forces, centres of mass, and the origins and axes of segments, unless it is a skeleton."""
    markers = recording.markers
    if recording.parents or all(map(str.isdecimal, markers)):  # data.names counts on every numbered point
        return recording
    axes = _segment_axes(recording.positions, markers)
    kept = [i for i, name in enumerate(markers) if i not in axes and not is_computed(name)]
    measured = recording.only(kept)
    # Where no marker is ever seen, the segments are all that the file has of the body.
    return recording if axes and np.isnan(measured.positions).all() else measured


@lru_cache(maxsize=16)
def _families(markers: tuple[str, ...]) -> np.ndarray:
    """Return every four neighbours, in the file's order or the alphabet's, with each of them first in turn."""
    orders = (list(range(len(markers))), sorted(range(len(markers)), key=markers.__getitem__))
    fours = {tuple(sorted(order[i : i + 4])) for order in orders for i in range(len(markers) - 3)}
    return np.array([four[i:] + four[:i] for four in fours for i in range(4)], int).reshape(-1, 4)


def _segment_axes(positions: np.ndarray, markers: tuple[str, ...]) -> set[int]:
    """Return each origin and the three points that keep their distances from it, at right angles to each other.

    Markers on the skin are never so square. Only neighbours are tried, or some four would be by chance.
    """
    families = _families(markers)
    sample = positions[:: max(1, len(positions) // _FRAMES)]
    with np.errstate(all="ignore"):
        # One angle rules out nearly all.
        origin, a, b = (sample[:, families[:, corner]] for corner in range(3))
        families = families[np.fmax.reduce(_cosines(a - origin, b - origin)) < _SQUARE]
        if not len(families):
            return set()
        axes = sample[:, families[:, 1:]] - sample[:, families[:, :1]]
        square = np.fmax.reduce(_cosines(axes, np.roll(axes, 1, axis=2)).max(axis=2)) < _SQUARE
        lengths = np.linalg.norm(axes, axis=-1)
        rigid = (np.fmin.reduce(lengths) > (1 - 3 * _SQUARE) * np.fmax.reduce(lengths)).all(axis=1)
    return set(families[square & rigid].ravel().tolist())


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    dot = "...i,...i"
    return np.abs(np.einsum(dot, a, b)) / np.sqrt(np.einsum(dot, a, a) * np.einsum(dot, b, b))
