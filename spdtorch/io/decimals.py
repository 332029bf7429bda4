"""Parsing rows of numbers, which is most of the work of reading a text file.

NumPy parses integers four times as fast as floats. So plain decimals are read without their points, and then
divided by a power of ten. Both are exact, so the quotient is the very float that parsing would give.
"""

from collections.abc import Sequence

import numpy as np

_CHUNK = 2**18  # characters at a time, which stay in the cache
_POWERS = np.array([float(10**places) for places in range(23)])  # those that a float holds exactly
_GAP = 2**62  # stands in for nan, among integers that are below 2**53


def parse_rows(
    rows: Sequence[str], separator: str | None, columns: Sequence[int] | None = None
) -> np.ndarray:
    """Return what ``np.loadtxt`` would: the ``columns`` of some rows, or all. Raise ``ValueError`` if it would.

    >>> parse_rows(["1,-0.25,nan", "2,1e3,7."], ",", [1, 2]).tolist()
    [[-0.25, nan], [1000.0, 7.0]]
    """
    step, tables = max(1, _CHUNK // (len(rows[0]) + 1)), []
    mostly_wanted = columns is None or 2 * len(columns) > len(rows[0].split(separator))
    for chunk in (rows[start : start + step] for start in range(0, len(rows), step)):
        promising = mostly_wanted and _plain_decimals(chunk[:1], separator) is not None
        table = _plain_decimals(chunk, separator) if promising else None
        if table is None or (columns and max(columns) >= table.shape[1]):
            tables.append(np.loadtxt(chunk, delimiter=separator, usecols=columns, comments=None, ndmin=2))
        else:
            tables.append(table if columns is None else table[:, columns])
    return np.concatenate(tables)


def _plain_decimals(rows: Sequence[str], separator: str | None) -> np.ndarray | None:
    """Return the whole table, if each cell is nan or has only a minus, a point and digits that a float can hold."""
    text = "\n".join([*rows, ""]).encode(errors="replace")
    if b"n" in text:  # the search for one letter is much the quicker
        text = text.replace(b"nan", b"%d" % _GAP)
    between = f"{separator or ' '} \t\n".encode()
    digits = text.translate(None, b".")
    if digits.translate(None, b"0123456789-" + between) or digits.isspace():
        return None
    try:
        integers = np.loadtxt(digits.decode().splitlines(), np.int64, delimiter=separator, ndmin=2)
    except ValueError:
        return None
    characters = np.frombuffer(text.translate(bytes.maketrans(between, b" " * len(between))), np.uint8)
    is_space, is_point = characters == ord(" "), characters == ord(".")
    is_end = is_space & ~np.append(True, is_space[:-1])
    # Among the points and the ends of cells, a cell's point is the mark just before its end.
    marks = np.flatnonzero(is_point | is_end)
    points = is_point[marks]
    ends = np.flatnonzero(~points)
    places = np.where(points[ends - 1], marks[ends] - marks[ends - 1] - 1, 0)
    misplaced = (points[1:] & points[:-1]).any() or (is_point[:-1] & (characters[1:] == ord("-"))).any()
    gaps = integers == _GAP
    exact = ((integers > -(2**53)) & (integers < 2**53)) | gaps
    if misplaced or len(places) != integers.size or places.max() >= len(_POWERS) or not exact.all():
        return None
    return np.where(gaps, np.nan, integers / _POWERS[places].reshape(integers.shape))
