"""The options for turning a recording into clean frames."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from spdtorch.motion.body.layout import ROLES
from spdtorch.motion.body.skeleton import JOINTS
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Choice, Flag, Names, Number, check_options

_TORSO = {role: Names(f"the torso's markers for {role}; null finds them") for role in ROLES}
_JOINTS = {joint: Names(f"the markers whose middle is the {joint}; null finds them") for joint in JOINTS}


def _names(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)


def _grouped(option: str, value: object, groups: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    given = value or {}
    if not (isinstance(given, Mapping) and set(given) <= set(groups)):
        raise OptionError(f"data.{option} must list marker names under {', '.join(groups)}")
    return {group: names for group in groups if (names := _names(given.get(group)))}


@dataclass(frozen=True)
class Cleaning:
    """Which markers to use, and how to mend them. Wherever names are listed, one name will also do.

    ``torso`` lists marker names by role (see ``Layout``), in place of the torso that is found from common names.
    Frames in a gap longer than ``max_gap`` are left out. ``lowpass`` is a zero-phase Butterworth filter.
    With ``skeleton="common"``, ``include`` names that skeleton's joints, and ``joints`` lists marker names by joint,
    for those that are not found from common names. ``legacy`` is set in models that were saved by 0.1 or 0.2, and
    finds markers and glitches as those releases did.
    """

    person: Annotated[
        tuple[str, ...], Names("the subject prefixes to take from files with several people")
    ] = ()
    include: Annotated[tuple[str, ...], Names("use only these markers; * is a wildcard")] = ()
    exclude: Annotated[tuple[str, ...], Names("leave out these markers; * is a wildcard")] = ()
    torso: Annotated[Mapping[str, tuple[str, ...]] | None, _TORSO] = None
    max_gap: Annotated[float, Number("the longest gap to fill, in seconds", zero=True)] = 0.25
    lowpass: Annotated[float | None, Number("the cut-off of a low-pass filter, in Hz")] = None
    rate: Annotated[float | None, Number("frames a second, for files that state none")] = None
    names: Annotated[
        tuple[str, ...], Names("names for numbered markers: a list, or a convention such as coco")
    ] = ()
    repair: Annotated[bool, Flag("treat spikes and short marker swaps as gaps")] = True
    skeleton: Annotated[str | None, Choice("map every rig to one body of 15 joints", ("common",))] = None
    joints: Annotated[Mapping[str, tuple[str, ...]] | None, _JOINTS] = None
    trim: Annotated[bool, Flag("drop the standing or sitting before and after the movement")] = True
    seconds: Annotated[float | None, Number("cut every clip to this many seconds", most=1e6)] = None
    legacy: bool = False

    def __post_init__(self) -> None:
        for option in ("person", "include", "exclude", "names"):
            object.__setattr__(self, option, _names(getattr(self, option)))
        check_options(self, "data.")
        torso, joints = _grouped("torso", self.torso, ROLES), _grouped("joints", self.joints, JOINTS)
        axes = ({"pelvis", "shoulders"}, {"pelvis", "front"}, {"shoulders", "head"})
        if torso and not any({"left", "right", *axis} <= set(torso) for axis in axes):
            raise OptionError(
                "data.torso needs pelvis, left and right, and either shoulders or front; or, for an upper body, "
                "shoulders, head, left and right"
            )
        object.__setattr__(self, "torso", torso or None)
        object.__setattr__(self, "joints", joints or None)
        if joints and not self.skeleton:
            raise OptionError(
                "data.joints names the joints of the common skeleton: set data.skeleton=common too"
            )
