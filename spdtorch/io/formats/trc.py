"""Track Row Column files, from Motion Analysis, OpenSim and others."""

from pathlib import Path

from spdtorch.io import text
from spdtorch.io.recording import Recording, check_length, check_size
from spdtorch.runtime.errors import DataError

NAME = "TRC"
EXTENSIONS = (".trc",)


def recognises(head: bytes) -> bool:
    return b"datarate" in head.lower()


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    first = next(
        (i for i, line in enumerate(lines) if line.lower().lstrip(' "').startswith("datarate")), None
    )
    rows = [i for i in range(first or 0, len(lines)) if not text.is_blank(lines[i])][:4]
    if first is None or len(rows) < 4 or "frame" not in lines[rows[2]][:12].lower():
        raise DataError("its header lacks the DataRate, Frame# or X, Y, Z line: copy or export it again")
    _, values_row, names_row, axes_row = rows
    separator = text.separator_of(lines[names_row])
    keys, values = (
        " ".join(text.cells(line, text.separator_of(lines[first]))).split()
        for line in (lines[first].lower(), lines[values_row])
    )
    header = dict(zip(keys, values, strict=False))
    rate = text.number(header.get("datarate", ""), "DataRate")
    promised = text.number(header.get("numframes", ""), "NumFrames")
    names = _names(text.cells(lines[names_row], separator), text.cells(lines[axes_row], separator))
    columns = list(names)
    check_size(int(promised), len(columns))
    start = axes_row + ("x" in lines[axes_row].lower())
    table = text.numbers(lines, start, columns[-1] + 3 if columns else 2, separator)
    check_length(promised, len(table))
    positions, rate = text.on_clock(text.positions_of(table, columns), rate, table[:, 0], table[:, 1])
    units = header.get("units", "")
    return Recording(positions, tuple(names.values()), rate, units if units.isalpha() else None)


def _names(row: list[str], axes: list[str]) -> dict[int, str]:
    """Return the name at each X column. NumMarkers is often wrong; unnamed columns are unlabelled."""
    names = {column: name for column, name in enumerate(row) if name and column >= 2}
    if all(column % 3 == 2 for column in names):
        return names
    if sum(axis[:1].upper() == "X" for axis in axes) != len(names):
        raise DataError("its marker names do not line up with its X, Y and Z columns: export it again")
    return {2 + 3 * index: name for index, name in enumerate(names.values())}
