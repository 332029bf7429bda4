"""The 3D TSV export of Qualisys Track Manager."""

import math
import re
from pathlib import Path

from spdtorch.io import text
from spdtorch.io.recording import Recording
from spdtorch.io.rows import Columns, xyz
from spdtorch.runtime.errors import DataError

NAME = "a Qualisys export with its header"
EXTENSIONS = (".tsv", ".csv", ".txt")


def recognises(head: bytes) -> bool:
    return bool(re.search("NO_OF_(FRAMES|SAMPLES)", text.decoded(head).upper()))


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    top = next((i for i, line in enumerate(lines) if "NO_OF_" in line.upper()), 0)
    separator = text.separator_of(lines[top]) or "\t"
    header: dict[str, list[str]] = {}
    start = top
    while start < len(lines):
        key, *values = text.cells(lines[start], separator)
        if key[:1] in set("+-.0123456789") or key.lower() in ("nan", "null") or (not key and any(values)):
            break
        header[key.upper()] = values or [""]
        start += 1
    if "MARKER_NAMES" not in header:
        kind = header.get("DATA_INCLUDED", ["no"])[0]
        cause = "only rigid bodies" if "BODY_NAMES" in header else "no MARKER_NAMES"
        raise DataError(f"it is a Qualisys export of {kind} data, with {cause}: export the 3D markers")
    names = header["MARKER_NAMES"][: text.titled(header["MARKER_NAMES"])]
    promised, count = (
        text.number(header.get(key, [""])[0], key) for key in ("NO_OF_FRAMES", "NO_OF_MARKERS")
    )
    frequency = header.get("FREQUENCY", [""])[0]
    # Under an external clock, only the time column has the rate.
    rate = math.nan if frequency.upper().startswith("EXT") else text.number(frequency, "FREQUENCY")
    if count != len(names) or not names:
        raise DataError(f"its header counts {count:g} markers and names {len(names)}: export it again")
    first, step = _columns(lines[start:], separator, len(names), header)
    width = first + step * len(names)
    frame, time = (0, 1) if first else (None, None)
    coordinates = xyz(range(first, width, step))
    columns = Columns(
        start, separator, width, tuple(names), coordinates, frame, time, rate=rate, promised=promised
    )
    return columns.read(lines)


def _columns(rows: list[str], separator: str, count: int, header: dict[str, list[str]]) -> tuple[int, int]:
    """Return the first marker's column and the number of columns for each marker.

    Frame and time are optional, as are timecodes after them, and a word after each marker that says whether it was
    measured.
    """
    step = 4 if any(re.search("measured|filled|virtual|missing", row.lower()) for row in rows[:1]) else 3
    if "FRAME" in header:
        titles = enumerate(header["FRAME"], 1)
        return next((column for column, title in titles if title.upper().endswith(" X")), 2), step
    # The last markers may be blank throughout, so the rows show only whether whole markers follow the clock.
    filled = (line.rstrip(separator + ' "') for line in rows)
    width = max((line.count(separator) + 1 for line in filled if line), default=3 * count)
    timecodes = sum(":" in cell for row in rows[:1] for cell in text.cells(row, separator))
    first = 2 + timecodes if timecodes else width % step
    if first == 1 or width > first + step * count:
        raise DataError(f"its rows have {width} columns, which does not fit {count} markers: export it again")
    return first, step
