"""Deciding, from the surveys alone, which markers and frames of each clip are used, with notes for the user."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spdtorch.io import Dataset
from spdtorch.io.names import listed, marker_key
from spdtorch.io.recording import METRES
from spdtorch.motion.clean import gaps
from spdtorch.motion.clean.cleaning import Cleaning
from spdtorch.motion.clean.layout import Layout
from spdtorch.motion.clean.person import Person
from spdtorch.motion.clean.shared_markers import MIN_COMPLETE, frames_in_view, long_gaps, shared_markers
from spdtorch.motion.clean.survey import Survey
from spdtorch.motion.clean.torso import degenerate, with_torso
from spdtorch.runtime.errors import DataError, OptionError

_BRIEF = 0.3  # seconds: a shorter clip is named in a note
_NAME_ROLES = "name it by role, as in data.torso={pelvis:[A,B],shoulders:[C,D],left:[A,C],right:[B,D]}"


class Repair(NamedTuple):
    """A spike or swap that counts as a gap, from ``start`` to ``end`` seconds after its clip's first frame."""

    marker: str
    start: float
    end: float


@dataclass(frozen=True, eq=False, slots=True)
class Plan:
    """How one clip becomes frames.

    Take the person's markers at ``indices`` from clip ``source`` of the data set, interpolate the gaps in
    ``fills``, keep the (start, stop) ``stretches``, and multiply by ``scale`` to convert the units.
    ``repairs`` are the glitches that count as gaps.
    """

    source: int
    survey: Survey
    indices: list[int]
    fills: np.ndarray
    stretches: list[tuple[int, int]]
    scale: float
    repairs: np.ndarray

    @property
    def length(self) -> int:
        return sum(stop - start for start, stop in self.stretches)

    def rows(self) -> np.ndarray:
        return np.concatenate([np.arange(start, stop) for start, stop in self.stretches])

    def named_repairs(self, layout: Layout) -> list[Repair]:
        """Return the repairs in order of time."""
        first, rate = self.survey.first, self.survey.rate
        return [
            Repair(layout.markers[column], (first + start) / rate, (first + stop) / rate)
            for column, start, stop in sorted(self.repairs.tolist(), key=lambda row: row[1])
        ]


def no_torso(markers: Sequence[str], cleaning: Cleaning) -> str:
    """Say why there is no torso among ``markers``."""
    if cleaning.torso:
        keys = set(map(marker_key, markers))
        absent = sorted({n for names in cleaning.torso.values() for n in names if marker_key(n) not in keys})
        return f"data.torso names {listed(absent)}, not among the usable markers ({listed(markers, 60)})"
    cure = "add it to data.include, or " * bool(cleaning.include) + _NAME_ROLES
    return f"no torso is recognised among the usable markers ({listed(markers, 60)}): {cure}"


class Planner:
    """Sorts a data set's clips into ``plans`` and ``faults``, by index, and keeps ``notes`` for the user."""

    def __init__(self, dataset: Dataset, surveys: Sequence[Survey | str], cleaning: Cleaning) -> None:
        self._clips, self._cleaning = dataset.clips, cleaning
        self._surveys = {i: survey for i, survey in enumerate(surveys) if isinstance(survey, Survey)}
        self.faults = {i: fault for i, fault in enumerate(surveys) if isinstance(fault, str)}
        self.plans: dict[int, Plan] = {}
        self.notes = list(dataset.notes)

    def plan(self, layout: Layout | None, need_torso: bool) -> Layout:
        """Plan every clip for ``layout``, or for the markers that the clips share; return that layout."""
        self._refuse_copies()
        layout = layout or self._choose_layout(need_torso)
        indices: dict[Person, list[int]] = {}
        for index, survey in list(self._surveys.items()):
            try:
                if survey.person not in indices:
                    indices[survey.person] = _marker_indices(survey.person, layout)
                self.plans[index] = self._plan(index, survey, indices[survey.person], layout)
            except DataError as error:
                self._refuse(index, str(error))
        if layout.torso and need_torso:
            self._check_torsos(layout)
        self._report(layout)
        return layout

    def _refuse(self, index: int, why: str) -> None:
        self.faults[index] = f"{self._clips[index].name}: {why}"
        del self._surveys[index]
        self.plans.pop(index, None)

    def _refuse_copies(self) -> None:
        """Refuse duplicates: a copy of a training clip among the test clips would raise the score."""
        originals: dict[str, int] = {}
        for index, survey in list(self._surveys.items()):
            if survey.digest and self._clips[index].label:
                original = self._clips[originals.setdefault(survey.digest, index)]
                if original is not self._clips[index]:
                    self._refuse(index, f"it is the same clip as {original.name}, listed twice: keep one")

    def _choose_layout(self, need_torso: bool) -> Layout:
        # A clip with no torso of its own is refused first, so that no marker is dropped for its sake.
        if need_torso and any(survey.person.layout.torso for survey in self._surveys.values()):
            for index, survey in list(self._surveys.items()):
                if not survey.person.layout.torso:
                    self._refuse(index, no_torso(survey.person.layout.markers, self._cleaning))
        if not self._surveys:
            return Layout(())
        people = {survey.person: self._clips[index].name for index, survey in self._surveys.items()}
        if typos := sorted(set.intersection(*(set(person.unmatched) for person in people))):
            found = listed(next(iter(people)).layout.markers, 60)
            raise OptionError(f"data.include or data.exclude names {listed(typos)}; the markers are {found}")
        named = [(self._clips[index].name, survey) for index, survey in self._surveys.items()]
        markers, notes = shared_markers(named, self._cleaning)
        units = Counter(survey.units for survey in self._surveys.values() if survey.units in METRES)
        commonest = max(sorted(units), key=units.__getitem__, default=None)
        layout = with_torso(markers, self._cleaning.torso, commonest)
        if not markers or (need_torso and not layout.torso):
            why = no_torso(markers, self._cleaning) if markers else "no marker is shared: use one marker set"
            examples = listed(list(people.values()), 4) + " (one clip of each marker set)" * (len(named) > 1)
            raise DataError("\n  ".join([f"{examples}: {why}", *self.faults.values()]))
        if notes:
            self.notes += [*notes, f"Kept {len(markers)} markers: {', '.join(markers)}."]
        return layout

    def _plan(self, index: int, survey: Survey, indices: list[int], layout: Layout) -> Plan:
        known = survey.units in METRES and layout.units in METRES
        scale = METRES[str(survey.units)] / METRES[str(layout.units)] if known else 1.0
        if not len(survey.gaps) and not len(survey.glitches):
            return Plan(index, survey, indices, gaps.NO_GAPS, [(0, survey.length)], scale, gaps.NO_GAPS)
        hidden, glitches = gaps.of_columns(survey.gaps, indices), gaps.of_columns(survey.glitches, indices)
        longest = self._cleaning.max_gap * survey.rate

        def with_repairs(repairs: np.ndarray) -> Plan:
            every = gaps.merged(np.concatenate([hidden, repairs])) if len(repairs) else hidden
            short = gaps.fillable(every, survey.length, longest)
            kept = gaps.stretches(every[~short], survey.length)
            return Plan(index, survey, indices, every[short], kept, scale, repairs)

        plan = with_repairs(gaps.NO_GAPS)
        if plan.length < max(
            2, MIN_COMPLETE * frames_in_view(survey, long_gaps(survey, self._cleaning.max_gap))
        ):
            markers, starts, stops = hidden[~gaps.fillable(hidden, survey.length, longest)].T
            lost = np.bincount(markers, stops - starts)
            worst = [layout.markers[c] for c in np.argsort(-lost, kind="stable") if lost[c] >= lost.max() / 2]
            raise DataError(
                f"only {plan.length} of its {survey.length} frames have every marker, for long gaps in "
                f"{listed(worst)}: fill those, raise data.max_gap or set data.exclude"
            )
        if not len(glitches):
            return plan
        repaired = with_repairs(glitches)
        if 2 * repaired.length > plan.length:
            return repaired
        # Glitches are this sensor's nature. Mend those that cost no frames, so that the clip stays usable.
        filled = gaps.flags_of(repaired.fills, survey.length, len(indices))
        return with_repairs(glitches[filled[glitches[:, 1], glitches[:, 0]]])

    def _check_torsos(self, layout: Layout) -> None:
        torso = list(layout.torso)
        poses = {
            i: p.survey.pose[p.indices][torso] for i, p in self.plans.items() if p.survey.pose is not None
        }
        if not poses:
            return
        stacked = np.array(list(poses.values()), float)
        flat = degenerate(layout, stacked) & np.isfinite(stacked).all(axis=(1, 2))
        names = listed([layout.markers[index] for index in torso], 20)
        for index in np.array(list(poses))[flat].tolist():
            self._refuse(index, f"its torso ({names}) is degenerate, a point or a line: {_NAME_ROLES}")

    def _report(self, layout: Layout) -> None:
        plans = self.plans.values()

        def note_if(what: str, applies: Callable[[Plan], object]) -> None:
            if names := [self._clips[plan.source].name for plan in plans if applies(plan)]:
                where = f" ({len(names)} of {len(plans)} clips: {listed(names, 3)})" * (len(self._clips) > 1)
                self.notes.append(f"{what}{where}.")

        remarks = defaultdict(set)
        for plan in plans:
            for note in plan.survey.person.notes:
                remarks[note].add(plan.source)
        for note, sources in list(remarks.items())[:20]:
            note_if(note, lambda plan: plan.source in sources)  # noqa: B023  (called at once)
        note_if("Dropped a calibration pose and the next 0.1 s", lambda plan: plan.survey.calibrated)
        note_if(
            "Hardly moves, like a static trial, so its label means little", lambda plan: plan.survey.still
        )
        brief = f"Has under {_BRIEF:g} s of usable frames, so its label means little"
        note_if(brief, lambda plan: plan.length < _BRIEF * plan.survey.rate)
        repairs = sum(len(plan.repairs) for plan in plans)
        note_if(f"Treated {repairs} spike(s) or swapped marker(s) as gaps", lambda plan: len(plan.repairs))
        note_if(f"Interpolated gaps of up to {self._cleaning.max_gap:g} s", lambda plan: len(plan.fills))
        lost = sum(plan.survey.length - plan.length for plan in plans)
        share = lost / max(sum(plan.survey.length for plan in plans), 1)
        what = f"Left out {lost} frames ({share:.1%} of all) for gaps that are longer or at an end"
        note_if(what, lambda plan: plan.length < plan.survey.length)
        note_if(f"Converted positions to {layout.units}", lambda plan: plan.scale != 1)
        if layout.units:
            note_if(f"Took unknown units to be {layout.units}", lambda plan: plan.survey.units not in METRES)


def _marker_indices(person: Person, layout: Layout) -> list[int]:
    if absent := [name for name in layout.markers if marker_key(name) not in person.index]:
        raise DataError(
            f"it lacks {len(absent)} of the {len(layout.markers)} markers in use, or never sees them: "
            f"{listed(absent, 100)}; label them, or train without them, using data.exclude"
        )
    return [person.index[marker_key(name)] for name in layout.markers]
