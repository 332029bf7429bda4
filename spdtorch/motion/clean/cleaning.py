"""The options for turning a recording into clean frames."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from spdtorch.motion.clean.layout import ROLES
from spdtorch.runtime.errors import OptionError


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

    person
        The subject prefixes to take from files that hold several people.
    include, exclude
        Marker names or wildcards. With ``include``, only those are used.
    torso
        Marker names by role (see ``Layout``), in place of the torso that is found from common names.
    max_gap
        The longest gap to interpolate, in seconds. Frames in a longer one are left out.
    lowpass
        The cut-off, in Hz, of a zero-phase Butterworth filter.
    rate, names
        The frame rate and marker names of bare ``.npy`` arrays, which hold neither.
    """

    person: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    torso: Mapping[str, tuple[str, ...]] | None = None
    max_gap: float = 0.25
    lowpass: float | None = None
    rate: float | None = None
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for option in ("person", "include", "exclude", "names"):
            object.__setattr__(self, option, _names(getattr(self, option)))
        if not 0 <= self.max_gap < math.inf:
            raise OptionError(f"data.max_gap must be 0 or more seconds, not {self.max_gap}")
        for option in ("lowpass", "rate"):
            if (hertz := getattr(self, option)) is not None and not 0 < hertz < math.inf:
                raise OptionError(f"data.{option} must be a positive number of Hz, or null, not {hertz}")
        if self.torso and not (isinstance(self.torso, Mapping) and set(self.torso) <= set(ROLES)):
            raise OptionError(f"data.torso must list marker names under the roles {', '.join(ROLES)}")
        torso = {role: names for role in ROLES if (names := _names((self.torso or {}).get(role)))}
        if torso and not ({"pelvis", "left", "right"} <= set(torso) and {"shoulders", "front"} & set(torso)):
            raise OptionError("data.torso needs pelvis, left and right, and either shoulders or front")
        object.__setattr__(self, "torso", torso or None)
