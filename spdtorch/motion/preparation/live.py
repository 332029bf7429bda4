"""Cleaning a take that is still being recorded, a few seconds at a time, as ``prepare`` cleans whole clips."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.io import Outline, Recording
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.units import scale_to, sizes_of
from spdtorch.motion.mend import gaps
from spdtorch.motion.mend.repair import LONGEST, find_glitches, marker_spread
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.plan import Plan, plan_clip
from spdtorch.motion.preparation.sources import Source, Sources
from spdtorch.motion.preparation.survey import Survey, Surveyor
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.options import Number
from spdtorch.runtime.wording import listed

# The low-pass filter forgets its start, to nine digits, in this many periods of its cut-off.
_SETTLING_PERIODS = 5
_LONGEST_PAST = 30.0  # seconds, whatever the options
# A frame within this share of a frame of its expected time is the next one, however its clock jitters.
_JITTER = 0.75
_LEAP = 1.0  # seconds


class FrameClock:
    """Numbers frames by their times, from the first. ``ignored`` counts those that came out of order."""

    def __init__(self, rate: float) -> None:
        self._rate, self.ignored = rate, 0
        self._origin = self._latest = -np.inf
        self._leap: tuple[float, np.ndarray] | None = None

    def place(self, frames: np.ndarray, times: ArrayLike, count: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the frames that can be used, each after its number, given the ``count`` of frames so far."""
        seconds = np.ravel(np.asarray(times, float))
        if len(seconds) != len(frames) or not (np.abs(seconds) < 1e19).all():
            raise DataError(
                f"{len(frames)} frame(s) need a time each, in seconds, not {seconds[:5].tolist()}"
            )
        for time, frame in self._in_order(zip(seconds.tolist(), frames, strict=True)):
            if self._origin == -np.inf:
                self._origin = time - count / self._rate
            due = (time - self._origin) * self._rate
            if count - _JITTER < due < 2**48:
                number = count if due < count + _JITTER else round(due)
                yield number, frame
                count = number + 1

    def _in_order(self, timed: Iterator[tuple[float, np.ndarray]]) -> Iterator[tuple[float, np.ndarray]]:
        """One wild time would make all later frames late, so a leap counts only once the next frame follows it."""
        for time, frame in timed:
            if time <= self._latest:
                self.ignored += 1
                continue
            if self._leap and time > self._leap[0]:
                self._latest = self._leap[0]
                yield self._leap
            elif self._leap:
                self.ignored += 1
            self._leap = None
            if time > self._latest + _LEAP:
                self._leap = time, frame.copy()
            else:
                self._latest = time
                yield time, frame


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
        self._given = Recording(np.empty((0, len(markers), 3)), tuple(markers), rate, units)
        self.rate, self.cleaning, self.layout = self._given.rate, cleaning, layout
        self._name = self._surveyor().described
        self._blank = self._name(self._given)
        settling = _SETTLING_PERIODS / cleaning.lowpass if cleaning.lowpass else 0
        self.past = round(rate * min(cleaning.max_gap + max(3 * LONGEST, settling), _LONGEST_PAST))
        # Rounded as the longest glitch is. With a frame less, a jump at a window's end would pass for one.
        self.ahead = max(1, round(LONGEST * rate))
        outline = Outline(self._blank.markers, self.rate, self._blank.units, 2)
        # Names that mean a computed point in a marker set, such as Root, may be the joints of a skeleton.
        missing, faults = {}, []
        for skeleton in (False, True):
            try:
                missing[skeleton] = self._source(self._surveyor().outline(outline, skeleton)).missing
            except DataError as error:
                faults.append(error)
        if not missing:
            raise faults[-1]
        skeleton, self.missing = min(missing.items(), key=lambda found: len(found[1]))
        if skeleton:
            self._blank = replace(self._blank, parents=(-1,) * len(self._blank.markers))

    def _surveyor(self) -> Surveyor:
        # Not kept, because it remembers every combination of hidden markers.
        return Surveyor(self.cleaning, bool(self.layout.undescribed))

    def _source(self, survey: Survey) -> Source:
        # A gap in the first seconds says little about the take, so it does not make a marker patchy.
        return Sources(self.cleaning, self.layout).of(replace(survey, gaps=gaps.NO_GAPS))

    def positions(self, frames: ArrayLike) -> np.ndarray:
        """Return one frame or several as (frames, markers, 3) floats, with NaN at gaps."""
        values = np.asarray(frames)
        positions = self._name(
            replace(self._given, positions=values[None] if values.ndim == 2 else values)
        ).positions
        # A tracker that has lost the person may send nothing but zeros.
        lost = ~np.any(positions, axis=(1, 2), keepdims=True)
        return np.where(lost, np.nan, positions) if lost.any() else positions

    def start(self, positions: np.ndarray) -> Start:
        """Find the person, their units and any calibration pose. Raise ``DataError`` if no frame is usable."""
        survey = self._surveyor().recording(replace(self._blank, positions=positions))
        source = self._source(survey)
        plan = plan_clip(0, survey, source.indices, self.cleaning.max_gap, whole=False).using(source)
        # Only markers that the stream does not name are estimated. One that is hidden for now is waited for.
        if hidden := [self.layout.markers[index] for index in source.missing if index not in self.missing]:
            raise DataError(f"no frame shows {listed(hidden)}")
        if not plan.stretches:
            raise DataError("no two frames in a row have every marker that is needed")
        pose = plan.pose()
        assert pose is not None and survey.pose is not None
        if not plan.rig:
            plan.scale = scale_to(self.layout, survey.units, float(sizes_of(pose, self.layout)))
        return Start(plan, marker_spread(survey.pose, self.cleaning.legacy))

    def plan(self, positions: np.ndarray, start: Start) -> Plan:
        """Plan any stretch of the take that began with ``start``."""
        first = start.plan
        own = first.survey.person.take(positions)
        hidden = gaps.find_gaps(own)
        glitches = gaps.NO_GAPS
        if self.cleaning.repair:
            glitches = find_glitches(own, self.rate, start.size, hidden, self.cleaning.legacy)
        survey = replace(first.survey, first=0, length=len(own), gaps=hidden, glitches=glitches)
        plan = plan_clip(0, survey, first.indices, self.cleaning.max_gap, whole=False)
        return replace(plan.using(first), scale=first.scale)
