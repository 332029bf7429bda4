"""Manifests: tables that list each clip's file, subject and label."""

import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from spdtorch.io.columns import Wanted, given, given_labels, given_subjects, rating
from spdtorch.io.dataset import STRETCH, Clip, Dataset, shared_columns
from spdtorch.io.names import folded, has_prefix, letters, one_spelling
from spdtorch.io.reading import blamed_on, decode, extensions, originals
from spdtorch.io.stretches import EDGES, Stretches
from spdtorch.io.tables import Table, open_table
from spdtorch.runtime.errors import DataError

# Other names for each column, compared by letters only.
_HEADERS = {
    "file": r"file(name|path)?|path",
    "subject": r"(subject|participant|actor)(id)?",
    "label": r"label|emotion|class",
    "synthetic": "synthetic",
}
# A manifest may have these for its own ends, so the first that fits is taken, and carried as a column too.
_EXTRAS = {"person": "person|prefix", "rater": r"(rater|observer|annotator|judge|coder)(id|name)?"}
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}


class _Row(NamedTuple):
    """A row's number, its clip so far, its rater's name and label, and the cells of the targets."""

    number: int
    clip: Clip
    rater: str
    label: str
    numbers: dict[str, str]


def read_manifest(path: Path, wanted: Wanted) -> Dataset:
    """Return the clips of a manifest, or raise an error that lists every faulty row."""
    with blamed_on(path):
        table, places, targets = _open(path, wanted)
        asked = {role: places[role] for role in wanted.columns if role in places}
        stretches = Stretches(table, asked | {f"target {name}": place for name, place in targets.items()})
        parts = places | stretches.places | {f"rating {name}": place for name, place in targets.items()}
        records = table.records(parts, [*_HEADERS, *_EXTRAS, *EDGES, "take", *parts])
    if not records:
        raise DataError(f"{path}: it lists no clips; add a row for each, under the header")
    plain = {place for role, place in places.items() if role in _HEADERS and role not in asked}
    others = table.others({*plain, places["file"], *stretches.places.values()})
    subjects = one_spelling(given_subjects([cells["subject"] for _, cells in records]))
    labels = one_spelling(given_labels([cells["label"] for _, cells in records]), lower=True)
    # A rater may skip a clip, as long as another does not.
    needed = ["file", *(role for role in wanted.needed if role != "label" or "rater" not in places)]
    finder = _Finder(path.absolute().parent)
    groups: dict[object, list[_Row]] = defaultdict(list)
    faults = []
    for (number, cells), subject, label in zip(records, subjects, labels, strict=True):
        cells |= {"subject": subject, "label": label}
        numbers = {name: given(cells[f"rating {name}"]) for name in targets}
        try:
            _check(cells, numbers, needed)
            clip = replace(_clip(cells, stretches, finder), columns=others[number])
        except DataError as error:
            faults.append(f"row {number} {error}")
            continue
        same_clip = replace(clip, name="", columns={}) if cells["rater"] else number
        groups[same_clip].append(_Row(number, clip, cells["rater"], label, numbers))
    of_raters = {title for rows in groups.values() for title in _varying(rows)}
    clips = {}
    for rows in groups.values():
        try:
            clips[f"row {rows[0].number}"] = _rated(rows, wanted, of_raters)
        except DataError as error:
            faults.append(f"row {rows[0].number} {error}")
    takes = defaultdict[Path | None, dict[str, Clip]](dict)
    for place, clip in clips.items():
        takes[clip.path][place] = clip
    for take in takes.values():
        clips |= (told_apart := _told_apart(take))
        faults += _repeats(told_apart)
    if faults:
        raise DataError(f"{path}: " + "\n  ".join(faults))
    synthetic = any(folded(cells["synthetic"]) in ("yes", "true", "1") for _, cells in records)
    return Dataset(clips.values(), synthetic)


def _open(path: Path, wanted: Wanted) -> tuple[Table, dict[str, int], dict[str, int]]:
    """Return the table, the place of each role that it has, and that of each target."""
    asked = {role: folded(title) for role, title in wanted.columns.items()}
    targets = {name: folded(name) for name in wanted.targets}
    usual = {role: names for role, names in _HEADERS.items() if role not in asked}
    named = {*asked.values(), *targets.values()}

    def meaning(header: str) -> str:
        return header if header in named else _role_of(header, usual) or header

    required = [role for role in ("file", *wanted.needed) if role not in asked]
    # Takes to be labelled need not have the columns that a model was trained on.
    required += [t for role, t in asked.items() if wanted.labelled or role not in ("subject", "label")]
    required += targets.values() if wanted.labelled else []
    table = open_table(path, list(dict.fromkeys(required)), meaning)
    found = table.places([*usual, *named])
    extras = {_role_of(name, _EXTRAS): place for place, name in reversed(list(enumerate(table.names)))}
    places = {role: extras[role] for role in _EXTRAS if role in extras}
    titles = {role: role for role in usual} | asked
    places |= {role: found[title] for role, title in titles.items() if title in found}
    return table, places, {name: found[title] for name, title in targets.items() if title in found}


def _role_of(header: str, spellings: dict[str, str]) -> str | None:
    return next((role for role, names in spellings.items() if re.fullmatch(names, letters(header))), None)


def _check(cells: dict[str, str], numbers: dict[str, str], needed: list[str]) -> None:
    if empty := [role for role in needed if not cells[role]]:
        raise DataError(f"has no {' or '.join(empty)}: fill it in, or delete the row")
    if failed := _SPREADSHEET_ERRORS & {cells["subject"], cells["label"]}:
        raise DataError(f"has {min(failed)} as its subject or label: mend the spreadsheet's formula")
    if re.search(r"[\0-\x1f]", cells["file"] + cells["subject"] + cells["label"]):
        raise DataError(
            "has a line break or control character in a cell: look for a quote that is not closed"
        )
    for name, cell in numbers.items():
        if cell:
            rating(cell, name)


def _clip(cells: dict[str, str], stretches: Stretches, finder: "_Finder") -> Clip:
    file, (start, end) = cells["file"].replace("\\", "/"), stretches.of(cells)
    stretch = f"[{start or 0:g}-{'' if end is None else format(end, 'g')} s]" if start or end else ""
    take, person = given(cells["take"]), given(cells["person"])
    return Clip(file + stretch, cells["subject"], "", finder.find(file), start or None, end, take, person)


def _varying(rows: list[_Row]) -> list[str]:
    """Return the columns that differ among the rows of one clip, so that they describe its raters."""
    titles = rows[0].clip.columns if len(rows) > 1 else ()
    return [title for title in titles if len({row.clip.columns[title] for row in rows} - {""}) > 1]


def _rated(rows: list[_Row], wanted: Wanted, of_raters: set[str]) -> Clip:
    """Return the clip that the rows describe, one for each rater, without the columns ``of_raters``."""
    raters: dict[str, int] = {}
    for row in rows:
        if (first := raters.setdefault(folded(row.rater), row.number)) != row.number:
            raise DataError(
                f"starts a clip that {row.rater} rates twice, in rows {first} and {row.number}: keep one"
            )
    numbers = {name: [row.numbers[name] for row in rows] for name in rows[0].numbers}
    said = wanted.said([row.label for row in rows], numbers)
    if "label" in wanted.needed and not said["label"]:
        raise DataError("has no label: fill it in, or delete the row")
    columns = shared_columns([row.clip.columns for row in rows])
    return replace(rows[0].clip, columns={t: c for t, c in columns.items() if t not in of_raters}, **said)


def _told_apart(take: dict[str, Clip]) -> dict[str, Clip]:
    """Give each clip of one take its person or else its subject, if those differ and are prefixes of the markers.

    If they are not, the clips share all the markers.
    """
    people = {place: clip.person or clip.subject for place, clip in take.items()}
    path = next(iter(take.values())).path
    if len(set(map(folded, people.values()))) < 2 or path is None:
        return take
    try:
        markers = decode(path).markers
    except (DataError, OSError):  # a bad file is reported later, with the others
        return take
    if not all(any(has_prefix(marker, person) for marker in markers) for person in set(people.values())):
        return {place: replace(clip, person="") for place, clip in take.items()}
    return {place: _of_person(clip, people[place]) for place, clip in take.items()}


def _of_person(clip: Clip, person: str) -> Clip:
    file = STRETCH.sub("", clip.name)
    return replace(clip, name=f"{file}[{person}]{clip.name.removeprefix(file)}", person=person)


def _repeats(take: dict[str, Clip]) -> list[str]:
    """Describe each clip of one take that is listed twice, or shares frames with a clip of another subject."""
    spans = {place: (folded(c.person), c.start or 0, c.end or math.inf) for place, c in take.items()}
    faults, places = [], sorted(take, key=spans.__getitem__)
    ends_last = places[0]
    for before, place in pairwise(places):
        ends_last = max(ends_last, before, key=lambda each: (spans[each][0], spans[each][2]))
        (person, start, _), (other_person, _, other_end) = spans[place], spans[ends_last]
        clip, other = take[place], take[ends_last]
        if person == other_person and start < other_end and clip.subject != other.subject:
            faults.append(
                f"{ends_last} and {place} put {clip.name} under two subjects, {other.subject} and {clip.subject}: "
                "keep one, or give each the prefix of their markers in a column named person"
            )
        elif spans[place] == spans[before]:
            faults.append(
                f"{before} and {place} list {clip.name} twice: keep one, or add a column named rater"
            )
    return faults


class _Finder:
    """Finds a file as Windows and macOS would, where the manifest may have been written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._entries = cache(self._list)

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        entries = defaultdict(list)
        for entry in folder.iterdir() if folder.is_dir() else ():
            entries[folded(entry.name)].append(entry)
            if entry.suffix.lower() in extensions():  # Explorer hides extensions
                entries[folded(entry.stem)].append(entry)
        return entries

    def find(self, name: str) -> Path:
        """Return the file's real path. One that is missing is reported later, with the other bad files."""
        path = self._folder / name
        if not os.path.exists(path):  # noqa: PTH110  (this one never raises)
            found = Path(path.anchor)
            for part in path.parts[1:]:
                if os.path.exists(found / part):  # noqa: PTH110
                    found /= part
                elif len(matches := originals(self._entries(found).get(folded(part), []))) == 1:
                    found = matches[0]
                else:
                    return path
            path = found
        # Links are followed, so that two names for one file count as one, unless that loses the extension.
        real = Path(os.path.realpath(path))
        return real if real.suffix.lower() == path.suffix.lower() else path
