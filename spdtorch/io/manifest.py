"""Manifests: tables that list each clip's file, subject and label."""

import math
import os
import re
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from spdtorch.io.dataset import Clip, Dataset
from spdtorch.io.names import folded, one_spelling
from spdtorch.io.reading import blamed_on, extensions, originals
from spdtorch.io.stretches import EDGES, Stretches
from spdtorch.io.tables import open_table
from spdtorch.runtime.errors import DataError

# Other names for each column, compared by letters only.
_HEADERS = {
    "file": r"file(name|path)?|path",
    "subject": r"(subject|participant|actor)(id)?",
    "label": r"label|emotion|class",
    "synthetic": "synthetic",
}
_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"}


def _meaning(header: str) -> str:
    letters = re.sub(r"[\W_]", "", header)
    return next((name for name, names in _HEADERS.items() if re.fullmatch(names, letters)), header)


def read_manifest(path: Path, labelled: bool) -> Dataset:
    """Return the clips of a manifest, or raise an error that lists every faulty row."""
    required = ("file", "subject", "label") if labelled else ("file",)
    with blamed_on(path):
        table = open_table(path, required, _meaning)
        stretches = Stretches(table)
        rows = table.records(table.places(_HEADERS) | stretches.places, [*_HEADERS, *EDGES])
    if not rows:
        raise DataError(f"{path}: it lists no clips; add a row for each, under the header")
    subjects, labels = (
        one_spelling([row[name] for _, row in rows], name == "label") for name in ("subject", "label")
    )
    finder = _Finder(path.absolute().parent)
    clips, faults = {}, []
    for (number, row), subject, label in zip(rows, subjects, labels, strict=True):
        try:
            if empty := [name for name in required if not row[name]]:
                raise DataError(f"has no {' or '.join(empty)}: fill it in, or delete the row")
            if failed := _SPREADSHEET_ERRORS & {row["subject"], row["label"]}:
                raise DataError(f"has {min(failed)} as its subject or label: mend the spreadsheet's formula")
            if re.search(r"[\0-\x1f]", row["file"] + subject + label):
                raise DataError(
                    "has a line break or control character in a cell: look for a quote that is not closed"
                )
            start, end = stretches.of(row)
        except DataError as error:
            faults.append(f"row {number} {error}")
            continue
        name = row["file"].replace("\\", "/")
        stretch = f"[{start or 0:g}-{'' if end is None else format(end, 'g')} s]" if start or end else ""
        clips[number] = Clip(name + stretch, subject, label, finder.find(name), start or None, end)
    faults += repeats({f"row {number}": clip for number, clip in clips.items()})
    if faults:
        raise DataError(f"{path}: " + "\n  ".join(faults))
    synthetic = any(folded(row["synthetic"]) in ("yes", "true", "1") for _, row in rows)
    return Dataset(clips.values(), synthetic)


class _Entry(NamedTuple):
    """A clip, with its stretch of the take in seconds and the place where it is listed."""

    start: float
    end: float
    place: str
    clip: Clip


def repeats(clips: dict[str, Clip]) -> list[str]:
    """Describe each clip that is listed twice, or shares frames with a clip of another subject."""
    takes = defaultdict(list)
    for place, clip in clips.items():
        takes[clip.path].append(_Entry(clip.start or 0, clip.end or math.inf, place, clip))
    faults = []
    for entries in takes.values():
        entries.sort(key=lambda entry: (entry.start, entry.end))
        ends_last = entries[0]
        for before, (start, end, place, clip) in pairwise(entries):
            ends_last = max(ends_last, before, key=lambda entry: entry.end)
            if start < ends_last.end and clip.subject != ends_last.clip.subject:
                subjects = f"{ends_last.clip.subject} and {clip.subject}"
                faults.append(
                    f"{ends_last.place} and {place} put {clip.name} under two subjects, {subjects}: keep one"
                )
            elif (start, end) == (before.start, before.end):
                faults.append(f"{before.place} and {place} list {clip.name} twice: keep one")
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
        return _real(path)


def _real(path: Path) -> Path:
    """Follow links, so that two names for one file count as one, unless that loses the extension."""
    real = Path(os.path.realpath(path))
    return real if real.suffix.lower() == path.suffix.lower() else path
