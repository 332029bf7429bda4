"""NumPy files of one recording: a bare ``.npy`` of positions, or an ``.npz`` that also names them."""

import math
from pathlib import Path

from spdtorch.io.archive import Archive, array_header, damage_refused, stored_positions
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
            markers = tuple(map(str, range(positions.shape[1])))
            return Recording(stored_positions(positions, markers), markers, math.nan)
        with Archive(path) as archive:
            archive.check()
            if "lengths" in archive:
                raise DataError("it is a packed data set, not one recording: give it as data.path itself")
            with archive.array("positions") as (file, header):
                check_size(*header.frames_and_markers())
                positions = header.read(file)
            markers, (rate,) = archive.markers(), archive.rates(1)
            return Recording(
                stored_positions(positions, markers), markers, rate, archive.units(), archive.parents()
            )
