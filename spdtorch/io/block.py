"""Rows of numbers in a text file, with gaps, and the checks that no cell is out of its place."""

import math
import re
from collections.abc import Collection, Sequence
from functools import cache
from itertools import repeat

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from spdtorch.io import text
from spdtorch.io.decimals import numbers_in
from spdtorch.io.recording import check_size
from spdtorch.runtime.errors import DataError

# Short rows are padded, which a small file must not turn into gigabytes.
_FEW_CELLS, _CELLS_PER_CHARACTER = 2**23, 32
_LONGEST_CELL = 255  # bytes, of a number or a name
_CHUNK = 2**15  # cells at a time, which stay in the cache
_COMPARED = 50  # the rows above by which a last number is judged
_FIRST_ROWS = 8


class Block:
    """The rows of ``lines[start:]`` that are not blank, under a header of ``width`` columns.

    With a separator, short rows are padded. Without one, a blank cannot be placed, so each row must be complete.
    """

    def __init__(self, lines: Sequence[str], start: int, separator: str | None, width: int) -> None:
        self._lines, self._start, self._separator, self._width = lines, start, separator, width
        self.rows = [line for line in lines[start:] if line.strip(text.PADDING)]
        # Without a last line break, nothing shows that the last row is whole.
        self._open_end = bool(self.rows) and not text.is_blank(lines[-1])
        cells = len(self.rows) * width
        check_size(cells // 4, 1)  # a marker takes up to four columns
        if cells > max(_FEW_CELLS, _CELLS_PER_CHARACTER * sum(map(len, self.rows))):
            raise DataError(f"its rows hold almost none of its header's {width} columns: export it again")
        if separator and any('"' in row for row in self.rows):
            self._unquote(separator)
        # Between spaces, the cells are counted as they are read.
        separators = map(str.count, self.rows, repeat(self._separator)) if self._separator else ()
        self._counts = np.fromiter(separators, int) + 1
        step = 1 + _CHUNK // width
        self._chunks = [slice(first, first + step) for first in range(0, len(self.rows), step)]

    def _line(self, row: int | np.intp) -> str:
        return f"line {text.filled(self._lines, self._start)[row] + 1}"

    def _unquote(self, separator: str) -> None:
        if all(row.count(separator) == self._width - 1 for row in self.rows):
            self.rows = [row.replace('"', "") for row in self.rows]
        else:  # a quoted cell may hold the separator
            split = (text.cells(row, separator) for row in self.rows)
            self.rows = ["\t".join(cell.replace("\t", " ") for cell in cells) for cells in split]
            self._separator = "\t"

    def _filled(self, index: int) -> int:
        """Count a row's cells, up to the last that is not blank."""
        assert self._separator
        return self.rows[index].rstrip(self._separator + " \0\x1a").count(self._separator) + 1

    def check_complete(self) -> None:
        """Refuse a row that has not one cell for each column."""
        for index in np.flatnonzero(self._counts != self._width).tolist():
            if self._counts[index] < self._width or self._filled(index) > self._width:
                raise DataError(f"it has {self._counts[index]} cells, and the header {self._width}")

    def check_lengths(self, inside: Collection[int], open_ended: bool) -> None:
        """Refuse a row with a cell too many or too few, which shifts the others.

        Some programs leave out the markers that a row ends without. So a row may be shorter than the rest, by whole
        markers: it cannot have as many cells as one of the numbers ``inside`` a marker.
        """
        counts, width = self._counts, self._width
        if not len(counts):
            return
        if self._open_end and len(counts) > 1 and counts[-1] < min(width, counts[-2]):
            raise DataError(f"it is cut short in the middle of {self._line(-1)}: copy or export it again")
        usual = int(np.bincount(counts).argmax())
        if (counts == usual).all() and usual <= width:
            return
        filled = np.array([self._filled(index) for index in range(len(counts))])
        decimal_commas = self._separator == "," and not any("." in row for row in self.rows)
        # If the format allows columns with no title, they are in most rows, or are whole markers.
        untitled = open_ended & (filled > width) & ((counts == usual) | ((filled - width) % 3 == 0))
        too_long = (filled > width) & ~untitled
        if decimal_commas and usual > width + 1:  # blanks at the rows' ends may hide that they are too long
            too_long |= filled > 3 * len(inside)
        if too_long.any():
            raise DataError(
                f"{self._line(too_long.argmax())} has more cells than the header: name every column, and write "
                "decimals with a point"
            )
        full, blanks = filled[counts == usual].max(), counts - filled
        # One blank after the last cell is only a closing separator, if the fullest rows have it too.
        trimmed = (blanks == 0) | ((blanks == 1) & (usual == full + 1))
        whole_markers = (np.abs(filled - full) >= 3) & ~np.isin(filled, list(inside))
        like_others, like_header = (counts == usual) | (filled == full), (filled == width) & (blanks == 0)
        sound = like_others | like_header | untitled | (trimmed & whole_markers)
        if not sound.all():
            raise DataError(
                f"{self._line(sound.argmin())} has {counts[sound.argmin()]} cells and most have {usual}, so its "
                "values may be in the wrong columns: correct it, or export it again"
            )

    def check_last_number(self, columns: Collection[int]) -> None:
        """Refuse a file that seems to stop inside a number: one with fewer decimals than any, or far off its path."""
        if not self._open_end or len(self.rows) < 3:
            return
        *above, last = (row.split(self._separator) for row in self.rows[-_COMPARED:])
        column, cell = len(last) - 1, last[-1].strip()
        if column not in columns or not re.fullmatch(r"[-+.,\d]+", cell):
            return
        others = [row[c].strip() for row in above for c in columns if c < len(row)]
        fewest = min((_decimals(other) for other in others if other[-1:].isdecimal()), default=0)
        path = [row[column].strip() for row in (*above, last) if column < len(row)]
        steps = np.abs(np.diff([value for value in map(text.as_number, path) if math.isfinite(value)]))
        leaps = len(steps) > 1 and steps[-1] > 3 * steps[:-1].max() and len(cell) < len(path[-2])
        if not cell[-1].isdecimal() or _decimals(cell) < fewest or (leaps and _decimals(cell) <= 1):
            raise DataError(
                f"it seems cut short inside its last number, {cell[:40]!r}: copy or export it again or, if that "
                "is right, end the line"
            )

    def first_rows(self) -> dict[int, tuple[str, ...]]:
        """Return the first few cells of each column that those rows all have."""
        split = (row.split(self._separator) for row in self.rows[:_FIRST_ROWS])
        return dict(enumerate(zip(*split, strict=False)))

    def texts(self, column: int) -> list[bytes]:
        """Return a column's cells as they are written, in UTF-8."""
        return [cell for rows in self._chunks for cell in self._cells(rows, [column]).tolist()]

    def numbers(self, *groups: Sequence[int]) -> list[np.ndarray]:
        """Return a table for each group of columns, with NaN for blanks. Other columns may hold anything."""
        columns = [column for group in groups for column in group]
        tables = [np.empty((len(self.rows), len(group))) for group in groups]
        # Beside decimal points, a comma may be a thousands separator, so it is refused.
        has_points = cache(lambda: any(b"." in self._cells(rows, columns).tobytes() for rows in self._chunks))
        for rows in self._chunks:
            cells = self._cells(rows, columns)
            if b"," in cells.tobytes() and not has_points():
                cells = np.frombuffer(cells.tobytes().replace(b",", b"."), cells.dtype)
            values, faults = numbers_in(cells)
            if len(faults):
                line, cell = self._line(rows.start + faults[0] // len(columns)), cells[faults[0]].decode()
                raise DataError(
                    f"{line} holds {cell[:40]!r} where a number belongs: correct it, or export it again"
                )
            parts = np.hsplit(values.reshape(-1, len(columns)), np.cumsum(list(map(len, groups))))
            for table, part in zip(tables, parts, strict=False):
                table[rows] = part
        return tables

    def _cells(self, rows: slice, columns: Sequence[int]) -> np.ndarray:
        """Return some cells as an array of bytes, row after row. Past the end of a row, they are empty."""
        content = "\n".join(["", *self.rows[rows], "\0" * _LONGEST_CELL]).encode()
        characters = np.frombuffer(content if self._separator else content.replace(b"\t", b" "), np.uint8)
        edges = np.flatnonzero((characters == ord("\n")) | (characters == ord(self._separator or " ")))
        starts, lengths = edges[:-1] + 1, np.diff(edges) - 1
        firsts = np.flatnonzero(characters[edges] == ord("\n"))  # each row's first cell
        if not self._separator:  # a run of spaces is one separator
            filled = np.flatnonzero(lengths)
            starts, lengths, firsts = starts[filled], lengths[filled], filled.searchsorted(firsts)
            self._check_spaced(rows.start, np.diff(firsts))
        wanted = firsts[:-1, None] + np.asarray(columns)
        lengths = lengths.take(wanted, mode="clip") * (wanted < firsts[1:, None])
        if (size := lengths.max(initial=1)) > _LONGEST_CELL:
            raise DataError(f"it has a cell of {size} bytes where a number or name belongs: export it again")
        cells = sliding_window_view(characters, size).view(f"S{size}")[
            starts.take(wanted.ravel(), mode="clip"), 0
        ]
        masks = np.tri(size + 1, size, -1, np.uint8)  # row n keeps n bytes
        return (cells.view(np.uint8) * masks.take(lengths, axis=0).ravel()).view(cells.dtype)

    def _check_spaced(self, first: int, counts: np.ndarray) -> None:
        if (odd := np.flatnonzero(counts != self._width)).size:
            raise DataError(
                f"{self._line(first + odd[0])} holds {counts[odd[0]]} values, not {self._width}: it is damaged or cut "
                "short, or has a cell that is blank or holds a space, which spaces cannot separate"
            )


def _decimals(cell: str) -> int:
    return len(cell.replace(",", ".").partition(".")[2])
