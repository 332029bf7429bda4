"""Finding the still ends of a clip: the standing or sitting before and after its movement.

Someone who is nearly still throughout is saying something by it, so stillness is judged against the clip's own
movement. A pace is the markers' mean squared distance between the mean poses of two moments that follow each other.
"""

import math

import numpy as np

from spdtorch.motion.mend import gaps
from spdtorch.motion.mend.repair import marker_spread

_MOMENT = 0.12  # seconds: long enough to average a sensor's noise away
_LONGER = 4  # over moments this many times as long, a slow movement shows through much more noise
# A still body moves less than this share of the clip's most, and less than this many spreads (about 1 cm).
_SHARE, _SWAY = 0.1, 0.023
_ABOVE = 3  # a movement's pace is this many times that of the noise
# A still end lasts this many seconds or more, and this share of the clip. A shorter pause belongs to the movement.
_LEAST_SECONDS, _LEAST_SHARE = 0.25, 0.2


def moving_span(
    positions: np.ndarray, rate: float, size: float | None = None, glitches: np.ndarray = gaps.NO_GAPS
) -> tuple[int, int]:
    """Return the start and stop of the frames between the still ends of (frames, markers, 3) positions.

    ``size`` is the ``marker_spread``, by default the first frame's. Gaps and ``glitches`` count as no movement.

    >>> step = np.eye(3) + np.linspace(0, 1, 20)[:, None, None]
    >>> moving_span(np.pad(step, [(50, 30), (0, 0), (0, 0)], "edge"), rate=30)
    (50, 70)
    """
    moment, start, stop = max(1, round(_MOMENT * rate)), 0, len(positions)
    sway = _SWAY * (marker_spread(positions[0]) if size is None else size)
    if stop <= 2 * moment + 1 or (not len(glitches) and _moves_at_both_ends(positions, moment, sway)):
        return start, stop
    frames = _bridged(positions, glitches)
    # Standing that was added to a clip may be stiller than the clip's own, which then shows in the next round.
    while True:
        first = start + _still_start(frames[start:stop], rate, moment, sway)
        last = stop - _still_start(frames[first:stop][::-1], rate, moment, sway)
        if (first, last) == (start, stop) or last - first < max(_LEAST_SECONDS * rate, 3):
            return start, stop
        start, stop = first, last


def _moves_at_both_ends(positions: np.ndarray, moment: int, sway: float) -> bool:
    """A quick test that settles most clips of walking."""
    signs = np.repeat(np.array([-1, 1], positions.dtype), moment) / moment
    ends = positions[: 2 * moment], positions[-2 * moment :]
    steps = (signs @ end.reshape(2 * moment, -1) for end in ends)
    return all(np.nansum(step**2) > positions.shape[1] * (_ABOVE * sway) ** 2 for step in steps)


def _bridged(positions: np.ndarray, glitches: np.ndarray) -> np.ndarray:
    """Return (frames, coordinates) whose squares sum to a mean over markers, with straight lines across gaps."""
    frames = positions / np.sqrt(positions.shape[1])
    hidden = gaps.missing(frames) | gaps.flags_of(glitches, *frames.shape[:2])
    for marker in np.flatnonzero(hidden.any(0)):
        seen, lost = np.flatnonzero(~hidden[:, marker]), np.flatnonzero(hidden[:, marker])
        for values in frames[:, marker].T:
            values[lost] = np.interp(lost, seen, values[seen]) if len(seen) else 0
    return frames.reshape(len(frames), -1)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _paces(frames: np.ndarray, moment: int) -> np.ndarray:
    """Return the pace that ends at each frame: zero, until two moments have passed."""
    paces = np.zeros(len(frames))
    if len(frames) >= 2 * moment:
        sums = np.cumsum(frames[moment:] - frames[:-moment], axis=0)
        paces[2 * moment - 1 :] = _squares(np.vstack([sums[moment - 1], sums[moment:] - sums[:-moment]]))
    return paces / moment**2


def _still_start(frames: np.ndarray, rate: float, moment: int, sway: float) -> int:
    """Return how many frames pass before the movement begins."""
    if len(frames) <= 2 * moment + 1:
        return 0
    # Second differences show the noise, and hardly the movement. They hold three times what a difference does.
    lag, head = min(max(1, round(rate / 30)), moment), frames[: 4 * moment + 3]
    noise = np.median(_squares(head[2 * lag :] - 2 * head[lag:-lag] + head[: -2 * lag])) / (3 * moment)
    paces, first = _paces(frames, moment), 2 * moment - 1
    limit = min(_SHARE**2 * paces.max(), sway**2)
    moves = paces > limit + _ABOVE * noise
    if not moves[first] and noise > limit / _ABOVE:
        moves |= _paces(frames, _LONGER * moment) > _LONGER**2 * limit + _ABOVE * noise / _LONGER
    if moves[first] or not moves.any():
        return 0
    return _last_at_rest(paces, first, int(moves.argmax()), rate)


def _last_at_rest(paces: np.ndarray, first: int, moving: int, rate: float) -> int:
    """Return the frame after which the paces outgrow those from ``first`` up to ``moving``; 0 if that is too soon."""
    low, high = np.quantile(paces[first:moving], [0.25, 0.75])
    rounding = 1e-12 * paces.max()
    least = math.ceil(max(_LEAST_SECONDS * rate, first, _LEAST_SHARE * len(paces)))
    if moving <= least or (paces[: least + 1] > _ABOVE * high + rounding).any():
        return 0
    # Tukey's outer fence shows a gentle start above noise, whose paces are much alike.
    stirs = paces[least + 1 : moving] > min(_ABOVE * high, high + 3 * (high - low)) + rounding
    return least + int(np.append(stirs, True).argmax())
