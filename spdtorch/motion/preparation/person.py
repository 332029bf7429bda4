"""Choosing one person's physical markers from all the points in a recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from spdtorch.io import Recording
from spdtorch.io.names import folded, marker_key
from spdtorch.io.physical_markers import is_computed, physical
from spdtorch.motion.arrays import Frames, library, pick
from spdtorch.motion.body.anatomy import all_landmarks, as_spelt
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.torso import Roles, find_roles, with_torso
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


@dataclass(frozen=True, eq=False)
class Person:
    """One person's markers, named without their prefix. ``layout`` is all of them, with their own torso.

    ``columns`` holds each marker's columns in the recording: several if its trajectory is stored in pieces.
    """

    layout: Layout
    columns: tuple[tuple[int, ...], ...]
    notes: tuple[str, ...]
    unmatched: tuple[str, ...]  # the patterns in include and exclude that match no marker

    @cached_property
    def index(self) -> dict[str, int]:
        """Each marker's index in ``layout``, by its ``marker_key``."""
        return {marker_key(name): index for index, name in enumerate(self.layout.markers)}

    @cached_property
    def unrecognised(self) -> np.ndarray:
        """Flags of the markers that are not in the torso, and whose names are no known part of the body."""
        known = {self.index[key] for keys in all_landmarks(self.index).values() for key in keys}
        known |= set(self.layout.torso)
        return np.array([index not in known for index in range(len(self.columns))])

    def take(self, positions: Frames, indices: Sequence[int] | None = None) -> Frames:
        """Return the markers at ``indices`` (or all) from a recording's positions, uncopied if possible."""
        columns = list(self.columns) if indices is None else [self.columns[index] for index in indices]
        if columns == [(column,) for column in range(positions.shape[1])]:
            return positions
        taken = pick(positions, [pieces[0] for pieces in columns])
        for index, pieces in enumerate(columns):
            for piece in pieces[1:]:
                xp = library(taken)
                taken[:, index] = xp.where(xp.isnan(taken[:, index]), positions[:, piece], taken[:, index])
        return taken


def matches(name: str, pattern: str) -> bool:
    """Say whether a name or wildcard names a marker. Its prefix counts only if the pattern has one."""
    if ":" in pattern:
        name, pattern = name.replace(":", "/"), pattern.replace(":", "/")
    return marker_key(name) == marker_key(pattern) or fnmatchcase(marker_key(name), marker_key(pattern))


def choose_markers(
    names: Sequence[str], seen: Sequence[bool], skeleton: bool, cleaning: Cleaning
) -> tuple[dict[int, str], set[str], list[str], tuple[str, ...]]:
    """Return the chosen person's columns with their bare names, but for those that are excluded.

    Also returns the names that are included, notes, and the patterns that name nothing.
    """
    real = range(len(names)) if skeleton else physical(names)
    real = [column for column in real if skeleton or cleaning.legacy or not _is_computed(names[column])]
    groups = _by_prefix({column: names[column] for column in real if seen[column]}, cleaning)
    if not groups:
        raise DataError("it is all gaps: no labelled marker is ever seen; label the take and export it again")
    prefix = _choose_person(groups, cleaning)
    others = [other or "(none)" for other in groups if other != prefix]
    note = f"Left out the markers of another person or prop, with the prefix {listed(others)}"
    notes = [note] if others else []

    def named(column: int, patterns: tuple[str, ...]) -> bool:
        return any(matches(name, p) for p in patterns for name in (names[column], groups[prefix][column]))

    chosen = {column: name for column, name in groups[prefix].items() if not named(column, cleaning.exclude)}
    included = {name for column, name in chosen.items() if named(column, cleaning.include or ("*",))}
    if not included:
        found = listed(list(groups[prefix].values()))
        raise DataError(f"data.include and data.exclude leave none of its markers, which are {found}")
    spellings = {*names, *groups[prefix].values()}
    patterns = cleaning.include + cleaning.exclude
    unmatched = tuple(p for p in patterns if not any(matches(name, p) for name in spellings))
    return chosen, included, notes, unmatched


def _is_computed(name: str) -> bool:
    """Also take a lower-case ``com`` for a centre of mass. The readers leave that to this step."""
    return is_computed(name) or is_computed(name.upper())


def _by_prefix(names: dict[int, str], cleaning: Cleaning) -> dict[str, dict[int, str]]:
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    spaced = _spaced_prefixes([name for name in names.values() if ":" not in name], cleaning)
    for column, name in names.items():
        prefix, _, bare = name.rpartition(":")
        if not prefix and (start := next((p for p in spaced if name.startswith(p)), "")):
            prefix, bare = start[:-1], name[len(start) :]
        groups[prefix.strip()][column] = bare.strip()
    return groups


def _spaced_prefixes(names: list[str], cleaning: Cleaning) -> list[str]:
    """Return prefixes such as ``Ann_`` or ``Bip01 ``, recognised because the names after them form a torso."""
    groups = (cleaning.torso or as_spelt(set(map(marker_key, names)))).values()
    known = {marker_key(name) for group in groups for name in group}
    found = defaultdict(set)
    for name in names:
        if marker_key(name) not in known:
            for mark in re.finditer(r"[_ .\-]", name):
                found[name[: mark.end()]].add(marker_key(name[mark.end() :]))
    prefixes = [prefix for prefix, keys in found.items() if _is_person(keys, cleaning, plain=True)]
    return sorted(prefixes, key=len, reverse=True)


def _is_person(keys: set[str], cleaning: Cleaning, plain: bool = False) -> bool:
    roles = find_roles(keys, cleaning.torso, plain) or {}
    return "pelvis" in roles if cleaning.legacy else bool(roles)  # upper bodies came with model format 4


def asked_people(recording: Recording, cleaning: Cleaning) -> list[str]:
    """Return the prefixes of the people in a recording whom ``data.person`` names."""
    seen = np.flatnonzero(~np.isnan(recording.positions[..., 0]).all(axis=0)).tolist()
    groups = _by_prefix({column: recording.markers[column] for column in seen}, cleaning)
    return [prefix for prefix in _people(groups, cleaning) if prefix]


def _people(groups: dict[str, dict[int, str]], cleaning: Cleaning) -> list[str]:
    people = [p for p, names in groups.items() if _is_person(set(map(marker_key, names.values())), cleaning)]
    if not (cleaning.person and any(groups)):
        return people
    wanted = [folded(name).rstrip(":_") for name in cleaning.person]
    asked = [p for p in groups if any(folded(p) == w or fnmatchcase(folded(p), w) for w in wanted)]
    if not asked:
        raise DataError(
            f"data.person names none of its prefixes, which are {listed(list(groups))}: set it to one of "
            f"those in place of {listed(cleaning.person)}"
        )
    return [prefix for prefix in asked if prefix in people] or asked


def _choose_person(groups: dict[str, dict[int, str]], cleaning: Cleaning) -> str:
    if len(people := _people(groups, cleaning)) > 1:
        raise DataError(
            f"it holds {len(people)} people, {listed(people)}: choose one with data.person=NAME, or list several "
            "to make a clip of each"
        )
    return max(
        people or sorted(groups), key=lambda prefix: len(set(map(marker_key, groups[prefix].values())))
    )


def legacy_torso(layout: Layout) -> Roles | None:
    """Return the torso of a model of format 1 or 3, by name, if today's rules might find another or rename it."""
    same = with_torso(layout.markers, None).roles == layout.roles and not layout.undescribed
    renamed = _spaced_prefixes(list(layout.markers), Cleaning(legacy=True))
    return None if same and not renamed else layout.roles or None
