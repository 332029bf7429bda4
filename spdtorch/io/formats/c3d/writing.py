"""Writing C3D. This is the only use of ezc3d, which some platforms have no wheel of."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from spdtorch.io.formats.c3d.encoding import LAST_FRAME
from spdtorch.io.formats.c3d.layout import read_header
from spdtorch.io.recording import Recording
from spdtorch.io.workers import isolated
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.files import atomic_write

_LONGEST_NAME = 128  # so that a record of 255 names stays within a signed 16-bit length
_SAMPLE_BYTES = 16  # in the file: x, y, z and a residual
_LEAKED_BYTES = 56  # for each sample: ezc3d never frees the frames of a file that it has written


def write_c3d(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a recording as a floating-point C3D file, atomically. Calls from several threads run in parallel."""
    frames, markers, _ = recording.positions.shape
    if not (0 < frames < LAST_FRAME and markers and recording.rate > 0):
        raise DataError(f"{path}: C3D is written with a rate, markers and 1 to {LAST_FRAME - 1} frames")
    if max(len(text.encode()) for text in (*recording.markers, recording.units or "")) > _LONGEST_NAME:
        raise DataError(f"{path}: its marker names are too long for C3D: shorten them")
    if not find_spec("ezc3d"):
        raise ResourceError(f"{path}: writing C3D needs ezc3d: install it, with pip or from conda-forge")
    samples = frames * markers
    with atomic_write(path) as partial:
        isolated(_SAMPLE_BYTES * samples, _write, partial.absolute(), recording, leak=_LEAKED_BYTES * samples)


def _write(path: Path, recording: Recording) -> None:
    import ezc3d

    file = ezc3d.c3d()
    values = {"RATE": [recording.rate], "UNITS": [recording.units or ""], "LABELS": list(recording.markers)}
    for name, value in values.items():
        file["parameters"]["POINT"][name]["value"] = value
    file["data"]["points"] = recording.positions.T.astype(np.float64)
    written = path.with_suffix(".c3d")  # ezc3d adds this suffix to any other
    written.touch()  # ezc3d reports no failure, whether to open the file or to fill it
    file.write(str(written))
    content = written.replace(path).read_bytes()
    samples = recording.positions.size // 3
    if not content or len(content) < read_header(content).start + _SAMPLE_BYTES * samples:
        raise OSError("only a part of it was written")
