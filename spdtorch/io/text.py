"""What the text formats share: lines, header cells and blocks of numbers with gaps."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spdtorch.io.recording import check_size, mark_gaps
from spdtorch.runtime.errors import DataError

# How C runtimes on Windows, and spreadsheets, print a value that is not a number.
_NOT_A_NUMBER = re.compile(r"1\.#[A-Z]+\d*|nan\(\w+\)|#N/A|NULL", re.IGNORECASE)


def read_lines(path: Path) -> list[str]:
    """Return a file's lines. The last is empty if the file ends with a line break."""
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")


def separator_of(line: str) -> str:
    """Return the separator of a header line."""
    return max("\t;,", key=line.count)


def cells(line: str, separator: str) -> list[str]:
    """Split a header line, dropping quotes and padding."""
    return [cell.strip(' "\t') for cell in line.split(separator)]


def is_blank(line: str) -> bool:
    """Say whether a line holds nothing but separators."""
    return not line.strip(' \t;,"\0\x1a')


def number(text: str, what: str) -> float:
    """Return a header's value, which must be finite and not negative."""
    try:
        if 0 <= (value := float(text.replace(",", "."))) < np.inf:
            return value
    except ValueError:
        pass
    raise DataError(f"its header gives {text[:40]!r} as {what}: correct it, or export the file again")


def numbers(lines: Sequence[str], start: int, width: int, separator: str | None) -> np.ndarray:
    """Return ``lines[start:]`` as (rows, width), with NaN for blanks.

    With a separator, short rows are padded and further columns ignored; without one, rows must be whole.
    """
    where = [index for index in range(start, len(lines)) if not is_blank(lines[index])]
    check_size(len(where), width // 3)
    if not where:
        return np.empty((0, width))
    if separator and where[-1] == len(lines) - 1:
        needed = min(width - 1, lines[where[max(len(where) - 2, 0)]].count(separator))
        if lines[-1].count(separator) < needed:
            raise DataError(f"it is cut short in the middle of line {len(lines)}: copy or export it again")
    rows = [_tidy(lines[index], width, separator) for index in where]
    # In a file with decimal points, a comma may be a thousands separator, so it is refused.
    if separator != "," and not any("." in row for row in rows):
        rows = [row.replace(",", ".") for row in rows]
    try:
        return _parse(rows, width, separator)
    except ValueError:
        pass
    for index, row in zip(where, rows, strict=True):
        try:
            _parse([row], width, separator)
        except ValueError:
            found = row.split(separator)
            bad = next((cell for cell in found if not _is_number(cell)), None)
            cause = f"{bad[:40]!r} where a number belongs" if bad else f"{len(found)} values, not {width}"
            raise DataError(f"line {index + 1} holds {cause}: it is damaged or cut short") from None
    raise DataError("its rows are not a table of numbers: export it again")


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell


def _tidy(row: str, width: int, separator: str | None) -> str:
    if "#" in row or "(" in row or "L" in row:
        row = _NOT_A_NUMBER.sub("nan", row)
    if separator is None:
        return row
    if " " in row or '"' in row:
        row = separator.join(cells(row, separator))
    if row.startswith(separator):
        row = "nan" + row
    row += separator * max(0, width - row.count(separator))
    blank, gap = separator * 2, f"{separator}nan{separator}"
    return row.replace(blank, gap).replace(blank, gap)


def _parse(rows: list[str], width: int, separator: str | None) -> np.ndarray:
    columns = range(width) if separator else None
    table = np.loadtxt(rows, delimiter=separator, usecols=columns, comments=None, ndmin=2)
    if table.shape != (len(rows), width):
        raise ValueError
    return table


def positions_of(table: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Return (rows, markers, 3) from each marker's X column and the two after it."""
    positions = table.take(np.array(columns, int)[:, None] + np.arange(3), axis=1)
    empty = np.isnan(positions).all(axis=0)
    if partial := np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1)).tolist():
        raise DataError(
            f"the marker at column {columns[partial[0]] + 1} lacks its X, Y or Z: export it again"
        )
    return mark_gaps(positions)


def on_clock(
    positions: np.ndarray, rate: float, frames: np.ndarray, times: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return evenly spaced frames and their rate: skipped frame numbers become gaps."""
    steps = np.diff(frames)
    if not len(steps):
        return positions, rate
    if not ((steps >= 1) & (steps < 2**31) & (steps == steps.round())).all():
        raise DataError("its frame numbers do not count upwards: restore the order, or export it again")
    stride = int(np.gcd.reduce(steps.astype(int)))
    slots = ((frames - frames[0]) // stride).astype(int)
    if slots[-1] > 10 * len(slots):
        raise DataError("its frame numbers skip most of the take: export it again")
    # A downsampled export keeps the camera's frame numbers, and states the camera's rate or its own.
    rates = [rate / stride, rate]
    if times is not None and rate > 0 and (span := float(times[-1]) - float(times[0])) > 0:
        rates = [r for r in rates if abs(slots[-1] / r - span) <= 0.05 * span + 0.011]
        if not rates:
            raise DataError(
                f"its header says {rate:g} Hz and its time column {slots[-1] / span:.4g} Hz: correct one"
            )
    if slots[-1] >= len(slots):
        check_size(slots[-1] + 1, positions.shape[1])
        spread = np.full((slots[-1] + 1, *positions.shape[1:]), np.nan)
        spread[slots] = positions
        positions = spread
    return positions, rates[0]
