"""Biovision hierarchies: joint angles become the joints' world positions."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from spdtorch.io import text
from spdtorch.io.block import Block
from spdtorch.io.recording import Recording, check_length, check_size, mark_gaps
from spdtorch.runtime.errors import DataError

NAME = "BVH"
EXTENSIONS = (".bvh",)
MAX_DEPTH = 128

_CHANNELS = [axis + quantity for quantity in ("position", "rotation", "scale") for axis in "xyz"]
_MOTION = re.compile(r"\s*frames\s*:?\s*(\S+)\s+frame\s*time\s*:?\s*(\S+)\s*", re.IGNORECASE)


@dataclass
class _Joint:
    name: str
    parent: int
    offset: list[float] = field(default_factory=list)
    channels: list[tuple[int, int]] = field(default_factory=list)  # index in _CHANNELS, and column


def recognises(head: bytes) -> bool:
    return "HIERARCHY" in text.decoded(head).upper()


def read(path: Path) -> Recording:
    lines = text.read_lines(path)
    motion = next((i for i, line in enumerate(lines) if line.strip().upper() == "MOTION"), None)
    if motion is None:
        raise DataError("it has no MOTION section, so it is cut short or only a skeleton: export it again")
    joints, width = _hierarchy(lines[:motion])
    start = next((i + 1 for i in range(motion, len(lines)) if "time" in lines[i].lower()), motion)
    header = _MOTION.fullmatch(" ".join(lines[motion + 1 : start]))
    if header is None:
        raise DataError("MOTION is not followed by 'Frames:' and 'Frame Time:': export it again")
    promised, step = text.number(header[1], "the frame count"), text.number(header[2], "the frame time")
    check_size(int(promised), len(joints))
    (values,) = Block(lines, start, None, width).numbers(range(width))
    check_length(promised, len(values))
    check_size(len(values), len(joints))
    with np.errstate(all="ignore"):
        positions = mark_gaps(_world_positions(joints, values), zeros=False)
    names, parents = tuple(joint.name for joint in joints), tuple(joint.parent for joint in joints)
    return Recording(positions, names, 1 / step if step else 0, None, parents)


def _hierarchy(lines: list[str]) -> tuple[list[_Joint], int]:
    joints: list[_Joint] = []
    inside: list[int | None] = []  # the open blocks; None is an End Site
    named: list[int | None] = []  # the block that the next brace opens
    width = 0
    for row, line in enumerate(lines, 1):
        for statement in filter(None, map(str.strip, re.split(r"([{}])", line))):
            word, *rest = statement.split()
            word = word.upper()
            here = inside[-1] if inside else None
            try:
                if word in ("ROOT", "JOINT") and not named and (here is not None or not inside):
                    named.append(len(joints))
                    joints.append(_Joint(statement[len(word) :].strip(), -1 if here is None else here))
                elif word in ("END", "ENDSITE") and not named:
                    named.append(None)
                elif word == "{":
                    inside.append(named.pop())
                elif word == "}":
                    inside.pop()
                elif word == "OFFSET" and here is not None:
                    x, y, z = (float(value.replace(",", ".")) for value in rest)
                    joints[here].offset = [x, y, z]
                elif word == "CHANNELS" and here is not None and int(rest[0]) == len(rest) - 1:
                    for column, name in enumerate(map(str.lower, rest[1:]), width):
                        joints[here].channels.append((_CHANNELS.index(name), column))
                    width += len(rest) - 1
                elif joints and word != "OFFSET":
                    raise ValueError
            except (ValueError, IndexError):
                raise DataError(
                    f"line {row}, {statement[:40]!r}, is not valid BVH: export it again"
                ) from None
            check_size(0, len(joints))
            if len(inside) > MAX_DEPTH:
                raise DataError(f"its joints nest deeper than the limit of {MAX_DEPTH}: export a body only")
    if inside or named or not width or not all(joint.offset for joint in joints):
        raise DataError("its HIERARCHY lacks a brace, an OFFSET or its CHANNELS: export it again")
    return joints, width


def _world_positions(joints: list[_Joint], values: np.ndarray) -> np.ndarray:
    """Walk the tree once, with all frames side by side. A joint's axes are three (3, frames) arrays."""
    columns = np.ascontiguousarray(values.T)
    positions = np.zeros((len(joints) + 1, 3, len(values)))  # the last is the world's origin, parent -1
    axes = {-1: list(np.eye(3)[:, :, None])}
    last_child = {joint.parent: index for index, joint in enumerate(joints)}
    for index, joint in enumerate(joints):
        x, y, z = basis = list(axes[joint.parent])
        shift: list[float | np.ndarray] = list(joint.offset)
        for channel, column in joint.channels:
            quantity, axis = _CHANNELS[channel][1:], channel % 3
            if quantity == "scale" and (np.abs(columns[column] - 1) > 1e-3).any():
                raise DataError(f"joint {joint.name} is scaled, which is not supported: export without scale")
            if quantity == "position":
                shift[axis] = columns[column]
            elif quantity == "rotation" and index in last_child:
                angle = np.radians(columns[column])
                cos, sin, a, b = np.cos(angle), np.sin(angle), (axis + 1) % 3, (axis + 2) % 3
                basis[a], basis[b] = cos * basis[a] + sin * basis[b], cos * basis[b] - sin * basis[a]
        positions[index] = positions[joint.parent] + x * shift[0] + y * shift[1] + z * shift[2]
        if index in last_child:
            axes[index] = basis
        if last_child[joint.parent] == index:
            del axes[joint.parent]
    return np.ascontiguousarray(positions[:-1].transpose(2, 0, 1))
