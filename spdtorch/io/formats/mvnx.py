"""Xsens MVNX: the positions of the segments' origins, which are the joints, in metres.

Ten minutes at 240 Hz are a gigabyte of XML, of which a tenth is positions. So the file is read in pieces, and an XML
parser sees all but the frames, which have one flat form and are searched for their positions.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

import numpy as np

from spdtorch.io import text
from spdtorch.io.clock import in_time
from spdtorch.io.decimals import parse_rows
from spdtorch.io.recording import Recording, check_size, mark_gaps
from spdtorch.runtime.errors import DataError

NAME = "MVNX"
EXTENSIONS = (".mvnx",)

_PIECE = 2**20  # bytes read at a time, and more than a description or a frame takes
_MAX_DEPTH = 32
_END = b"</frame>"
_TAG = len(b"<position>")
_FRAMES = re.compile(rb"<frames[\s>][^<]*")
_ATTRIBUTE = re.compile(rb"""\s(type|index|time)\s*=\s*["']([\w-]{0,15})["']""")
_POSES = (b"identity", b"tpose", b"tpose-isb", b"npose")  # frames that show the calibration
_AGAIN = "export it again from MVN"


def recognises(head: bytes) -> bool:
    return b"<mvnx" in head


def read(path: Path) -> Recording:
    description = _Description()
    with path.open("rb") as file:
        head = file.read(_PIECE)
        if not (opening := _FRAMES.search(head)):
            description.feed(head, final=len(head) < _PIECE)
            raise DataError(f"it has no frames: {_AGAIN}")
        description.feed(head[: opening.end()])
        segments, parents = description.skeleton()
        file.seek(opening.end())
        blocks, numbers = [np.empty((0, len(segments), 3))], list[tuple[bytes, bytes]]()
        for piece in _pieces(file):
            clocks, texts = _frames(piece)
            numbers += clocks
            check_size(len(numbers), len(segments))
            blocks.append(_positions(texts, len(segments)))
        description.feed(file.read(_PIECE), final=True)
    positions = mark_gaps(np.concatenate(blocks), zeros=False)
    frames, times = (_counts([pair[side] for pair in numbers]) for side in (0, 1))
    rows = Recording(positions, segments, text.number(description.rate, "frameRate"), "m", parents)
    return in_time(rows, None if frames is None else frames + 1, times, ticks=1000)


def _counts(texts: list[bytes]) -> np.ndarray | None:
    return np.array(texts, float) if all(map(bytes.isdigit, texts)) else None


class _Description:
    """The subject's frame rate, segments and joints."""

    def __init__(self) -> None:
        self.rate = ""
        self._segments: list[str] = []
        self._connectors: dict[str, list[str]] = {"connector1": [], "connector2": []}
        self._open: list[str] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, lambda _: self._open.pop()
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.AttlistDeclHandler = self._refuse

    def feed(self, content: bytes, final: bool = False) -> None:
        try:
            self._parser.Parse(content, final)
        except DataError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: an unknown encoding
            cause = str(error).partition(": line")[0][:60]
            raise DataError(f"it is damaged or cut short ({cause}): {_AGAIN}") from None

    @staticmethod
    def _refuse(*_: object) -> None:
        raise DataError(f"it declares XML entities or defaults, which are never expanded: {_AGAIN}")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._open.append(name)
        if len(self._open) > _MAX_DEPTH or (name == "subject" and self.rate):
            raise DataError(f"it nests too deeply, or has a second subject: {_AGAIN}, one person a file")
        if name == "subject":
            self.rate = attributes.get("frameRate", "")
        elif self._open[-3:] == ["subject", "segments", "segment"]:  # and not a glove's
            self._segments.append(attributes.get("label", ""))
        elif name in self._connectors and self._open[-3:-1] == ["joints", "joint"]:
            self._connectors[name].append("")

    def _text(self, content: str) -> None:
        if self._open[-3:-1] == ["joints", "joint"] and self._open[-1] in self._connectors:
            self._connectors[self._open[-1]][-1] += content

    def skeleton(self) -> tuple[tuple[str, ...], tuple[int, ...] | None]:
        """Return the segments, and each one's parent. A joint connects two points, named as in Pelvis/jL5S1."""
        check_size(0, len(self._segments))
        if not self._segments or not all(self._segments):
            raise DataError(f"it does not name its segments: {_AGAIN}")
        above, below = ([end.strip().partition("/")[0] for end in ends] for ends in self._connectors.values())
        place = {name: index for index, name in enumerate(self._segments)}
        parent = dict(zip(below, above, strict=False))
        parents = tuple(place.get(parent.get(name, ""), -1) for name in self._segments)
        return tuple(self._segments), parents if parent else None


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """Yield pieces that each start after the last whole frame of the one before, and leave the file there."""
    while (end := (piece := file.read(_PIECE)).rfind(_END)) >= 0:
        yield piece
        file.seek(end + len(_END) - len(piece), os.SEEK_CUR)
    file.seek(-len(piece), os.SEEK_CUR)


def _frames(piece: bytes) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """Return the index and time, and the text of the positions, for each whole frame of movement."""
    if b"!" in piece:
        piece = b"".join(part.rpartition(b"-->")[2] for part in piece.split(b"<!--"))
    # Searching is much of the work, and NumPy finds all tags faster than a search for one does.
    characters = np.frombuffer(piece, np.uint8)[: piece.rfind(_END) + len(_END)]
    at = np.flatnonzero(characters == ord("<"))
    tags = characters.take(at[:, None] + np.arange(_TAG), mode="clip").view(f"S{_TAG}").ravel()
    opens, closes = (at[np.strings.startswith(tags, tag)] for tag in (b"<frame", _END))
    if len(opens) != len(closes) or (opens > closes).any():
        raise DataError(f"a frame has no start or no end, so it is damaged: {_AGAIN}")
    positions = np.append(at[tags == b"<position>"], len(piece))
    firsts = positions[np.searchsorted(positions, opens)] + _TAG
    clocks, rows = [], []
    for start, first, end in zip(opens.tolist(), firsts.tolist(), closes.tolist(), strict=True):
        attributes = dict(_ATTRIBUTE.findall(piece, start, piece.find(b">", start)))
        if (kind := attributes.get(b"type")) in _POSES:
            continue
        if kind != b"normal":
            raise DataError(f"a frame has no known type, so it is damaged: {_AGAIN}")
        if first > end:
            raise DataError(f"a frame has no positions: {_AGAIN}, with Position ticked")
        rows.append(piece[first : piece.find(b"<", first)])
        clocks.append((attributes.get(b"index", b""), attributes.get(b"time", b"")))
    return clocks, rows


def _positions(rows: list[bytes], segments: int) -> np.ndarray:
    lines = [row.decode("ascii", "replace").replace("\n", " ").replace("\r", " ") for row in rows]
    with suppress(ValueError):
        if all(lines) and not any(map(str.isspace, lines)):
            return (parse_rows(lines, None) if lines else np.empty(0)).reshape(len(lines), segments, 3)
    raise DataError(f"a frame's position is not three numbers for each of its {segments} segments: {_AGAIN}")
