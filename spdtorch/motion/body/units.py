"""Bringing clips to one unit of length. Where a file states none, as no BVH does, the body's size tells."""

import math
from collections.abc import Sequence

import numpy as np

from spdtorch.io.recording import METRES
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.torso import radius

_TORSO_METRES = 0.2  # an adult torso's radius
_INCH = 2.54


def sizes_of(poses: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the radius of the torso, or else of all markers, in (..., markers, 3) poses."""
    return radius(poses[..., list(layout.torso) or slice(None), :])


def typical_size(sizes: Sequence[float], units: Sequence[str | None], layout: Layout) -> float | None:
    """Return the clips' median size in the layout's units, rounded so that one more clip seldom changes it."""
    usable = sorted(
        size * (METRES[str(unit)] / METRES[layout.units] if layout.units else 1)
        for size, unit in zip(sizes, units, strict=True)
        if 0 < size < math.inf and (unit in METRES or not layout.units)
    )
    return 2 ** (round(4 * math.log2(usable[len(usable) // 2])) / 4) if usable else None


def scale_to(layout: Layout, units: str | None, size: float) -> float:
    """Return the factor that takes a clip of this size (see ``sizes_of``) from its units to the layout's.

    >>> layout = Layout(("a", "b", "c"), pelvis=(0, 1), shoulders=(2,), size=21.0)
    >>> [scale_to(layout, None, size) for size in (19, 0.23, 8.5)]
    [1.0, 100.0, 2.54]
    """
    if units in METRES and layout.units in METRES:
        return METRES[str(units)] / METRES[str(layout.units)]
    adult = _TORSO_METRES / METRES[str(layout.units)] if layout.units in METRES and layout.torso else 0
    ratio = (layout.size or adult) / size if size > 0 else 0
    if not 0 < ratio < math.inf or 0.5 <= ratio <= 2:  # people differ by less
        return 1.0
    decimal = _power_of_ten(ratio)
    # Only a measured torso is steady enough to tell inches, or a rig's own unit, from a tall person.
    if not (layout.size and layout.torso) or 1 / 1.6 < ratio / decimal < 1.6:
        return decimal
    for inch in (_INCH, 1 / _INCH):
        if 0.8 < ratio / (factor := inch * _power_of_ten(ratio / inch)) < 1.25:
            return factor
    return float(ratio)


def _power_of_ten(value: float) -> float:
    return 10.0 ** round(math.log10(value))
