"""The markers that a data set shares, and the part that each plays in the torso."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from spdtorch.runtime.errors import DataError

ROLES = ("pelvis", "shoulders", "left", "right", "spine", "front", "head")


@dataclass(frozen=True)
class Layout:
    """Marker names in column order, with the torso's roles as indices into them.

    The body's axes run from ``pelvis`` to ``shoulders`` and from ``left`` to ``right``, each the mean of its
    markers. Without shoulders, the first runs from the pelvis to its ``front``; without a pelvis, from the
    shoulders to the ``head``. ``spine`` markers only count towards the torso's centre and size.
    The last ``undescribed`` markers are there only for the torso.

    Frames are converted to ``units``. ``size`` is roughly the torso's radius in them, by which clips that state no
    units are converted. ``rate`` is the commonest frame rate, which defines a velocity "per frame".

    >>> layout = Layout(("L", "R", "Neck"), pelvis=(0, 1), shoulders=(2,), left=(0,), right=(1,))
    >>> layout.weights[1:].tolist()
    [[-0.5, -0.5, 1.0], [-1.0, 1.0, 0.0]]
    """

    markers: tuple[str, ...]
    pelvis: tuple[int, ...] = ()
    shoulders: tuple[int, ...] = ()
    left: tuple[int, ...] = ()
    right: tuple[int, ...] = ()
    spine: tuple[int, ...] = ()
    front: tuple[int, ...] = ()
    units: str | None = None
    size: float | None = None
    rate: float | None = None
    undescribed: int = 0
    head: tuple[int, ...] = ()
    covariance: np.ndarray | None = field(default=None, compare=False, repr=False)
    """Of the markers in a saved model's training poses, by which those that a take lacks are estimated."""

    def __post_init__(self) -> None:
        for name in ("markers", *ROLES):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if not all(0 <= index < len(self.markers) for index in self.torso):
            raise DataError(f"a torso role points outside the layout's {len(self.markers)} markers")
        if not 0 <= self.undescribed < max(len(self.markers), 1):
            raise DataError("the layout leaves no marker to describe")
        if not all(value is None or 0 < value < np.inf for value in (self.size, self.rate)):
            raise DataError("the layout's size and rate must be above zero")

    @property
    def described(self) -> int:
        """How many markers, from the first, a descriptor describes."""
        return len(self.markers) - self.undescribed

    @cached_property
    def torso(self) -> tuple[int, ...]:
        """Every marker that has a role."""
        return tuple(sorted({index for role in ROLES for index in getattr(self, role)}))

    @property
    def roles(self) -> dict[str, list[str]]:
        """The names of the markers in each role that has any."""
        names = {role: [self.markers[index] for index in getattr(self, role)] for role in ROLES}
        return {role: markers for role, markers in names.items() if markers}

    @property
    def upright(self) -> bool:
        """Whether the first axis points up the trunk; otherwise it points forwards."""
        return bool(self.shoulders)

    @cached_property
    def weights(self) -> np.ndarray:
        """The (3, markers) matrix that takes a frame to the torso's centre and its two axes."""

        def mean(indices: tuple[int, ...]) -> np.ndarray:
            return np.isin(np.arange(len(self.markers)), indices) / max(len(set(indices)), 1)

        low, high = (
            (self.pelvis, self.shoulders or self.front) if self.pelvis else (self.shoulders, self.head)
        )
        along = mean(high) - mean(low)
        return np.stack([mean(self.torso), along, mean(self.right) - mean(self.left)])

    def to_json(self) -> str:
        return json.dumps({each.name: getattr(self, each.name) for each in fields(self) if each.compare})

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise DataError(f"the stored marker layout is damaged ({error})") from None
