"""Choosing the markers that a data set shares. A frame is complete if no kept marker is in a long gap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body.torso import find_roles
from spdtorch.motion.mend import gaps
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.wording import listed

MIN_COMPLETE = 0.2  # a clip with a smaller fraction of complete frames is refused
GOOD_COMPLETE = 0.5  # markers are dropped to reach this fraction only if many clips fall short of it
_MANY_CLIPS = 0.25  # the fraction of the clips that counts as many
_MAX_DROPPED = 0.25  # the fraction of the common markers that may be dropped to keep clips usable


def long_gaps(survey: Survey, max_gap: float) -> np.ndarray:
    """Return the gaps that are too long to interpolate, or lie at an end of the clip."""
    if not len(survey.gaps):
        return survey.gaps
    return survey.gaps[~gaps.fillable(survey.gaps, survey.length, max_gap * survey.rate)]


def frames_in_view(survey: Survey, unfilled: np.ndarray) -> int:
    """Count the frames in which most of the person is seen; no choice of markers makes the others usable."""
    markers = len(survey.person.columns)
    if 2 * len(unfilled) < markers:
        return survey.length
    _, starts, stops = unfilled.T
    changes = np.bincount(starts, minlength=survey.length + 1)
    hidden = np.cumsum(changes - np.bincount(stops, minlength=survey.length + 1))[:-1]
    return int((hidden <= hidden.min() + (markers - hidden.min()) / 2).sum())


@dataclass
class _Group:
    """Clips that miss the same samples: one clip with long gaps, or all without any that have one marker set."""

    survey: Survey
    unfilled: np.ndarray
    clips: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.in_view = frames_in_view(self.survey, self.unfilled)
        self.keys = list(self.survey.person.index)
        lost = gaps.totals(self.unfilled, len(self.keys))
        self.seen = dict(zip(self.keys, (self.survey.length - lost).tolist(), strict=True))

    def lacks(self, keys: set[str], share: float) -> set[str]:
        """Return the markers that are there for less than ``share`` of the frames."""
        return {key for key in keys if self.seen.get(key, 0) < share * self.in_view}

    def to_drop(self, kept: set[str], share: float) -> set[str]:
        """Return the next markers to drop for ``share`` of the frames to be complete: none if they already are."""
        if absent := self.lacks(kept, share):
            return absent
        kept_gaps = self.unfilled[np.array([self.keys[c] in kept for c in self.unfilled[:, 0]], bool)]
        complete = sum(stop - start for start, stop in gaps.stretches(kept_gaps, self.survey.length))
        if not kept or complete >= share * self.in_view:
            return set()
        return {min(kept, key=lambda key: (self.seen[key], key))}


def shared_markers(surveys: Sequence[tuple[str, Survey]], cleaning: Cleaning) -> tuple[list[str], list[str]]:
    """Return the names to keep, in the order of the first clip that has them, and why others are dropped.

    Markers that nearly all clips see are the common ones. A few of those may be dropped to keep a clip usable,
    as long as a torso remains. None is dropped for a clip that would be unusable anyway.
    """
    groups: dict[object, _Group] = {}
    for name, survey in surveys:
        unfilled = long_gaps(survey, cleaning.max_gap)
        kind = survey if len(unfilled) else survey.person
        if kind not in groups:
            groups[kind] = _Group(survey, unfilled)
        groups[kind].clips.append(name)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for group in groups.values():
        names |= {marker_key(m): m for m in group.survey.person.layout.markers if marker_key(m) not in names}
        well_seen = group.seen.keys() - group.lacks(set(group.seen), GOOD_COMPLETE)
        counts.update(dict.fromkeys(well_seen, len(group.clips)))
    notes = []
    props = {marker_key(s.person.layout.markers[index]) for _, s in surveys for index in s.props}
    if props and not cleaning.include:
        fixed = [names.pop(key) for key in list(names) if key in props]
        notes.append(f"Left out markers that stay in one place, away from the body: {listed(fixed, 30)}.")
    many = min(max(2, _MANY_CLIPS * len(surveys)), len(surveys))
    majority = {key for key in names if 2 * counts[key] > len(surveys)}
    # If many clips lack a marker, the data has two marker sets: keep what both have, if that holds a torso.
    common = {key for key in majority if len(surveys) - counts[key] < many}
    if not find_roles(common, cleaning.torso):
        common = majority
    rare = [f"{name} ({counts[key]} of {len(surveys)})" for key, name in names.items() if key not in common]
    if rare:
        notes.append(f"Dropped markers that too few clips see for most of their length: {listed(rare, 30)}.")
    incomplete = [group for group in groups.values() if group.to_drop(common, GOOD_COMPLETE)]
    while True:
        dropped, unusable = _drop_markers(incomplete, common, many, cleaning)
        if not unusable:
            break
        incomplete = [group for group in incomplete if id(group) not in unusable]
    for key, clips in dropped.items():
        notes.append(f"Dropped marker {names[key]}, which is absent or long hidden in {listed(clips, 3)}.")
    return [name for key, name in names.items() if key in common and key not in dropped], notes


def _drop_markers(
    incomplete: Sequence[_Group], common: set[str], many: float, cleaning: Cleaning
) -> tuple[dict[str, list[str]], set[int]]:
    """Greedily drop the marker whose gaps affect the most clips.

    Returns each dropped marker with the clips that it affected, and the ids of the groups that stay unusable.
    """
    allowed, has_torso = int(_MAX_DROPPED * len(common)), bool(find_roles(common, cleaning.torso))

    def can_drop(keys: set[str]) -> bool:
        return len(keys) <= allowed and (not has_torso or bool(find_roles(common - keys, cleaning.torso)))

    if unusable := {id(group) for group in incomplete if not can_drop(group.lacks(common, MIN_COMPLETE))}:
        return {}, unusable
    dropped: dict[str, list[str]] = {}
    while True:
        kept = common - dropped.keys()
        incomplete = [group for group in incomplete if group.to_drop(kept, GOOD_COMPLETE)]
        share = GOOD_COMPLETE if sum(len(group.clips) for group in incomplete) >= many else MIN_COMPLETE
        affected: dict[str, list[str]] = {}
        for group in incomplete:
            for key in group.to_drop(kept, share):
                affected.setdefault(key, []).extend(group.clips)
        options = [key for key in affected if can_drop({key, *dropped})]
        if not options:
            return dropped, {id(group) for group in incomplete if group.to_drop(kept, MIN_COMPLETE)}
        worst = min(options, key=lambda key: (-len(affected[key]), key))
        dropped[worst] = affected[worst]
