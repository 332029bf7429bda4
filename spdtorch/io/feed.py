"""Reading a wide table while it is still being written, as from a pipe."""

import math
from codecs import getincrementaldecoder
from collections.abc import Callable, Iterator
from io import BufferedIOBase, IncrementalNewlineDecoder
from itertools import chain

import numpy as np

from spdtorch.io.clock import ticks_per_second
from spdtorch.io.formats.wide import NAME, find_columns
from spdtorch.io.rows import Columns
from spdtorch.runtime.errors import DataError

_MOST_BYTES = 2**20  # of one read, and of one line
_MOST_TITLE_LINES = 50
# The frame rate is judged from the first second, if it has this many rows.
_FEWEST_ROWS, _MOST_ROWS = 10, 2000
_PARSES_A_SECOND = 25  # of a faster feed, since a few rows cost no more than one

Batch = tuple[np.ndarray, np.ndarray]


def _lines(source: BufferedIOBase) -> Iterator[list[str]]:
    """Yield the lines as they come, waiting only when there is none."""
    decoder = IncrementalNewlineDecoder(getincrementaldecoder("utf-8-sig")("replace"), translate=True)
    rest = ""
    while chunk := source.read1(_MOST_BYTES):
        *lines, rest = (rest + decoder.decode(chunk)).split("\n")
        if len(rest) > _MOST_BYTES:
            raise DataError("the input has a line of over a megabyte: end each row with a newline")
        yield lines
    yield (rest + decoder.decode(b"", final=True)).split("\n")


class Feed:
    """The rows of a table, as batches of positions with their times in seconds. It reads the first second at once.

    The ``rate`` is judged from the times unless given; ``default_rate`` is for a table with none. A row that cannot be
    read is passed to ``report`` as a sentence, and leaves a gap.
    """

    def __init__(
        self,
        source: BufferedIOBase,
        report: Callable[[str], None],
        rate: float | None,
        default_rate: float | None,
    ) -> None:
        self._report, self._read, self._rows = report, 0, 0
        self.rate = 0.0
        batches = _lines(source)
        self.columns, first = self._find_header(batches)
        self._batches = map(self._parse, self._gathered(chain([first], batches)))
        self._early: list[Batch] = []
        if self.columns.time is not None:
            self._ticks, self.rate = self._judge_clock(rate)
        elif known := rate or default_rate:
            self._ticks = self.rate = known
        else:
            raise DataError("the input has no time column: add one, or set data.rate")

    def __iter__(self) -> Iterator[Batch]:
        for positions, clock in chain(self._early, self._batches):
            if len(clock):
                yield positions, clock / self._ticks

    def _find_header(self, batches: Iterator[list[str]]) -> tuple[Columns, list[str]]:
        head: list[str] = []
        for lines in batches:
            head += lines
            if columns := find_columns(head[:_MOST_TITLE_LINES]):
                self._read = columns.first_row
                return columns, head[columns.first_row :]
            if len(head) >= _MOST_TITLE_LINES:
                break
        raise DataError(
            f"the input is {'not ' + NAME if any(head) else 'empty'}: send a header, then a row for each frame"
        )

    def _gathered(self, batches: Iterator[list[str]]) -> Iterator[list[str]]:
        held: list[str] = []
        for lines in batches:
            held += lines
            if len(held) >= self.rate // _PARSES_A_SECOND:
                yield held
                held = []
        yield held

    def _judge_clock(self, rate: float | None) -> tuple[float, float]:
        """Return how many of the time column's units make a second, and the frame rate."""
        times = np.empty(0)
        for batch in self._batches:
            self._early.append(batch)
            times = np.append(times, batch[1])[:_MOST_ROWS]
            if len(times) >= _FEWEST_ROWS and (count := self._rows_in_a_second(times, rate)) <= len(times):
                times = times[:count]  # so that the rate does not depend on how the rows arrived
                break
        steps = np.diff(times)
        if not (steps > 0).any():
            raise DataError(
                "the input ended before its times showed a frame rate: send more rows, with rising times"
            )
        ticks = ticks_per_second(times, rate or math.nan, self.columns.ticks)
        usual = np.median(steps[steps > 0])
        found = ticks / steps[np.abs(steps - usual) <= 0.75 * usual].mean()
        # Rounded times and jitter leave about this error in one second.
        return ticks, rate or float(round(found) if abs(found - round(found)) < 0.01 * found else found)

    def _rows_in_a_second(self, times: np.ndarray, rate: float | None) -> int:
        first = times[:_FEWEST_ROWS]
        seconds = np.median(np.diff(first)) / ticks_per_second(first, rate or math.nan, self.columns.ticks)
        return int(np.clip(1 / max(seconds, 1e-9), _FEWEST_ROWS, _MOST_ROWS))

    def _parse(self, lines: list[str]) -> Batch:
        numbered = [(self._read + place, line) for place, line in enumerate(lines, 1) if line.strip()]
        self._read += len(lines)
        return self._parse_rows(numbered)

    def _parse_rows(self, numbered: list[tuple[int, str]]) -> Batch:
        """Return the positions and the clock of the sound rows. Halving finds the others."""
        nothing = np.empty((0, len(self.columns.markers), 3)), np.empty(0)
        if not numbered:
            return nothing
        try:
            positions, frames, times = self.columns.parse([line for _, line in numbered])
            clock = times if self.columns.frame is None or times is not None else frames
            clock = self._rows + np.arange(len(positions), dtype=float) if clock is None else clock
            if len(positions) < len(numbered) or not (np.abs(clock) / (self.columns.ticks or 1) < 1e19).all():
                raise DataError("it has no time")
        except DataError as error:
            if len(numbered) > 1:
                middle = len(numbered) // 2
                first, second = self._parse_rows(numbered[:middle]), self._parse_rows(numbered[middle:])
                return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
            self._report(f"line {numbered[0][0]} was skipped: {str(error).removeprefix('line 1 ')}")
            self._rows += 1
            return nothing
        self._rows += len(positions)
        return positions, clock
