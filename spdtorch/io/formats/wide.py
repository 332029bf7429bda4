"""The plain table of pose estimators and spreadsheets: a row for each frame, and a column for each coordinate."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from spdtorch.io import estimates, text
from spdtorch.io.clock import read_clock
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import METRES, Recording, unit_symbol
from spdtorch.runtime.errors import DataError

NAME = "a table with columns such as time, Hips_x, Hips_y and Hips_z"
EXTENSIONS = (".csv", ".tsv", ".txt")

_MAX_TITLE_ROWS = 50
_MAX_NAME = 200
_MIN_RATE = 2  # below this, the times are not in the unit that they seem to be in
_UNIT = re.compile(r"(.*?)(?: *[(\[] *(?![xyz][)\]])([^()\[\]]+)[)\]]|[_ ](mm|cm|m|px))", re.IGNORECASE)
_ROLE = "(?P<role>[xyz]|v|c|vis|visibility|conf|confidence|score|likelihood|prob|probability)"
_POSITION = r"(?:(?:pos|position|translate|translation)[\W_]*)?"
_STYLES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<name>.+?)[\W_]+(?:t(?=[xyz])|{_POSITION}){_ROLE}[)\]]?",  # Hips_x, Hips.position.x, Hips[x], Hips.tx
        r"(?P<name>.+?)[\W_]+p(?P<role>[xyz])",  # Hips_px
        rf"(?P<name>.{{3,}}?|.?\d+){_POSITION}{_ROLE}",  # HipsX
        rf"{_POSITION}{_ROLE}(?:[\W_]+|(?=\d))(?P<name>.+)",  # x_Hips, x12
    )
]
_LAST_WORD = re.compile(r"[\W_]+[a-z]*$", re.IGNORECASE)
_OTHER_QUANTITY = re.compile(
    r"(.*[\W_])?(q|cop|acc|accel|gyro?|mag|ori)|.*(rot|rotate|rotation|quat|quaternion|orientation|euler|vel|velocity"
    r"|acceleration|scale)",
    re.IGNORECASE,
)
_FRAME = re.compile(r"frames?(no|nr|num|number|id|idx|index)?")
_TIME = re.compile(
    r"(?:t|time|times|timestamp|timestamps|elapsed|elapsedtime|(?=sec))(?:in)?(|s|secs?|seconds|ms|msec|millis|milliseconds|us|ns)"
)
_PER_SECOND = {"ms": 1e3, "msec": 1e3, "millis": 1e3, "milliseconds": 1e3, "us": 1e6, "ns": 1e9}


class _Header:
    """The meaning of a line's cells, if it is the header. ``markers`` has each one's column for each role."""

    def __init__(self, line: str) -> None:
        self.separator = text.separator_of(line)
        self.cells = text.cells(line, self.separator) if self.separator else _spaced_cells(line)
        words = [re.sub(r"[\W_]", "", cell.lower()) for cell in self.cells]
        self.frame = next((i for i, word in enumerate(words) if _FRAME.fullmatch(word)), None)
        times = {i: match[1] for i, word in enumerate(words) if (match := _TIME.fullmatch(word))}
        self.time = min(times, default=None)
        self.ticks_per_second = _PER_SECOND.get(next(iter(times.values()), ""), 1)
        known = {cell.lower() for cell in self.cells}
        self._titles, self.units = zip(*(_title_and_unit(cell, known) for cell in self.cells), strict=True)
        apart, abbreviated, joined, leading = map(self._markers, _STYLES)
        apart = abbreviated | apart
        # Beside Hips_x, a column such as Hips_vx is another quantity of Hips, and no marker named Hips_v.
        joined = {name: roles for name, roles in joined.items() if _LAST_WORD.sub("", name) not in apart}
        self.markers = max(apart, joined, leading, key=len)
        for name in _further_quantities(self.markers):
            del self.markers[name]

    def _markers(self, style: re.Pattern[str]) -> dict[str, dict[str, list[int]]]:
        found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for column, title in enumerate(self._titles):
            if (match := style.fullmatch(title)) and not _OTHER_QUANTITY.fullmatch(match["name"]):
                role = match["role"].lower()
                found[match["name"]][role if role in "xyz" else "visibility"].append(column)
        return {name: roles for name, roles in found.items() if len(roles.keys() & set("xyz")) > 1}


def _spaced_cells(line: str) -> list[str]:
    """Split a header at its spaces, but for those in quotes or before a unit in brackets.

    >>> _spaced_cells('# time (s) "L Knee_x" [mm]')
    ['time (s)', 'L Knee_x [mm]']
    """
    cells = re.findall(r'(?:"[^"]{1,200}"|\S+)(?: [(\[]\w+[)\]](?!\S))?', line.lstrip("#% "))
    return [cell.replace('"', "") for cell in cells] or [""]


def _title_and_unit(cell: str, header: Collection[str]) -> tuple[str, str]:
    match = _UNIT.fullmatch(cell) if len(cell) < _MAX_NAME else None
    # Beside Hips_py, the px of Hips_px is the position's x, and not pixels.
    if not match or (cell.lower().endswith("px") and cell.lower()[:-1] + "y" in header):
        return cell[:_MAX_NAME], ""
    return match[1], match[2] or match[3]


def _further_quantities(names: Collection[str]) -> set[str]:
    """Return names such as Hips_v or Hips_angle, if that last word follows every marker's name.

    >>> sorted(_further_quantities(["Hips", "Hips_v", "Head", "Head_v", "Head_top"]))
    ['Head_v', 'Hips_v']
    """
    endings: dict[str, set[str]] = defaultdict(set)
    for name in names:
        if (word := _LAST_WORD.search(name)) and name[: word.start()] in names:
            endings[word[0]].add(name)
    plain = len(names) - sum(map(len, endings.values()))
    return set().union(*(group for group in endings.values() if len(group) >= max(plain, 2)))


def _find_header(lines: list[str]) -> tuple[int, _Header] | None:
    for index, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        if "x" in line.lower() and "y" in line.lower():
            header = _Header(line)
            has_clock = header.time is not None or header.frame is not None
            if len(header.markers) >= (1 if has_clock else 2):
                return index, header
    return None


def recognises(head: bytes) -> bool:
    return _find_header(text.decoded(head).split("\n")) is not None


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    if (found := _find_header(lines)) is None:
        raise DataError(f"its content is not {NAME}: export it again")
    row, header = found
    names = list(header.markers)
    markers = {names[index]: header.markers[names[index]] for index in physical(names)}
    _check_columns(markers)
    _check_row_lengths(lines, row, header)
    coordinates = [roles[axis][0] for roles in markers.values() for axis in "xyz"]
    rated = {i: roles["visibility"][0] for i, roles in enumerate(markers.values()) if "visibility" in roles}
    clock_columns = [column for column in (header.frame, header.time) if column is not None]
    columns = [*clock_columns, *rated.values(), *coordinates]
    table = text.numbers(lines, row + 1, columns, header.separator, len(header.cells))
    positions = text.positions_of(table, tuple(markers), zeros=False)
    estimates.mark_zeros(positions, tuple(markers))
    estimates.check_not_flat(positions)
    visibility = np.full(positions.shape[:2], np.nan)
    visibility[:, list(rated)] = table[:, len(clock_columns) :][:, : len(rated)]
    estimates.hide_unseen(positions, visibility)
    frames = None if header.frame is None else table[:, 0]
    times = None
    if header.time is not None:
        times = table[:, len(clock_columns) - 1] / header.ticks_per_second
        if 0 < np.isfinite(times).sum() < len(times):
            raise DataError(f"its column {header.cells[header.time]!r} has gaps: give each row its time")
    clock = read_clock(len(table), math.nan, frames, times)
    if header.time is not None and clock.rate < _MIN_RATE:
        raise DataError(
            f"its column {header.cells[header.time]!r} gives only {clock.rate:.2g} frames a second: "
            "name it time_ms if it holds milliseconds, or frame if it counts frames"
        )
    units = {unit_symbol(header.units[column]) for column in coordinates} - {""}
    if len(units) > 1:
        raise DataError(f"its columns are in several units ({', '.join(sorted(units)[:5])}): use one")
    return clock.recording(positions, tuple(markers), min(units & METRES.keys(), default=None))


def _check_columns(markers: dict[str, dict[str, list[int]]]) -> None:
    if not markers:
        raise DataError("it has no markers, only angles, forces or unlabelled points: export the positions")
    if not any("z" in roles for roles in markers.values()):
        raise DataError("it is flat: it has x and y columns but no z; export 3D positions")
    for name, roles in markers.items():
        for axis in "xyz":
            if (count := len(roles.get(axis, ()))) != 1:
                raise DataError(f"it has {count} columns for the {axis} of {name}: give each marker one")


def _check_row_lengths(lines: list[str], row: int, header: _Header) -> None:
    """Refuse rows that outrun the header: with row names or unquoted decimal commas, every column is shifted."""
    if separator := header.separator:
        for index in range(row + 1, len(lines)):
            line = lines[index]
            if line.count(separator) >= len(header.cells) and any(
                text.cells(line, separator)[len(header.cells) :]
            ):
                raise DataError(f"line {index + 1} has more cells than the header: name every column")
