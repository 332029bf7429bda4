"""Rows of numbers in a text file, with gaps, and the checks that no cell is out of its place."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from spdtorch.io import text
from spdtorch.io.decimals import parse_rows
from spdtorch.io.recording import check_size
from spdtorch.runtime.errors import DataError

# How C runtimes on Windows, spreadsheets, R and Python print a value that is not a number.
_NOT_A_NUMBER = re.compile(r"1\.#[A-Z]+\d*|nan\(\w+\)|#?N/A|\b(NULL|NA|None)\b", re.IGNORECASE)
# Short rows are padded, which a small file must not turn into gigabytes.
_FEW_CELLS, _CELLS_PER_CHARACTER = 2**23, 32
_COMPARED = 50  # the rows above by which a last number is judged
_FIRST_ROWS = 8


class Block:
    """The rows of ``lines[start:]`` that are not blank, under a header of ``width`` columns.

    With a separator, short rows are padded. Without one, a blank cannot be placed, so each row must be complete.
    """

    def __init__(self, lines: Sequence[str], start: int, separator: str | None, width: int) -> None:
        self._where = text.filled(lines, start)
        self.rows, self._separator, self._width = [lines[index] for index in self._where], separator, width
        # Without a last line break, nothing shows that the last row is whole.
        self._open_end = self._where[-1:] == [len(lines) - 1]
        check_size(len(self.rows) * width // 4, 1)  # a marker takes up to four columns
        if len(self.rows) * width > max(_FEW_CELLS, _CELLS_PER_CHARACTER * sum(map(len, self.rows))):
            raise DataError(f"its rows hold almost none of its header's {width} columns: export it again")
        if separator and any('"' in row for row in self.rows):
            self._unquote(separator)
        self._counts = np.array(
            [row.count(self._separator) + 1 for row in self.rows] if self._separator else [], int
        )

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
        if self._open_end and counts[-1] < min(width, counts[-2:][0]):
            raise DataError(
                f"it is cut short in the middle of line {self._where[-1] + 1}: copy or export it again"
            )
        usual = int(np.bincount(counts).argmax())
        if (counts == usual).all() and usual <= width:
            return
        filled = np.array([self._filled(index) for index in range(len(counts))])
        decimal_commas = self._separator == "," and not any("." in row for row in self.rows)
        unnamed = open_ended & (filled > width) & ((counts == usual) | ((filled - width) % 3 == 0))
        too_long = (filled > width) & ~unnamed
        if decimal_commas and usual > width + 1:  # blanks at the rows' ends may hide that they are too long
            too_long |= filled > 3 * len(inside)
        if too_long.any():
            raise DataError(
                f"line {self._where[too_long.argmax()] + 1} has more cells than the header: name every column, "
                "and write decimals with a point"
            )
        full, blanks = filled[counts == usual].max(), counts - filled
        # One blank after the last cell is only a closing separator, if the fullest rows have it too.
        trimmed = (blanks == 0) | (blanks == 1) & (usual == full + 1)
        whole_markers = (np.abs(filled - full) >= 3) & ~np.isin(filled, list(inside))
        sound = (counts == usual) | (filled == full) | unnamed | (trimmed & whole_markers)
        sound |= (filled == width) & (blanks == 0)
        if not sound.all():
            raise DataError(
                f"line {self._where[sound.argmin()] + 1} has {counts[sound.argmin()]} cells and most have {usual}, "
                "so its values may be in the wrong columns: correct it, or export it again"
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
        decimals = [len(re.split("[.,]", c + ".")[1]) for c in (cell, *others) if c[-1:].isdecimal()]
        path = [row[column].strip() for row in (*above, last) if column < len(row)]
        steps = np.abs(np.diff([value for value in _numbers_in(path) if np.isfinite(value)]))
        shorter = len(decimals) > 1 and decimals[0] < min(decimals[1:])
        leaps = len(steps) > 1 and steps[-1] > 3 * steps[:-1].max() and len(cell) < len(path[-2])
        if not cell[-1].isdecimal() or shorter or (leaps and decimals[0] <= 1):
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
        return [_numbers_in(cells) for cells in zip(*split, strict=False)]

    def texts(self, column: int) -> list[str]:
        """Return a column's cells as they are written."""
        separator = self._separator
        padding = (separator or "") * (
            column + 1 - int(self._counts.min(initial=column + 1))
        )  # for short rows
        return [(row + padding).split(separator, column + 1)[column] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return some columns, with NaN for blanks. The others may hold anything."""
        rows, separator, width = self.rows, self._separator, self._width
        if not rows:
            return np.empty((0, len(columns)))
        if (table := self._parse(rows, columns)) is not None:
            return table
        if separator:
            short = np.maximum(width - self._counts, 0).tolist()
            rows = _without_blanks(
                [row + separator * more for row, more in zip(rows, short, strict=True)], separator
            )
        # In a file with decimal points, a comma may be a thousands separator, so it is refused.
        if separator != "," and any("," in row for row in rows) and not _has_points(rows, columns, separator):
            rows = [row.replace(",", ".") for row in rows]
        if (table := self._parse(rows, columns)) is not None:
            return table
        rows = [_tidy(row, separator) for row in rows]
        rows = _without_blanks(rows, separator) if separator else rows
        if (table := self._parse(rows, columns)) is not None:
            return table
        for index, row in zip(self._where, rows, strict=True):
            found = row.split(separator)
            if separator is None and len(found) != width:
                raise DataError(
                    f"line {index + 1} holds {len(found)} values, not {width}: it is damaged or cut short, or has a "
                    "cell that is blank or holds a space, which spaces cannot separate"
                )
            if bad := next((found[column] for column in columns if not _is_number(found[column])), None):
                raise DataError(
                    f"line {index + 1} holds {bad[:40]!r} where a number belongs: correct it, or export it again"
                )
        raise DataError("its rows are not a table of numbers: export it again")

    def _parse(self, rows: list[str], columns: Sequence[int]) -> np.ndarray | None:
        spaced = self._separator is None
        every = spaced and columns == range(self._width)  # then the parser compares the rows' lengths
        if spaced and any(len(row.split()) != self._width for row in (rows[:1] if every else rows)):
            return None
        try:
            table = parse_rows(rows, self._separator, None if every else columns)
        except ValueError:
            return None
        return table if len(table) == len(rows) else None


def _without_blanks(rows: list[str], separator: str) -> list[str]:
    """Return the rows with "nan" in each cell that is empty, or is R's NA."""
    gap, joined = f"{separator}nan{separator}", separator + f"{separator}\n{separator}".join(rows) + separator
    for blank in (separator * 2, f"{separator}NA{separator}"):
        joined = joined.replace(blank, gap).replace(blank, gap)  # twice, since neighbours share a separator
    return joined[1:-1].split(f"{separator}\n{separator}")


def _tidy(row: str, separator: str | None) -> str:
    """Return a row without padding, and with "nan" for other words that mean a gap."""
    # These quick tests spare most rows the slower search.
    if "#" in row or "(" in row or "N" in row or "u" in row or "/" in row:
        row = _NOT_A_NUMBER.sub("nan", row)
    if separator and (" " in row or "\0" in row or not row.isascii()):
        row = separator.join(text.cells(row.replace("\N{MINUS SIGN}", "-"), separator))
    return row


def _has_points(rows: list[str], columns: Sequence[int], separator: str | None) -> bool:
    wanted, dotted = set(columns), (row.split(separator) for row in rows if "." in row)
    return any("." in cell and column in wanted for row in dotted for column, cell in enumerate(row))


def _numbers_in(cells: Sequence[str]) -> np.ndarray:
    pointed = (cell.replace(",", ".") for cell in cells)
    return np.array([float(cell) if _is_number(cell) else np.nan for cell in pointed])


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell
