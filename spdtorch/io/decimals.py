"""Reading cells as numbers, which is most of the work of reading a text file."""

import re
from contextlib import suppress

import numpy as np

from spdtorch.io.text import as_number

# How C runtimes on Windows, spreadsheets, R and Python print a value that is not a number.
_GAP = re.compile(r"|[+-]?(1\.#[A-Z]+\d*|nan(\(\w+\))?)|#?N/A|NULL|NA|None", re.IGNORECASE)
_DIGITS = 15  # that a float always holds exactly
_POWERS = np.array([float(10**places) for places in range(_DIGITS)])


def numbers_in(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers in an array of bytes, with NaN at gaps, and the indices of cells that are neither.

    >>> numbers_in(np.array([b"-0.25", b"1e3", b"NA", b"high"]))
    (array([-2.5e-01,  1.0e+03,      nan,      nan]), array([3]))
    """
    values, plain = _plain_decimals(cells)
    rest = np.flatnonzero(~plain)
    with suppress(ValueError):
        if b"_" not in cells[rest].tobytes():  # Python would read 1_0 as 10
            values[rest] = cells[rest].astype(float)
            return values, rest[:0]
    distinct, which = np.unique(cells[rest], return_inverse=True)
    words = [cell.decode().strip().strip("\0") for cell in distinct.tolist()]
    values[rest] = np.array([np.nan if "," in word else as_number(word) for word in words])[which]
    is_gap = np.array([bool(_GAP.fullmatch(word)) for word in words])[which]
    return values, rest[np.isnan(values[rest]) & ~is_gap]


def _plain_decimals(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the cells that are empty or hold only a minus, digits and a point, and which those are.

    All cells are read together, a character at a time, which is several times as fast as NumPy's own parser. The
    digits and the power of ten are both exact, so their quotient is the very float that parsing would give.
    """
    characters = cells.view(np.uint8).reshape(len(cells), -1)[:, :_DIGITS].T.copy()
    whole, (digits, points, decimals) = np.zeros(len(cells)), np.zeros((3, len(cells)), np.uint8)
    for character in characters:
        digit = character - ord("0")
        is_digit = (digit < 10).view(np.uint8)
        whole *= 1 + 9 * is_digit
        whole += digit * is_digit
        digits += is_digit
        points += character == ord(".")
        decimals += is_digit & points
    negative, lengths = characters[0] == ord("-"), np.strings.str_len(cells)
    values = whole / _POWERS.take(decimals) * (1 - 2.0 * negative)
    values[lengths == 0] = np.nan
    return values, (lengths == 0) | ((digits > 0) & (points <= 1) & (negative + digits + points == lengths))
