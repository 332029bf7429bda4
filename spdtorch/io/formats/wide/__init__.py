"""The plain tables of pose estimators and spreadsheets.

Most are wide: a row for each frame, and a column for each coordinate, under one row of ``titles`` or a ``stacked``
header of several. A ``long`` table has a row for each frame and marker.
"""

from collections.abc import Sequence
from pathlib import Path

from spdtorch.io import text
from spdtorch.io.formats.wide import long, stacked
from spdtorch.io.formats.wide.titles import Header
from spdtorch.io.recording import Recording
from spdtorch.io.rows import Columns
from spdtorch.runtime.errors import DataError

NAME = "a table with columns such as time, Hips_x, Hips_y and Hips_z, or frame, marker, x, y and z"
EXTENSIONS = (".csv", ".tsv", ".txt")

_MAX_TITLE_ROWS = 50


def _find_header(lines: Sequence[str]) -> Header | None:
    for row, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        if "x" in line.lower() and "y" in line.lower():
            header = Header(line, row)
            is_wide = header.find_markers()
            # The world_x of a long table, and the X1 under a row of names, only look like markers' titles.
            few = sum(not marker.name.isdecimal() for marker in header.markers) < 3
            if (few and (long.find_markers(header) or stacked.find_markers(header, lines))) or is_wide:
                header.find_units(lines)
                return header
    return None


def find_columns(lines: Sequence[str]) -> Columns | None:
    """Return the columns of a wide table, or None if its header is not yet among ``lines``."""
    header = _find_header(lines)
    if header and header.names is not None:
        raise DataError(
            "it has a row for each marker: give a row for each frame, with columns such as Hips_x"
        )
    return header.columns() if header else None


def recognises(head: bytes) -> bool:
    return _find_header(text.decoded(head).split("\n")) is not None


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    if (header := _find_header(lines)) is None:
        raise DataError(f"its content is not {NAME}: export it again")
    if header.names is not None:
        return long.read(header, lines)
    return header.columns().read(_without_footer(lines, header.first_row))


def _without_footer(lines: list[str], start: int) -> list[str]:
    """Drop what follows the numbered rows after a blank line, such as Captury's table of cameras."""
    filled = text.filled(lines, start)
    numbered = [i for i in filled if lines[i].lstrip(' "')[:1].isdecimal()]
    if not numbered or numbered[0] != filled[0] or numbered[-1] == filled[-1]:
        return lines
    footer = filled[filled.index(numbered[-1]) + 1]
    return lines[:footer] if footer > numbered[-1] + 1 and lines[footer].lstrip(' "')[:1].isalpha() else lines
