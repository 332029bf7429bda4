"""Writing C3D. ezc3d could do it, but it is slow and never frees the frames of a file that it has written."""

import math
import os
import struct
from collections.abc import Sequence

import numpy as np

from spdtorch.io.formats.c3d.encoding import BLOCK, CHAR, FLOAT, INT, INTEL, LAST_FRAME, chain_entry
from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import atomic_write

_MOST = 255  # what one byte can count: the texts of a parameter, the bytes of a text, and the blocks
_LONGEST_NAME = 128  # so that a record of 255 names stays within a signed 16-bit length
_POINT, _ANALOG = 1, 2
_UNSCALED_FLOATS = -1.0


def write_c3d(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a recording as a floating-point C3D file, atomically."""
    frames, markers, _ = recording.positions.shape
    if not (0 < frames < LAST_FRAME and markers and recording.rate > 0):
        raise DataError(f"{path}: C3D is written with a rate, markers and 1 to {LAST_FRAME - 1} frames")
    longest = max(len(text.encode()) for text in (*recording.markers, recording.units or ""))
    if longest > _LONGEST_NAME or (markers + 1) * longest > (_MOST - 4) * BLOCK:
        raise DataError(f"{path}: its marker names are too long for C3D: shorten them")
    blocks = math.ceil((4 + len(_parameters(recording, 0))) / BLOCK)
    data_start = blocks + 2  # blocks count from 1, which is the header
    header = struct.pack(
        "<2B5Hf2Hf", 2, 0x50, markers, 0, 1, frames, 0, _UNSCALED_FLOATS, data_start, 0, recording.rate
    )
    parameters = bytes([1, 0x50, blocks, INTEL]) + _parameters(recording, data_start)
    # A point is x, y, z and a residual, which is negative at a gap.
    points = np.zeros((frames, markers, 4), "<f4")
    points[..., :3] = recording.positions
    points[np.isnan(recording.positions).any(axis=2)] = 0, 0, 0, -1
    with atomic_write(path) as partial, partial.open("wb") as file:
        for section in (header, parameters, points.tobytes()):
            file.write(section + bytes(-len(section) % BLOCK))


def _parameters(recording: Recording, data_start: int) -> bytes:
    """Return the chain of records that describes the points, and says that there are no analog channels."""
    frames, markers, _ = recording.positions.shape
    records = [
        chain_entry(b"POINT", -_POINT),
        _number(b"USED", _POINT, INT, markers),
        _number(b"FRAMES", _POINT, INT, frames),
        _number(b"DATA_START", _POINT, INT, data_start),
        _number(b"SCALE", _POINT, FLOAT, _UNSCALED_FLOATS),
        _number(b"RATE", _POINT, FLOAT, recording.rate),
        _texts(b"UNITS", [recording.units or ""]),
    ]
    for part, start in enumerate(range(0, markers, _MOST), 1):
        name = b"LABELS" if part == 1 else b"LABELS%d" % part
        records.append(_texts(name, recording.markers[start : start + _MOST]))
    records += [
        chain_entry(b"ANALOG", -_ANALOG),
        _number(b"USED", _ANALOG, INT, 0),
        _number(b"RATE", _ANALOG, FLOAT, 0),
    ]
    return b"".join(records) + bytes(2)  # a record without a name ends the chain


def _number(name: bytes, group: int, kind: int, value: float) -> bytes:
    return chain_entry(name, group, struct.pack("<bBH" if kind == INT else "<bBf", kind, 0, value))


def _texts(name: bytes, texts: Sequence[str]) -> bytes:
    encoded = [text.encode() for text in texts]
    width = max(1, *map(len, encoded))
    shape = (width,) if name == b"UNITS" else (width, len(texts))
    values = b"".join(text.ljust(width) for text in encoded)
    return chain_entry(name, _POINT, struct.pack("bB", CHAR, len(shape)) + bytes(shape) + values)
