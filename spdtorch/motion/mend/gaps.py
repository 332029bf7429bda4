"""Finding gaps, filling the short ones and leaving out the rest. A gap is a row (column, start, stop)."""

import numpy as np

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


def fill(positions: np.ndarray, gaps: np.ndarray) -> None:
    """Interpolate fillable runs linearly, in place."""
    sizes = gaps[:, 2] - gaps[:, 1]
    column, start, stop = np.repeat(gaps, sizes, axis=0).T
    step = np.arange(len(column)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    before, after = positions[start - 1, column], positions[stop, column]
    positions[start + step, column] = before + ((step + 1) / (stop - start + 1))[:, None] * (after - before)


def stretches(gaps: np.ndarray, length: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of each stretch of two or more frames without a gap."""
    found, clear = [], 0
    for start, stop in [*sorted(gaps[:, 1:].tolist()), (length, length)]:
        if start - clear >= 2:
            found.append((clear, start))
        clear = max(clear, stop)
    return found


def lowpass(positions: np.ndarray, cutoff: float, rate: float) -> np.ndarray:
    """Filter gap-free frames forwards and backwards with a second-order Butterworth filter."""
    from scipy import signal

    if cutoff >= rate / 2:  # the recording holds nothing above the cut-off
        return positions
    padding = min(len(positions) - 1, round(3 * rate / cutoff))
    sections = signal.butter(2, cutoff, fs=rate, output="sos")
    return np.ascontiguousarray(signal.sosfiltfilt(sections, positions, axis=0, padlen=padding))
