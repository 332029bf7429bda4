"""Rows of numbers in a text file, with gaps, and the checks that no cell is out of its place."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import repeat

import numpy as np

from spdtorch.io import text
from spdtorch.io.decimals import parse_rows
from spdtorch.io.recording import check_size
from spdtorch.runtime.errors import DataError

# How C runtimes on Windows, spreadsheets, R and Python print a value that is not a number.
_GAP = re.compile(r"|[+-]?(1[.,]#[A-Z]+\d*|nan(\(\w+\))?)|#?N/A|NULL|NA|None", re.IGNORECASE)
# Short rows are padded, which a small file must not turn into gigabytes.
_FEW_CELLS, _CELLS_PER_CHARACTER = 2**23, 32
_COMPARED = 50  # the rows above by which a last number is judged
_FIRST_ROWS = 8


class Block:
    """The rows of ``lines[start:]`` that are not blank, under a header of ``width`` columns.

    With a separator, short rows are padded. Without one, a blank cannot be placed, so each row must be complete.
    """

    def __init__(self, lines: Sequence[str], start: int, separator: str | None, width: int) -> None:
        self._lines, self._start, self._separator, self._width = lines, start, separator, width
        self.rows = [line for line in lines[start:] if line.strip(text.PADDING)]
        # Without a last line break, nothing shows that the last row is whole.
        self._open_end = bool(self.rows) and not text.is_blank(lines[-1])
        cells = len(self.rows) * width
        check_size(cells // 4, 1)  # a marker takes up to four columns
        if cells > max(_FEW_CELLS, _CELLS_PER_CHARACTER * sum(map(len, self.rows))):
            raise DataError(f"its rows hold almost none of its header's {width} columns: export it again")
        if separator and any('"' in row for row in self.rows):
            self._unquote(separator)
        # Between spaces, the cells are counted as they are parsed.
        separators = map(str.count, self.rows, repeat(self._separator)) if self._separator else ()
        self._counts = np.fromiter(separators, int) + 1

    def _line(self, row: int | np.intp) -> str:
        return f"line {text.filled(self._lines, self._start)[row] + 1}"

    def _unquote(self, separator: str) -> None:
        if all(row.count(separator) == self._width - 1 for row in self.rows):
            self.rows = [row.replace('"', "") for row in self.rows]
        else:  # a quoted cell may hold the separator
            split = (text.cells(row, separator) for row in self.rows)
            self.rows = ["\t".join(cell.replace("\t", " ") for cell in cells) for cells in split]
            self._separator = "\t"

    def _filled(self, index: int) -> int:
        """Count a row's cells, up to the last that is not blank."""
        assert self._separator
        return self.rows[index].rstrip(self._separator + " \0\x1a").count(self._separator) + 1

    def check_complete(self) -> None:
        """Refuse a row that has not one cell for each column."""
        for index in np.flatnonzero(self._counts != self._width).tolist():
            if self._counts[index] < self._width or self._filled(index) > self._width:
                raise DataError(f"it has {self._counts[index]} cells, and the header {self._width}")

    def check_lengths(self, inside: Collection[int], open_ended: bool) -> None:
        """Refuse a row with a cell too many or too few, which shifts the others.

        Some programs leave out the markers that a row ends without. So a row may be shorter than the rest, by whole
        markers: it cannot have as many cells as one of the numbers ``inside`` a marker.
        """
        counts, width = self._counts, self._width
        if not len(counts):
            return
        if self._open_end and len(counts) > 1 and counts[-1] < min(width, counts[-2]):
            raise DataError(f"it is cut short in the middle of {self._line(-1)}: copy or export it again")
        usual = int(np.bincount(counts).argmax())
        if (counts == usual).all() and usual <= width:
            return
        filled = np.array([self._filled(index) for index in range(len(counts))])
        decimal_commas = self._separator == "," and not any("." in row for row in self.rows)
        # If the format allows columns with no title, they are in most rows, or are whole markers.
        untitled = open_ended & (filled > width) & ((counts == usual) | ((filled - width) % 3 == 0))
        too_long = (filled > width) & ~untitled
        if decimal_commas and usual > width + 1:  # blanks at the rows' ends may hide that they are too long
            too_long |= filled > 3 * len(inside)
        if too_long.any():
            raise DataError(
                f"{self._line(too_long.argmax())} has more cells than the header: name every column, and write "
                "decimals with a point"
            )
        full, blanks = filled[counts == usual].max(), counts - filled
        # One blank after the last cell is only a closing separator, if the fullest rows have it too.
        trimmed = (blanks == 0) | ((blanks == 1) & (usual == full + 1))
        whole_markers = (np.abs(filled - full) >= 3) & ~np.isin(filled, list(inside))
        like_others, like_header = (counts == usual) | (filled == full), (filled == width) & (blanks == 0)
        sound = like_others | like_header | untitled | (trimmed & whole_markers)
        if not sound.all():
            raise DataError(
                f"{self._line(sound.argmin())} has {counts[sound.argmin()]} cells and most have {usual}, so its "
                "values may be in the wrong columns: correct it, or export it again"
            )

    def check_last_number(self, columns: Collection[int]) -> None:
        """Refuse a file that seems to stop inside a number: one with fewer decimals than any, or far off its path."""
        if not self._open_end or len(self.rows) < 3:
            return
        *above, last = (row.split(self._separator) for row in self.rows[-_COMPARED:])
        column, cell = len(last) - 1, last[-1].strip()
        if column not in columns or not re.fullmatch(r"[-+.,\d]+", cell):
            return
        others = [row[c].strip() for row in above for c in columns if c < len(row)]
        fewest = min((_decimals(other) for other in others if other[-1:].isdecimal()), default=0)
        path = [row[column].strip() for row in (*above, last) if column < len(row)]
        steps = np.abs(np.diff([value for value in map(text.as_number, path) if math.isfinite(value)]))
        leaps = len(steps) > 1 and steps[-1] > 3 * steps[:-1].max() and len(cell) < len(path[-2])
        if not cell[-1].isdecimal() or _decimals(cell) < fewest or (leaps and _decimals(cell) <= 1):
            raise DataError(
                f"it seems cut short inside its last number, {cell[:40]!r}: copy or export it again or, if that "
                "is right, end the line"
            )

    def first_cell(self, column: int) -> str:
        """Return a column's cell in the first row, if there is one."""
        return "".join(self.rows[0].split(self._separator)[column : column + 1]) if self.rows else ""

    def starts(self) -> list[np.ndarray]:
        """Return the first few values of each column, with NaN for all but numbers."""
        split = (row.split(self._separator) for row in self.rows[:_FIRST_ROWS])
        return [np.fromiter(map(text.as_number, cells), float) for cells in zip(*split, strict=False)]

    def texts(self, column: int) -> list[str]:
        """Return a column's cells as they are written."""
        return [row.split(self._separator, column + 1)[column] for row in self._padded()]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return some columns, with NaN for blanks. The others may hold anything."""
        if not self.rows:
            return np.empty((0, len(columns)))
        with suppress(ValueError):
            return self._parse(self.rows, columns)
        rows, separator = self._padded(), self._separator
        if separator:
            rows = _without_blanks(rows, separator)
        # In a file with decimal points, a comma may be a thousands separator, so it is refused.
        if separator != "," and any("," in row for row in rows) and not _has_points(rows, columns, separator):
            rows = [row.replace(",", ".") for row in rows]
        with suppress(ValueError):
            return self._parse(rows, columns)
        return np.array([self._cell_by_cell(index, row, columns) for index, row in enumerate(rows)])

    def _padded(self) -> list[str]:
        missing = np.maximum(self._width - self._counts, 0)
        if not self._separator or not missing.any():
            return self.rows
        return [row + self._separator * more for row, more in zip(self.rows, missing.tolist(), strict=True)]

    def _parse(self, rows: list[str], columns: Sequence[int]) -> np.ndarray:
        """Return the columns at NumPy's speed, or raise ``ValueError``."""
        spaced = self._separator is None
        whole = spaced and columns == range(
            self._width
        )  # then NumPy compares the rows' lengths with the first
        if spaced and any(len(row.split()) != self._width for row in (rows[:1] if whole else rows)):
            raise ValueError("a row is not as wide as the header")
        table = parse_rows(rows, self._separator, None if whole else columns)
        return table.reshape(len(rows), len(columns))  # which fails if NumPy skipped a row as empty

    def _cell_by_cell(self, index: int, row: str, columns: Sequence[int]) -> np.ndarray:
        """Return a row's values, in any spelling of a gap or a minus, or name its fault."""
        cells = row.split(self._separator)
        if self._separator is None and len(cells) != self._width:
            raise DataError(
                f"{self._line(index)} holds {len(cells)} values, not {self._width}: it is damaged or cut short, "
                "or has a cell that is blank or holds a space, which spaces cannot separate"
            )
        wanted = [cells[column].strip().strip("\0") for column in columns]
        values = [math.nan if "," in cell else text.as_number(cell) for cell in wanted]
        for cell, value in zip(wanted, values, strict=True):
            if math.isnan(value) and not _GAP.fullmatch(cell):
                raise DataError(
                    f"{self._line(index)} holds {cell[:40]!r} where a number belongs: correct it, or export it again"
                )
        return np.array(values)


def _without_blanks(rows: list[str], separator: str) -> list[str]:
    """Return the rows with "nan" in each cell that is empty, or is R's NA or Qualisys's NULL."""
    gap, between = f"{separator}nan{separator}", f"{separator}\n{separator}"
    joined = separator + between.join(rows) + separator
    for blank in (separator + word + separator for word in ("", "NA", "NULL")):
        joined = joined.replace(blank, gap).replace(blank, gap)  # twice, since neighbours share a separator
    return joined[1:-1].split(between)


def _has_points(rows: list[str], columns: Sequence[int], separator: str | None) -> bool:
    wanted, dotted = set(columns), (row.split(separator) for row in rows if "." in row)
    return any("." in cell and column in wanted for row in dotted for column, cell in enumerate(row))


def _decimals(cell: str) -> int:
    return len(cell.replace(",", ".").partition(".")[2])
