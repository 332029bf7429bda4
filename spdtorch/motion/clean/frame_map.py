"""Taking frames to a saved layout as they come, in the way that ``prepare`` takes whole clips."""

from collections.abc import Sequence

import numpy as np

from spdtorch.io import Outline
from spdtorch.motion.clean.cleaning import Cleaning
from spdtorch.motion.clean.common import CommonSkeleton
from spdtorch.motion.clean.layout import Layout
from spdtorch.motion.clean.planner import marker_indices
from spdtorch.motion.clean.survey import Surveyor
from spdtorch.motion.clean.units import scale_to, sizes_of


class FrameMap:
    """Maps frames of ``markers`` to ``layout``: first ``take``, then mend any gaps, then ``convert``.

    >>> frame_map = FrameMap(["Ann:B", "Ann:C", "Ann:A"], Cleaning(), Layout(("A", "B"), units="mm"), "m")
    >>> frame_map.convert(frame_map.take(np.eye(3)[None])).tolist()
    [[[0.0, 0.0, 1000.0], [1000.0, 0.0, 0.0]]]
    """

    def __init__(
        self, markers: Sequence[str], cleaning: Cleaning, layout: Layout, units: str | None = None
    ) -> None:
        # Only the names are known, so they are surveyed as a clip of two frames with no gaps.
        survey = Surveyor(cleaning, bool(layout.undescribed)).outline(Outline(tuple(markers), 1, units, 2))
        self._person, self._layout, self._units, self._rig = survey.person, layout, units, None
        if cleaning.skeleton:
            self._indices, self._rig = CommonSkeleton(cleaning).rig(survey, layout)
        else:
            self._indices = marker_indices(survey.person, layout)
        self._factors: np.ndarray | None = None

    def take(self, frames: np.ndarray) -> np.ndarray:
        """Return the markers that are needed, from (frames, markers, 3) positions."""
        return self._person.take(frames, self._indices)

    def convert(self, frames: np.ndarray) -> np.ndarray:
        """Return gap-free frames from ``take`` in the layout's joints and units.

        The person's size is judged from the frames of the first call, and kept.
        """
        if self._factors is None:
            if self._rig:
                self._factors = self._rig.calibrate(frames)
            else:
                size = float(sizes_of(frames[0], self._layout))
                self._factors = np.array(scale_to(self._layout, self._units, size))
        return self._rig(frames, self._factors) if self._rig else frames * self._factors
