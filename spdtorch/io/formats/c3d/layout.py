"""Where a C3D file's samples lie. The header and the parameters both say, and often disagree."""

import struct
from itertools import product
from typing import NamedTuple

import numpy as np

from spdtorch.io.formats.c3d.encoding import BLOCK, CURE, DEC, INTEL, LAST_FRAME, MIPS, as_floats, byte_order
from spdtorch.io.formats.c3d.parameters import Parameters
from spdtorch.io.recording import check_length, check_size
from spdtorch.runtime.errors import DataError

_WRAP = LAST_FRAME + 1
_SATURATED = (LAST_FRAME, LAST_FRAME // 2)  # the largest unsigned and signed 16-bit counts


class Header(NamedTuple):
    """The first block. ``analog`` counts the values in a frame: channels times ``analog_samples``."""

    processor: int
    parameters_at: int
    points: int
    analog: int
    analog_samples: int
    first: int
    last: int
    scale: float  # negative if the samples are floats
    start: int
    rate: float


class Layout(NamedTuple):
    """Frames from byte ``start`` on, each of four words a point and then the analog words."""

    start: int
    points: int
    analog: int
    word_bytes: int
    frames: int

    @property
    def frame_bytes(self) -> int:
        return (4 * self.points + self.analog) * self.word_bytes

    @property
    def stop(self) -> int:
        return self.start + self.frames * self.frame_bytes


def read_header(content: bytes) -> Header:
    """Return the header, in whichever processor's format it is."""
    parameters_at = (content[0] - 1) * BLOCK
    if len(content) < parameters_at + 4:
        raise DataError("it is cut short inside its header: copy or export it again")
    processor = content[parameters_at + 3]
    if processor not in (INTEL, DEC, MIPS):
        raise DataError(f"its processor type is {processor}, so it is damaged or not C3D: export it again")
    words = struct.unpack_from(f"{byte_order(processor)}5HI2HI", content, 2)
    points, analog, first, last, _, scale, block, samples, rate = words
    scale, rate = as_floats(np.array([scale, rate], np.uint32), processor).tolist()
    start = (block - 1) * BLOCK
    return Header(processor, parameters_at, points, analog, samples, first, last, scale, start, rate)


def find_layout(content: bytes, header: Header, parameters: Parameters) -> Layout:
    """Return the layout that header and parameters agree on, or else the only one that fills the file."""
    end = len(content)
    if parameters.number("ROTATION:USED"):  # rotations follow the points
        end = min(end, _offset(parameters.number("ROTATION:DATA_START"), header) or end)
    layouts = _stated_layouts(content, end, header, parameters)
    if len(layouts) > 1:
        fits = {layout: _fit(content, end, layout) for layout in layouts}
        _, zeros_follow = best = max(fits.values())
        layouts = [layout for layout in layouts if fits[layout] == best] if any(best) else layouts
        if any(best) and len({layout._replace(frames=0) for layout in layouts}) == 1:
            # The counts differ by what could be padding. Zeros are padding, and anything else is data.
            layouts = [min(layouts) if zeros_follow else max(layouts)]
    longest = max(layouts, key=lambda layout: layout.frames)
    if len({layout._replace(frames=0) for layout in layouts}) == 1:
        check_size(longest.frames, longest.points)
        check_length(longest.frames, max(0, len(content) - longest.start) // longest.frame_bytes)
    if len(layouts) > 1:
        names = ("start of data", "points", "analog values", "bytes in a sample", "frames")
        doubts = (
            f"{name} ({' or '.join(map(str, sorted(set(values))))})"
            for name, values in zip(names, zip(*layouts, strict=True), strict=True)
            if len(set(values)) > 1
        )
        raise DataError(
            f"its header and parameters disagree on the {' and '.join(doubts)}, and its size does not "
            f"settle it, so it may be cut short: {CURE}"
        )
    return longest


def _fit(content: bytes, end: int, layout: Layout) -> tuple[bool, bool]:
    """Return the evidence for a layout, strongest first: it ends in the last block, and only zeros follow."""
    rest = end - layout.stop
    return 0 <= rest <= BLOCK, rest >= 0 and content.count(0, layout.stop, end) == rest


def _offset(block: float, header: Header) -> int:
    """Return where a block begins, or 0 if data cannot begin there."""
    offset = (int(block) - 1) * BLOCK
    return offset if offset > header.parameters_at else 0


def _stated_layouts(content: bytes, end: int, header: Header, parameters: Parameters) -> list[Layout]:
    """Return every combination of what the header and the parameters state. Zero states nothing."""
    points = {n for n in (header.points, int(parameters.number("POINT:USED"))) if n > 0}
    if not points:
        raise DataError("it has no markers, only rotations or analog data: export the marker trajectories")
    check_size(0, min(points))
    blocks = (header.start // BLOCK + 1, parameters.number("POINT:DATA_START"))
    starts = {_offset(block, header) for block in blocks} - {0}
    scales = (header.scale, parameters.number("POINT:SCALE"))
    word_bytes = {4 if scale < 0 else 2 for scale in scales if abs(scale) > 0}
    analog = {header.analog}
    if "ANALOG:USED" in parameters:
        rate, analog_rate = parameters.number("POINT:RATE"), parameters.number("ANALOG:RATE")
        samples = round(analog_rate / rate) if min(rate, analog_rate) > 0 else header.analog_samples
        analog.add(max(0, int(parameters.number("ANALOG:USED"))) * samples)
    layouts = [
        Layout(*shape, frames)
        for shape in product(starts, points, analog, word_bytes)
        for frames in _stated_counts(content, end, header, parameters, Layout(*shape, 0))
    ]
    if not layouts:
        raise DataError(f"it gives no valid frame count, scale or start of data: {CURE}")
    return layouts


def _stated_counts(
    content: bytes, end: int, header: Header, parameters: Parameters, shape: Layout
) -> set[int]:
    """Return the frame counts that the file may mean, given that a 16-bit count saturates or wraps around."""
    stated = int(parameters.number("POINT:FRAMES"))
    counts = {(header.last - header.first + 1) % _WRAP if header.last else 0, stated}
    long_counts = [int(parameters.number("POINT:LONG_FRAMES"))]
    first, last = (_long(parameters, f"TRIAL:ACTUAL_{edge}_FIELD") for edge in ("START", "END"))
    if last > LAST_FRAME:
        long_counts.append(last - first + 1)
    # Editors often leave these two as they were, so they count only where 16 bits may not do.
    counts.update(n for n in long_counts if n > min(_SATURATED) or header.last == LAST_FRAME)
    held = (end - shape.start) // shape.frame_bytes
    if max(counts) <= LAST_FRAME:
        if (stated or header.last) in _SATURATED:
            tail = content[max(shape.start, end - BLOCK) : end]
            padding = len(tail) - len(tail.rstrip(b"\0"))
            counts.add(max(*counts, -((shape.start + padding - end) // shape.frame_bytes)))
        else:
            counts |= {n + (held - n) // _WRAP * _WRAP for n in counts if 0 < n <= held}
    return {n for n in counts if n > 0}


def _long(parameters: Parameters, name: str) -> int:
    """Return a 32-bit number that is stored as two 16-bit words, the low one first."""
    match parameters.get(name):
        case [int(low), int(high)]:
            return low + high * _WRAP
    return int(parameters.number(name))


def first_frame(header: Header, parameters: Parameters) -> int:
    """Return the number of the first frame. The capture's first is 1."""
    return max(1, _long(parameters, "TRIAL:ACTUAL_START_FIELD") or header.first)
