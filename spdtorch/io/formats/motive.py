"""OptiTrack Motive's CSV export, recognised only to be refused by name."""

from pathlib import Path

from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError

NAME = "a Motive export"
EXTENSIONS = (".csv",)


def recognises(head: bytes) -> bool:
    return b"Format Version" in head[:32]


def read(path: Path) -> Recording:
    raise DataError(
        "it is an OptiTrack Motive CSV, which is not supported, of rigid bodies or of markers: "
        "export the markers as C3D or TRC"
    )
