"""What the text formats share: lines, header cells and blocks of numbers with gaps."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spdtorch.io.recording import check_size, mark_gaps
from spdtorch.runtime.errors import DataError

# How C runtimes on Windows, spreadsheets, R and Python print a value that is not a number.
_NOT_A_NUMBER = re.compile(r"1\.#[A-Z]+\d*|nan\(\w+\)|#?N/A|\b(NULL|NA|None)\b", re.IGNORECASE)
_SPACES_CANNOT = "spaces cannot separate blank cells or cells with spaces, so use commas or tabs"


def decoded(content: bytes, errors: str = "backslashreplace") -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text with plain line breaks.

    Other bytes become escapes, so that names which differ only in them stay apart.
    """
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()


def read_lines(path: Path) -> list[str]:
    """Return a file's lines. The last is empty if the file ends with a line break."""
    return decoded(path.read_bytes()).split("\n")


def separator_of(line: str) -> str | None:
    """Return the separator of a header line, or None if it has only spaces."""
    separator = max("\t;,|", key=line.count)
    return separator if separator in line else None


def cells(line: str, separator: str | None) -> list[str]:
    """Split a line, dropping quotes and padding."""
    found = line.split(separator)
    if '"' in line and separator:
        try:
            found = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise DataError(f"it is not a valid table ({error}): export it again") from None
    return [cell.strip().strip('"\0').strip() for cell in found] or [""]


def is_blank(line: str) -> bool:
    """Say whether a line holds nothing but separators."""
    return not line.strip(' \t;,|"\0\x1a')


def number(text: str, what: str) -> float:
    """Return a header's value, which must be finite and not negative."""
    try:
        if 0 <= (value := float(text.replace(",", "."))) < np.inf:
            return value
    except ValueError:
        pass
    raise DataError(f"its header gives {text[:40]!r} as {what}: correct it, or export the file again")


def numbers(
    lines: Sequence[str], start: int, columns: Sequence[int], separator: str | None, titles: int = 0
) -> np.ndarray:
    """Return those columns of ``lines[start:]``, with NaN for blanks.

    Other columns are ignored. With a separator, short rows are padded. Without one, a blank cannot be placed, so
    each row must have a value under each of the header's ``titles``, which by default end with ``columns``.
    """
    where = [index for index in range(start, len(lines)) if not is_blank(lines[index])]
    width = max(max(columns) + 1, 0 if separator else titles)
    # A marker takes up to four columns. The second check is for short rows, which are padded to the width.
    check_size(len(where), len(columns) // 4)
    check_size(len(where) * width // 4, 1)
    if not where:
        return np.empty((0, len(columns)))
    if separator and where[-1] == len(lines) - 1:
        needed = min(width - 1, lines[where[max(len(where) - 2, 0)]].count(separator))
        if lines[-1].count(separator) < needed:
            raise DataError(f"it is cut short in the middle of line {len(lines)}: copy or export it again")
    rows = [lines[index] for index in where]
    if separator and any('"' in row for row in rows):  # a quoted cell may hold the separator
        rows = ["\t".join(cell.replace("\t", " ") for cell in cells(row, separator)) for row in rows]
        separator = "\t"
    rows = [_tidy(row, width, separator) for row in rows]
    # In a file with decimal points, a comma may be a thousands separator, so it is refused.
    if separator != "," and any("," in row for row in rows) and not _has_points(rows, columns, separator):
        rows = [row.replace(",", ".") for row in rows]
    try:
        return _parse(rows, columns, separator, width)
    except ValueError:
        pass
    for index, row in zip(where, rows, strict=True):
        found = row.split(separator)
        if separator is None and len(found) != width:
            raise DataError(
                f"line {index + 1} holds {len(found)} values, not {width}: "
                + (_SPACES_CANNOT if titles else "it is damaged or cut short")
            )
        if bad := next((found[column] for column in columns if not _is_number(found[column])), None):
            raise DataError(
                f"line {index + 1} holds {bad[:40]!r} where a number belongs: correct it, or export it again"
            )
    raise DataError("its rows are not a table of numbers: export it again")


def _has_points(rows: list[str], columns: Sequence[int], separator: str | None) -> bool:
    wanted, dotted = set(columns), (row.split(separator) for row in rows if "." in row)
    return any("." in cell and column in wanted for row in dotted for column, cell in enumerate(row))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def _tidy(row: str, width: int, separator: str | None) -> str:
    """Return a row that ``loadtxt`` can read: unpadded, ``width`` cells or more, and "nan" at each gap."""
    # These quick tests spare most rows the slower search.
    if "#" in row or "(" in row or "N" in row or "u" in row or "/" in row:
        row = _NOT_A_NUMBER.sub("nan", row)
    if separator is None:
        return row
    if " " in row or not row.isascii():
        row = separator.join(cells(row.replace("\N{MINUS SIGN}", "-"), separator))
    if row.startswith(separator):
        row = "nan" + row
    row += separator * max(0, width - row.count(separator))
    blank, gap = separator * 2, f"{separator}nan{separator}"
    return row.replace(blank, gap).replace(blank, gap)


def _parse(rows: list[str], columns: Sequence[int], separator: str | None, width: int) -> np.ndarray:
    every = columns == range(width)  # then loadtxt compares the rows' lengths itself, which is quicker
    if separator is None and any(len(row.split()) != width for row in (rows[:1] if every else rows)):
        raise ValueError
    usecols = None if every and separator is None else columns
    table = np.loadtxt(rows, delimiter=separator, usecols=usecols, comments=None, ndmin=2)
    if len(table) != len(rows):
        raise ValueError
    return table


def xyz(x_columns: Sequence[int]) -> list[int]:
    """Return each marker's X column and the two after it."""
    return [column + axis for column in x_columns for axis in range(3)]


def positions_of(table: np.ndarray, markers: Sequence[str], zeros: bool = True) -> np.ndarray:
    """Return a table's last columns, three for each marker, as (rows, markers, 3)."""
    check_size(len(table), len(markers))
    positions = table[:, table.shape[1] - 3 * len(markers) :].copy().reshape(len(table), len(markers), 3)
    empty = np.isnan(positions).all(axis=0)
    if partial := np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1)).tolist():
        raise DataError(f"its marker {markers[partial[0]][:40]} lacks its X, Y or Z: export it again")
    return mark_gaps(positions, zeros)
