"""Estimating the common skeleton's joint centres from a rig's markers or joints, by their names.

Every centre is a weighted sum of markers, so it needs no fitting, and works frame by frame in any units.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body import anatomy
from spdtorch.motion.body.skeleton import BONES, JOINTS, Rig, with_parents
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

# How far a joint's centre lies inside a lone marker on its outer side, in distances between the ASIS markers.
_INWARDS = {"elbow": 0.15, "knee": 0.22, "ankle": 0.16}
_SHOULDERS = (
    "lacromion+racromion lshoulder+rshoulder lfrontshoulder+lbackshoulder+rfrontshoulder+rbackshoulder"
)
# Lines that point forwards, each from the first landmark to the second.
_POINTERS = ("@ankle @toe", "@ankle @foot", "@foot @toe", "@heel @toe", "@ear nose", "@psis @asis")


@dataclass(frozen=True, eq=False)
class Mapped:
    """The weights, over ``markers``, of each joint that could be found, and of lines that point forwards."""

    markers: tuple[str, ...]
    centres: dict[str, np.ndarray]
    pointers: list[np.ndarray]
    how: dict[str, str]

    def lacking(self, joints: Sequence[str]) -> str:
        """Say which of the centres that ``joints`` need were not found, if any."""
        absent = [joint for joint in with_parents(joints) if joint not in {*self.centres, "pelvis", "neck"}]
        if not absent:
            return ""
        return (
            f"the common skeleton's {listed(absent, 15)} cannot be found among its markers "
            f"({listed(self.markers, 60)}): name them, as in data.joints={{{absent[0]}:[A,B]}}, or train "
            "without a limb or the head, using data.exclude"
        )

    def rig(self, joints: Sequence[str]) -> tuple[list[int], Rig]:
        """Return the indices of the markers that ``joints`` need, and the map from those."""
        if fault := self.lacking(joints):
            raise DataError(fault)
        needed = with_parents(joints)
        centres = np.array([self.centres[joint] for joint in needed])
        pointers = np.reshape(self.pointers, (-1, len(self.markers)))
        used = np.flatnonzero(np.concatenate([centres, pointers]).any(axis=0))
        note = "Mapped to the common skeleton: " + "; ".join(
            f"{joint} = {self.how[joint]}" for joint in needed
        )
        return used.tolist(), Rig(joints, centres[:, used], pointers[:, used], note)


def map_joints(
    markers: Sequence[str],
    named: Mapping[str, Sequence[str]] | None,
    patchy: Collection[int] = (),
    misnamed: Collection[str] = (),
    legacy: bool = False,
) -> Mapped:
    """Find the joints among ``markers``: as ``named``, if those are there, or else by rules.

    The markers at the indices ``patchy`` are often hidden, and are used only if nothing else will do. The rules
    pass over the ``misnamed`` ones. With ``legacy``, they know only the names that models of formats 1 and 3 did.

    >>> map_joints(["Hips", "LeftUpLeg", "LeftLeg", "LeftFoot"], None).how
    {'left_hip': 'LeftUpLeg', 'left_knee': 'LeftLeg', 'left_ankle': 'LeftFoot'}
    """
    search = _Search(markers, patchy, misnamed, legacy)
    centres, how = {}, {}
    for joint in JOINTS:
        keys = [marker_key(name) for name in (named or {}).get(joint, ())]
        given = [search.column[key] for key in keys if key in search.column]
        if found := (search.middle(given) if keys and len(given) == len(keys) else search.joint(joint)):
            centres[joint], how[joint] = found
    # Rigs put the pelvis and the neck at very different heights, but agree on the hips and the shoulders.
    for joint, pair in (("pelvis", "hip"), ("neck", "shoulder")):
        if joint not in centres and {f"left_{pair}", f"right_{pair}"} <= centres.keys():
            centres[joint] = (centres[f"left_{pair}"] + centres[f"right_{pair}"]) / 2
            how[joint] = f"between the {pair}s"
    return Mapped(tuple(markers), centres, search.pointers(), {j: how[j] for j in JOINTS if j in how})


class _Search:
    """Looks for joints among one rig's markers. Each is found as its weights and a few words on how."""

    def __init__(
        self, markers: Sequence[str], patchy: Collection[int], misnamed: Collection[str], legacy: bool
    ) -> None:
        self._markers, self._patchy = markers, set(patchy)
        self.column = {marker_key(name): index for index, name in enumerate(markers)}
        found = anatomy.landmarks(self.column, legacy)
        ignored = set(map(marker_key, misnamed))
        self._at = {landmark: self.column[key] for landmark, key in found.items() if key not in ignored}
        self._places = anatomy.places(self._at)
        self._on_skin = self._places is anatomy.ON_SKIN

    def middle(self, columns: Sequence[int]) -> tuple[np.ndarray, str]:
        weights = np.bincount(columns, minlength=len(self._markers)) / len(columns)
        return weights, " + ".join(self._markers[column] for column in columns)

    def _first(self, choices: str, side: str = "") -> tuple[np.ndarray, str] | None:
        """Return the first of the choices whose landmarks are all there, preferring those well seen."""
        there = [[self._at[name] for name in names] for names in anatomy.present(choices, self._at, [side])]
        if not there:
            return None
        # In a skeleton, the next choice is another joint.
        well_seen = [columns for columns in there if self._on_skin and self._patchy.isdisjoint(columns)]
        return self.middle((well_seen or there)[0])

    def joint(self, joint: str) -> tuple[np.ndarray, str] | None:
        if joint == "head":
            return self._first(anatomy.HEAD)
        if joint not in BONES or "_" not in joint:
            return None
        side, part = joint[0], joint.partition("_")[2]
        found = self._first(self._places[part], side)
        if not self._on_skin:
            return found or self._first(anatomy.BY_JOINT[part], side)
        if f"{side}{part[0]}jc" in self._at:  # the lab has computed the joint's centre
            return found
        # Markers lie on the skin. The offsets to the centres are shares of the person's own pelvis and trunk.
        own, other = (self.middle([self._at[s + "asis"]])[0] for s in (side, "r" if side == "l" else "l"))
        front, shoulders = (own + other) / 2, self._first(_SHOULDERS)
        back = self._first("lpsis+rpsis sacrum")
        waist = (front + back[0]) / 2 if back else front
        up = shoulders[0] - waist if shoulders else 0
        if part == "hip":  # in the proportions of Harrington et al. (2007), with the trunk for the vertical
            centre = front + 0.36 * (own - other) - 0.6 * (front - waist) - 0.18 * up
            return centre, "estimated from the pelvis's markers"
        if found and part == "shoulder" and np.count_nonzero(found[0]) == 1:
            return found[0] - 0.1 * up, f"below {found[1]}"
        if found and part in _INWARDS and np.count_nonzero(found[0]) == 1:
            return found[0] - _INWARDS[part] * (own - other), f"inside {found[1]}"
        return found

    def pointers(self) -> list[np.ndarray]:
        lines = [line.replace("@", side).split() for line in _POINTERS for side in "lr"]
        ends = [[self._at[name] for name in line] for line in lines if set(line) <= self._at.keys()]
        return [self.middle([b])[0] - self.middle([a])[0] for a, b in ends if self._patchy.isdisjoint((a, b))]
