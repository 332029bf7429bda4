"""A clip made ready to draw: upright, facing forward, on the floor and one unit tall."""

import base64
import math
from typing import Any

import numpy as np

from spdtorch.motion import Layout, Prepared
from spdtorch.runtime.errors import OptionError

_AXES = dict(zip(("x", "y", "z", "-x", "-y", "-z"), np.vstack([np.eye(3), -np.eye(3)]), strict=True))


def some_frames(frames: np.ndarray, most: int = 200) -> np.ndarray:
    """Return at most ``most`` evenly spaced frames, which is plenty to judge a body's shape."""
    return frames[:: math.ceil(len(frames) / most)].astype(float)


def excerpt(prepared: Prepared, index: int, seconds: float, new_rate: float) -> np.ndarray:
    """Return the middle ``seconds`` of the clip's longest unbroken stretch, resampled to ``new_rate``."""
    frames = max(np.split(prepared.frames(index), prepared.breaks(index)), key=len)
    rate, last = float(prepared.rates[index]), len(frames) - 1
    span = min(seconds, last / rate)
    at = (last - span * rate) / 2 + np.arange(int(span * new_rate) + 1) * rate / new_rate
    before = at.astype(int).clip(0, last - 1)
    return frames[before] + (at - before)[:, None, None] * (frames[before + 1] - frames[before])


def on_body(frames: np.ndarray) -> np.ndarray:
    """Return the indices of the markers that travel together, unlike one on the floor or a fixed root."""
    poses = some_frames(frames, 40)
    radii = np.linalg.norm(poses - np.median(poses, axis=1, keepdims=True), axis=2)
    near = np.percentile(radii, 90, axis=0) <= 6 * np.median(radii)
    return np.flatnonzero(near) if 2 * near.sum() > len(near) else np.arange(len(near))


def up_axis(frames: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the lab axis that points up. Files do not state it, so it is judged from the body.

    The spine alone misleads on someone who stoops, and the body's extent on someone who sits or spreads
    their arms, so the two are added.
    """
    poses = some_frames(frames)
    extent = poses[:, on_body(poses)].std(1).mean(0)
    votes, spine = extent / (extent.max() or 1), np.zeros(3)
    if layout.upright:
        _, along, _ = layout.weights
        spine = (along @ poses).mean(0)
        votes += np.abs(spine) / (np.linalg.norm(spine) or 1)
    axis = votes.argmax()
    return np.eye(3)[axis] * (-1 if spine[axis] < 0 else 1)


def torso_axes(frames: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the torso's ``(frames, 3)`` centre, and its anatomical axes as ``(frames, 3, 3)`` unit rows."""
    centre, along, across = np.moveaxis(layout.weights @ frames, 1, 0)
    normal = np.cross(along, across)
    axes = np.stack([along, np.cross(normal, along), normal], 1)
    return centre, axes / np.linalg.norm(axes, axis=2, keepdims=True).clip(1e-30)


def stage(frames: np.ndarray, layout: Layout, up: str | None = None) -> np.ndarray:
    """Turn, shift and scale ``frames``: z is up, and the body starts at the origin facing along x."""
    if up is not None and up.lower() not in _AXES:
        raise OptionError(f"up must be one of {', '.join(_AXES)}, not {up!r}")
    z = up_axis(frames, layout) if up is None else _AXES[up.lower()]
    _, _, across = layout.weights
    x = np.cross(z, across @ frames[0]) if layout.torso else np.zeros(3)
    x = x / np.linalg.norm(x) if x.any() else np.roll(z, 1)
    body = on_body(frames)
    staged = (frames - frames[0, body].mean(0, dtype=float)) @ np.array([x, np.cross(z, x), z]).T
    poses = some_frames(staged)[:, body]
    staged[..., 2] -= np.percentile(poses[..., 2].min(1), 5)
    return staged / (np.median(np.ptp(poses, axis=1).max(1)) or 1)


def encode(points: np.ndarray, rate: float) -> dict[str, Any]:
    """Pack (frames, points, 3) for ``player.js``, as 16-bit steps across the clip's extent."""
    # Frames first, which is many times faster than over both axes at once.
    low, high = points.min(0).min(0), points.max(0).max(0)
    step = float((high - low).max() or 1) / 65535
    steps = np.rint((points - low) / step).astype("<u2")
    packed = base64.b64encode(steps.tobytes()).decode()
    about = {"count": points.shape[1], "body": on_body(points).tolist(), "rate": rate}
    return about | {"low": low.tolist(), "step": step, "packed": packed}
