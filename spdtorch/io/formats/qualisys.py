"""The 3D TSV export of Qualisys Track Manager."""

from pathlib import Path

from spdtorch.io import text
from spdtorch.io.recording import Recording, check_length, check_size
from spdtorch.runtime.errors import DataError

NAME = "a Qualisys export with its header"
EXTENSIONS = (".tsv", ".csv", ".txt")


def recognises(head: bytes) -> bool:
    return b"NO_OF_FRAMES" in head.upper() or b"NO_OF_SAMPLES" in head.upper()


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    top = next((i for i, line in enumerate(lines) if "NO_OF_" in line.upper()), 0)
    separator = text.separator_of(lines[top])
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
    names = header["MARKER_NAMES"]
    while names and not names[-1]:
        names.pop()
    rate, promised, count = (
        text.number(header.get(key, [""])[0], key) for key in ("FREQUENCY", "NO_OF_FRAMES", "NO_OF_MARKERS")
    )
    check_size(int(promised), len(names))
    if count != len(names):
        raise DataError(f"its header counts {count:g} markers and names {len(names)}: export it again")
    first, step = _columns(lines[start:], separator, len(names), header)
    if step > 3:  # a word after each marker says whether it was measured
        lines[start:] = [_without_words(line, separator, first) for line in lines[start:]]
    table = text.numbers(lines, start, first + 3 * len(names), separator)
    check_length(promised, len(table))
    positions = text.positions_of(table, range(first, first + 3 * len(names), 3))
    if first:
        positions, rate = text.on_clock(positions, rate, table[:, 0], table[:, 1])
    return Recording(positions, tuple(names), rate)


def _columns(rows: list[str], separator: str, count: int, header: dict[str, list[str]]) -> tuple[int, int]:
    """Return the first marker's column and the number of columns for each marker. Frame and time are optional."""
    filled = (line.rstrip(separator + " ") for line in rows)
    width = max((line.count(separator) + 1 for line in filled if line), default=3 * count)
    step = (
        4 if any(word in row for row in rows[:1] for word in ("easured", "illed", "irtual", "issing")) else 3
    )
    first = 2 if "FRAME" in header else width - step * count
    if first < 0 and not first % 3:  # the last markers are blank throughout
        first = 0
    if first not in (0, 2) or width > first + step * count:
        raise DataError(f"its rows have {width} columns, which does not fit {count} markers: export it again")
    return first, step


def _without_words(line: str, separator: str, first: int) -> str:
    values = line.split(separator)
    del values[first + 3 :: 4]
    return separator.join(values)
