"""Deciding, from the surveys alone, which markers and frames of each clip are used, with notes for the user."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spdtorch.io import Dataset
from spdtorch.io.names import marker_key
from spdtorch.io.recording import METRES
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.torso import degenerate, described_first
from spdtorch.motion.body.units import scale_to, sizes_of, typical_size
from spdtorch.motion.preparation.bodies import advice, misnamed
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.common import CommonSkeleton
from spdtorch.motion.preparation.leaks import find_copies
from spdtorch.motion.preparation.notes import cleaning_notes
from spdtorch.motion.preparation.plan import Plan, plan_clip
from spdtorch.motion.preparation.shared_markers import shared_markers
from spdtorch.motion.preparation.sources import ONE_BODY, Sources
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed

_NAME_ROLES = "name it by role, as in data.torso={pelvis:[A,B],shoulders:[C,D],left:[A,C],right:[B,D]}"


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
        self._dataset, self._clips, self._cleaning = dataset, dataset.clips, cleaning
        self._surveys = {i: survey for i, survey in enumerate(surveys) if isinstance(survey, Survey)}
        self.faults = {i: fault for i, fault in enumerate(surveys) if isinstance(fault, str)}
        self.plans: dict[int, Plan] = {}
        self.notes = list(dataset.notes)
        self._common = CommonSkeleton(cleaning) if cleaning.skeleton else None

    def refuse_copies(self) -> None:
        """Count each labelled clip that repeats an earlier one as a fault. Call it before ``plan``."""
        for copy, original in find_copies(self._dataset, self._surveys).items():
            self._refuse(copy, f"it is the same clip as {self._clips[original].name}, listed twice: keep one")

    def plan(self, layout: Layout | None, need_torso: bool) -> Layout:
        """Plan every clip for ``layout``, or for the markers that the clips share; return that layout."""
        given, layout = layout, layout or self._choose_layout(need_torso)
        sources = Sources(self._cleaning, layout, self._common)
        for index, survey in list(self._surveys.items()):
            try:
                source = sources.of(survey)
                plan = plan_clip(index, survey, source.indices, self._cleaning.max_gap).using(source)
                self.plans[index] = self._cut(plan, must_last=given is None)
            except DataError as error:
                self._refuse(index, str(error))
        sizes = self._measure(layout, need_torso)
        plans = list(self.plans.values())
        if plans and not given:
            layout = replace(layout, rate=_commonest([plan.survey.rate for plan in plans]))
        if not self._common:  # which has a size of its own
            if not given:
                units = [self._surveys[index].units for index in sizes]
                layout = replace(layout, size=typical_size(list(sizes.values()), units, layout))
            for plan in plans:
                plan.scale = scale_to(layout, plan.survey.units, sizes.get(plan.source, 0))
        self.notes += cleaning_notes(self._clips, plans, layout, self._cleaning.max_gap)
        return layout

    def _cut(self, plan: Plan, must_last: bool) -> Plan:
        """Drop the still ends, or keep ``data.seconds`` from the movement's start, or else up to the take's end."""
        first, last = plan.survey.moving or (0, plan.survey.length)
        if (seconds := self._cleaning.seconds) is None:
            return plan.within(first, last)
        rows, count = plan.rows(), max(2, round(seconds * plan.survey.rate))
        if len(rows) < count and must_last:
            raise DataError(
                f"it lasts {len(rows) / plan.survey.rate:.3g} s, less than data.seconds={seconds:g}"
            )
        kept = rows[max(0, min(rows.searchsorted(first), len(rows) - count)) :][:count]
        return plan.within(int(kept[0]), int(kept[-1]) + 1)

    def _refuse(self, index: int, why: str) -> None:
        self.faults[index] = f"{self._clips[index].name}: {why}"
        del self._surveys[index]
        self.plans.pop(index, None)

    def _choose_layout(self, need_torso: bool) -> Layout:
        # A clip with no torso of its own is refused first, so that no marker is dropped for its sake.
        some_have_torsos = any(survey.person.layout.torso for survey in self._surveys.values())
        if need_torso and some_have_torsos and not self._common:
            for index, survey in list(self._surveys.items()):
                if not survey.person.layout.torso:
                    self._refuse(index, no_torso(survey.person.layout.markers, self._cleaning))
        if not self._surveys:
            return Layout(())
        people = {survey.person: self._clips[index].name for index, survey in self._surveys.items()}
        if typos := sorted(set.intersection(*(set(person.unmatched) for person in people))):
            found = listed(next(iter(people)).layout.markers, 60)
            raise OptionError(f"data.include or data.exclude names {listed(typos)}; the markers are {found}")
        if self._common:
            surveys = list(self._surveys.values())
            if fault := self._common.fault(surveys):
                fault += advice(self._dataset, self._surveys, self._cleaning)
                raise DataError(f"{self._clips[min(self._surveys)].name}: {fault}")
            layout, notes = self._common.layout(surveys)
            self.notes += notes
            return layout
        named = [(self._clips[index].name, survey) for index, survey in self._surveys.items()]
        markers, notes = shared_markers(named, self._cleaning)
        included = {marker_key(name) for p in people for name in p.layout.markers[: p.layout.described]}
        described = {name for name in markers if marker_key(name) in included}
        layout = described_first(markers, described, self._cleaning.torso, misnamed(self._surveys.values()))
        if not layout.markers or (need_torso and not layout.torso):
            why = no_torso(markers, self._cleaning) if described else "no marker is shared"
            if len({frozenset(person.index) for person in people}) > 1:
                why += f"; {ONE_BODY}"
            why += advice(self._dataset, self._surveys, self._cleaning)
            examples = listed(list(people.values()), 4)
            if len(named) > 1:
                examples += " (one clip of each marker set)"
            raise DataError("\n  ".join([f"{examples}: {why}", *self.faults.values()]))
        if notes:
            self.notes += [*notes, f"Kept {len(layout.markers)} markers: {', '.join(layout.markers)}."]
        stated = [
            survey.units for survey in self._surveys.values() if survey.units and survey.units in METRES
        ]
        return replace(layout, units=_commonest(stated) if stated else None)

    def _measure(self, layout: Layout, need_torso: bool) -> dict[int, float]:
        """Return the size of each clip that has a pose, and refuse those whose torso gives no body frame."""
        poses = {index: pose for index, plan in self.plans.items() if (pose := plan.pose()) is not None}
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


def _commonest(values: list[Any]) -> Any:
    counts = Counter(values)
    return max(sorted(counts), key=counts.__getitem__)
