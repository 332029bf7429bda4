"""The columns of a manifest that cut clips from a take. One that went unnoticed would score whole takes."""

import math
import re
from collections.abc import Mapping

from spdtorch.io.columns import given
from spdtorch.io.names import letters
from spdtorch.io.tables import Table
from spdtorch.io.text import as_number
from spdtorch.runtime.errors import DataError

EDGES = {
    "start": "start|begin|beginning|onset|from|tmin",
    "end": "end|stop|finish|offset|to|until|tmax",
    "duration": "duration|dur|length",
}

_WHAT = "(clip|segment|t|time)?"
_SECONDS = "(time)?(in)?(s|secs?|seconds|ssmsec)?"
_CLOCK = "(time)?(in)?(h{0,2}m{1,2}ss|minsec)(ms|msec|f+|s+)?"
# Words that show a column to be about an edge, though not how to read it.
_HINTS = {
    "start": r"start\w*|\w*start|begin\w*|onset\w*|first ?(frame|sample)|from|in ?(point|time|frame)|(time|frame) ?in",
    "end": r"end|ends|ending|(end|stop|offset)(time|frame|sample|index|idx|ms|sec)\w*|(frame|time)end|stop|finish\w*"
    r"|offset|last ?(frame|sample)|to|until|out ?(point|time|frame)|(time|frame) ?out",
    "duration": r"duration\w*|dur|length|(n|num) ?frames",
}
_CALENDAR = re.compile(r"\b(date|day|year|age)\b")
_NUMERIC = re.compile(r"-?\d+(:\d+)*([.,;]\d+)? ?[a-z]{0,6}")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d))?(\d*[.,]?\d*(?:e[+-]?\d+)?) ?(?:s|sec)?", re.IGNORECASE)


class Stretches:
    """Finds a table's start, end and duration, and refuses other columns that seem to give them."""

    def __init__(self, table: Table, chosen: Mapping[str, int]) -> None:
        """``chosen`` has the place of each column that the user has given a part."""
        self._table, self._chosen = table, set(chosen.values())
        self.places = {edge: chosen[edge] for edge in EDGES if edge in chosen}
        self._on_clock: set[str] = set()
        for edge in EDGES:
            if edge not in chosen:
                self._find(edge)
        # A duration alone only describes the take, and beside an end it adds nothing.
        cuts_by_duration = "start" in self.places and "end" not in self.places
        if not cuts_by_duration:
            self.places.pop("duration", None)
        # An offset ends a clip only beside an onset. Elsewhere it may start one, or shift a clock.
        lone_offset = "offset" in self._title("end").lower() and "onset" not in self._title("start").lower()
        if lone_offset and "end" not in chosen:
            del self.places["end"]
        for edge in ("start", "end", "duration") if cuts_by_duration else ("start", "end"):
            if edge not in self.places:
                self._refuse_hint(edge)

    def _title(self, edge: str) -> str:
        return self._table.titles[self.places[edge]] if edge in self.places else ""

    def _cells(self, place: int) -> list[str]:
        return [row[place] for _, row in self._table.rows if place < len(row) and row[place]]

    def _find(self, edge: str) -> None:
        """Take the column with the edge's plain name, else one in seconds, else one in minutes and seconds."""
        titles = {i: letters(title) for i, title in enumerate(self._table.titles) if i not in self._chosen}
        named = f"{_WHAT}({EDGES[edge]})"
        for pattern in (edge, named + _SECONDS, named + _CLOCK):
            places = [i for i, title in titles.items() if re.fullmatch(pattern, title) and self._cells(i)]
            if pattern != edge:  # words such as "from" and "length" also head columns of text
                places = [i for i in places if re.search(r"[\d\0]", "".join(self._cells(i)))]
            if len(places) > 1:
                both = " and ".join(repr(self._table.titles[place]) for place in places[:2])
                raise DataError(f"it has two columns that give the {edge}, {both}: rename one")
            if places:
                self.places[edge] = places[0]
                if pattern.endswith(_CLOCK):
                    self._on_clock.add(edge)
                return

    def _refuse_hint(self, edge: str) -> None:
        taken = {*self.places.values(), *self._chosen}
        for place, title in enumerate(self._table.titles):
            words = re.sub(r"[\W_\d]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", title[:200])).lower()
            hints = re.search(rf"\b({_HINTS[edge]})\b", words) and not _CALENDAR.search(words)
            if hints and place not in taken and any(map(_NUMERIC.fullmatch, self._cells(place))):
                raise DataError(
                    f"its column {title!r} seems to cut clips, by frame number, another unit or an unclear rule: "
                    "give columns start and end, in seconds, or rename it if it cuts nothing"
                )

    def of(self, row: dict[str, str]) -> tuple[float | None, float | None]:
        """Return a row's start and end, in seconds."""
        start, end, duration = (self._seconds(row[edge], edge) for edge in EDGES)
        if duration is not None:
            end = round((start or 0) + duration, 9)
        if end is not None and end <= (start or 0):
            raise DataError("does not end after it starts: correct start and end")
        return start, end

    def _seconds(self, cell: str, edge: str) -> float | None:
        if not given(cell):
            return None
        # Under mm:ss, 1.30 could be 90 seconds.
        if (match := _TIME.fullmatch(cell)) and (match[2] or edge not in self._on_clock or cell == "0"):
            hours, minutes, seconds = map(as_number, match.groups("0"))
            if math.isfinite(total := 3600 * hours + 60 * minutes + seconds):
                return total
        raise DataError(
            f"has {cell[:40]!r} under {self._title(edge)!r}: give seconds or m:ss from the take's first frame"
        )
