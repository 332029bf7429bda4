"""The CSV export of OptiTrack Motive."""

import re
from pathlib import Path

from spdtorch.io import text
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import Recording
from spdtorch.io.rows import Columns, xyz
from spdtorch.runtime.errors import DataError

NAME = "a Motive export with its header"
EXTENSIONS = (".csv", ".tsv", ".txt")

_FIRST_LINE = re.compile(r'^[ \t",;|]*format version', re.IGNORECASE | re.MULTILINE)
# Measured markers are best. The other kinds are solved from them, and serve if none was exported.
_KINDS = (("marker",), ("bone marker", "rigid body marker"), ("bone",))
_TYPES = {"rigid body"}.union(*_KINDS)
_UNLABELLED = re.compile(r"Marker[-_ ]?\d+")


def recognises(head: bytes) -> bool:
    return bool(_FIRST_LINE.search(text.decoded(head)))


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    top = next((i for i, line in enumerate(lines) if _FIRST_LINE.match(line)), 0)
    separator = text.separator_of(lines[top])
    fields = text.cells(lines[top], separator)
    settings = dict(zip(map(str.lower, fields), fields[1:], strict=False))
    filled = text.filled(lines, top + 1)[:16]
    rows = [text.cells(lines[i], separator) for i in filled]
    # The header's rows are types, names, perhaps IDs and parents, quantities and axes.
    last = next((i for i, row in enumerate(rows) if row[0].lower() == "frame"), 0)
    first = next((i for i, row in enumerate(rows) if _TYPES & set(map(str.lower, row))), last)
    if last - first < 3:
        raise DataError("its header lacks the rows of types, names and axes: export it with its header")
    kinds, names, quantities = rows[first], rows[first + 1], rows[last - 1]
    axes = [axis.upper() for axis in rows[last]]
    described = min(map(len, (kinds, names, axes)))
    points = [column for column, kind in enumerate(quantities[:described]) if kind.lower() == "position"][::3]
    for column in points:
        if axes[column : column + 3] != ["X", "Y", "Z"]:
            raise DataError(f"its marker {names[column][:40]} lacks its X, Y or Z: export it again")
    points = [points[i] for i in physical([names[column] for column in points])]
    points = [column for column in points if not _UNLABELLED.fullmatch(names[column])]
    by_kind = [[column for column in points if kinds[column].lower() in kind] for kind in _KINDS]
    bones = by_kind[-1]
    owners = {_owner(names[column]) for column in bones}
    # Beside a skeleton, a few markers that belong to none of its people are a prop's.
    of_people = (
        kind for kind in by_kind if len(kind) >= len(bones) or owners & {_owner(names[c]) for c in kind}
    )
    columns = next(filter(None, of_people), [])
    if not columns:
        raise DataError(
            "it is a Motive CSV of rigid bodies or unlabelled points only: export labelled markers"
        )
    if kinds[columns[0]].lower() != "marker" and settings.get("coordinate space", "").lower() == "local":
        raise DataError("its positions are relative to each bone's parent: export with global coordinates")
    rate = settings.get("export frame rate", settings.get("capture frame rate", ""))
    return Columns(
        filled[last] + 1,
        separator,
        max(text.titled(axes), text.titled(kinds)),
        tuple(names[column] for column in columns),
        xyz(columns),
        frame=0,
        time=1,
        rate=text.number(rate, "the rate"),
        units=settings.get("length units"),
        promised=text.number(settings.get("total exported frames", "0"), "Total Exported Frames"),
    ).read(lines)


def _owner(name: str) -> str:
    return re.split("[:_]", name)[0]
