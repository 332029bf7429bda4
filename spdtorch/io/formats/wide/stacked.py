"""Headers of several rows, as DeepLabCut, Visual3D and Captury write: the names stand above a row of axes."""

import re
from collections.abc import Sequence

from spdtorch.io import text
from spdtorch.io.formats.wide.titles import OTHER_QUANTITY, Header, Marker, role_of
from spdtorch.io.recording import METRES, unit_symbol

# Visual3D's kinds of signal, other than the TARGET that a marker is.
_COMPUTED = re.compile(
    r"link_model_based|kinetic_kinematic|landmark|derived|metric|analog|force|cofp|freemoment"
)


def find_markers(header: Header, lines: Sequence[str]) -> bool:
    """Give a header that is a row of axes the markers that the rows above it name, if they do."""
    groups = _groups([role_of(title) for title in header.titles])
    above = [text.cells(line, header.separator) for line in lines[: header.row] if not text.is_blank(line)]
    # A name stands over its x alone, or over each of its columns.
    words = [[row[group["x"]] if group["x"] < len(row) else "" for group in groups] for row in above[::-1]]
    words = [row for row in words if 2 * sum(map(bool, row)) > len(row)]
    if not words or not header.separator:
        return False
    names = max(words, key=lambda row: (len(set(row)), not "".join(row).isdecimal()))
    header.find_units(lines)
    kept = [
        index
        for index, group in enumerate(groups)
        if names[index]
        and "w" not in group
        and unit_symbol(header.units[group["x"]]) in ("", "px", "pixels", *METRES)
        and not any(
            OTHER_QUANTITY.fullmatch(row[index]) or _COMPUTED.fullmatch(row[index].lower()) for row in words
        )
    ]
    # A row that tells repeated names apart is that of the people.
    if len({names[index] for index in kept}) < len(kept):
        people = max(words, key=lambda row: len({(row[index], names[index]) for index in kept}))
        if len({people[index] for index in kept}) > 1 and people is not names:
            names = [f"{person}:{name}" for person, name in zip(people, names, strict=True)]
    header.markers = [Marker(names[index], groups[index]) for index in kept]
    header.open_ended = header.separator != ","  # Captury's rows go on; after commas, that may be decimals
    for row in above:
        header.find_clock(row[: groups[0]["x"]])
    return True


def _groups(roles: Sequence[str]) -> list[dict[str, int]]:
    """Return the column of each role, for each run of them that starts with x and y."""
    groups: list[dict[str, int]] = []
    for column, role in enumerate(roles):
        if role == "x" and roles[column + 1 : column + 2] == ["y"]:
            groups.append({"x": column})
        elif role and groups and column == max(groups[-1].values()) + 1:
            groups[-1].setdefault(role, column)
    return groups
