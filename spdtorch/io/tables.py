"""Tables that people save and open in spreadsheets, or read in a terminal."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from spdtorch.io.names import folded
from spdtorch.io.reading import blamed_on, first_bytes
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import atomic_write

EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx")
MAX_TABLE_BYTES = 2**27
_MAX_TITLE_ROWS = 50
_MAX_COLUMNS = 256
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")

Row = tuple[int, dict[str, str]]


def read_table(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    optional: Sequence[str] = (),
    meaning: Callable[[str], str] = str,
) -> list[Row]:
    """Return each row of a CSV, TSV or xlsx table as its row number and ``{column: text}``.

    The header is the first row that has all of ``columns``, in any case and order. Empty rows are skipped,
    and an ``optional`` column that is absent reads as empty. ``meaning`` maps a synonym to its column's
    name, and applies only if the header lacks that name.
    """
    path = Path(path)
    with blamed_on(path):
        first_bytes(path, MAX_TABLE_BYTES)
        nearest: list[str] = []
        try:
            for sheet in _sheets(path) if path.suffix.lower() == ".xlsx" else _splits(path):
                rows = enumerate(sheet, 1)
                for _, row in islice(rows, _MAX_TITLE_ROWS):
                    header = [folded(cell) for cell in row]
                    names = set(header)
                    header = [name if meaning(name) in names else meaning(name) for name in header]
                    if set(columns) <= set(header):
                        return _records(rows, header, [*columns, *optional])
                    nearest = max(nearest, header, key=lambda h: (len(set(columns) & set(h)), len(h)))
        except csv.Error as error:
            raise DataError(f"it is not a valid table ({error}): save it again as CSV") from None
        missing = ", ".join(column for column in columns if column not in nearest)
        raise DataError(
            f"it has no column named {missing} (the nearest to a header is {', '.join(nearest)[:100]!r}): "
            f"name the columns {', '.join(columns)}"
        )


def _records(rows: Iterable[tuple[int, list[str]]], header: list[str], columns: list[str]) -> list[Row]:
    for column in columns:
        if header.count(column) > 1:
            raise DataError(f"it has two columns that give the {column}: rename one")
    places = {column: header.index(column) for column in columns if column in header}
    records = []
    for number, row in rows:
        row = [cell.strip() for cell in row]
        if any(row[len(header) :]):
            raise DataError(
                f"row {number} has more cells than the header: quote a cell that holds the separator"
            )
        record = dict.fromkeys(columns, "") | {
            c: _unguarded(row[i]) for c, i in places.items() if i < len(row)
        }
        # Tables that were joined end to end repeat their header.
        if any(record.values()) and any(folded(record[column]) != column for column in places):
            records.append((number, record))
    return records


def _splits(path: Path) -> Iterator[Iterator[list[str]]]:
    """Yield the rows under each separator in turn; the right one is the one that shows the header."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError("it is not UTF-8 text: save it as 'CSV UTF-8' or as .xlsx") from None
    for separator in ",;\t|":
        yield csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> list[list[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_TABLE_BYTES:
            raise DataError(
                f"it unpacks to more than the limit of {MAX_TABLE_BYTES >> 20} MiB: save it as CSV"
            )
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            sheets = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # the stated size is often wrong
                rows = islice(sheet.iter_rows(), 2**20)
                sheets.append([[_shown(cell) for cell in row[:_MAX_COLUMNS]] for row in rows])
            return sheets
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise DataError(f"it is not a sound .xlsx workbook ({str(error)[:80]}): save it again") from None


def _shown(cell: Any) -> str:
    """Return a cell as the spreadsheet shows it: 1 in the format 00 is subject 01."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_table(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a CSV file atomically. Text that a spreadsheet would run as a formula gets a leading quote.

    ``read_table`` takes the quote off again.
    """
    with (
        atomic_write(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        for row in (header, *rows):
            writer.writerow(
                f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row
            )


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the cells in columns: the first to the left and the others to the right."""
    # Labels come from users' files, and must not send control codes to the terminal.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
