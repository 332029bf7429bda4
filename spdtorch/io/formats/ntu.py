"""The ``.skeleton`` files of NTU RGB+D: for each frame, the 25 Kinect joints of each body in view."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from spdtorch.io import text
from spdtorch.io.block import Block
from spdtorch.io.conventions import KINECT
from spdtorch.io.recording import Recording, check_size, mark_gaps
from spdtorch.runtime.errors import DataError

NAME = "an NTU RGB+D skeleton"
EXTENSIONS = (".skeleton",)

_RATE = 30  # the Kinect's; the file does not say
_BODY_VALUES = 10  # the first is the tracker's number for the body
_JOINT_VALUES = 12  # x, y and z in metres; pixels in two images; a quaternion; and the tracking state
_MAX_PEOPLE = 16  # the Kinect follows six at once
_PARENTS = (-1, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 6, 11, 10)
_CUT_SHORT = "it is cut short: copy it again"


def recognises(head: bytes) -> bool:
    return bool(re.match(r"\s*\d+\s+\d+\s", text.decoded(head)))


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    frames, bodies = _bodies(lines)
    if not bodies:
        raise DataError("no body is tracked in any of its frames: leave it out")
    joints, states = Block(lines, 0, None, _JOINT_VALUES).numbers([0, 1, 2], [_JOINT_VALUES - 1])
    mark_gaps(joints)[states[:, 0] == 0] = np.nan  # not tracked; a joint of state 1 is inferred, and kept
    slots = _slots(bodies)
    people = max(slots) + 1
    check_size(frames, people * len(KINECT))
    positions = np.full((frames, people, len(KINECT), 3), np.nan)
    positions[[frame for frame, _ in bodies], slots] = joints.reshape(len(bodies), -1, 3)
    prefixes = [f"body{number}:" for number in range(1, people + 1)] if people > 1 else [""]
    markers = tuple(prefix + joint for prefix in prefixes for joint in KINECT)
    parents = tuple(p + person * len(KINECT) if p >= 0 else p for person in range(people) for p in _PARENTS)
    return Recording(positions.reshape(frames, -1, 3), markers, _RATE, "m", parents)


def _bodies(lines: list[str]) -> tuple[int, list[tuple[int, int]]]:
    """Return the frame count, and each body's frame and number. Blank every line but those of joints."""
    unread = iter(text.filled(lines, 0))

    def first_of(values: int) -> int:
        """Take the next line, which must hold that many values."""
        if (index := next(unread, None)) is None:
            raise DataError(_CUT_SHORT)
        cells, lines[index] = lines[index].split(), ""
        if len(cells) != values or not re.fullmatch("[0-9]{1,20}", cells[0]):
            raise DataError(f"line {index + 1} is not a count or a body, so it is damaged: copy it again")
        return int(cells[0])

    frames, bodies = first_of(1), []
    check_size(frames, len(KINECT))
    for frame in range(frames):
        for _ in range(first_of(1)):
            bodies.append((frame, first_of(_BODY_VALUES)))
            if (joints := first_of(1)) != len(KINECT):
                raise DataError(f"a body in frame {frame + 1} has {joints} joints, not 25: copy it again")
            if len(list(islice(unread, joints))) < joints:
                raise DataError(_CUT_SHORT)
    if next(unread, None) is not None:
        raise DataError(f"it goes on after its {frames} frames, so it is damaged: copy it again")
    return frames, bodies


def _slots(bodies: list[tuple[int, int]]) -> list[int]:
    """Return each body's person. A person who is lost and found again gets a new number from the tracker.

    So a new number continues someone who has gone for good, if there is anyone.
    """
    if len(set(bodies)) < len(bodies):
        raise DataError("a frame has one body twice, so it is damaged: copy it again")
    last_frame = {number: frame for frame, number in bodies}
    taken_until, slot_of = [-1] * _MAX_PEOPLE, {}
    for frame, number in bodies:
        if number not in slot_of:
            if not (free := [slot for slot, last in enumerate(taken_until) if last < frame]):
                raise DataError(f"it has over {_MAX_PEOPLE} people at once, so it is damaged: copy it again")
            slot_of[number], taken_until[free[0]] = free[0], last_frame[number]
    return [slot_of[number] for _, number in bodies]
