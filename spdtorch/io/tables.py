"""Tables that people save and open in spreadsheets, or read in a terminal."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from spdtorch.io import workbooks
from spdtorch.io.names import folded
from spdtorch.io.reading import blamed_on, first_bytes
from spdtorch.io.text import decoded
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import atomic_write
from spdtorch.runtime.wording import listed

EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx")
MAX_TABLE_BYTES = 2**27
_MAX_TITLE_ROWS = 50
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")

Row = tuple[int, dict[str, str]]


@dataclass(frozen=True)
class Table:
    """A header as it was typed, the name of each column, and the rows below with their numbers."""

    titles: list[str]
    names: list[str]
    rows: list[tuple[int, list[str]]]

    def places(self, columns: Iterable[str]) -> dict[str, int]:
        """Return the index of each of ``columns`` that the table has."""
        places = {column: self.names.index(column) for column in columns if column in self.names}
        for column in places:
            if self.names.count(column) > 1:
                raise DataError(f"it has two columns that give the {column}: rename one")
        return places

    def records(self, places: dict[str, int], columns: Sequence[str]) -> list[Row]:
        """Return the rows that are not empty, as ``{column: text}``. A column with no place reads as empty."""
        records = []
        for number, row in self.rows:
            if any(row[len(self.names) :]):
                raise DataError(
                    f"row {number} has more cells than the header: quote a cell that holds the separator"
                )
            cells = {column: _unguarded(row[i]) for column, i in places.items() if i < len(row)}
            for column, cell in cells.items():
                if "\N{REPLACEMENT CHARACTER}" in cell:
                    raise DataError(
                        f"it is not UTF-8 text (row {number}, {column}): save it as 'CSV UTF-8' or as .xlsx"
                    )
                if cause := workbooks.UNREADABLE.get(cell):
                    raise DataError(f"the {column} in row {number} {cause}")
            if any(cells.values()):
                records.append((number, dict.fromkeys(columns, "") | cells))
        return records

    def others(self, used: Collection[int]) -> dict[int, dict[str, str]]:
        """Return the cells of each row, by its number, in the titled columns that are not ``used``."""
        places: dict[str, int] = {}
        for place, title in enumerate(self.titles):
            if title and place not in used:
                places.setdefault(title, place)
        return {number: {title: _cell(row, i) for title, i in places.items()} for number, row in self.rows}


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """Return each row of a CSV, TSV or xlsx table as its row number and ``{column: text}``.

    Empty rows are skipped, and an ``optional`` column that is absent reads as empty.
    """
    with blamed_on(path):
        table, wanted = open_table(Path(path), columns), [*columns, *optional]
        return table.records(table.places(wanted), wanted)


def open_table(path: Path, columns: Sequence[str], meaning: Callable[[str], str] = str) -> Table:
    """Return the table under the first row that has all of ``columns``, in any case and order.

    ``meaning`` maps a synonym to its column's name, and applies only if the header lacks that name.
    """
    first_bytes(path, MAX_TABLE_BYTES)
    nearest: list[str] = []
    is_workbook = path.suffix.lower() == ".xlsx"
    tables: dict[str, Table] = {}
    try:
        for name, sheet in workbooks.visible_sheets(path, MAX_TABLE_BYTES) if is_workbook else _splits(path):
            rows = enumerate(([cell.strip() for cell in row] for row in sheet), 1)
            for _, titles in islice(rows, _MAX_TITLE_ROWS):
                typed = [folded(cell) for cell in titles]
                present = set(typed)
                names = [name if meaning(name) in present else meaning(name) for name in typed]
                nearest = max(nearest, names, key=lambda h: (len(set(columns) & set(h)), len(h)))
                if set(columns) <= set(names):
                    # Tables that were joined end to end repeat their header.
                    key = [names.index(column) for column in columns]
                    body = [(n, row) for n, row in rows if any(row) and not _repeats(row, typed, key)]
                    tables[name] = Table(titles, names, body)
                    break
            if tables and not is_workbook:
                break
    except csv.Error as error:
        raise DataError(f"it is not a valid table ({error}): save it again as CSV") from None
    if len(filled := [name for name, table in tables.items() if table.rows]) > 1:
        raise DataError(f"its sheets {listed(filled)} each hold such a table: join them, or hide all but one")
    if tables:
        return max(tables.values(), key=lambda table: len(table.rows))
    missing = ", ".join(column for column in columns if column not in nearest)
    raise DataError(
        f"it has no column named {missing} (the nearest to a header is {', '.join(nearest)[:100]!r}): "
        f"name the columns {', '.join(columns)}"
    )


def _repeats(row: list[str], header: list[str], places: list[int]) -> bool:
    return all(place < len(row) and folded(row[place]) == header[place] for place in places)


def _splits(path: Path) -> Iterator[tuple[str, Iterable[list[str]]]]:
    """Yield the rows under each separator in turn; the right one is the one that shows the header."""
    text = decoded(path.read_bytes(), "replace")
    for separator in ",;\t|":
        yield separator, csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _cell(row: list[str], place: int) -> str:
    return _unguarded(row[place]) if place < len(row) and row[place] not in workbooks.UNREADABLE else ""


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
        for row in chain([header], rows):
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
