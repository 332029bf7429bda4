"""What the text formats share: lines, and the cells of a header."""

import csv
import io
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from spdtorch.io.recording import unit_symbol
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

MAX_COLUMNS = 2**16
PADDING = ' \t;,|"\0\x1a'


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
    if len(found := line.split(separator, MAX_COLUMNS)) > MAX_COLUMNS:
        raise DataError(f"it has more columns than the limit of {MAX_COLUMNS:,}: export fewer markers")
    if '"' in line and separator:
        try:
            found = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise DataError(f"it is not a valid table ({error}): export it again") from None
    return [cell.strip().strip('"\0').strip() for cell in found] or [""]


def is_blank(line: str) -> bool:
    """Say whether a line holds nothing but separators."""
    return not line.strip(PADDING)


def filled(lines: Sequence[str], start: int) -> list[int]:
    """Return the indices, from ``start`` on, of the lines that are not blank."""
    return [index for index in range(start, len(lines)) if lines[index].strip(PADDING)]


def as_number(cell: str) -> float:
    """Return the number in a cell, or NaN if it holds none.

    >>> as_number("-1,5"), as_number("1_000"), as_number("high")
    (-1.5, nan, nan)
    """
    try:
        return math.nan if "_" in cell else float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def number(text: str, what: str) -> float:
    """Return a header's value, which must be finite and not negative."""
    if 0 <= (value := as_number(text)) < math.inf:
        return value
    raise DataError(f"its header gives {text[:40]!r} as {what}: correct it, or export the file again")


def titled(titles: Sequence[str]) -> int:
    """Count the cells of a header row, up to the last that is not blank."""
    return next((len(titles) - blanks for blanks, title in enumerate(reversed(titles)) if title), 0)


def one_unit(stated: Iterable[str]) -> str | None:
    """Return the unit that the markers' columns state, if any."""
    if len(units := set(map(unit_symbol, stated)) - {""}) > 1:
        raise DataError(f"its markers are in several units ({listed(sorted(units), 5)}): use one")
    return min(units, default=None)
