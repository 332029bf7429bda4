"""A strip of frames from one recording, like Figure 2 of Daoudi et al."""

import os
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection

from spdtorch.motion import Prepared
from spdtorch.report.plotting import BLUE, GREY, ORANGE, new_figure, save, short, styled
from spdtorch.report.viewer.bones import bones
from spdtorch.report.viewer.scene import on_body, stage
from spdtorch.runtime.errors import OptionError

_MOST_FRAMES = 40
_AZIMUTH = 0.9  # radians round from the front: both the stride and the shoulders show
_INCHES = 1.5  # of a body's height


def write_strip(
    prepared: Prepared, index: int, path: str | os.PathLike[str], count: int = 8, up: str | None = None
) -> Path:
    """Draw ``count`` evenly spaced frames of the clip at ``index``, as PNG, PDF or SVG."""
    if not isinstance(count, int) or not 1 <= count <= _MOST_FRAMES:
        raise OptionError(f"a strip has from 1 to {_MOST_FRAMES} frames, not {count!r}")
    clip, frames = prepared.clips[index], stage(prepared.frames(index), prepared.layout, up)
    chosen = np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int))
    x, z = frames[chosen] @ [np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0], frames[chosen, :, 2]
    body = on_body(frames)
    pitch = max(np.ptp(x[:, body], axis=1).max() + 0.08, 0.4)
    middles = pitch * (np.arange(len(chosen)) + 0.5)
    x += (middles - (x[:, body].max(1) + x[:, body].min(1)) / 2)[:, None]
    low, high = min(z[:, body].min(), 0) - 0.04, max(z[:, body].max(), 1) + 0.04
    inches = min(_INCHES, 10 / (high - low), 40 / (pitch * len(chosen)))

    colours = np.full(z.shape, BLUE)
    colours[:, list(prepared.layout.torso)] = ORANGE
    colours[prepared.filled(index)[chosen]] = "#ff4d8d"
    lines = np.stack([x, z], 2)[:, np.array(bones(prepared, index, frames), int)].reshape(-1, 2, 2)
    with styled():
        figure, axes = new_figure(inches * pitch * len(chosen), inches * (high - low))
        axes.add_collection(LineCollection(list(lines), colors=GREY, linewidths=0.7, zorder=1))
        axes.scatter(x[:, body], z[:, body], 6, colours[:, body].ravel(), linewidths=0, zorder=2)
        axes.set(xlim=(0, pitch * len(chosen)), ylim=(low, high), yticks=[])
        axes.set_xticks(middles, [f"{time:.1f} s" for time in prepared.times(index)[chosen]], color=GREY)
        axes.spines["left"].set_visible(False)
        figure.text(
            0, 1.03, "  ·  ".join(short(text, 48) for text in (clip.name, clip.label) if text), size=9
        )
        return save(figure, path, synthetic=prepared.synthetic)
