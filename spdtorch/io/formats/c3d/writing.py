"""Writing C3D, through ezc3d."""

import os
from collections.abc import Sequence

import numpy as np

from spdtorch.io.formats.c3d.encoding import BLOCK, LAST_FRAME
from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.files import atomic_write


def write_c3d(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a recording as a floating-point C3D file, atomically."""
    import ezc3d

    frames, markers, _ = recording.positions.shape
    if not (0 < frames < LAST_FRAME and markers and recording.rate > 0):
        raise DataError(f"{path}: C3D is written with a rate, markers and 1 to {LAST_FRAME - 1} frames")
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
        if partial.stat().st_size < 2 * BLOCK + 16 * frames * markers:
            raise OSError("the disk is full")
