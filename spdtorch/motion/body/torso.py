"""Finding the torso from marker names, and checking that it gives a body frame."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body.anatomy import landmarks
from spdtorch.motion.body.layout import ROLES, Layout


def _keys(names: str) -> list[str]:
    return names.split()


def _pairs(names: str) -> list[tuple[str, str]]:
    """Return the left and right key of each name, in which @ stands for l or left, and r or right."""
    return [
        (name.replace("@", left), name.replace("@", right))
        for name in names.split()
        for left, right in (("l", "r"), ("left", "right"))
    ]


_WAIST_FRONT = _pairs("@asi @asis asis@ @fwt waist@front @ias @frontwaist @waistfront @sias sias@ @eias")
_WAIST_BACK = _pairs("@psi @psis psis@ @bwt waist@back @ips @backwaist @waistback @sips sips@ @eips")
_SACRUM = _keys("sacr sacrum sacral vsacral vsac waistback")
_ROOT = _keys("hips hip pelvis spinebase hipcenter midhip")
# Of the hips, and of the shoulders, only the first pair that is present counts.
_HIPS = _pairs("@upleg @upperleg upperleg@ upleg@ @hip hip@ @thigh thigh@ @femur @hjc")
_SHOULDERS = _pairs("@sho @shouldertop @saj @caj @acromium @acromion @acr @should @shoulder shoulder@ @sjc")
_ARMS = _pairs("@arm @upperarm upperarm@ @uparm @shldr @humerus")
_NECK = _keys(
    "c7 cv7 t1 tv1 tv2 clav snj sjn ij man spinetop topspine backtop neck spineshoulder shouldercenter"
)
_THORAX = _keys("t8 t10 tv7 tv8 strn sternum sxs xiph xyp px middleback")
_SPINE = _keys(
    "spine spine1 spine2 spine3 spine01 spine02 spine03 spinemid lowerback chest chest1 chest2 chest3 chest4"
)

KNOWN = frozenset(
    [key for pair in _WAIST_FRONT + _WAIST_BACK + _HIPS + _SHOULDERS + _ARMS for key in pair]
    + _SACRUM + _ROOT + _NECK + _THORAX + _SPINE
)  # fmt: skip

Roles = Mapping[str, Sequence[str]]


def find_roles(keys: Collection[str], named: Roles | None = None) -> Roles | None:
    """Return the marker keys in each role, or None if ``keys`` hold no torso.

    >>> find_roles({"lasi", "rasi", "sacr", "lkne"})["front"]
    ['lasi', 'rasi']
    >>> find_roles({"pleftasi", "prightasi", "psacrum"})["front"]
    ['pleftasi', 'prightasi']
    """
    if (roles := roles_as_spelt(keys, named)) or named:
        return roles
    key_of = landmarks(keys)
    roles = roles_as_spelt(key_of, None)
    return roles and {role: [key_of[landmark] for landmark in group] for role, group in roles.items()}


def roles_as_spelt(keys: Collection[str], named: Roles | None) -> Roles | None:
    """``find_roles`` for the common spellings alone, with no prefix or suffix."""
    if named:
        roles = {role: [marker_key(name) for name in names] for role, names in named.items()}
        return roles if all(key in keys for group in roles.values() for key in group) else None

    def pairs(candidates: list[tuple[str, str]]) -> list[tuple[str, str]]:
        return [(left, right) for left, right in candidates if left in keys and right in keys]

    def flat(groups: list[tuple[str, str]]) -> list[str]:
        return [key for pair in groups for key in pair]

    front, back = pairs(_WAIST_FRONT), pairs(_WAIST_BACK)
    sacrum, root, neck, thorax, spine = (
        [key for key in group if key in keys] for group in (_SACRUM, _ROOT, _NECK, _THORAX, _SPINE)
    )
    # In a skeleton, a joint is named for the limb that starts there: LeftArm is the shoulder, and LeftShoulder
    # the root of the clavicle, on the spine. In a marker set, an arm or thigh marker is halfway down the limb.
    skeleton = bool(root or spine) and not (front or back or sacrum)
    hips = (
        front + back
        or [pair for pair in pairs(_HIPS) if skeleton or "hip" in pair[0] or "hjc" in pair[0]][:1]
    )
    shoulders = pairs(_ARMS + _SHOULDERS if skeleton else _SHOULDERS)[:1]
    pelvis = flat(hips) + sacrum + ([] if front or back else root)
    top = flat(shoulders) or neck
    left, right = ([pair[side] for pair in hips + shoulders] for side in (0, 1))
    roles = {"left": left, "right": right, "spine": [key for key in neck + thorax + spine if key not in top]}
    if left and top and (pelvis or thorax):
        return roles | {"pelvis": pelvis or thorax, "shoulders": top}
    if front and (back or sacrum):
        return roles | {"pelvis": pelvis, "front": flat(front)}
    return roles | {"pelvis": pelvis, "shoulders": spine} if left and pelvis and spine else None


def with_torso(markers: Sequence[str], named: Roles | None) -> Layout:
    """Return the layout of ``markers``, whose roles are empty if they hold no torso."""
    column = {marker_key(name): index for index, name in enumerate(markers)}
    roles = find_roles(column, named) or {}
    indices: dict[str, Any] = {role: sorted({column[key] for key in keys}) for role, keys in roles.items()}
    return Layout(tuple(markers), **indices)


def described_first(markers: Sequence[str], described: Collection[str], named: Roles | None) -> Layout:
    """Return the layout of the ``described`` markers, followed by the others that its torso needs."""
    layout = with_torso([name for name in markers if name in described], named)
    whole = with_torso(markers, named)
    if layout.torso or not layout.markers or not whole.torso:
        return layout
    others = [markers[index] for index in whole.torso if markers[index] not in described]
    roles = {role: [markers[index] for index in getattr(whole, role)] for role in ROLES}
    return replace(with_torso([*layout.markers, *others], roles), undescribed=len(others))


def radius(points: np.ndarray) -> np.ndarray:
    """Return the RMS distance of (..., markers, 3) points from their centre."""
    centred = points - points.mean(axis=-2, keepdims=True)
    return np.sqrt((centred**2).sum(axis=(-2, -1)) / points.shape[-2])


def degenerate(layout: Layout, torsos: np.ndarray) -> np.ndarray:
    """Say for each pose, (poses, torso markers, 3), whether its axes are too short or too nearly parallel."""
    along, across = np.moveaxis(layout.weights[1:, layout.torso] @ torsos, 1, 0)
    # In a standing adult this area is about three times the squared radius, and half of it in a bare pelvis.
    return ~(np.linalg.norm(np.cross(along, across), axis=-1) > 0.02 * radius(torsos) ** 2)
