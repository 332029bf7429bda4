"""Track Row Column files, from Motion Analysis, OpenSim and others."""

import re
from itertools import takewhile
from pathlib import Path

from spdtorch.io import text
from spdtorch.io.recording import Recording
from spdtorch.io.rows import Columns, xyz
from spdtorch.runtime.errors import DataError

NAME = "TRC"
EXTENSIONS = (".trc", ".csv", ".tsv", ".txt")

_KEYS = re.compile(r'^[ "]*datarate(?=.*num(frames|markers))', re.IGNORECASE | re.MULTILINE)
_CLOCK = re.compile(r"(frame|time([ _]?(stamp|code))?)\W*(\(\w+\))?", re.IGNORECASE)


def recognises(head: bytes) -> bool:
    return bool(_KEYS.search(text.decoded(head)))


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    first = next((i for i, line in enumerate(lines) if _KEYS.match(line)), 0)
    rows = text.filled(lines, first)[:5]
    if len(rows) < 4 or "frame" not in lines[rows[2]][:12].lower():
        raise DataError("its header lacks the Frame# or X, Y, Z line: copy or export it again")
    values_row, names_row, axes_row = rows[1:4]
    keys, values = (
        " ".join(text.cells(line, text.separator_of(lines[first]))).split()
        for line in (lines[first].lower(), lines[values_row])
    )
    header = dict(zip(keys, values, strict=False))
    rate = text.number(header.get("datarate", ""), "DataRate")
    promised = text.number(header.get("numframes", ""), "NumFrames")
    start = axes_row + 1 if "x" in lines[axes_row].lower() else axes_row
    axes = len(re.findall(r"(?<![^\W_])x", lines[axes_row], re.IGNORECASE))
    if not axes and header.get("nummarkers", "").isdecimal():
        axes = int(header["nummarkers"][:9])
    titles = text.cells(lines[names_row], text.separator_of(lines[names_row]))
    leading, names = _columns(titles, axes)
    has_time = "stamp" not in leading[1].lower() and "code" not in leading[1].lower()
    # Header and rows are often written by different code, with different separators.
    separator = text.separator_of(lines[names_row]) if text.separator_of(lines[rows[-1]]) else None
    separator = "\t" if "\t" in lines[rows[-1]] else separator
    units = header.get("units", "")
    return Columns(
        start,
        separator,
        max(names, default=-1) + 3,
        tuple(names.values()),
        xyz(list(names)),
        frame=0,
        time=1 if has_time else None,
        rate=rate,
        units=units if units.isalpha() else None,
        promised=promised,
        open_ended=True,
    ).read(lines)


def _columns(titles: list[str], axes: int) -> tuple[list[str], dict[int, str]]:
    """Return the titles before the markers, and the name at each X column.

    ``axes`` counts the X columns. Those without a name are unlabelled.
    """
    leading = titles[:2] + list(takewhile(_CLOCK.fullmatch, titles[2:]))
    if len(leading) < 2:
        raise DataError("its Frame# line names no markers: export it again")
    first = len(leading)
    names = {column: name for column, name in enumerate(titles) if name and column >= first}
    listed = [part for name in names.values() for part in re.split(" {2,}", name)]
    # Names may hold single spaces, unless one cell is plainly the whole list.
    if len(listed) == 1 and axes > 1:
        listed = listed[0].split()
    above_their_axes = all((column - first) % 3 == 0 for column in names)
    if above_their_axes and (len(listed) == len(names) or len(names) >= axes):
        return leading, names
    if axes != len(listed):
        raise DataError("its marker names do not line up with its X, Y and Z columns: export it again")
    return leading, {first + 3 * index: name for index, name in enumerate(listed)}
