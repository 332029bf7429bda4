"""Xsens MVNX: the positions of the segments' origins, which are the joints, in metres.

Ten minutes at 240 Hz are a gigabyte of XML, of which a tenth is positions. So the file is read in pieces, and an XML
parser sees all but the frames, which have one flat form and are searched for their positions.
"""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from spdtorch.io import text
from spdtorch.io.block import Block
from spdtorch.io.clock import in_time
from spdtorch.io.recording import Recording, check_size, mark_gaps
from spdtorch.runtime.errors import DataError

NAME = "MVNX"
EXTENSIONS = (".mvnx",)

_PIECE = 2**20  # bytes read at a time, and more than a description or a frame takes
_END = b"</frame>"
_FRAMES = re.compile(rb"<frames[\s>][^<]*")
# A frame's start, its positions, its end, or a comment, which may hold any of those.
_TAG = re.compile(rb"<(?:(frame[\s>][^<>]*)|position>([^<]*)|(/frame>)|!--.*?(?:-->|\Z))", re.DOTALL)
_ATTRIBUTE = re.compile(rb"""\s(type|index|time)\s*=\s*["']([\w-]{0,15})["']""")
_POSES = (b"identity", b"tpose", b"tpose-isb", b"npose")  # frames that show the calibration
_ONE_LINE = bytes.maketrans(b"\r\n\0", b"  ?")  # in XML, a null is damage and not padding
_AGAIN = "export it again from MVN"


def recognises(head: bytes) -> bool:
    return b"<mvnx" in head


def read(path: Path) -> Recording:
    blocks, clocks = [], list[tuple[bytes, bytes]]()
    with path.open("rb") as file:
        head = file.read(_PIECE)
        if not (opening := _FRAMES.search(head)):
            raise DataError(f"it has no frames, or is cut short: {_AGAIN}")
        head, rest = head[: opening.end()], head[opening.end() :]
        rate, segments, parents = _subject(_parsed(head + b"</frames></subject></mvnx>"))
        while True:
            frames, end, rest = (rest + file.read(_PIECE)).rpartition(_END)
            more_clocks, rows = _frames(frames + end)
            clocks += more_clocks
            check_size(len(clocks), len(segments))
            blocks.append(_positions(rows, len(segments)))
            if not end:
                break
    if len(_parsed(head + rest).findall("{*}subject")) > 1:
        raise DataError(f"it has a second subject: {_AGAIN}, one person a file")
    recording = Recording(mark_gaps(np.concatenate(blocks), zeros=False), segments, rate, "m", parents)
    indices, times = (_counts([clock[side] for clock in clocks]) for side in (0, 1))
    return in_time(recording, None if indices is None else indices + 1, times, ticks=1000)


def _counts(texts: list[bytes]) -> np.ndarray | None:
    return np.array(texts, float) if all(map(bytes.isdigit, texts)) else None


def _parsed(content: bytes) -> ElementTree.Element:
    if re.search("<!(ENTITY|ATTLIST)", document := text.decoded(content)):
        raise DataError(f"it declares XML entities or defaults, which are never expanded: {_AGAIN}")
    try:
        return ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        raise DataError(f"it is damaged or cut short ({str(error).partition(':')[0]}): {_AGAIN}") from None


def _subject(mvnx: ElementTree.Element) -> tuple[float, tuple[str, ...], tuple[int, ...] | None]:
    """Return the frame rate, the segments, and each one's parent."""
    subject = mvnx.find("{*}subject")
    segments = tuple(each.get("label", "") for each in mvnx.iterfind("{*}subject/{*}segments/{*}segment"))
    check_size(0, len(segments))
    if subject is None or not segments or not all(segments):
        raise DataError(f"it does not name its segments: {_AGAIN}")
    place, parent = {name: index for index, name in enumerate(segments)}, {}
    for joint in subject.iterfind("{*}joints/{*}joint"):  # which connects two points, as in Pelvis/jL5S1
        above, below = (joint.findtext("{*}connector" + end, "").strip().partition("/")[0] for end in "12")
        parent[below] = place.get(above, -1)
    parents = tuple(parent.get(name, -1) for name in segments) if parent else None
    return text.number(subject.get("frameRate", ""), "frameRate"), segments, parents


def _frames(piece: bytes) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """Return the index and time, and the text of the positions, for each frame of movement."""
    clocks, rows = [], []
    opened = row = b""
    for start, position, end in _TAG.findall(piece):
        if (start and opened) or (end and not opened):
            raise DataError(f"a frame has no start or no end, so it is damaged: {_AGAIN}")
        opened, row = start or opened, row or position
        if not end:
            continue
        attributes = dict(_ATTRIBUTE.findall(opened))
        if (kind := attributes.get(b"type")) == b"normal":
            clocks.append((attributes.get(b"index", b""), attributes.get(b"time", b"")))
            rows.append(row)
        elif kind not in _POSES:
            raise DataError(f"a frame has no known type, so it is damaged: {_AGAIN}")
        opened = row = b""
    return clocks, rows


def _positions(rows: list[bytes], segments: int) -> np.ndarray:
    lines = [row.translate(_ONE_LINE).decode("ascii", "replace").strip() for row in rows]
    if not all(lines):
        raise DataError(f"a frame has no positions: {_AGAIN}, with Position ticked")
    with suppress(ValueError):
        (table,) = Block(lines, 0, None, 3 * segments).numbers(range(3 * segments))
        return table.reshape(len(rows), segments, 3)
    raise DataError(f"a frame's position is not three numbers for each of its {segments} segments: {_AGAIN}")
