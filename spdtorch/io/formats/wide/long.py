"""Long tables, with a row for each frame and marker: ``frame, landmark, x, y, z``."""

import re
from collections.abc import Sequence

import numpy as np

from spdtorch.io.clock import in_time
from spdtorch.io.estimates import mark_zeros
from spdtorch.io.formats.wide.titles import Header, Marker, role_of
from spdtorch.io.names import folded, marker_key
from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import Recording, check_size
from spdtorch.runtime.errors import DataError

_POINT = "landmark|lm|marker|joint|keypoint|kpt?|bodypart|point|node|segment|bone"
# The column that names the markers, and that of the people, likeliest first.
_NAMES = (
    f"({_POINT})(name|label|type)",
    f"({_POINT})s?",
    "name|label|part",
    f"({_POINT})(id|idx|index|no|number)",
    "id",
)
_PEOPLE = ("(person|body|track|tracking|individual|skeleton|actor|subject)(id|idx|index|name)?",)
# Words beside an axis, as in world_x or x_coord. A table may have pixels too, so those for 3D go first.
_QUALIFIERS = ("world|global|3d", "coord(inate)?|loc(ation)?|pos(ition)?|translat(e|ion)|")
_FEW_SAMPLES, _SAMPLES_PER_ROW = 2**20, 32  # how much of the take may be gaps


def find_markers(header: Header) -> bool:
    """Give a header with one x, y and z, a clock and a column of names its one marker, which stands for all."""
    if not header.has_clock or (names := header.column(_NAMES)) is None:
        return False
    plain = [role_of(title) for title in header.titles]
    for qualifier in _QUALIFIERS:
        beside = re.compile(rf"^({qualifier})[\W_]?(?=[xyz]$)|(?<=^[xyz])[\W_]?({qualifier})$", re.IGNORECASE)
        roles = [role_of(beside.sub("", title)) if beside.search(title) else "" for title in header.titles]
        if roles.count("x") == roles.count("y") == 1:
            columns = {role: column for column, role in enumerate(roles) if role}
            columns |= {"visibility": plain.index("visibility")} if "visibility" in plain else {}
            header.names, header.markers = names, [Marker("in each row", columns)]
            return True
    return False


def read(header: Header, lines: Sequence[str]) -> Recording:
    assert header.names is not None
    # A root's zeros are kept, which takes its name, so they are judged once the rows are sorted by marker.
    columns = header.columns()
    block = columns.block(lines)
    positions, frames, times = columns.values(block, zeros=False)
    names = block.texts(header.names)
    if (column := header.column(_PEOPLE)) is not None and len(set(people := block.texts(column))) > 1:
        names = [person.strip() + b":" + name.strip() for person, name in zip(people, names, strict=True)]
    markers, marker = _numbered(names)
    stamps = times if frames is None else frames
    assert stamps is not None
    if not np.isfinite(stamps).all() or "" in markers:
        raise DataError("a row has no frame, time or marker: fill it in, or delete the row")
    _, firsts, frame = np.unique(stamps, return_index=True, return_inverse=True)
    check_size(len(firsts), len(markers))
    if len(firsts) * len(markers) > max(_FEW_SAMPLES, _SAMPLES_PER_ROW * len(stamps)):
        raise DataError(
            "its markers share hardly any frames: give the rows of one frame the same number or time"
        )
    if (repeats := np.bincount(frame * len(markers) + marker, minlength=1)).max() > 1:
        at, which = divmod(int(repeats.argmax()), len(markers))
        raise DataError(
            f"it has {repeats.max()} rows for {markers[which][:40]} at {stamps[firsts[at]]:g}: keep one, or tell "
            "people apart in a column named person"
        )
    spread = np.full((len(firsts), len(markers), 3), np.nan)
    spread[frame, marker] = positions[:, 0]
    mark_zeros(spread, markers)
    frames, times = (None if column is None else column[firsts] for column in (frames, times))
    rows = Recording(spread, markers, columns.rate, columns.units)
    return in_time(rows, frames, times, columns.ticks).only(physical(markers))


def _numbered(cells: list[bytes]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the distinct names, in the order of their first rows, and each row's index among them."""
    distinct = dict.fromkeys(cells)
    check_size(0, len(distinct))
    # Spellings that would match as markers are one marker.
    markers: dict[tuple[str, str], tuple[int, str]] = {}
    place_of = {}
    for cell in distinct:
        name = re.sub(r"(?<=\d)\.0$", "", cell.decode().replace("\0", "").strip())
        key = folded(name.rpartition(":")[0]), marker_key(name)
        place_of[cell], _ = markers.setdefault(key, (len(markers), name))
    names = tuple(name for _, name in markers.values())
    return names, np.fromiter(map(place_of.__getitem__, cells), int, len(cells))
