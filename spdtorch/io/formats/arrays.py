"""NumPy files of one recording: a bare ``.npy`` of positions, or an ``.npz`` that also names them."""

import math
from pathlib import Path

from spdtorch.io.archive import Archive, array_header, damage_refused, to_recording
from spdtorch.io.recording import Recording, check_size
from spdtorch.runtime.errors import DataError

NAME = "a NumPy array"
EXTENSIONS = (".npy", ".npz")


def recognises(head: bytes) -> bool:
    return head.startswith((b"\x93NUMPY", b"PK"))


def read(path: Path) -> Recording:
    with damage_refused():
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                header = array_header(file, path.stat().st_size, "the array")
                check_size(*header.frames_and_markers())
                positions = header.read(file)
            return to_recording(positions, tuple(map(str, range(positions.shape[1]))), math.nan)
        with Archive(path) as archive:
            archive.check()
            if "lengths" in archive:
                raise DataError("it is a packed data set, not one recording: give it as data.path itself")
            with archive.array("positions") as (file, header):
                check_size(*header.frames_and_markers())
                positions = header.read(file)
            return to_recording(
                positions, archive.markers(), archive.rates(1)[0], archive.units(), archive.parents()
            )
