"""Planning a data set's clips for the common skeleton: which joints it has, and each clip's map to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.rigs import Mapped, map_joints
from spdtorch.motion.body.skeleton import JOINTS, TORSO, UPPER_BODY, UPPER_TORSO, Rig, with_parents
from spdtorch.motion.body.torso import described_first
from spdtorch.motion.mend import gaps
from spdtorch.motion.preparation.bodies import misnamed
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.person import Person, matches
from spdtorch.motion.preparation.shared_markers import GOOD_COMPLETE, long_gaps
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.wording import listed

_PATCHY = 0.1  # a marker that would cost this share of a clip's frames is used only if nothing else will do
_MANY_CLIPS = 0.25  # a joint that this share of the clips lack is left out; fewer such clips are at fault


class CommonSkeleton:
    """Maps clips to the common skeleton. Clips with the same markers share the work."""

    def __init__(self, cleaning: Cleaning) -> None:
        self._cleaning = cleaning
        self._mapped: dict[tuple[Person, tuple[int, ...]], Mapped] = {}
        self._rigs: dict[Mapped, tuple[list[int], Rig]] = {}

    def mapped(self, survey: Survey) -> Mapped:
        patchy = self._hidden(survey, _PATCHY)
        if (kind := (survey.person, patchy)) not in self._mapped:
            markers, cleaning = survey.person.layout.markers, self._cleaning
            found = map_joints(markers, cleaning.joints, patchy, legacy=cleaning.legacy)
            if not cleaning.legacy and (collarbones := misnamed([survey])):
                # One pose may be a glitch, so it decides only between two pairs that are named for the part.
                other = map_joints(markers, cleaning.joints, patchy, collarbones)
                found = other if "neck" in other.centres else found
            self._mapped[kind] = found
        return self._mapped[kind]

    def _hidden(self, survey: Survey, share: float) -> tuple[int, ...]:
        """Return the markers whose long gaps take more than a share of the clip."""
        lost = gaps.totals(long_gaps(survey, self._cleaning.max_gap))
        return tuple(np.flatnonzero(lost > share * survey.length).tolist())

    def _joints_in_view(self, survey: Survey) -> set[str]:
        mapped = self.mapped(survey)
        if not (hidden := list(self._hidden(survey, 1 - GOOD_COMPLETE))):
            return set(mapped.centres)
        return {joint for joint, weights in mapped.centres.items() if not weights[hidden].any()}

    def rig(self, survey: Survey, layout: Layout) -> tuple[list[int], Rig]:
        """Return the indices of the person's markers that give the layout's joints, and the map from those."""
        if (mapped := self.mapped(survey)) not in self._rigs:
            self._rigs[mapped] = mapped.rig(layout.markers)
        return self._rigs[mapped]

    def layout(self, surveys: Sequence[Survey]) -> tuple[Layout, list[str]]:
        """Return the layout of the wanted joints that the clips have, and notes."""
        include, exclude = self._cleaning.include, self._cleaning.exclude
        if unknown := [p for p in include if not any(matches(joint, p) for joint in JOINTS)]:
            raise OptionError(f"data.include names {listed(unknown)}; the joints are {', '.join(JOINTS)}")
        wanted = [
            joint
            for joint in JOINTS
            if any(matches(joint, p) for p in include or ["*"])
            and not any(matches(joint, p) for p in exclude)
        ]
        people = list(dict.fromkeys(survey.person for survey in surveys))
        named = [name for names in (self._cleaning.joints or {}).values() for name in names]
        if typos := [name for name in named if not any(marker_key(name) in p.index for p in people)]:
            found = listed(people[0].layout.markers, 60)
            raise OptionError(f"data.joints names {listed(typos)}; the markers are {found}")
        if not wanted:
            raise OptionError(f"data.include and data.exclude leave none of the joints, {', '.join(JOINTS)}")
        # A clip with no torso is at fault in any case, and costs the others nothing.
        in_view = map(self._joints_in_view, surveys)
        bodies = [body for body in in_view if body >= set(TORSO) or body >= set(UPPER_TORSO)]
        many = min(max(2, _MANY_CLIPS * len(bodies)), len(bodies))

        def is_rare(joints: Sequence[str]) -> bool:
            needed = set(with_parents(joints))
            return bool(bodies) and sum(not body >= needed for body in bodies) >= many

        hipless = is_rare(TORSO) or all(
            any(matches(hip, p) for p in exclude) for hip in ("left_hip", "right_hip")
        )
        joints, torso = (UPPER_BODY, UPPER_TORSO) if hipless else (JOINTS, TORSO)
        rare = [joint for joint in wanted if is_rare([*torso, joint])]
        described = [joint for joint in wanted if joint in joints and joint not in rare]
        if not described:
            joints, described = JOINTS, wanted  # each clip's error will say which it lacks
        notes = [f"Left out joints that too few clips have: {listed(rare, 15)}. data.joints can name them."]
        return replace(described_first(joints, described, None), units="m"), notes if rare else []

    def fault(self, surveys: Sequence[Survey]) -> str:
        """Say so if no clip has a torso, or the rules could only take the collarbones for the shoulders."""
        mapped = dict.fromkeys(map(self.mapped, surveys))
        if all(each.lacking(TORSO) and each.lacking(UPPER_TORSO) for each in mapped):
            return next(iter(mapped)).lacking(JOINTS)
        by_rule = {"left_shoulder", "right_shoulder"} - set(self._cleaning.joints or ())
        taken = {each.how.get(joint, "") for each in mapped for joint in by_rule}
        if narrow := sorted(taken & misnamed(surveys)):
            return f"{' and '.join(narrow)} are too close together to be the shoulders: name those in data.joints"
        return ""
