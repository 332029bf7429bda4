"""C3D, through ezc3d. Its result is checked against the file's own header, since it misreads some files silently."""

import math
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.io.physical_markers import physical
from spdtorch.io.recording import Recording, check_length, check_size, mark_gaps, stated_rate
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import atomic_write

NAME = "C3D"
EXTENSIONS = (".c3d",)
NATIVE = True

_BLOCK = 512
_INTEL, _DEC, _MIPS = 84, 85, 86
_LAST_FRAME = 0xFFFF  # longer takes overflow the header, and state their length in a parameter
_OUTPUTS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS", "MODELED_MARKERS")
_CURE = "open it in the lab's software and save it again, or export TRC"


@dataclass(frozen=True)
class _Header:
    points: int
    frames: int
    last: int
    scale: float  # negative if the samples are floats
    rate: float
    start: int
    frame_bytes: int
    dec: bool


def recognises(head: bytes) -> bool:
    return head[1:2] == b"P" and 2 <= head[0] < 32


def read(path: Path) -> Recording:
    content = path.read_bytes()
    header = _header(content)
    try:
        positions, labels, parameters = _decode(path)
    except (OSError, ValueError, RuntimeError, IndexError, OverflowError, TypeError) as error:
        raise DataError(f"ezc3d cannot read it ({str(error)[:120]}): {_CURE}") from None
    positions = positions[: _frame_count(header, parameters, positions, len(content))]
    _check_samples(content, header, positions)
    rate = (parameters.get("POINT:RATE") or [header.rate])[0]
    if header.rate > 0 and not (isinstance(rate, float) and math.isclose(rate, header.rate, rel_tol=1e-3)):
        raise DataError(f"its header says {header.rate:g} Hz and POINT:RATE says {rate}: {_CURE}")
    outputs = {name for kind in _OUTPUTS for name in _continued(parameters, f"POINT:{kind}")}
    keep = [i for i in physical(labels[: header.points]) if labels[i] not in outputs]
    units = str((parameters.get("POINT:UNITS") or [""])[0])
    names = tuple(labels[i] for i in keep)
    return Recording(mark_gaps(positions.take(keep, axis=1)), names, stated_rate(header.rate), units)


def _floats(data: bytes, dec: bool) -> np.ndarray:
    words = np.frombuffer(data, "<u2").reshape(-1, 2)
    with np.errstate(invalid="ignore"):
        # A DEC float is an IEEE float with its halves swapped and an exponent larger by two.
        return (words[:, ::-1] if dec else words).copy().view("<f4").ravel().astype(float) / (4 if dec else 1)


def _header(content: bytes) -> _Header:
    parameters = (content[0] - 1) * _BLOCK
    if len(content) < parameters + 4:
        raise DataError("it is cut short inside its header: copy or export it again")
    processor = content[parameters + 3]
    if processor == _MIPS:
        raise DataError(f"it is a MIPS (big-endian) C3D, which ezc3d does not support: {_CURE}")
    if processor not in (_INTEL, _DEC):
        raise DataError(f"its processor type is {processor}, so it is damaged or not C3D: export it again")
    points, analog, first, last, _, scale, block, _, rate = struct.unpack_from("<5H4s2H4s", content, 2)
    scale, rate = _floats(scale + rate, processor == _DEC).tolist()
    if not points:
        raise DataError("it has no markers, only rotations or analog data: export the marker trajectories")
    frames, start = last - first + 1, (block - 1) * _BLOCK
    if frames < 1 or start <= parameters or not abs(scale) > 0:
        raise DataError(f"its header gives no valid frame range, scale or start of data: {_CURE}")
    check_size(frames, points)
    frame_bytes = (4 * points + analog) * (4 if scale < 0 else 2)
    check_length(frames, max(0, len(content) - start) // frame_bytes)
    _check_parameters(content, parameters + 4)
    return _Header(points, frames, last, scale, rate, start, frame_bytes, processor == _DEC)


def _check_parameters(content: bytes, at: int) -> None:
    """Refuse a parameter that claims more values than a record can hold: ezc3d would allocate them."""
    while at + 300 < len(content) and content[at]:
        name, group = struct.unpack_from("bb", content, at)
        at += 2 + abs(name)
        step, _, rank = struct.unpack_from("<HbB", content, at)
        if group > 0 and (rank > 7 or math.prod(d or 1 for d in content[at + 4 : at + 4 + rank]) > 2**16):
            raise DataError(f"its parameter section is damaged at byte {at}: {_CURE}")
        if not step:
            return
        at += step


def _decode(path: Path) -> tuple[np.ndarray, list[str], dict[str, list[Any]]]:
    # The wrapper ezc3d.c3d also converts every parameter, residual and analog channel.
    from ezc3d import ezc3d

    file = ezc3d.c3d(str(path))
    parameters: dict[str, list[Any]] = {}
    readers = {ezc3d.CHAR: "valuesAsString", ezc3d.INT: "valuesAsInt", ezc3d.FLOAT: "valuesAsDouble"}
    for name in filter(file.parameters().isGroup, ("POINT", "TRIAL")):
        for parameter in file.parameters().group(name).parameters():
            if parameter.type() in readers:
                values = getattr(parameter, readers[parameter.type()])()
                parameters[f"{name}:{parameter.name()}"] = [_printable(value) for value in values]
    labels = [str(label) for label in _continued(parameters, "POINT:LABELS")]
    return file.get_points()[:3].transpose(2, 1, 0), labels, parameters


def _printable(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace").strip(" \0")
    return value


def _continued(parameters: dict[str, list[Any]], name: str) -> list[Any]:
    """Return a list that, past 255 entries, goes on in NAME2, NAME3 and so on."""
    values = list(parameters.get(name, ()))
    for part in count(2):
        if f"{name}{part}" not in parameters:
            break
        values += parameters[f"{name}{part}"]
    return values


def _long_length(parameters: dict[str, list[Any]]) -> int:
    """Return the frame count from the parameters that can hold more than 16 bits, or 0."""
    match parameters.get("TRIAL:ACTUAL_START_FIELD"), parameters.get("TRIAL:ACTUAL_END_FIELD"):
        case [int(a), int(b)], [int(c), int(d)]:
            return (c & 0xFFFF) - (a & 0xFFFF) + (d - b << 16) + 1
    match parameters.get("POINT:LONG_FRAMES"):
        case [float(frames)] if math.isfinite(frames):
            return int(frames)
    return 0


def _frame_count(header: _Header, parameters: dict[str, list[Any]], positions: np.ndarray, size: int) -> int:
    """Return the take's true length, after checking that ezc3d read that many frames."""
    frames, stated = header.frames, _long_length(parameters)
    held = (size - header.start) // header.frame_bytes
    if header.last == _LAST_FRAME:
        frames = max(frames, stated or len(positions))
        check_length(frames, held)
    elif frames < stated <= held and header.last + stated - frames > _LAST_FRAME:
        frames = stated  # the header's 16 bits overflowed; a cropped take would not hold so many frames
    unpadded = max(frames, held - _BLOCK // header.frame_bytes)
    surplus = np.nan_to_num(positions[frames:unpadded]).any()
    if len(positions) < frames or surplus or positions.shape[1] != header.points:
        raise DataError(
            f"its header has {frames} frames of {header.points} points, but ezc3d finds "
            f"{len(positions)} of {positions.shape[1]} from its parameters: {_CURE}"
        )
    return frames


def _check_samples(content: bytes, header: _Header, positions: np.ndarray) -> None:
    """Compare a few frames with the bytes where the header puts them, to catch a wrong stride or scale."""
    for frame in np.linspace(0, len(positions) - 1, 5).astype(int).tolist():
        at = header.start + frame * header.frame_bytes
        data = content[at : at + header.frame_bytes]
        check_length(frame + 1, frame + (len(data) == header.frame_bytes))
        raw = _floats(data, header.dec) if header.scale < 0 else np.frombuffer(data, "<i2") * header.scale
        raw = raw[: 4 * header.points].reshape(-1, 4)
        seen = (raw[:, 3] >= 0) & np.isfinite(raw).all(axis=1)
        with np.errstate(invalid="ignore"):
            wrong = np.abs(positions[frame] - raw[:, :3]) > 1e-4 * np.abs(raw[:, :3]) + 1e-30
        if wrong.any() or (seen.any() and np.isnan(positions[frame]).all()):
            raise DataError(f"its parameters contradict its header, so ezc3d would misread it: {_CURE}")


def write_c3d(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a recording as a floating-point C3D file, atomically."""
    import ezc3d

    frames, markers, _ = recording.positions.shape
    if not (0 < frames < _LAST_FRAME and markers and recording.rate > 0):
        raise DataError(f"{path}: C3D is written with a rate, markers and 1 to {_LAST_FRAME - 1} frames")
    file = ezc3d.c3d()
    point: dict[str, dict[str, Sequence[object]]] = file["parameters"]["POINT"]
    point["RATE"]["value"] = [recording.rate]
    point["LABELS"]["value"] = recording.markers
    point["UNITS"]["value"] = [recording.units or " "]
    file["data"]["points"] = np.ascontiguousarray(recording.positions.transpose(2, 1, 0), dtype=float)
    with atomic_write(path) as partial:
        # ezc3d adds ".c3d" to any other name, and does not notice a full disk.
        written = partial.with_suffix(".c3d")
        file.write(str(written))
        written.replace(partial)
        if partial.stat().st_size < 2 * _BLOCK + 16 * frames * markers:
            raise OSError("the disk is full")
