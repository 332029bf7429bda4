"""Choosing the markers that a data set shares."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from spdtorch.io.names import listed, marker_key
from spdtorch.motion.clean import gaps
from spdtorch.motion.clean.cleaning import Cleaning
from spdtorch.motion.clean.survey import Survey
from spdtorch.motion.clean.torso import find_roles

LEAST = 0.2  # of a clip's frames must be whole for them to stand for the clip
ENOUGH = 0.5  # of its frames should be whole; markers are dropped for this only if many clips fall short
MANY = 0.25  # of the clips
SPARE = 0.25  # of the usual markers may be dropped to save clips


def holes(survey: Survey, max_gap: float) -> np.ndarray:
    """Return the gaps that are not filled."""
    if not len(survey.gaps):
        return survey.gaps
    return survey.gaps[~gaps.fillable(survey.gaps, survey.length, max_gap * survey.rate)]


def frames_in_view(survey: Survey, unfilled: np.ndarray) -> int:
    """Count the frames in which most of the person is seen; no choice of markers can save the others."""
    markers = len(survey.person.columns)
    if 2 * len(unfilled) < markers:
        return survey.length
    changes = np.bincount(unfilled[:, 1], minlength=survey.length + 1)
    hidden = np.cumsum(changes - np.bincount(unfilled[:, 2], minlength=survey.length + 1))[:-1]
    return int((hidden <= hidden.min() + (markers - hidden.min()) / 2).sum())


@dataclass
class _Case:
    """Clips that the same markers spoil. Those without long gaps share one case for each marker set."""

    survey: Survey
    unfilled: np.ndarray
    clips: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.in_view = frames_in_view(self.survey, self.unfilled)
        self.keys = list(self.survey.person.index)
        lost = np.bincount(self.unfilled[:, 0], self.unfilled[:, 2] - self.unfilled[:, 1], len(self.keys))
        self.seen = dict(zip(self.keys, (self.survey.length - lost).tolist(), strict=True))

    def lacks(self, keys: set[str], share: float) -> set[str]:
        """Return the markers that are there for less than ``share`` of the frames."""
        return {key for key in keys if self.seen.get(key, 0) < share * self.in_view}

    def culprits(self, kept: set[str], share: float) -> set[str]:
        """Return the markers that must go, or go first, for ``share`` of the frames to be whole."""
        if absent := self.lacks(kept, share):
            return absent
        mine = self.unfilled[np.array([self.keys[place] in kept for place in self.unfilled[:, 0]], bool)]
        whole = sum(stop - start for start, stop in gaps.stretches(mine, self.survey.length))
        if not kept or whole >= share * self.in_view:
            return set()
        return {min(kept, key=lambda key: (self.seen[key], key))}


def shared_markers(surveys: Sequence[tuple[str, Survey]], cleaning: Cleaning) -> tuple[list[str], list[str]]:
    """Return the names to keep, in the order of the first clip that has them, and why others are dropped.

    Markers that nearly all clips see are the usual ones. A few of those may go to save the odd clip, if a
    torso is left, but none for a clip that cannot be saved: that clip is the one at fault.
    """
    cases: dict[object, _Case] = {}
    for name, survey in surveys:
        unfilled = holes(survey, cleaning.max_gap)
        kind = survey if len(unfilled) else survey.person
        if kind not in cases:
            cases[kind] = _Case(survey, unfilled)
        cases[kind].clips.append(name)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for case in cases.values():
        names |= {marker_key(m): m for m in case.survey.person.layout.markers if marker_key(m) not in names}
        counts.update(dict.fromkeys(case.seen.keys() - case.lacks(set(case.seen), ENOUGH), len(case.clips)))
    many = min(max(2, MANY * len(surveys)), len(surveys))
    majority = {key for key in names if 2 * counts[key] > len(surveys)}
    # Many clips without a marker are a second marker set, not odd files, if a torso is common to both.
    usual = {key for key in majority if len(surveys) - counts[key] < many}
    if not find_roles(usual, cleaning.torso):
        usual = majority
    notes = []
    if rare := [
        f"{name} ({counts[key]} of {len(surveys)})" for key, name in names.items() if key not in usual
    ]:
        notes.append(f"Dropped markers that too few clips see for most of their length: {listed(rare, 30)}.")
    spoilt = [case for case in cases.values() if case.culprits(usual, ENOUGH)]
    while True:
        dropped, lost = _spare(spoilt, usual, many, cleaning)
        if not lost:
            break
        spoilt = [case for case in spoilt if id(case) not in lost]
    for key, clips in dropped.items():
        notes.append(f"Dropped marker {names[key]}, which is absent or long hidden in {listed(clips, 3)}.")
    return [name for key, name in names.items() if key in usual and key not in dropped], notes


def _spare(
    spoilt: Sequence[_Case], usual: set[str], many: float, cleaning: Cleaning
) -> tuple[dict[str, list[str]], set[int]]:
    """Drop the marker that spoils most clips, and so on. Return those, and the cases that are not saved."""
    allowed, has_torso = int(SPARE * len(usual)), bool(find_roles(usual, cleaning.torso))

    def affordable(keys: set[str]) -> bool:
        return len(keys) <= allowed and (not has_torso or bool(find_roles(usual - keys, cleaning.torso)))

    if lost := {id(case) for case in spoilt if not affordable(case.lacks(usual, LEAST))}:
        return {}, lost
    dropped: dict[str, list[str]] = {}
    while True:
        kept = usual - dropped.keys()
        spoilt = [case for case in spoilt if case.culprits(kept, ENOUGH)]
        share = ENOUGH if sum(len(case.clips) for case in spoilt) >= many else LEAST
        blamed: dict[str, list[str]] = {}
        for case in spoilt:
            for key in case.culprits(kept, share):
                blamed.setdefault(key, []).extend(case.clips)
        options = [key for key in blamed if affordable({key, *dropped})]
        if not options:
            return dropped, {id(case) for case in spoilt if case.culprits(kept, LEAST)}
        worst = min(options, key=lambda key: (-len(blamed[key]), key))
        dropped[worst] = blamed[worst]
