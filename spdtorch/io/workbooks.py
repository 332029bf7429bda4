"""An ``.xlsx`` workbook as the person who made it sees it."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from spdtorch.runtime.errors import DataError

# These stand in for a cell's text. XML cannot hold a null, so no real cell does.
_NO_VALUE, _HIDDEN = "\0formula", "\0hidden"
UNREADABLE = {
    _NO_VALUE: "is a formula with no stored value: open the workbook in a spreadsheet program and save it",
    _HIDDEN: "is hidden or filtered out: show the row, or delete it",
}

_MAX_ROWS, _MAX_COLUMNS = 2**20, 256
_MAX_CELLS = 2**24
_FORMAT_PART = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(General|@|[0#?][0#?,.]*)|(.)', re.IGNORECASE)


def visible_sheets(path: Path, max_bytes: int) -> list[tuple[str, Iterable[list[str]]]]:
    """Return the name and rows of each sheet that is not hidden."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > max_bytes:
            raise DataError(f"it unpacks to more than the limit of {max_bytes >> 20} MiB: save it as CSV")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return _sheets(file)
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise DataError(f"it is not a sound .xlsx workbook ({str(error)[:80]}): save it again") from None


def _sheets(file: Any) -> list[tuple[str, Iterable[list[str]]]]:
    from openpyxl.reader.excel import ExcelReader

    # Only the streaming reader's memory is bounded by the file's size. It gives values or formulas, not both.
    values, formulas = (ExcelReader(file, read_only=True, data_only=only) for only in (True, False))
    values.read()
    formulas.read()
    sources = {sheet.name: relation.target for sheet, relation in values.parser.find_sheets()}
    # Programs that do not calculate store 0 for each formula, and ask for a calculation on opening.
    calculated = b'fullCalcOnLoad="1"' not in values.archive.read(values.parser.workbook_part_name)
    sheets: list[tuple[str, Iterable[list[str]]]] = []
    for sheet in values.wb.worksheets:
        if sheet.sheet_state != "visible":
            continue
        xml = values.archive.read(sources[sheet.title])
        rows: list[list[str]] = []
        size = 0
        for row, written in zip(_rows(sheet), _rows(formulas.wb[sheet.title]), strict=True):
            rows.append([_shown(*pair, calculated) for pair in zip(row, written, strict=True)])
            size = _counted(size + len(row))
        _fill_merged(rows, xml)
        for tag in re.findall(rb'<(?:\w+:)?row [^<>]*hidden="(?:1|true)"[^<>]*', xml):
            if (number := re.search(rb' r="(\d+)"', tag)) and 0 < int(number[1]) <= len(rows):
                rows[int(number[1]) - 1] = [cell and _HIDDEN for cell in rows[int(number[1]) - 1]]
        sheets.append((sheet.title, rows))
    return sheets


def _counted(cells: int) -> int:
    if cells > _MAX_CELLS:
        raise DataError(f"a sheet spans more than the limit of {_MAX_CELLS:,} cells: save it as CSV")
    return cells


def _rows(sheet: Any) -> Iterable[Any]:
    sheet.reset_dimensions()  # the stated size is often wrong
    return (row[:_MAX_COLUMNS] for row in islice(sheet.iter_rows(), _MAX_ROWS))


def _fill_merged(rows: list[list[str]], xml: bytes) -> None:
    """Repeat a merged cell's value in each row that it spans. The file holds it only in the first."""
    from openpyxl.utils import range_boundaries

    size = 0
    for cells in re.findall(rb'<(?:\w+:)?mergeCell [^<>]*ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
        column, top, _, bottom = range_boundaries(cells.decode())
        if 0 < top <= len(rows) and column <= len(rows[top - 1]):
            for row in rows[top:bottom]:
                size = _counted(size + column)
                row += [""] * (column - len(row))
                row[column - 1] = rows[top - 1][column - 1]


def _shown(cell: Any, written: Any, calculated: bool) -> str:
    """Return a cell's text: 1 in the format ``"P"00`` is P01. Fractions keep all their digits."""
    value = cell.value
    if written.data_type == "f" and cell.data_type == "n" and (value is None or not (value or calculated)):
        return _NO_VALUE
    if isinstance(value, datetime.time | datetime.timedelta):
        return _clock(value, cell.number_format)
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        return _formatted(str(int(value)), cell.number_format) if value >= 0 else str(int(value))
    if isinstance(value, str) and "@" in (text_format := cell.number_format.rpartition(";")[2]):
        return _formatted(value, text_format)
    return "" if value is None else str(value)


def _formatted(text: str, number_format: str) -> str:
    """Put ``text`` in the place of a format's digits, with its leading zeros and the literals around them."""
    before, after, digits = "", "", ""
    for quoted, escaped, placeholder, plain in _FORMAT_PART.findall(number_format.partition(";")[0]):
        if placeholder:
            digits, after = digits + placeholder, ""
        elif digits:
            after += quoted + escaped + plain
        else:
            before += quoted + escaped + plain
    return before + text.zfill(digits.partition(".")[0].count("0")) + after


def _clock(value: datetime.time | datetime.timedelta, number_format: str) -> str:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    minutes, seconds = divmod(value.total_seconds(), 60)
    shown = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    # A spreadsheet takes a typed 1:30 for hours and minutes, and shows it as it was typed.
    return f"{shown}:{seconds:09.6f}" if "s" in number_format.lower() else shown
