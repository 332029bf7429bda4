"""OptiTrack Motive's CSV export, recognised only to be refused by name."""

from pathlib import Path

from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError

NAME = "a Motive export"
EXTENSIONS = (".csv",)


def recognises(head: bytes) -> bool:
    return b"Format Version" in head[:32]


def read(path: Path) -> Recording:
    with path.open("rb") as file:
        kind = "markers" if b",Marker," in file.read(2**16) else "rigid bodies only"
    raise DataError(f"it is a Motive CSV of {kind}, which is not supported: export the markers as C3D or TRC")
