"""Cleaning a take that is still being recorded, a few seconds at a time, as ``prepare`` cleans whole clips."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.io import Outline, Recording
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.skeleton import Rig
from spdtorch.motion.body.units import scale_to, sizes_of
from spdtorch.motion.mend import gaps
from spdtorch.motion.mend.repair import LONGEST, find_glitches, marker_spread
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.common import CommonSkeleton
from spdtorch.motion.preparation.plan import Plan, plan_clip
from spdtorch.motion.preparation.planner import marker_indices
from spdtorch.motion.preparation.survey import Survey, Surveyor
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.options import Number

# The low-pass filter forgets its start, to nine digits, in this many periods of its cut-off.
_SETTLING_PERIODS = 5
_LONGEST_PAST = 30.0  # seconds, whatever the options


class Start(NamedTuple):
    """What the first frames settle for the whole take. ``plan`` is theirs, and ``size`` the body's."""

    plan: Plan
    size: float


class LiveTake:
    """Plans stretches of frames of ``markers`` for a saved ``layout``.

    A frame is cleaned as in the whole take if the stretch has ``past`` frames before it and ``ahead`` after.
    """

    def __init__(
        self, markers: Sequence[str], rate: float, units: str | None, cleaning: Cleaning, layout: Layout
    ) -> None:
        Number("frames a second").check("rate", rate)
        self._blank = Recording(np.empty((0, len(markers), 3)), tuple(markers), rate, units)
        self.rate, self.cleaning, self.layout = self._blank.rate, cleaning, layout
        settling = _SETTLING_PERIODS / cleaning.lowpass if cleaning.lowpass else 0
        self.past = round(rate * min(cleaning.max_gap + max(3 * LONGEST, settling), _LONGEST_PAST))
        self.ahead = int(LONGEST * rate)
        outline = Outline(self._blank.markers, self.rate, self._blank.units, 2)
        try:
            self._sources(self._surveyor().outline(outline))
        except DataError:
            # Names that mean a computed point in a marker set, such as Root, may be the joints of a skeleton.
            self._sources(self._surveyor().outline(outline, skeleton=True))
            self._blank = replace(self._blank, parents=(-1,) * len(markers))

    def _surveyor(self) -> Surveyor:
        # Not kept, because it remembers every combination of hidden markers.
        return Surveyor(self.cleaning, bool(self.layout.undescribed))

    def _sources(self, survey: Survey) -> tuple[list[int], Rig | None]:
        if self.cleaning.skeleton:
            # A gap in the first seconds says little about the take, so it does not make a marker patchy.
            return CommonSkeleton(self.cleaning).rig(replace(survey, gaps=gaps.NO_GAPS), self.layout)
        return marker_indices(survey.person, self.layout), None

    def positions(self, frames: ArrayLike) -> np.ndarray:
        """Return one frame or several as (frames, markers, 3) floats, with NaN at gaps."""
        values = np.asarray(frames)
        positions = replace(self._blank, positions=values[None] if values.ndim == 2 else values).positions
        # A tracker that has lost the person may send nothing but zeros.
        lost = ~np.any(positions, axis=(1, 2), keepdims=True)
        return np.where(lost, np.nan, positions) if lost.any() else positions

    def start(self, positions: np.ndarray) -> Start:
        """Find the person, their units and any calibration pose. Raise ``DataError`` if no frame is usable."""
        survey = self._surveyor().recording(replace(self._blank, positions=positions))
        indices, rig = self._sources(survey)
        plan = plan_clip(0, survey, indices, self.cleaning.max_gap, whole=False)
        if not plan.stretches:
            raise DataError("no two frames in a row have every marker that is needed")
        assert survey.pose is not None
        plan.rig = rig
        if not rig:
            plan.scale = scale_to(
                self.layout, survey.units, float(sizes_of(survey.pose[indices], self.layout))
            )
        return Start(plan, marker_spread(survey.pose))

    def plan(self, positions: np.ndarray, start: Start) -> Plan:
        """Plan any stretch of the take that began with ``start``."""
        first = start.plan
        own = first.survey.person.take(positions)
        hidden = gaps.find_gaps(own)
        glitches = find_glitches(own, self.rate, start.size, hidden) if self.cleaning.repair else gaps.NO_GAPS
        survey = replace(first.survey, first=0, length=len(own), gaps=hidden, glitches=glitches)
        plan = plan_clip(0, survey, first.indices, self.cleaning.max_gap, whole=False)
        return replace(plan, scale=first.scale, rig=first.rig)
