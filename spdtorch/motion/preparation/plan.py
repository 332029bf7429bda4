"""Which frames of a clip are used, and which of its samples are interpolated."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spdtorch.motion.arrays import Frames, library, like, pick
from spdtorch.motion.body.skeleton import Rig
from spdtorch.motion.mend import gaps
from spdtorch.motion.preparation.shared_markers import MIN_COMPLETE, frames_in_view, long_gaps
from spdtorch.motion.preparation.sources import Source
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


class Repair(NamedTuple):
    """A spike or swap that counts as a gap, from ``start`` to ``end`` seconds after its clip's first frame."""

    marker: str
    start: float
    end: float


@dataclass(eq=False, slots=True)
class Plan:
    """How one clip becomes frames.

    Take the person's markers at ``indices`` from clip ``source`` of the data set, interpolate the gaps in
    ``fills``, keep the (start, stop) ``stretches``, and multiply by ``scale`` to convert the units.
    ``repairs`` are the glitches that count as gaps. A ``rig`` takes the result to the common skeleton.
    ``estimate`` then adds the layout's markers that are ``missing``.
    If still ends or a limit in seconds cut the stretches, ``uncut`` has them as they were.
    """

    source: int
    survey: Survey
    indices: list[int]
    fills: np.ndarray
    stretches: list[tuple[int, int]]
    repairs: np.ndarray
    scale: float = 1.0
    rig: Rig | None = None
    estimate: np.ndarray | None = None
    missing: tuple[int, ...] = ()
    uncut: list[tuple[int, int]] | None = None

    @property
    def markers(self) -> list[str]:
        return [self.survey.person.layout.markers[index] for index in self.indices]

    @property
    def length(self) -> int:
        return sum(stop - start for start, stop in self.stretches)

    def using(self, source: "Source | Plan") -> "Plan":
        """Return the plan that takes its frames to the layout's markers as ``source`` does."""
        return replace(self, rig=source.rig, estimate=source.estimate, missing=source.missing)

    def within(self, first: int, last: int) -> "Plan":
        """Return the plan of the frames from ``first`` up to ``last``, unless none of them can be used."""
        inside = [(max(start, first), min(stop, last)) for start, stop in self.stretches]
        kept = [(start, stop) for start, stop in inside if stop - start >= 2]
        if not kept or kept == self.stretches:
            return self
        return replace(self, stretches=kept, uncut=self.uncut or self.stretches)

    def whole(self) -> "Plan":
        """Return the plan of all the frames that can be used."""
        return replace(self, stretches=self.uncut, uncut=None) if self.uncut else self

    def rows(self) -> np.ndarray:
        return np.concatenate([np.arange(start, stop) for start, stop in self.stretches])

    def breaks(self) -> np.ndarray:
        return np.cumsum([stop - start for start, stop in self.stretches[:-1]], dtype=np.int64)

    def mend(self, positions: Frames, lowpass: float | None) -> Frames:
        """Return the stretches of a recording's positions end to end, filled and filtered."""
        survey = self.survey
        source = positions[survey.first : survey.first + survey.length]
        frames = survey.person.take(source, self.indices)
        if len(self.fills):
            frames = pick(source, list(range(source.shape[1]))) if frames is source else frames
            gaps.fill(frames, self.fills)
        parts = [frames[start:stop] for start, stop in self.stretches]
        if lowpass:
            parts = [gaps.lowpass(part, lowpass, survey.rate) for part in parts]
        return library(frames).concatenate(parts) if len(parts) > 1 else parts[0]

    def convert(self, frames: Frames) -> Frames:
        """Take mended frames to the layout's joints and units."""
        if self.rig:
            frames = self.rig(frames, self.rig.calibrate(frames))
        elif self.scale != 1:
            frames = frames * self.scale
        return self._complete(frames)

    def _complete(self, frames: Frames) -> Frames:
        return frames if self.estimate is None else like(frames, self.estimate) @ frames

    def flags(self, runs: np.ndarray) -> np.ndarray:
        """Return flags, for each frame and column of the result, of the samples that come from ``runs``."""
        flags = gaps.flags_of(runs, self.survey.length, len(self.indices))[self.rows()]
        flags = flags @ self.rig.sources.T if self.rig else flags
        return flags if self.estimate is None else flags @ (self.estimate == 1).T

    def pose(self) -> np.ndarray | None:
        """Return a frame near the clip's start, unscaled, if the survey has one."""
        if self.survey.pose is None:
            return None
        pose = self.survey.pose[self.indices]
        return self._complete(self.rig(pose[None], np.ones(3))[0] if self.rig else pose)

    def named_repairs(self) -> list[Repair]:
        """Return the repairs in order of time."""
        first, rate, markers = self.survey.first, self.survey.rate, self.markers
        return [
            Repair(markers[column], (first + start) / rate, (first + stop) / rate)
            for column, start, stop in sorted(self.repairs.tolist(), key=lambda row: row[1])
        ]


def plan_clip(index: int, survey: Survey, indices: list[int], max_gap: float, whole: bool = True) -> Plan:
    """Plan the frames of the person's markers at ``indices``.

    A ``whole`` clip with too few complete frames is a ``DataError``. Part of a live take may have none.
    """
    if not len(survey.gaps) and not len(survey.glitches):
        return Plan(index, survey, indices, gaps.NO_GAPS, [(0, survey.length)], gaps.NO_GAPS)
    hidden, glitches = gaps.of_columns(survey.gaps, indices), gaps.of_columns(survey.glitches, indices)
    longest = max_gap * survey.rate

    def with_repairs(repairs: np.ndarray) -> Plan:
        every = gaps.merged(np.concatenate([hidden, repairs])) if len(repairs) else hidden
        short = gaps.fillable(every, survey.length, longest)
        kept = gaps.stretches(every[~short], survey.length)
        return Plan(index, survey, indices, every[short], kept, repairs)

    plan = with_repairs(gaps.NO_GAPS)
    if whole and plan.length < max(2, MIN_COMPLETE * frames_in_view(survey, long_gaps(survey, max_gap))):
        lost = gaps.totals(hidden[~gaps.fillable(hidden, survey.length, longest)])
        worst = [plan.markers[c] for c in np.argsort(-lost, kind="stable") if lost[c] >= lost.max() / 2]
        raise DataError(
            f"only {plan.length} of its {survey.length} frames have every marker, for long gaps in "
            f"{listed(worst)}: fill those, or train with a larger data.max_gap or with data.exclude"
        )
    if not len(glitches):
        return plan
    repaired = with_repairs(glitches)
    if 2 * repaired.length > plan.length:
        return repaired
    # Glitches are this sensor's nature. Mend those that cost no frames, so that the clip stays usable.
    filled = gaps.flags_of(repaired.fills, survey.length, len(indices))
    return with_repairs(glitches[filled[glitches[:, 1], glitches[:, 0]]])
