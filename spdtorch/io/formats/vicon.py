"""Vicon's CSV export: the Trajectories block of Nexus, or of the older Workstation layout."""

import re
from pathlib import Path

from spdtorch.io import text
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import Recording
from spdtorch.io.rows import Columns, xyz
from spdtorch.runtime.errors import DataError

NAME = "a Vicon export"
EXTENSIONS = (".csv", ".tsv", ".txt")

_BLOCK = re.compile(
    r"""[ "]*(trajectories|model\ outputs|devices|events|joints|segments|analog|force\ plates)
        [\s",;|]*""",
    re.IGNORECASE | re.VERBOSE,
)


def recognises(head: bytes) -> bool:
    return any(map(_BLOCK.fullmatch, text.decoded(head).split("\n")))


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    blocks = {i: match[1].title() for i, line in enumerate(lines) if (match := _BLOCK.fullmatch(line))}
    starts = [i for i, name in blocks.items() if name == "Trajectories"]
    if len(starts) != 1:
        found = ", ".join(list(blocks.values())[:8])
        raise DataError(
            f"it is a Vicon export of {found}: export it with the markers, as one Trajectories block"
        )
    rows = text.filled(lines, starts[0] + 1)
    if len(rows) < 4:
        raise DataError("its Trajectories block is cut short: copy or export it again")
    # Rows of data start with a frame number, so a line that starts with a letter begins the next block.
    titles = (i for i in rows[4:] if i in blocks or (text.is_blank(lines[i - 1]) and lines[i][0].isalpha()))
    stop = next(titles, len(lines))
    axes_row, units_row = rows[2:4]
    separator = text.separator_of(lines[axes_row])
    rate, names, axes, units = (text.cells(lines[i], separator) for i in rows[:4])
    axes = [axis.upper() for axis in axes]
    if "X" not in axes or not separator:
        raise DataError(f"line {axes_row + 1} does not name X, Y and Z columns: export it again")
    # Velocities and accelerations, when exported, have X' and X'' under the same name.
    named = [c for c in range(axes.index("X"), len(names)) if names[c] and axes[c : c + 3] == ["X", "Y", "Z"]]
    columns = [named[i] for i in physical([names[c] for c in named])]
    has_units = not units[0]
    return Columns(
        units_row + 1 if has_units else units_row,
        separator,
        text.titled(axes),
        tuple(names[c] for c in columns),
        xyz(columns),
        frame=0,
        rate=text.number(rate[0], "the frame rate"),
        units=text.one_unit(unit for c in columns for unit in units[c : c + 3]) if has_units else None,
    ).read(lines[:stop])
