"""A study's own columns, in a manifest or a packed file: the part that each plays, and what raters said."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spdtorch.io.names import folded
from spdtorch.io.text import as_number
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed

ROLES = ("file", "subject", "label", "start", "end", "take", "person", "rater")

# How R, pandas, databases and people write a missing value. "None" may well be a label.
_MISSING = {"NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL"}


class Wanted:
    """What is asked of a data set's columns.

    ``columns`` names the column for some ``ROLES``, and ``targets`` those of the ratings. In a ``labelled`` data
    set, each clip needs a subject, and its ratings or else a label.
    """

    def __init__(
        self,
        labelled: bool = True,
        columns: Mapping[str, object] | None = None,
        target: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(columns or {}, Mapping) or not set(columns or {}) <= set(ROLES):
            raise OptionError(
                f"data.columns names a column for some of {', '.join(ROLES)}, as in data.columns={{label:mood}}"
            )
        self.labelled = labelled
        self.columns = {role: str(title) for role, title in (columns or {}).items() if title is not None}
        self.targets = list(dict.fromkeys(map(str, [target] if isinstance(target, str) else target or ())))

    @property
    def needed(self) -> list[str]:
        """The roles that each clip must fill."""
        if not self.labelled:
            return []
        return ["subject"] if self.targets else ["subject", "label"]

    def said(self, labels: Iterable[str], numbers: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        """Return a clip's ``label``, ``votes`` and ``ratings``, from the cells that its raters filled."""
        votes = tuple(filter(None, labels))
        ratings = {name: tuple(rating(c, name) for c in cells if c) for name, cells in numbers.items()}
        if self.labelled and (absent := [name for name in self.targets if not ratings[name]]):
            raise DataError(f"has no {' or '.join(absent)}: fill it in, or leave the clip out")
        label = max(sorted(set(votes)), key=votes.count, default="")
        ratings = {name: values for name, values in ratings.items() if values}
        return {"label": label, "votes": votes if len(votes) > 1 else (), "ratings": ratings}


def given(cell: str) -> str:
    """Return a cell, or nothing if it stands for a missing value."""
    return "" if cell in _MISSING else cell


def given_subjects(cells: Sequence[str]) -> list[str]:
    """Like ``given``, but among subjects who go by their initials, NA is one of them."""
    initials = any(len(cell) == 2 and cell.isalpha() and cell.isupper() for cell in set(cells) - {"NA"})
    return [cell if initials and cell == "NA" else given(cell) for cell in cells]


def given_labels(cells: Sequence[str]) -> list[str]:
    """Like ``given``, but drop a full stop that a label has only in some cells."""
    known = set(map(folded, set(cells)))
    return [given(cell[:-1] if cell.endswith(".") and folded(cell[:-1]) in known else cell) for cell in cells]


def rating(cell: str, name: str) -> float:
    """Return the number in a cell of the column ``name``."""
    if math.isfinite(value := as_number(cell)):
        return value
    raise DataError(f"has {cell[:40]!r} as its {name}: data.target needs a number, or a blank")


def title_of(name: str, titles: Iterable[str], option: str) -> str:
    """Return the title that ``option`` names, in any letter case."""
    titles = list(dict.fromkeys(titles))
    if found := [name] if name in titles else [title for title in titles if folded(title) == folded(name)]:
        return found[0]
    raise OptionError(f"{option} names {name!r}, but the data's columns are: {listed(titles, 30) or 'none'}")
