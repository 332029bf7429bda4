"""What every reader returns, and the limits that every reader keeps to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

import numpy as np

from spdtorch.runtime.errors import DataError

MAX_BYTES = 2 * 2**30
MAX_MARKERS = 4096
MAX_SAMPLES = 2**27
MAX_RATE = 100_000
_NINES = 9_999_999  # what Cortex writes for a hidden marker
NO_FRAMES = "it has no frames: export it again"
NO_MARKERS = "it has no labelled markers, only model outputs or unnamed points: export the markers"

METRES = {"mm": 1e-3, "cm": 1e-2, "dm": 0.1, "m": 1.0, "in": 0.0254, "ft": 0.3048, "yd": 0.9144}
_METRE = "m[eè]t(er|re|ro|ri)"
_SPELLINGS = {
    "mm": f"mil+[ií]{_METRE}", "cm": f"[cz]ent[ií]{_METRE}", "dm": f"de[cz][ií]{_METRE}", "m": _METRE,
    "in": "inche?", "ft": "foot|feet", "yd": "yard",
}  # fmt: skip


def unit_symbol(text: str) -> str:
    """Return the symbol of a unit of length, or other text in lower case.

    >>> unit_symbol("Millimetres"), unit_symbol("[m]"), unit_symbol("foot"), unit_symbol("Pixels")
    ('mm', 'm', 'ft', 'pixels')
    """
    text = text.strip(" \t\0.()[]").lower()
    spelt = (unit for unit, word in _SPELLINGS.items() if re.fullmatch(f"{unit}|({word})s?", text))
    return next(spelt, text)


@dataclass(frozen=True, eq=False)
class Recording:
    """Marker positions over time.

    ``positions`` is (frames, markers, 3), floats in ``units``, NaN at gaps. ``rate`` is in frames a second
    (NaN for a bare array) and ``units`` is None if the file states none. In a skeleton, ``parents`` holds
    the index of each joint's parent, or -1. ``clock_start`` is the time of the first frame, in seconds, on the
    file's own clock: above 0 in a take that was cropped.
    """

    positions: np.ndarray
    markers: tuple[str, ...]
    rate: float
    units: str | None = None
    parents: tuple[int, ...] | None = None
    clock_start: float = 0.0

    def __post_init__(self) -> None:
        positions = np.asarray(self.positions)
        if positions.dtype.kind not in "fiu" or positions.shape[1:] != (len(self.markers), 3):
            raise DataError(
                f"positions must be numbers of shape (frames, {len(self.markers)} markers, 3), "
                f"not {positions.dtype} of shape {positions.shape}"
            )
        if self.rate <= 0 or self.rate > MAX_RATE:
            raise DataError(f"the frame rate is {self.rate:g}: it must be above 0 and at most {MAX_RATE} Hz")
        if positions.dtype not in (np.float32, np.float64):
            positions = positions.astype(np.float64)
        object.__setattr__(self, "positions", positions)
        object.__setattr__(self, "markers", tuple(map(str, self.markers)))
        object.__setattr__(self, "rate", float(self.rate))
        object.__setattr__(self, "units", unit_symbol(self.units or "") or None)
        if self.parents is not None:
            object.__setattr__(self, "parents", _checked_parents(tuple(self.parents), len(self.markers)))

    def only(self, columns: Sequence[int]) -> "Recording":
        """Return the markers at ``columns``. A joint whose parent is left out becomes a root."""
        if list(columns) == list(range(len(self.markers))):
            return self
        place = {column: index for index, column in enumerate(columns)}
        parents = self.parents and tuple(place.get(self.parents[column], -1) for column in columns)
        markers = tuple(self.markers[column] for column in columns)
        return replace(self, positions=self.positions.take(columns, axis=1), markers=markers, parents=parents)


@lru_cache(maxsize=16)
def _checked_parents(parents: tuple[int, ...], joints: int) -> tuple[int, ...]:
    if len(parents) != joints or not set(parents) <= set(range(-1, joints)):
        raise DataError(f"parents must give each of the {joints} joints the index of its parent, or -1")
    try:
        TopologicalSorter({joint: [parent] for joint, parent in enumerate(parents)}).prepare()
    except CycleError:
        raise DataError("its parents form a loop: give the root joint -1") from None
    return tuple(map(int, parents))


def check_size(frames: int, markers: int) -> None:
    """Refuse a recording past the limits. Readers pass the sizes in a header, before they allocate."""
    if markers > MAX_MARKERS:
        raise DataError(f"it claims {markers} markers, and the limit is {MAX_MARKERS}: export fewer")
    if frames * max(markers, 1) > MAX_SAMPLES:
        raise DataError(
            f"it claims {frames} frames of {markers} markers, and the limit is {MAX_SAMPLES} samples: "
            "export it in parts"
        )


def check_length(promised: float, found: int) -> None:
    """Refuse a file that holds fewer frames than its header says."""
    if found < promised:
        raise DataError(
            f"it is cut short: the header promises {promised:.0f} frames and the file holds {found}; "
            "copy or export it again"
        )


def mark_gaps(positions: np.ndarray, zeros: bool | np.ndarray = True) -> np.ndarray:
    """Set to NaN, in place, each sample that is not finite, or is (0, 0, 0) where ``zeros`` is set."""
    ordinary = positions > -_NINES
    ordinary &= positions < _NINES
    if zeros is not False:
        ordinary &= positions != 0
    if ordinary.all():
        return positions
    odd = np.nonzero(~(ordinary[..., 0] & ordinary[..., 1] & ordinary[..., 2]))
    largest = np.maximum.reduce(np.abs(positions[odd].T, order="C"))
    is_zero = (largest == 0) & np.broadcast_to(zeros, positions.shape[:-1])[odd]
    # Some exporters write float32's largest value for a gap.
    gaps = ~(largest < 1e30) | (largest == _NINES) | is_zero
    positions[tuple(index[gaps] for index in odd)] = np.nan
    return positions
