"""Deciding, from the surveys alone, which markers and frames of each clip are used, with notes for the user."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from spdtorch.motion.clean.torso import degenerate, described_first
from spdtorch.motion.clean.units import scale_to, sizes_of, typical_size
from spdtorch.runtime.errors import DataError, OptionError

_BRIEF = 0.3  # seconds: a shorter clip is named in a note
_NAME_ROLES = "name it by role, as in data.torso={pelvis:[A,B],shoulders:[C,D],left:[A,C],right:[B,D]}"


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
    ``repairs`` are the glitches that count as gaps.
    """

    source: int
    survey: Survey
    indices: list[int]
    fills: np.ndarray
    stretches: list[tuple[int, int]]
    repairs: np.ndarray
    scale: float = 1.0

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
    return f"no torso is recognised among the usable markers ({listed(markers, 60)}): {_NAME_ROLES}"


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
        given, layout = layout, layout or self._choose_layout(need_torso)
        indices: dict[Person, list[int]] = {}
        for index, survey in list(self._surveys.items()):
            try:
                if survey.person not in indices:
                    indices[survey.person] = _marker_indices(survey.person, layout)
                self.plans[index] = self._plan(index, survey, indices[survey.person], layout)
            except DataError as error:
                self._refuse(index, str(error))
        sizes = self._measure(layout, need_torso)
        if not given and self.plans:
            surveys = [plan.survey for plan in self.plans.values()]
            size = typical_size(list(sizes.values()), [self._surveys[i].units for i in sizes], layout)
            layout = replace(layout, size=size, rate=_commonest([survey.rate for survey in surveys]))
        for index, plan in self.plans.items():
            plan.scale = scale_to(layout, plan.survey.units, sizes.get(index, 0))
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
        included = {marker_key(name) for p in people for name in p.layout.markers[: p.layout.described]}
        described = {name for name in markers if marker_key(name) in included}
        layout = described_first(markers, described, self._cleaning.torso)
        if not layout.markers or (need_torso and not layout.torso):
            why = (
                no_torso(markers, self._cleaning) if described else "no marker is shared: use one marker set"
            )
            examples = listed(list(people.values()), 4) + " (one clip of each marker set)" * (len(named) > 1)
            raise DataError("\n  ".join([f"{examples}: {why}", *self.faults.values()]))
        if notes:
            self.notes += [*notes, f"Kept {len(layout.markers)} markers: {', '.join(layout.markers)}."]
        stated = [
            survey.units for survey in self._surveys.values() if survey.units and survey.units in METRES
        ]
        return replace(layout, units=_commonest(stated) if stated else None)

    def _plan(self, index: int, survey: Survey, indices: list[int], layout: Layout) -> Plan:
        if not len(survey.gaps) and not len(survey.glitches):
            return Plan(index, survey, indices, gaps.NO_GAPS, [(0, survey.length)], gaps.NO_GAPS)
        hidden, glitches = gaps.of_columns(survey.gaps, indices), gaps.of_columns(survey.glitches, indices)
        longest = self._cleaning.max_gap * survey.rate

        def with_repairs(repairs: np.ndarray) -> Plan:
            every = gaps.merged(np.concatenate([hidden, repairs])) if len(repairs) else hidden
            short = gaps.fillable(every, survey.length, longest)
            kept = gaps.stretches(every[~short], survey.length)
            return Plan(index, survey, indices, every[short], kept, repairs)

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

    def _measure(self, layout: Layout, need_torso: bool) -> dict[int, float]:
        """Return the size of each clip that has a pose, and refuse those whose torso gives no body frame."""
        poses = {i: p.survey.pose[p.indices] for i, p in self.plans.items() if p.survey.pose is not None}
        if not poses:
            return {}
        stacked, torso = np.array(list(poses.values()), float), list(layout.torso)
        if torso and need_torso:
            flat = degenerate(layout, stacked[:, torso]) & np.isfinite(stacked[:, torso]).all(axis=(1, 2))
            names = listed([layout.markers[index] for index in torso], 20)
            for index in np.array(list(poses))[flat].tolist():
                self._refuse(index, f"its torso ({names}) is degenerate, a point or a line: {_NAME_ROLES}")
        sizes = zip(poses, sizes_of(stacked, layout).tolist(), strict=True)
        return {index: size for index, size in sizes if index in self.plans}

    def _report(self, layout: Layout) -> None:
        plans = self.plans.values()

        def note_if(what: str, applies: Callable[[Plan], object]) -> None:
            if names := [self._clips[plan.source].name for plan in plans if applies(plan)]:
                where = f" ({len(names)} of {len(plans)} clips: {listed(names, 3)})" * (len(self._clips) > 1)
                self.notes.append(f"{what}{where}.")

        def stated(plan: Plan) -> bool:
            return bool(layout.units) and plan.survey.units in METRES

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
        note_if(f"Converted positions to {layout.units}", lambda plan: plan.scale != 1 and stated(plan))
        note_if(
            f"Rescaled to {layout.units or 'the common size'}, judging the unstated units by the body's size",
            lambda plan: plan.scale != 1 and not stated(plan),
        )
        if layout.units:
            note_if(
                f"Took unknown units to be {layout.units}", lambda plan: plan.scale == 1 and not stated(plan)
            )
        if layout.undescribed:
            self.notes.append(
                f"Only for the body frame, used {listed(layout.markers[layout.described :], 20)}."
            )


def _commonest(values: list[Any]) -> Any:
    counts = Counter(values)
    return max(sorted(counts), key=counts.__getitem__)


def _marker_indices(person: Person, layout: Layout) -> list[int]:
    if absent := [name for name in layout.markers if marker_key(name) not in person.index]:
        raise DataError(
            f"it lacks {len(absent)} of the {len(layout.markers)} markers in use, or never sees them: "
            f"{listed(absent, 100)}; label them, or train without them, using data.exclude"
        )
    return [person.index[marker_key(name)] for name in layout.markers]
