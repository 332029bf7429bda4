"""A U-shaped walk in a given style. Every angle is two harmonics of the stride plus a slow drift."""

from typing import NamedTuple

import numpy as np

from spdtorch.synthetic.body import MARKERS, SEGMENTS, pose

RATE = 120.0
_SOLES = [MARKERS.index(name) for name in ("LHEE", "RHEE", "LTOE", "RTOE")]


class Style(NamedTuple):
    """How a person walks. Zero is an ordinary walk, and 1 is a difference that one can just see."""

    cadence: float = 0.0
    stride: float = 0.0
    swing: float = 0.0
    elbows: float = 0.0
    spread: float = 0.0
    lean: float = 0.0
    bow: float = 0.0
    bounce: float = 0.0
    twist: float = 0.0
    sway: float = 0.0
    crouch: float = 0.0
    glance: float = 0.0


def _harmonics(style: Style) -> np.ndarray:
    """Return (3, segments, 5): yaw, pitch and roll in degrees on 1, cos, sin, cos 2x and sin 2x.

    The phase x is zero when the left heel lands.
    """
    gain = Style(*np.exp(0.2 * np.array(style)))
    one, cos, sin, cos2, _ = np.eye(5)
    zero, reach = 0 * one, np.sqrt(gain.stride)
    lean = (3 + 3 * style.lean) * one + gain.bounce * cos2
    twist, sway = 4 * gain.twist**1.5 * cos, 1.5 * gain.sway**2 * sin
    angles = {
        "pelvis": (-4 * gain.twist * cos, 0.4 * lean, 3 * gain.sway * sin),
        "thorax": (twist, lean, -sway),
        "head": (0.3 * twist, lean + 7 * style.bow * one, -0.4 * sway),
    }
    thigh = (7 + 2 * style.crouch) * one + reach * np.array([0, 19, -3, -3, -1])
    shank = thigh - (24 + 4 * style.crouch) * one - np.sqrt(reach) * np.array([0, -3.5, -19, -13.5, 7])
    foot = shank + (3 + 2 * style.crouch) * one + reach * np.array([0, 0, 3, 1, -7])
    arm = -14 * gain.swing**1.5 * cos - 3 * one
    forearm = arm + 26 * gain.elbows**1.5 * one - 9 * gain.swing * (cos + 0.4 * sin)
    out = 7 * gain.spread**1.5 * one
    # The right side is the left one mirrored, half a stride later.
    for side, sign in (("L", 1), ("R", -1)):
        shift = np.array([1, sign, sign, 1, 1])
        angles |= {
            f"{side}arm": (twist, -arm * shift, sign * out),
            f"{side}forearm": (twist - sign * 12 * one, -forearm * shift, sign * 0.6 * out),
            f"{side}thigh": (zero, -thigh * shift, -sign * 1.5 * one),
            f"{side}shank": (zero, -shank * shift, zero),
            f"{side}foot": (sign * 7 * one, -foot * shift, zero),
        }
    return np.array([angles[name] for name in SEGMENTS]).swapaxes(0, 1)


def _drift(style: Style, rng: np.random.Generator, waves: int) -> np.ndarray:
    """Return (3, segments, waves): the degrees by which each slow wave moves each angle."""
    size = np.array([[2.0 if "arm" in name else 0.5] for name in SEGMENTS]) * np.ones((3, 1, 1))
    size[:2, list(SEGMENTS).index("head"), 0] = np.exp(0.35 * style.glance) * np.array([4, 1.5])
    return size * rng.standard_normal((3, len(SEGMENTS), waves))


def walk(style: Style, levers: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    """Walk out, turn left and come back. Returns (frames, markers, 3) in millimetres, z up."""
    time = np.arange(frames) / RATE
    slow = np.sin(rng.uniform(0.6, 4, (4, 1)) * time + rng.uniform(0, 2 * np.pi, (4, 1)))
    cadence = 0.9 * np.exp(0.07 * style.cadence) * (1 + 0.03 * slow[0])
    phase = 2 * np.pi * (rng.uniform() + np.cumsum(cadence) / RATE)
    once_a_stride, once_a_step = np.sin(phase), np.cos(2 * phase)
    cycle = np.array([np.ones(frames), np.cos(phase), once_a_stride, once_a_step, np.sin(2 * phase)])
    weights = np.radians(np.concatenate([_harmonics(style), _drift(style, rng, len(slow))], axis=2))
    angles = weights.astype(np.float32) @ np.vstack([cycle, slow], dtype=np.float32)

    turn = np.tanh((time - time[-1] * rng.uniform(0.45, 0.55)) / rng.uniform(0.55, 0.75))
    heading = rng.normal(0, 0.05) + np.pi / 2 * (1 + turn)
    angles[0] += heading.astype(np.float32)
    positions = pose(angles, levers)

    leg = -levers[_SOLES, :, 2].sum() / len(_SOLES)
    speed = 1.4 * leg * np.exp(0.1 * style.stride) * cadence * (0.8 + 0.2 * turn**2)
    ahead = np.exp(1j * heading)
    path = np.cumsum(speed * ahead) / RATE + 1j * ahead * 20 * np.exp(0.2 * style.sway) * once_a_stride
    path += complex(*rng.normal(0, 100, 2))
    rise = -16 * np.exp(0.25 * style.bounce) * once_a_step
    rise += 20 - (positions[_SOLES, 2] + rise).min()
    positions += np.array([path.real, path.imag, rise], np.float32)
    return np.ascontiguousarray(positions.transpose(2, 0, 1))
