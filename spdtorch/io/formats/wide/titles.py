"""What the titles of a table's columns mean."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import zip_longest
from typing import NamedTuple

from spdtorch.io import text
from spdtorch.io.clock import time_title
from spdtorch.io.names import letters
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import METRES, check_size, unit_symbol
from spdtorch.io.rows import Columns
from spdtorch.runtime.errors import DataError

_MAX_NAME = 200
_UNIT = re.compile(
    r"(.*?)(?:(?<! ) *+[(\[] *+(?![xyz][)\]])([^()\[\]]+)[)\]]|[_ ](mm|cm|m|px))", re.IGNORECASE
)
_ROLE = "(?P<role>[xyz]|v|c|vis|visibility|conf|confidence|score|likelihood|prob|probability)"
_POSITION = r"(?:(?:pos|position|translate|translation)[\W_]*+)?"
_GAP = r"(?<![\W_])[\W_]++"  # a whole run of punctuation, so that a long one is not tried from each of its places
_STYLES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<name>.+?){_GAP}(?:t(?=[xyz])|{_POSITION}){_ROLE}[)\]]?",  # Hips_x, Hips.position.x, Hips[x], Hips.tx
        rf"(?P<name>.+?){_GAP}p(?P<role>[xyz])",  # Hips_px
        rf"(?P<name>.{{2,}}?|\d){_POSITION}{_ROLE}",  # HipsX
        rf"{_POSITION}{_ROLE}(?:[\W_]++|(?=\d))(?P<name>.+)",  # x_Hips, x12
    )
]
_BARE = re.compile(rf"{_POSITION}(?:{_ROLE}|w)", re.IGNORECASE)
_LAST_WORD = re.compile(rf"{_GAP}[a-z]*+$", re.IGNORECASE)
OTHER_QUANTITY = re.compile(
    r"(.*[\W_])?(q|cop|acc|accel|gyro?|mag|ori)|.*(rot|rotate|rotation|quat|quaternion|orientation|euler|vel|velocity"
    r"|acceleration|scale)",
    re.IGNORECASE,
)
_OTHER_UNIT = re.compile(r"deg(rees?)?|°|rad(ians?)?|n|n\W?m+|w|.*/.*")  # of angles, forces and speeds
_FRAME = re.compile(r"frames?(no|nr|num|number|id|idx|index)?|syncindex")


class Marker(NamedTuple):
    """A name, and its column for each role: x, y, z and visibility."""

    name: str
    columns: dict[str, int]


def role_of(title: str) -> str:
    """Return the role of a title that names no marker, such as ``X`` or ``likelihood``; ``w`` is a quaternion's."""
    if not (match := _BARE.fullmatch(title)):
        return ""
    role = (match["role"] or "w").lower()
    return role if role in "xyzw" else "visibility"


class Header:
    """The meaning of the cells in line ``row``, if it is a header. ``names`` is a long table's column of them."""

    def __init__(self, line: str, row: int) -> None:
        self.row, self.first_row, self.separator = row, row + 1, text.separator_of(line)
        cells = text.cells(line, self.separator)  # which refuses too many
        cells = cells if self.separator else _spaced_cells(line)
        self._cells = cells = [cell[:_MAX_NAME] for cell in cells]
        known = {cell.lower() for cell in cells}
        described = [_title_and_unit(cell, known) for cell in cells]
        self.titles, self.units = [title for title, _ in described], [unit for _, unit in described]
        self.markers: list[Marker] = []
        self.frame: int | None = None
        self.time: int | None = None
        self.ticks: float | None = None
        self.names: int | None = None
        self.open_ended = False
        self._fault = ""
        self.find_clock(cells)

    @property
    def has_clock(self) -> bool:
        return self.frame is not None or self.time is not None

    def find_clock(self, cells: Sequence[str]) -> None:
        """Take the first titles of a frame number and of a time, unless those are already known."""
        for column, cell in enumerate(cells):
            if self.frame is None and _FRAME.fullmatch(letters(cell)):
                self.frame = column
            elif self.time is None and (found := time_title(cell))[0]:
                self.time, self.ticks = column, found[1]

    def find_units(self, lines: Sequence[str]) -> None:
        """Take a next row without numbers for that of the units, or of the name that pandas gives its index."""
        row = next((i for i in range(self.row + 1, len(lines)) if not text.is_blank(lines[i])), None)
        if row is not None and not re.search(r"(?<![^\W_])(?<!\^)\d|nan", lines[row], re.IGNORECASE):
            cells = text.cells(lines[row], self.separator)
            self.find_clock(cells)
            stated = zip_longest(self.units, cells[: len(self.units)], fillvalue="")
            self.first_row, self.units = row + 1, [unit or cell.strip("-") for unit, cell in stated]

    def column(self, patterns: Sequence[str]) -> int | None:
        """Return the column whose letters and digits fit the first pattern that any does."""
        words = list(map(letters, self._cells))
        fitting = (i for pattern in patterns for i, word in enumerate(words) if re.fullmatch(pattern, word))
        return next(fitting, None)

    def find_markers(self) -> bool:
        """Find the markers in titles such as ``Hips_x``, and say whether there are enough for a header."""
        apart, abbreviated, joined, leading = map(self._in_style, _STYLES)
        apart = abbreviated | apart
        # Beside Hips_x, a column such as Hips_vx is another quantity of Hips, and no marker named Hips_v. Two
        # letters may be the start of any word, as in "max" and "may", unless they have all three axes.
        joined = {
            name: roles
            for name, roles in joined.items()
            if _LAST_WORD.sub("", name) not in apart and (len(name) > 2 or not name.isalpha() or "z" in roles)
        }
        found = max(apart, joined, leading, key=len)
        further = _further_quantities(found)
        names = [name for name in found if name not in further and not role_of(name + "x")]
        if len(names) < (1 if self.has_clock else 2):
            return False
        for name in (names[index] for index in physical(names)):
            roles = found[name]
            copies = min(len(roles.get(axis, ())) or 1 for axis in "xyz")
            for axis in "xyz":
                if (count := len(roles.get(axis, ()))) > copies:
                    self._fault = f"it has {count} columns for the {axis} of {name}: give each marker one"
            # A name that is repeated whole is several markers, as in other formats.
            for copy in range(copies):
                columns = {role: at[copy] for role, at in roles.items() if copy < len(at)}
                self.markers.append(Marker(name, columns))
        return True

    def _in_style(self, style: re.Pattern[str]) -> dict[str, dict[str, list[int]]]:
        found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for column, title in enumerate(self.titles):
            if match := style.fullmatch(title):
                role = match["role"].lower()
                found[match["name"]][role if role in "xyz" else "visibility"].append(column)
        with_axes = (name for name, roles in found.items() if len(roles.keys() & set("xyz")) > 1)
        return {name: found[name] for name in with_axes if not OTHER_QUANTITY.fullmatch(name)}

    def columns(self) -> Columns:
        """Return what the header means, after checking that each marker has its three coordinates."""
        markers = [self.markers[index] for index in physical([marker.name for marker in self.markers])]
        others = {i for i, unit in enumerate(self.units) if unit and _OTHER_UNIT.fullmatch(unit_symbol(unit))}
        markers = [marker for marker in markers if marker.columns.get("x") not in others]
        check_size(0, len(markers))
        if not markers:
            raise DataError(
                "it has no markers, only angles, forces or unlabelled points: export the positions"
            )
        if not any("z" in marker.columns for marker in markers) and "z" not in map(role_of, self.titles):
            raise DataError("it is flat: it has x and y columns but no z; export 3D positions")
        if self._fault:
            raise DataError(self._fault)
        for name, roles in markers:
            if absent := [axis for axis in "xyz" if axis not in roles]:
                raise DataError(f"it has 0 columns for the {absent[0]} of {name}: give each marker one")
        coordinates = [marker.columns[axis] for marker in markers for axis in "xyz"]
        units = text.one_unit(self.units[column] for column in coordinates)
        seen = {i: roles["visibility"] for i, (_, roles) in enumerate(markers) if "visibility" in roles}
        used = {column for marker in self.markers for column in marker.columns.values()} | {self.frame}
        return Columns(
            self.first_row,
            self.separator,
            len(self._cells),
            tuple(marker.name for marker in markers),
            coordinates,
            self.frame,
            self.time,
            self.ticks,
            others={column: cell for column, cell in enumerate(self._cells) if column not in used},
            visibility=seen,
            units=units if units in METRES else None,
            estimated=True,
            open_ended=self.open_ended,
        )


def _spaced_cells(line: str) -> list[str]:
    """Split a header at its spaces, but for those in quotes or before a unit in brackets.

    >>> _spaced_cells('# time (s) "L Knee_x" [mm]')
    ['time (s)', 'L Knee_x [mm]']
    """
    cells = re.findall(r'(?:"[^"]{1,200}"|\S+)(?: [(\[]\w+[)\]](?!\S))?', line.lstrip("#% "))
    return [cell.replace('"', "") for cell in cells] or [""]


def _title_and_unit(cell: str, header: Collection[str]) -> tuple[str, str]:
    match = _UNIT.fullmatch(cell)
    # Beside Hips_py, the px of Hips_px is the position's x, and not pixels.
    if not match or (cell.lower().endswith("px") and cell.lower()[:-1] + "y" in header):
        return cell, ""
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
