"""Finding gaps, filling the short ones and leaving out the rest. A gap is a row (column, start, stop)."""

import numpy as np

from spdtorch.motion.arrays import Frames, library, like

NO_GAPS = np.empty((0, 3), np.int64)


def runs(flags: np.ndarray) -> np.ndarray:
    """Return a row (column, start, stop) for each run of True down a column of (frames, columns) flags.

    >>> runs(np.array([[True, False], [True, True], [False, True]])).tolist()
    [[0, 0, 2], [1, 1, 3]]
    """
    padded = np.zeros((flags.shape[1], len(flags) + 2), bool)
    padded[:, 1:-1] = flags.T
    column, edge = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), len(flags) + 1)
    return np.column_stack([column[::2], edge[::2], edge[1::2]])


def missing(positions: np.ndarray) -> np.ndarray:
    """Return (frames, markers) flags of the samples that are not finite."""
    finite = np.isfinite(positions)
    return ~(finite[..., 0] & finite[..., 1] & finite[..., 2])


def find_gaps(positions: np.ndarray) -> np.ndarray:
    """Return the runs of missing samples."""
    flat = positions.ravel(order="K")
    # The sum of squares is finite only if there are no gaps, which is the common case and quick to test.
    return NO_GAPS if np.isfinite(np.einsum("i,i", flat, flat)) else runs(missing(positions))


def flags_of(gaps: np.ndarray, length: int, columns: int) -> np.ndarray:
    """Return the (length, columns) flags of runs, which may overlap."""
    flags = np.zeros((columns, length), bool)
    for column, start, stop in gaps.tolist():
        flags[column, start:stop] = True
    return flags.T


def totals(gaps: np.ndarray, columns: int = 0) -> np.ndarray:
    """Return how many frames each column's runs take, for at least so many ``columns``."""
    return np.bincount(gaps[:, 0], gaps[:, 2] - gaps[:, 1], columns)


def merged(gaps: np.ndarray) -> np.ndarray:
    """Return runs in order, with those of one column that touch or overlap joined.

    >>> merged(np.array([[1, 0, 2], [0, 4, 6], [0, 1, 4]])).tolist()
    [[0, 1, 6], [1, 0, 2]]
    """
    joined: list[list[int]] = []
    for column, start, stop in sorted(gaps.tolist()):
        if joined and joined[-1][0] == column and start <= joined[-1][2]:
            joined[-1][2] = max(joined[-1][2], stop)
        else:
            joined.append([column, start, stop])
    return np.array(joined, np.int64).reshape(-1, 3)


def of_columns(gaps: np.ndarray, columns: list[int]) -> np.ndarray:
    """Return the runs in ``columns``, renumbered by their place in that list."""
    if not len(gaps):
        return gaps
    place = {column: index for index, column in enumerate(columns)}
    kept = [(place[column], start, stop) for column, start, stop in gaps.tolist() if column in place]
    return np.array(kept, np.int64).reshape(-1, 3)


def fillable(gaps: np.ndarray, length: int, longest: float) -> np.ndarray:
    """Say for each run whether it has a sample on both sides and at most ``longest`` frames."""
    _, start, stop = gaps.T
    # The tolerance lets 0.25 s be 30 frames when a file states its rate as 119.9995 Hz.
    return (start > 0) & (stop < length) & (stop - start <= longest * (1 + 1e-3))


def fill(positions: Frames, gaps: np.ndarray) -> None:
    """Interpolate fillable runs linearly, in place."""
    sizes = gaps[:, 2] - gaps[:, 1]
    column, start, stop = np.repeat(gaps, sizes, axis=0).T
    step = np.arange(len(column)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    before, after = positions[start - 1, column], positions[stop, column]
    share = like(positions, (step + 1) / (stop - start + 1))
    positions[start + step, column] = before + share[:, None] * (after - before)


def stretches(gaps: np.ndarray, length: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of each stretch of two or more frames without a gap."""
    found, clear = [], 0
    for start, stop in [*sorted(gaps[:, 1:].tolist()), (length, length)]:
        if start - clear >= 2:
            found.append((clear, start))
        clear = max(clear, stop)
    return found


def lowpass(positions: Frames, cutoff: float, rate: float) -> Frames:
    """Filter gap-free frames forwards and backwards with a second-order Butterworth filter."""
    from scipy import signal

    if cutoff >= rate / 2:  # the recording holds nothing above the cut-off
        return positions
    sections, edge = signal.butter(2, cutoff, fs=rate, output="sos"), round(3 * rate / cutoff)
    edge, xp = min(len(positions) - 1, edge), library(positions)

    def forwards(values: Frames) -> Frames:
        if isinstance(values, np.ndarray):
            return values[0] + signal.sosfilt(sections, values - values[0].astype(float), axis=0)
        # SciPy's recursion has no derivative, so a tensor is convolved with its impulse response.
        size = 2 * len(values)
        response = like(values, signal.sosfilt(sections, signal.unit_impulse(len(values))))
        spectrum = xp.fft.rfft(values - values[0], size, 0) * xp.fft.rfft(response, size)[:, None, None]
        return values[0] + xp.fft.irfft(spectrum, size, 0)[: len(values)]

    # The clip is extended by its reflection in each end, and each pass starts at rest on its first value.
    before, after = xp.flip(positions[1 : edge + 1], (0,)), xp.flip(positions[-edge - 1 : -1], (0,))
    values = xp.concatenate([2 * positions[0] - before, positions, 2 * positions[-1] - after])
    for _ in range(2):
        values = xp.flip(forwards(values), (0,))
    return values[edge : len(values) - edge]
