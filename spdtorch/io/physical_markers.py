"""Telling physical markers from the other things that lab software stores as points."""

import re
from collections.abc import Sequence

_UNLABELLED = r"\W*|\*.*|un(label|named|identified).*|uname\W*\d+|new \d{4}"
# Landmarks have names such as SternalAngle, so one angle is a model output only if it is a joint's.
_JOINT = "hip|knee|ankle|foot|progress(ion)?|pelvis|trunk|thorax|spine|neck|head|shoulder|elbow|wrist|joint"
_MODEL_OUTPUT = (
    rf".*(angles|({_JOINT})[ _.]?angle|force|moment|power|grf)|cent(re|er)ofmass(floor)?"
    r"|(left|right)hipcent(re|er)|fp\d+(corner\d|origin)"
)
_NEVER = re.compile(f"{_UNLABELLED}|{_MODEL_OUTPUT}", re.IGNORECASE)
# Plug-in Gait gives each segment an origin and three axis points.
_SEGMENTS = (
    "PEL",
    "HED",
    "TRX",
    *(s + b for s in "LR" for b in ("FE", "TI", "FO", "TO", "CL", "HU", "RA", "HN")),
)
_JOINT_CENTRE = re.compile(r"[LR][HKASEW]JC")
# pyCGM2's helper points. Alone, some of these names are real markers.
_CGM = re.compile(r"mid[A-Z]\w*|SACR|OT|HC|[LR](VWM|MWP|CVM|HO)")


def physical(names: Sequence[str]) -> list[int]:
    """Return the indices of the names that are neither unlabelled, model outputs nor virtual points.

    >>> physical(["Ann:LASI", "*12", "Ann:LHipAngles", "LCLA", "PELO", "PELA", "PELL", "PELP"])
    [0, 3]
    """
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
