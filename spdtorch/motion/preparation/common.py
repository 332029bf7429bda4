"""Planning a data set's clips for the common skeleton: which joints it has, and each clip's map to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.rigs import Mapped, map_joints
from spdtorch.motion.body.skeleton import JOINTS, TORSO, Rig, with_parents
from spdtorch.motion.body.torso import described_first
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.person import Person, matches
from spdtorch.motion.preparation.shared_markers import long_gaps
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
        columns, starts, stops = long_gaps(survey, self._cleaning.max_gap).T
        patchy = tuple(
            np.flatnonzero(np.bincount(columns, stops - starts) > _PATCHY * survey.length).tolist()
        )
        if (kind := (survey.person, patchy)) not in self._mapped:
            self._mapped[kind] = map_joints(survey.person.layout.markers, self._cleaning.joints, patchy)
        return self._mapped[kind]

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
        # A clip with no torso is at fault in any case, and costs the others nothing.
        bodies = [body for survey in surveys if (body := self.mapped(survey).centres.keys()) >= set(TORSO)]
        many = min(max(2, _MANY_CLIPS * len(bodies)), len(bodies))
        needs = {joint: set(with_parents([joint])) for joint in wanted}
        rare = [joint for joint in wanted if 0 < many <= sum(not body >= needs[joint] for body in bodies)]
        if not wanted:
            raise OptionError(f"data.include and data.exclude leave none of the joints, {', '.join(JOINTS)}")
        described = [joint for joint in wanted if joint not in rare] or wanted
        notes = [f"Left out joints that too few clips have: {listed(rare, 15)}. data.joints can name them."]
        return replace(described_first(JOINTS, described, None), units="m"), notes if rare else []
