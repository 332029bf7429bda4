"""The options for turning a recording into clean frames."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from spdtorch.motion.clean.layout import ROLES
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Flag, Names, Number, check_options

_TORSO = {role: Names(f"the torso's markers for {role}; null finds them") for role in ROLES}


def _names(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    return (
        tuple(map(str, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else (str(value),)
    )


@dataclass(frozen=True)
class Cleaning:
    """Which markers to use, and how to mend them. Wherever names are listed, one name will also do.

    ``torso`` lists marker names by role (see ``Layout``), in place of the torso that is found from common names.
    Frames in a gap longer than ``max_gap`` are left out. ``lowpass`` is a zero-phase Butterworth filter.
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
    names: Annotated[tuple[str, ...], Names("marker names, for bare arrays")] = ()
    repair: Annotated[bool, Flag("treat spikes and short marker swaps as gaps")] = True

    def __post_init__(self) -> None:
        for option in ("person", "include", "exclude", "names"):
            object.__setattr__(self, option, _names(getattr(self, option)))
        check_options(self, "data.")
        if self.torso and not (isinstance(self.torso, Mapping) and set(self.torso) <= set(ROLES)):
            raise OptionError(f"data.torso must list marker names under the roles {', '.join(ROLES)}")
        torso = {role: names for role in ROLES if (names := _names((self.torso or {}).get(role)))}
        if torso and not ({"pelvis", "left", "right"} <= set(torso) and {"shoulders", "front"} & set(torso)):
            raise OptionError("data.torso needs pelvis, left and right, and either shoulders or front")
        object.__setattr__(self, "torso", torso or None)
