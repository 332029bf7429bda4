"""The parameters that describe a C3D file's points.

ezc3d decodes their texts and floats, but never sees the user's file: it has no MIPS support, rewrites
counts that it doubts, and crashes or exhausts memory on some real files. It gets a small file of only the records
that are needed, each checked to lie within its section.
"""

import math
import re
import struct
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spdtorch.io.formats.c3d.encoding import (
    BLOCK,
    BYTE,
    CHAR,
    CURE,
    DEC,
    FLOAT,
    INT,
    INTEL,
    MIPS,
    byte_order,
    chain_entry,
)
from spdtorch.runtime.errors import DataError

MODEL_OUTPUTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")

_TEXTS = re.compile(rf"POINT:(UNITS|(LABELS|{'|'.join(MODEL_OUTPUTS)})\d?\d?)")
_NUMBERS = re.compile(
    r"POINT:(USED|FRAMES|LONG_FRAMES|SCALE|RATE|DATA_START)|ANALOG:(USED|RATE)|ROTATION:(USED|DATA_START)"
    r"|TRIAL:ACTUAL_(START|END)_FIELD"
)
_MAX_SECTION = 2**22
_MAX_VALUES = 2**16 - 64  # what a record's 16-bit length leaves for its values


class _Record(NamedTuple):
    kind: int
    dimensions: bytes
    values: bytes


class Parameters(dict[str, list[Any]]):
    """Each parameter's values, by ``GROUP:NAME``."""

    def number(self, name: str) -> float:
        """Return a parameter's first value, or 0 if it is absent or not finite."""
        value = self.get(name, [0])[0]
        return float(value) if math.isfinite(value) else 0

    def texts(self, name: str) -> list[str]:
        """Return a list that, past 255 entries, goes on in NAME2, NAME3 and so on."""
        values = list(self.get(name, ()))
        for part in count(2):
            if f"{name}{part}" not in self:
                break
            values += self[f"{name}{part}"]
        return values


def read_parameters(content: bytes, start: int, stop: int, processor: int) -> Parameters:
    """Return the parameters in ``content[start:stop]`` that concern the points."""
    records = dict(_records(content, start + 4, min(stop, start + _MAX_SECTION), processor))
    # Counts, such as that of the frames, are plain unsigned integers. The rest is alike in a lab's files.
    encoded = {name: record for name, record in records.items() if record.kind in (CHAR, FLOAT)}
    decoded = _decode(tuple(encoded.values()), DEC if processor == DEC else INTEL)
    found = {name: list(values) for name, values in zip(encoded, decoded, strict=True)}
    for name, record in records.items():
        if name not in encoded:
            found[name] = np.frombuffer(record.values, f"<u{record.kind}").tolist()
    return Parameters({name: values for name, values in found.items() if values})


@lru_cache(maxsize=16)
def _decode(records: tuple[_Record, ...], processor: int) -> list[list[Any]]:
    """Return the texts or floats of each record."""
    from ezc3d import ezc3d

    with tempfile.TemporaryDirectory(prefix="spdtorch-") as folder:
        path = Path(folder, "parameters.c3d")
        path.write_bytes(_file_of(list(records), processor))
        try:
            file = ezc3d.c3d(str(path))
        except (OSError, ValueError, RuntimeError) as error:
            raise DataError(f"its parameters are damaged ({str(error)[:120]}): {CURE}") from None
    decoded: list[list[Any]] = []
    for index, record in enumerate(records):
        parameter = file.parameters().group("COPY").parameter(index)
        if record.kind == CHAR:
            decoded.append([_printable(text) for text in parameter.valuesAsString()])
        else:
            decoded.append(list(parameter.valuesAsDouble()))
    return decoded


def _records(content: bytes, at: int, stop: int, processor: int) -> Iterator[tuple[str, _Record]]:
    """Follow the chain of records, and yield those that are needed, with little-endian values."""
    fields = struct.Struct(f"{byte_order(processor)}HbB").unpack_from
    groups, members = {}, []
    while at + 6 < stop and content[at]:
        length, group = min(content[at], 256 - content[at]), content[at + 1]  # negative if locked
        name, at = content[at + 2 : at + 2 + length], at + 2 + length
        if at + 4 > stop:
            break
        step, kind, rank = fields(content, at)
        if group > 127:
            groups[256 - group] = name.upper().strip()
        else:
            members.append((group, name, kind, at + 4, at + 4 + rank, at + step if step else stop))
        if not step:
            break
        at += step
    needed = {n: name for n, name in groups.items() if name in (b"POINT", b"ANALOG", b"TRIAL", b"ROTATION")}
    for group, name, kind, shape_at, values_at, end in members:
        if group not in needed:
            continue
        full_name = (needed[group] + b":" + name.upper().strip()).decode("latin-1")
        if not (_TEXTS if kind == CHAR else _NUMBERS).fullmatch(full_name):
            continue
        dimensions = content[shape_at:values_at]
        size = abs(kind) * math.prod(dimensions)
        # Some writers leave out the description's length, or count a record a few bytes short.
        if kind not in (CHAR, BYTE, INT, FLOAT) or size > min(min(end + 2, stop) - values_at, _MAX_VALUES):
            raise DataError(f"its parameter section is damaged at {full_name}: {CURE}")
        values = content[values_at : values_at + size]
        if not values:
            continue
        if kind == CHAR:
            width = dimensions[0] if dimensions else 1
            yield full_name, _Record(kind, bytes([width, min(size // width, 255)]), values[: 255 * width])
        else:
            values = values[: 2 * kind]
            if processor == MIPS:
                values = np.frombuffer(values, f"u{kind}").byteswap().tobytes()
            yield full_name, _Record(kind, bytes([len(values) // kind]), values)


def _file_of(records: list[_Record], processor: int) -> bytes:
    """Return a C3D file with no frames and with ``records`` in a group that ezc3d has no opinion on."""
    section = chain_entry(b"COPY", -1) + b"".join(
        chain_entry(b"P%d" % index, 1, struct.pack("bB", kind, len(dimensions)) + dimensions + values)
        for index, (kind, dimensions, values) in enumerate(records)
    )
    blocks = len(section) // BLOCK + 2
    header = struct.pack("<2B14xH", 2, 0x50, blocks + 2).ljust(BLOCK, b"\0")
    return header + (bytes([1, 0x50, min(blocks, 255), processor]) + section).ljust(blocks * BLOCK, b"\0")


def _printable(text: str) -> str:
    """Keep bytes that are not UTF-8 as escapes, so that names which differ only in them stay apart."""
    text = text.partition("\0")[0].strip()
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")
