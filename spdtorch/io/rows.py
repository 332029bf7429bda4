"""The one reader of tables with a row for each frame. A format only says what its header means, as ``Columns``."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spdtorch.io import estimates
from spdtorch.io.block import Block
from spdtorch.io.clock import clock_times, counts_frames, in_time, ticks_per_second, time_title
from spdtorch.io.recording import NO_FRAMES, NO_MARKERS, Recording, check_length, check_size, mark_gaps
from spdtorch.io.text import as_number
from spdtorch.runtime.errors import DataError

_MOST_CLOCKS = 4  # each takes a pass over the rows


class Rows(NamedTuple):
    """(rows, markers, 3) positions with NaN at gaps, and the columns of frame numbers and of times, if any."""

    positions: np.ndarray
    frames: np.ndarray | None
    times: np.ndarray | None


@dataclass(frozen=True)
class Columns:
    """What a header says of the rows below it. Columns and lines count from 0."""

    first_row: int
    separator: str | None
    width: int
    """How many columns the header covers."""
    markers: tuple[str, ...]
    coordinates: Sequence[int]
    """The x, y and z of each marker in turn."""
    frame: int | None = None
    time: int | None = None
    ticks: float | None = None
    """How many of the time column's units make a second, if its title says."""
    others: Mapping[int, str] = field(default_factory=dict)
    """The titles of the columns that may yet turn out to hold a clock."""
    visibility: Mapping[int, int] = field(default_factory=dict)
    """The column of each marker's visibility, by the marker's index."""
    rate: float = math.nan
    units: str | None = None
    promised: float = 0
    """How many rows the header counts."""
    estimated: bool = False
    """Whether positions may be centred on the root, whose zeros are then no gap."""
    open_ended: bool = False
    """Whether rows may go on with columns that have no title."""

    def parse(self, lines: Sequence[str]) -> Rows:
        """Return the values in some lines of a live feed, each of which must have a cell for each column."""
        block = Block([*lines, ""], 0, self.separator, self.width)
        block.check_complete()
        return self.values(block)

    def read(self, lines: Sequence[str]) -> Recording:
        """Return the recording in a whole file's lines."""
        check_size(int(self.promised), len(self.markers))
        if not self.markers:
            raise DataError(NO_MARKERS)
        block = self.block(lines)
        positions, frames, times = self.values(block)
        if times is None and self.others:
            frames, times = _found_clock(block, self.others, frames)
        return in_time(Recording(positions, self.markers, self.rate, self.units), frames, times, self.ticks)

    def block(self, lines: Sequence[str]) -> Block:
        """Return a file's rows, after refusing any whose cells are shifted or cut short."""
        block = Block(lines, self.first_row, self.separator, self.width)
        check_length(self.promised, len(block.rows))
        if not block.rows:
            raise DataError(NO_FRAMES)
        ends = zip(self.coordinates[::3], self.coordinates[2::3], strict=True)
        inside = {column for x, z in ends if z == x + 2 for column in (x + 1, z)}
        block.check_lengths(inside, self.open_ended)
        block.check_last_number(self.coordinates)
        return block

    def values(self, block: Block, zeros: bool = True) -> Rows:
        """Return a block's values. Without ``zeros``, the caller is to mark the gaps that those stand for."""
        check_size(len(block.rows), len(self.markers))
        frame, time = ([] if column is None else [column] for column in (self.frame, self.time))
        of_day = self.time is not None and ":" in "".join(block.first_rows().get(self.time, ()))
        coordinates, seen, frames, times = block.numbers(
            self.coordinates, list(self.visibility.values()), frame, [] if of_day else time
        )
        positions = coordinates.reshape(len(coordinates), len(self.markers), 3)
        empty = np.isnan(positions).all(axis=0)
        if partial := np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1)).tolist():
            raise DataError(
                f"its marker {self.markers[partial[0]][:40]} lacks its X, Y or Z: export it again"
            )
        if zeros and self.estimated:
            estimates.mark_zeros(positions, self.markers)
        else:
            mark_gaps(positions, zeros)
        if self.visibility:
            visibility = np.full(positions.shape[:2], np.nan)
            visibility[:, list(self.visibility)] = seen
            estimates.hide_unseen(positions, visibility)
        if of_day:
            times = clock_times([cell.decode() for cell in block.texts(*time)])
        return Rows(positions, frames.ravel() if frame else None, times.ravel() if time else None)


def _found_clock(
    block: Block, titles: Mapping[int, str], frames: np.ndarray | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the frame numbers and seconds of a table with no time column, so that missing rows do not close up.

    A column that rises all through gives the times if its title speaks of time, or else may count the frames.
    """
    starts = {c: np.array([*map(as_number, cells)]) for c, cells in block.first_rows().items() if c in titles}
    timed = [c for c, start in starts.items() if "time" in titles[c].lower() and _rises(start)]
    counted = [column for column, start in starts.items() if counts_frames(start)]
    for column in (timed + counted)[:_MOST_CLOCKS]:
        values = block.numbers([column])[0].ravel()
        if column in timed and _rises(values):
            _, ticks = time_title("time" + titles[column].lower().rpartition("time")[2])
            with suppress(DataError):  # it gives no likely rate
                return frames, values / ticks_per_second(values, ticks=ticks)
        # Of several, the one that skips is the camera's. A table's own index never does.
        if counts_frames(values) and (frames is None or (_skips(values) and not _skips(frames))):
            frames = values
    return frames, None


def _rises(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values[1:] > values[:-1]).all())


def _skips(frames: np.ndarray) -> bool:
    return bool(np.ptp(np.diff(frames.clip(-1e15, 1e15))) > 0)


def xyz(x_columns: Sequence[int]) -> list[int]:
    """Return each marker's X column and the two after it."""
    return [column + axis for column in x_columns for axis in range(3)]
