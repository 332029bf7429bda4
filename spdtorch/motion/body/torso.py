"""Finding the torso from marker names, and checking that it gives a body frame."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body import anatomy
from spdtorch.motion.body.layout import Layout

# The landmarks along the trunk, from the top.
_NECK, _THORAX = ("c7", "clav", "neck"), ("t8", "t10", "strn")
_SPINE = ("spine", "spine2", "spine3", "chest")
# Shoulders are half as far apart, or more, as their middle is from the furthest of these. Collarbones start closer.
_AROUND_SHOULDERS = "pelvis lasis lhip lthigh lelbow lelb lforearm head nose"
_NARROW = 0.35

Roles = Mapping[str, Sequence[str]]


def find_roles(keys: Collection[str], named: Roles | None = None, as_spelt: bool = False) -> Roles | None:
    """Return the marker keys in each role, or None if ``keys`` hold no torso.

    With ``as_spelt``, the names may have no prefix or suffix.

    >>> find_roles({"lasi", "rasi", "sacr", "lkne"})["front"]
    ['lasi', 'rasi']
    >>> find_roles({"pleftasi", "prightasi", "psacrum"})["front"]
    ['pleftasi', 'prightasi']
    """
    if named:
        roles = {role: [marker_key(name) for name in names] for role, names in named.items()}
        return roles if all(key in keys for group in roles.values() for key in group) else None
    return _roles(anatomy.as_spelt(keys) if as_spelt else anatomy.all_landmarks(keys))


def _roles(found: Mapping[str, list[str]]) -> Roles | None:
    def every(*parts: str) -> list[str]:
        return [key for part in parts for key in found.get(part, ())]

    def pair(choices: str) -> list[str]:
        return next(anatomy.present(choices, found, "lr"), [])

    front, back, sacrum = pair("asis"), pair("psis"), every("sacrum")
    neck, thorax, spine = every(*_NECK), every(*_THORAX), every(*_SPINE)
    # Any marker on the pelvis or the shoulder shows a marker set, though it may be too little to find joints by.
    on_skin = front or back or sacrum or pair("acromion")
    places = anatomy.ON_SKIN if on_skin else anatomy.places(found)
    hips = front + back or pair("hip " + places["hip"] if on_skin else places["hip"])
    shoulders = pair(places["shoulder"])
    left, right = ([found[part][0] for part in hips + shoulders if part[0] == side] for side in "lr")
    pelvis = [found[part][0] for part in hips] + sacrum + ([] if front or back else every("pelvis"))
    top = [found[part][0] for part in shoulders] or neck
    roles = {"left": left, "right": right, "spine": [key for key in neck + thorax + spine if key not in top]}
    if left and top and (pelvis or thorax):
        return roles | {"pelvis": pelvis or thorax, "shoulders": top}
    if front and (back or sacrum):
        return roles | {"pelvis": pelvis, "front": [found[part][0] for part in front]}
    if hips and spine:
        return roles | {"pelvis": pelvis, "shoulders": spine}
    if shoulders and (head := next(anatomy.present(anatomy.HEAD, found), [])):
        return roles | {"shoulders": top, "head": [found[part][0] for part in head]}
    return roles | {"pelvis": spine, "shoulders": top} if shoulders and spine else None


def collarbones(markers: Sequence[str], poses: np.ndarray) -> list[str]:
    """Return the pair of markers that is named as the shoulders, if it is too narrow in (poses, markers, 3)."""
    index = {marker_key(name): place for place, name in enumerate(markers)}
    column = {landmark: index[key] for landmark, key in anatomy.landmarks(index).items()}
    if not {"lshoulder", "rshoulder"} <= column.keys():
        return []
    left, right = column["lshoulder"], column["rshoulder"]
    around = poses[:, [column[part] for part in _AROUND_SHOULDERS.split() if part in column]]
    middle = poses[:, [left, right]].mean(axis=1, keepdims=True)
    reach = np.fmax.reduce(np.linalg.norm(around - middle, axis=2), axis=1, initial=0)
    width = np.linalg.norm(poses[:, left] - poses[:, right], axis=1)
    narrow = (width < _NARROW * reach)[reach > 0]
    return [markers[left], markers[right]] if 2 * narrow.sum() > len(narrow) else []


def with_torso(markers: Sequence[str], named: Roles | None, misnamed: Collection[str] = ()) -> Layout:
    """Return the layout of ``markers``, whose roles are empty if they hold no torso.

    The ``misnamed`` markers get a role only if there is no torso without them.
    """
    column = {marker_key(name): index for index, name in enumerate(markers)}
    roles = (
        find_roles(column.keys() - set(map(marker_key, misnamed)), named) or find_roles(column, named) or {}
    )
    indices: dict[str, Any] = {role: sorted({column[key] for key in keys}) for role, keys in roles.items()}
    return Layout(tuple(markers), **indices)


def described_first(
    markers: Sequence[str], described: Collection[str], named: Roles | None, misnamed: Collection[str] = ()
) -> Layout:
    """Return the layout of the ``described`` markers, followed by the others that its torso needs."""
    layout = with_torso([name for name in markers if name in described], named, misnamed)
    if len(layout.markers) in (0, len(markers)) or layout.pelvis:
        return layout
    # The head moves by itself, so the trunk gives a steadier frame even where the described markers have one.
    whole = with_torso(markers, named, misnamed)
    if not whole.torso or (layout.torso and not whole.pelvis):
        return layout
    others = [markers[index] for index in whole.torso if markers[index] not in described]
    return replace(with_torso([*layout.markers, *others], whole.roles), undescribed=len(others))


def radius(points: np.ndarray) -> np.ndarray:
    """Return the RMS distance of (..., markers, 3) points from their centre."""
    centred = points - points.mean(axis=-2, keepdims=True)
    return np.sqrt((centred**2).sum(axis=(-2, -1)) / points.shape[-2])


def degenerate(layout: Layout, torsos: np.ndarray) -> np.ndarray:
    """Say for each pose, (poses, torso markers, 3), whether its axes are too short or too nearly parallel."""
    along, across = np.moveaxis(layout.weights[1:, layout.torso] @ torsos, 1, 0)
    # In a standing adult this area is about three times the squared radius, and half of it in a bare pelvis.
    return ~(np.linalg.norm(np.cross(along, across), axis=-1) > 0.02 * radius(torsos) ** 2)
