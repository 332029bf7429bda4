"""Headers of several rows, as DeepLabCut, Visual3D and Captury write: the names stand above a row of axes."""

import re
from collections.abc import Sequence

from spdtorch.io import text
from spdtorch.io.formats.wide.titles import OTHER_QUANTITY, Header, Marker, role_of

# Visual3D's kinds of signal, other than the TARGET that a marker is.
_COMPUTED = "link_model_based|kinetic_kinematic|landmark|derived|metric|analog|force|cofp|freemoment"
_NO_MARKER = re.compile(f"{_COMPUTED}|{OTHER_QUANTITY.pattern}", re.IGNORECASE)


def find_markers(header: Header, lines: Sequence[str]) -> bool:
    """Give a header that is a row of axes the markers that the rows above it name, if they do."""
    groups = _groups([role_of(title.rstrip("0123456789")) for title in header.titles])
    above = [text.cells(line, header.separator) for line in lines[: header.row] if not text.is_blank(line)]
    # A name stands over one of its columns, or over each.
    spans = [slice(min(group.values()), max(group.values()) + 1) for group in groups]
    words = [[next(filter(None, row[span]), "") for span in spans] for row in above[::-1]]
    words = [row for row in words if 2 * sum(map(bool, row)) > len(row)]
    if not words or not header.separator:
        return False
    names = max(words, key=lambda row: (len(set(row)), not "".join(row).isdecimal()))
    if len(set(names)) < len(header.markers):  # titles such as x0 tell more markers apart than that row
        return False
    kept = [
        index
        for index, group in enumerate(groups)
        if names[index] and "w" not in group and not any(_NO_MARKER.fullmatch(row[index]) for row in words)
    ]
    # A row that tells repeated names apart is that of the people.
    if len({names[index] for index in kept}) < len(kept):
        people = max(words, key=lambda row: len({(row[index], names[index]) for index in kept}))
        if len({people[index] for index in kept}) > 1 and people is not names:
            names = [f"{person}:{name}" for person, name in zip(people, names, strict=True)]
    header.markers = [Marker(names[index], groups[index]) for index in kept]
    header.open_ended = header.separator != ","  # Captury's rows go on; after commas, that may be decimals
    for row in above:
        header.find_clock(row[: spans[0].start])
    return True


def _groups(roles: Sequence[str]) -> list[dict[str, int]]:
    """Return the column of each role, for each run of different roles that has two axes or more."""
    groups: list[dict[str, int]] = [{}]
    for column, role in enumerate(roles):
        if not role or role in groups[-1]:
            groups.append({})
        if role:
            groups[-1][role] = column
    return [group for group in groups if len(group.keys() & set("xyz")) > 1]
