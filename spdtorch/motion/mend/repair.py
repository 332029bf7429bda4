"""Finding glitches: spikes and short marker swaps, which are then treated as gaps.

A step takes a marker from one frame to the next. Real movement, however fast, spreads over several steps. A
glitch begins with a jump, one step unlike those around it, and ends with another. Lengths are relative to the
markers' ``marker_spread``, so units do not matter.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from spdtorch.motion.mend import gaps

LONGEST = 0.25  # seconds: the longest glitch, and so how far ahead of a frame its verdict looks
_SMALLEST = 0.05  # spreads, about 2 cm: a smaller jump is noise
_JERK = 5.0  # spreads a second, about 2 m/s: a limb can gain this speed for one frame, and lose it again
_STANDS_OUT = 5  # how many times a jump exceeds the variation of the steps around it
_AROUND = 4  # steps on each side that a step is compared with
_LONGEST_REPEAT = 0.15  # seconds: a frame that lasts longer is a still body, not a slow sensor
_TINY = np.finfo(float).tiny
_BLOCK = 2**16  # samples searched at once, so that a long, noisy take needs little memory


class _Jump(NamedTuple):
    frame: int  # the first frame after it
    offset: np.ndarray  # how far the marker lands from where it was heading
    swap: bool  # whether it changed places with another marker
    sure: bool  # whether it shows a glitch even if no jump back is seen


def marker_spread(pose: np.ndarray, legacy: bool = False) -> float:
    """Return the median distance of (markers, 3) points from their median: about 0.45 m for an adult."""
    seen = pose[np.isfinite(pose.sum(axis=1))]
    if len(seen) < 2:
        return 0.0
    centre = np.sort(seen, axis=0)[len(seen) // 2] if legacy else _median(seen[None])
    return float(np.sort(_norm(seen - centre))[len(seen) // 2])


def find_glitches(
    positions: np.ndarray,
    rate: float,
    size: float | None = None,
    hidden: np.ndarray | None = None,
    legacy: bool = False,
) -> np.ndarray:
    """Return a row (column, start, stop) for each glitch in (frames, markers, 3) positions with NaN at gaps.

    ``size`` is the ``marker_spread``, by default the first frame's. ``hidden`` holds the gaps, if they are known.
    A live stream can call this on its latest second or so, and trust it for frames that are ``LONGEST`` old.
    A ``legacy`` search, as older saved models need, goes by the lab's axes and counts repeated frames.

    >>> positions = np.tile(np.eye(3), (20, 1, 1))
    >>> positions[5:8, [0, 1]] = positions[5:8, [1, 0]]
    >>> find_glitches(positions, rate=30).tolist()
    [[0, 5, 8], [1, 5, 8]]
    """
    size = marker_spread(positions[0], legacy) if size is None else size
    if not legacy and (distinct := _distinct_frames(positions, rate)):
        frames, period = distinct
        found = _search(positions[frames], rate / period, size, None, legacy).copy()
        found[:, 1:] = np.r_[frames, len(positions)][found[:, 1:]]
        return found
    return _search(positions, rate, size, hidden, legacy)


def _distinct_frames(positions: np.ndarray, rate: float) -> tuple[np.ndarray, float] | None:
    """If a recorder stored some of its sensor's frames again, return the others and the mean step between them."""
    # A few coordinates settle most clips.
    some = positions[:, :: max(1, positions.shape[1] // 3), 0]
    if (np.abs(some[1:] - some[:-1]) > 0).any(axis=1).all():
        return None
    starts = np.flatnonzero(np.r_[True, ~_repeats(positions)])
    lengths = np.diff(starts, append=len(positions))
    brief = lengths <= _LONGEST_REPEAT * rate
    if brief.sum() <= 2 * _AROUND or not (lengths[brief] > 1).any():
        return None
    period = float(lengths[brief][1:-1].mean())  # the clip's ends may cut a run short
    counts = np.where(brief, 1, np.maximum(1, lengths // period)).astype(int)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(starts, counts) + (within * period).astype(int), period


def _repeats(positions: np.ndarray) -> np.ndarray:
    """Say of each frame but the first whether it shows something, and the same as the one before."""
    same, hidden = positions[1:] == positions[:-1], np.isnan(positions)
    return (same | (hidden[1:] & hidden[:-1])).all(axis=(1, 2)) & same.any(axis=(1, 2))


def _search(
    positions: np.ndarray, rate: float, size: float, hidden: np.ndarray | None, legacy: bool
) -> np.ndarray:
    if len(positions) <= _AROUND or not size > 0:
        return gaps.NO_GAPS
    hidden = gaps.find_gaps(positions) if hidden is None else hidden
    longest = max(1, round(LONGEST * rate))
    found = _strays(positions, hidden, rate, size, longest) if len(hidden) > 1 else []
    jumps = defaultdict(list)
    block = max(4 * _AROUND, _BLOCK // positions.shape[1])
    for start in range(0, len(positions), block):
        first = max(0, start - _AROUND - 1)
        with np.errstate(invalid="ignore", over="ignore"):
            in_block = _find_jumps(positions[first : start + block + _AROUND], rate, size, legacy)
        for column, jump in in_block:
            if start <= first + jump.frame < start + block:
                jumps[column].append(jump._replace(frame=first + jump.frame))
    for column, own in jumps.items():
        edges = hidden[hidden[:, 0] == column, 1:]
        found += [(column, *run) for run in _between(own, edges, len(positions), longest)]
    return gaps.merged(np.array(found)) if found else gaps.NO_GAPS


def _norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _find_jumps(positions: np.ndarray, rate: float, size: float, legacy: bool) -> list[tuple[int, _Jump]]:
    """Return each jump with its marker's column, in order of time."""
    steps = positions[1:] - positions[:-1]
    # Most clips end here: no step differs from the next by enough, along any axis, to be a jump.
    change = steps[1:] - steps[:-1]
    abrupt = np.flatnonzero(np.abs(change, out=change) > _SMALLEST * size / 3**0.5) // 3
    if not legacy:
        abrupt = abrupt[_norm(change.reshape(-1, 3)[abrupt]) > _SMALLEST * size / 3**0.5]
    if not len(abrupt):
        return []
    markers = positions.shape[1]
    step, column = np.divmod(np.union1d(abrupt, abrupt + markers), markers)
    padded = np.full((len(steps) + 2 * _AROUND, markers, 3), np.nan, steps.dtype)
    padded[_AROUND:-_AROUND] = steps
    around = padded[step[:, None] + np.arange(2 * _AROUND + 1), column[:, None]]
    # The median of five steps follows a sudden start or stop, but ignores both jumps of a spike.
    # Beside a gap or an end, where there are fewer, it takes all the steps around.
    median = _median_by_axis if legacy else _median
    heading = median(around[:, _AROUND - 2 : _AROUND + 3])
    if (few := np.isnan(around[:, _AROUND - 2 : _AROUND + 3, 0]).any(axis=1)).any():
        heading[few] = median(around[few])
    offset = around[:, _AROUND] - heading
    distance = _norm(offset)
    suspect = (distance > _SMALLEST * size) | (few & np.isfinite(distance))
    if not suspect.any():
        return []
    step, column, offset, distance = step[suspect], column[suspect], offset[suspect], distance[suspect]
    variation = np.sort(_norm(around[suspect] - heading[suspect, None]), axis=1)
    rows, seen = np.arange(len(variation)), np.isfinite(variation).sum(axis=1)
    jerks = distance / (_JERK * size / rate)
    # A jump far beyond any limb's power need not stand out as much.
    limit = distance / np.where(jerks > 4, _STANDS_OUT / 2, _STANDS_OUT)
    # The three largest of the steps around may be this jump, its return, and one more.
    alone = (
        (jerks > 1)
        & (distance > _SMALLEST * size)
        & (variation[rows, np.maximum(seen - 4, seen // 2)] < limit)
    )
    swap = _swaps(positions, padded, step, column)
    stands_out = (variation[rows, np.maximum(seen - 2, seen // 2)] < limit) & (seen > 2)
    sure = swap | stands_out
    jumps = np.flatnonzero(alone | swap)
    return [(int(column[i]), _Jump(int(step[i]) + 1, offset[i], swap[i], sure[i])) for i in jumps]


def _median(points: np.ndarray) -> np.ndarray:
    """Return a median of each row of the (rows, points, 3) points that are not NaN, whatever the lab's axes.

    It is the point that is nearest to the others. Points that are nearly as near share in it, so that rounding
    never decides between them.
    """
    seen = np.isfinite(points[..., 0])
    axes = np.where(seen, points.transpose(2, 0, 1), 0).copy()  # with the axes first, the loops are long
    apart = axes[..., None] - axes[..., None, :]
    distances = np.sqrt(np.einsum("irpq,irpq->rpq", apart, apart))
    totals = np.where(seen, distances.sum(axis=2, dtype=float, where=seen[:, None]) + _TINY, np.inf)
    weights = (totals.min(axis=1, keepdims=True) / totals) ** 16
    return np.einsum("rp,irp->ri", weights / weights.sum(axis=1, keepdims=True), axes)


def _median_by_axis(steps: np.ndarray) -> np.ndarray:
    ordered, rows = np.sort(steps, axis=1), np.arange(len(steps))
    seen = np.isfinite(ordered[..., 0]).sum(axis=1)
    return (ordered[rows, (seen - 1) // 2] + ordered[rows, seen // 2]) / 2


def _swaps(positions: np.ndarray, padded: np.ndarray, step: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Say of each suspect step, given in order of time, whether it exchanges its marker with another.

    In a swap the line between two markers reverses, and exchanging them back makes their paths far smoother.
    That shows even when they are close together or moving fast.
    """
    swap = np.zeros(len(step), bool)
    for apart in range(1, positions.shape[1]):
        first = np.flatnonzero(step[apart:] == step[:-apart])
        if not len(first):
            break
        at, a, b = step[first], column[first], column[first + apart]
        before, after = (positions[frame, a] - positions[frame, b] for frame in (at, at + 1))
        reverses = np.einsum("ij,ij->i", before, after) < 0
        if not reverses.any():
            continue
        earlier, later = (padded[row, a] - padded[row, b] for row in (at + _AROUND - 1, at + _AROUND + 1))
        kept, exchanged = after - before, -after - before
        smoother = (3 * _norm(exchanged - earlier) < _norm(kept - earlier)) | (
            3 * _norm(exchanged + later) < _norm(kept - later)
        )
        swap[first[reverses & smoother]] = swap[first[reverses & smoother] + apart] = True
    return swap


def _between(jumps: list[_Jump], hidden: np.ndarray, length: int, longest: int) -> list[tuple[int, int]]:
    """Return one marker's glitches: from a jump to the one that undoes it, or to a gap or an end nearby."""
    found, done = [], 0
    for index, jump in enumerate(jumps):
        if jump.frame <= done:
            continue
        following = [
            later for later in jumps[index + 1 : index + 1 + longest] if later.frame - jump.frame <= longest
        ]
        start = int(hidden[hidden[:, 1] < jump.frame, 1].max(initial=0))
        stop = int(hidden[hidden[:, 0] > jump.frame, 0].min(initial=length))
        if back := _return(jump, following):
            found.append((jump.frame, back))
            done = back
        elif not jump.sure:
            continue
        elif jump.frame - start <= min(longest, stop - jump.frame) and done <= start:
            found.append((start, jump.frame))
        elif stop - jump.frame <= longest:
            found.append((jump.frame, stop))
            done = stop
    return found


def _return(jump: _Jump, following: list[_Jump]) -> int | None:
    """Return the frame at which the marker is back on its path, if any."""
    offset, furthest = jump.offset, _norm(jump.offset)
    for later in following:
        offset = offset + later.offset
        # Swapped markers keep moving, so the way back may be quite unlike the way out.
        if _norm(offset) < furthest / 2 or jump.swap or (later.swap and jump.sure):
            return later.frame
        furthest = max(furthest, _norm(offset))
    return None


def _strays(
    positions: np.ndarray, hidden: np.ndarray, rate: float, size: float, longest: int
) -> list[tuple[int, int, int]]:
    """Return the brief sightings between two gaps that lie far off the marker's path, such as reflections."""
    (column, lost, start), (next_column, stop, found) = hidden[:-1].T, hidden[1:].T
    brief = (column == next_column) & (lost > 0) & (found < len(positions))
    brief &= (found - start <= longest) & (start - lost <= longest)
    if not brief.any():
        return []
    column, lost, start, stop, found = (each[brief] for each in (column, lost, start, stop, found))
    before, after = positions[lost - 1, column], positions[found, column]
    detour = np.minimum(_norm(positions[start, column] - before), _norm(positions[stop - 1, column] - after))
    reach = size * (_SMALLEST + _JERK * (np.minimum(start - lost, found - stop) + 1) / rate)
    stray = detour > reach + 2 * _norm(after - before)
    return list(zip(column[stray].tolist(), start[stray].tolist(), stop[stray].tolist(), strict=True))
