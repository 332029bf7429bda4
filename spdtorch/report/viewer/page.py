"""A page that plays one recording."""

import math
import os
from pathlib import Path

import numpy as np

from spdtorch.motion import Prepared
from spdtorch.report.rendering import render
from spdtorch.report.viewer.bones import bones
from spdtorch.report.viewer.scene import encode, stage, torso_axes
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.files import write_text

# Longer takes are downsampled to these limits, which keeps a page under 30 MB.
_MAX_SAMPLES, _MAX_FRAMES = 2**21, 2**16
_AXIS_LENGTH = 0.16  # in body heights


def write_viewer(prepared: Prepared, index: int, path: str | os.PathLike[str], up: str | None = None) -> Path:
    """Write a page that plays the clip at ``index``. ``up`` names the vertical axis, such as ``y``."""
    path, layout = Path(path), prepared.layout
    if path.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"{path} is not the name of a page: end it in .html")
    frames, filled, rate = prepared.frames(index), prepared.filled(index), float(prepared.rates[index])
    step = math.ceil(len(frames) / min(_MAX_FRAMES, _MAX_SAMPLES // frames.shape[1]))
    points = stage(frames[::step], layout, up)
    shown_filled = np.logical_or.reduceat(filled, np.arange(0, len(frames), step))
    edges = np.diff(shown_filled.T.astype(np.int8), prepend=0, append=0)
    (markers, starts), (_, stops) = np.nonzero(edges > 0), np.nonzero(edges < 0)
    centre, axes = torso_axes(points, layout)
    tips = centre[:, None] + _AXIS_LENGTH * axes
    data = {
        "markers": layout.markers,
        "torso": list(map(int, layout.torso)),
        "bones": bones(prepared, index, points),
        "gaps": np.column_stack([markers, starts, stops]).tolist(),
        "breaks": np.ceil(prepared.breaks(index) / step).astype(int).tolist(),
        "times": prepared.times(index)[::step].round(3).tolist(),
        "clip": encode(points, rate / step),
        "axes": encode(np.hstack([centre[:, None], tips]), rate / step) if layout.torso else None,
    }
    page = render(
        "viewer.html",
        clip=prepared.clips[index],
        prepared=prepared,
        data=data,
        frames=len(frames),
        rate=rate,
        step=step,
        filled={name: int(n) for name, n in zip(layout.markers, filled.sum(0), strict=True) if n},
    )
    write_text(path, page)
    return path
