"""The parameters that describe a C3D file's points.

ezc3d is not used to read them: it has no MIPS support, rewrites counts that it doubts, and crashes or exhausts
memory on some real files.
"""

import math
import re
import struct
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import numpy as np

from spdtorch.io.formats.c3d.encoding import CURE, as_floats, byte_order
from spdtorch.runtime.errors import DataError

MODEL_OUTPUTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")

_CHAR, _BYTE, _INT, _FLOAT = -1, 1, 2, 4  # a parameter's type, whose magnitude is its size in bytes
_TEXTS = re.compile(rf"POINT:(UNITS|(LABELS|{'|'.join(MODEL_OUTPUTS)})\d?\d?)")
_NUMBERS = re.compile(
    r"POINT:(USED|FRAMES|LONG_FRAMES|SCALE|RATE|DATA_START)|ANALOG:(USED|RATE)|ROTATION:(USED|DATA_START)"
    r"|TRIAL:ACTUAL_(START|END)_FIELD"
)
_MAX_SECTION = 2**22


class Parameters(dict[str, list[Any]]):
    """Each parameter's values, by ``GROUP:NAME``."""

    def number(self, name: str) -> float:
        """Return a parameter's first value, or 0 if it is absent or not finite."""
        value = self.get(name, [0])[0]
        return float(value) if math.isfinite(value) else 0

    def texts(self, name: str) -> list[str]:
        """Return a list that, past 255 entries, goes on in NAME2, NAME3 and so on."""
        further = takewhile(self.__contains__, (f"{name}{part}" for part in count(2)))
        return [text for part in (name, *further) for text in self.get(part, ())]


def read_parameters(content: bytes, start: int, stop: int, processor: int) -> Parameters:
    """Return the parameters in ``content[start:stop]`` that concern the points."""
    found, stop = Parameters(), min(stop, start + _MAX_SECTION)
    for name, kind, shape_at, values_at, end in _records(content, start + 4, stop, processor):
        if not (_TEXTS if kind == _CHAR else _NUMBERS).fullmatch(name):
            continue
        shape = content[shape_at:values_at]
        size = abs(kind) * math.prod(shape)
        # Some writers leave out the description's length, or count a record a few bytes short.
        if kind not in (_CHAR, _BYTE, _INT, _FLOAT) or values_at + size > min(end + 2, stop):
            raise DataError(f"its parameter section is damaged at {name}: {CURE}")
        if not (values := content[values_at : values_at + size]):
            continue
        if kind == _CHAR:
            width = shape[0] if shape else 1
            found[name] = [_text(values[at : at + width]) for at in range(0, size, width)[:255]]
        else:
            words = np.frombuffer(values, f"{byte_order(processor)}u{kind}")
            found[name] = (as_floats(words, processor) if kind == _FLOAT else words)[:2].tolist()
    return found


def _records(content: bytes, at: int, stop: int, processor: int) -> Iterator[tuple[str, int, int, int, int]]:
    """Follow the chain of records. Yield each parameter's name and type, and where its shape, values and end lie."""
    fields = struct.Struct(f"{byte_order(processor)}HbB").unpack_from
    groups, members = {}, []
    while at + 6 < stop and content[at]:
        length, group = min(content[at], 256 - content[at]), content[at + 1]  # negative if locked
        name, at = content[at + 2 : at + 2 + length].upper().strip(), at + 2 + length
        if at + 4 > stop:
            break
        step, kind, rank = fields(content, at)
        if group > 127:
            groups[256 - group] = name
        else:
            members.append((group, name, kind, at + 4, at + 4 + rank, at + step if step else stop))
        if not step:
            break
        at += step
    # A group's record may come after those of its parameters.
    for group, name, kind, shape_at, values_at, end in members:
        yield (groups.get(group, b"") + b":" + name).decode("latin-1"), kind, shape_at, values_at, end


def _text(padded: bytes) -> str:
    """Keep bytes that are not UTF-8 as escapes, so that names which differ only in them stay apart."""
    return padded.partition(b"\0")[0].decode(errors="backslashreplace").strip()
