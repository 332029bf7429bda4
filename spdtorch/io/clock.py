"""Placing the rows of a table in time, from its frame numbers, its times and the rate in its header."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from spdtorch.io.names import letters
from spdtorch.io.recording import Recording, check_size
from spdtorch.runtime.errors import DataError

_TICKS = {
    "s|secs?|seconds": 1.0, "ms|msecs?|millis|milliseconds": 1e3, "[uμ]s|[uμ]secs?|micros|microseconds": 1e6,
    "ns|nsecs?|nanos|nanoseconds": 1e9,
}  # fmt: skip
_TIME_WORD = "t|times?|timestamps?|elapsed|elapsedtime"
_TIME = re.compile(rf"(?=.)(?:{_TIME_WORD}|(?!s$|in))(?:in)?(|{'|'.join(_TICKS)})")
_MIN_RATE = 2  # below this, times are not in the unit that they seem to be in
_LIKELY_RATES = 10, 400  # a column that counts frames would give 1,000 Hz as milliseconds
_MOST_SKIPPED = 10  # how many times as many frames as rows a take may have


def time_title(title: str) -> tuple[bool, float | None]:
    """Say whether a column's title is that of the time, and how many of its units make a second, if it tells.

    >>> time_title("Time (ms)"), time_title("Timestamp"), time_title("Tibia")
    ((True, 1000.0), (True, None), (False, None))
    """
    match = _TIME.fullmatch(letters(title))
    ticks = next((ticks for unit, ticks in _TICKS.items() if match and re.fullmatch(unit, match[1])), None)
    return bool(match), ticks


def clock_times(cells: Sequence[str]) -> np.ndarray:
    """Return the seconds in times of day, which may have a date before them.

    >>> clock_times(["0:01:02.5", "1970-01-02 00:00:00,25"]).tolist()
    [62.5, 86400.25]
    """
    seconds = []
    for cell in (cell.strip().replace(",", ".") for cell in cells):
        try:
            if match := re.fullmatch(r"(?:(\d{1,9}):)?(\d\d?):(\d\d(?:\.\d*)?)", cell):
                seconds.append(np.dot([3600, 60, 1], list(map(float, match.groups("0")))))
            else:
                moment = datetime.fromisoformat(cell)
                seconds.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        except ValueError:
            raise DataError(f"its time column holds {cell[:40]!r}: give seconds, or h:mm:ss.sss") from None
    return np.array(seconds)


def ticks_per_second(times: np.ndarray, rate: float = math.nan, ticks: float | None = None) -> float:
    """Return ``ticks`` or, of seconds and their thousandths, the one unit that gives ``rate`` or a likely one."""
    intervals = np.diff(times.clip(-1e19, 1e19))
    if not (intervals > 0).any():
        return ticks or 1.0
    step = float(np.quantile(intervals[intervals > 0], 0.5, method="lower"))
    if rate > 0:
        return ticks or min(_TICKS.values(), key=lambda unit: abs(math.log(step) + math.log(rate / unit)))
    if (ticks or 1) / step >= _MIN_RATE:
        return ticks or 1.0
    likely = [unit for unit in _TICKS.values() if _LIKELY_RATES[0] <= unit / step <= _LIKELY_RATES[1]]
    if ticks or not likely:
        raise DataError(
            f"its time column goes up by {step:.4g} a row, which is no likely frame rate: name it time_s, time_ms, "
            "time_us or time_ns for its unit, or frame if it counts frames"
        )
    return likely[0]


def counts_frames(numbers: np.ndarray) -> bool:
    """Say whether numbers could be those of frames: whole, rising, and mostly by the least step."""
    steps = np.diff(numbers.clip(-1e15, 1e15))
    if not (len(steps) and (steps >= 1).all() and (steps == steps.round()).all()):
        return False
    stride = np.gcd.reduce(steps.astype(int))
    return bool((steps == stride).mean() >= 0.5 and steps.mean() < _MOST_SKIPPED * stride)


def in_time(
    rows: Recording, frames: np.ndarray | None, times: np.ndarray | None, ticks: float | None
) -> Recording:
    """Return a recording of a table's rows as evenly spaced frames, with gaps where rows are missing.

    A rate of NaN is taken from ``times``, if there are any. ``ticks`` is how many of their units make a second,
    if that is known.
    """
    positions = rows.positions
    if times is not None and math.isnan(rows.rate) and 0 < np.isfinite(times).sum() < len(times):
        raise DataError("its time column has gaps: give each row its time")
    if len(positions) < 2:
        return rows
    steps, rate, start = _clock(len(positions), rows.rate, frames, times, ticks)
    if (count := steps.sum() + 1) > len(positions):
        if count > _MOST_SKIPPED * len(positions):
            raise DataError("its frame numbers or times skip most of the take: export it again")
        check_size(int(count), len(rows.markers))
        positions = np.full((int(count), *positions.shape[1:]), np.nan)
        positions[np.append(0, steps.cumsum()).astype(int)] = rows.positions
    return replace(rows, positions=positions, rate=rate, clock_start=start)


def _clock(
    count: int, rate: float, frames: np.ndarray | None, times: np.ndarray | None, ticks: float | None
) -> tuple[np.ndarray, float, float]:
    """Return the frames from each row to the next, the frame rate, and the first row's time."""
    steps = np.ones(count - 1) if frames is None else np.diff(frames.clip(-1e15, 1e15))
    if np.isnan(steps).any():
        raise DataError("a row has no frame number: give each row its own, or delete the row")
    if not ((steps >= 1) & (steps < 2**31) & (steps == steps.round())).all():
        raise DataError(
            "its frame numbers do not count upwards: restore the order, with one person and one row a frame"
        )
    stride = int(np.gcd.reduce(steps.astype(int)))
    steps /= stride
    if times is None or not (np.abs(times[[0, -1]]) < 1e19).all() or times[0] == times[-1]:
        start = 0 if frames is None or math.isnan(rate) else max(0, float(frames[0]) - 1) / rate
        return steps, rate / stride, start
    times = times / ticks_per_second(times, rate, ticks)
    intervals, span = np.diff(times.clip(-1e19, 1e19)), float(times[-1] - times[0])
    resolution = _resolution(times)
    if math.isnan(rate):
        # Rounded times may repeat, but only frame numbers show that the rows are different frames.
        if not (intervals > 0 if frames is None else intervals >= 0).all():
            raise DataError(
                "its times do not rise from row to row: restore the order, with one person and one row a frame"
            )
        steps = _with_missing_rows(steps, intervals, _usual_rate(intervals / steps, resolution), resolution)
        rate = float(steps.sum()) / span
        whole = round(rate, 0)
        rate = whole if abs(rate - whole) <= rate * min(resolution / span, 0.01) + 1e-6 else rate
        return steps, rate, float(times[0])
    # A downsampled export keeps the camera's frame numbers, and states the camera's rate or its own.
    for candidate in (rate / stride, rate):
        on_time = span * candidate - steps.sum() < 0.5  # late frames, if any, were made up for
        filled = steps if on_time else _with_missing_rows(steps, intervals, candidate, resolution)
        if (filled > steps).mean() < 0.5 and abs(filled.sum() / candidate - span) <= 0.05 * span + 0.011:
            return filled, candidate, float(times[0])
    raise DataError(
        f"its header says {rate:g} Hz and its time column {steps.sum() / span:.4g} Hz: correct one"
    )


def _resolution(times: np.ndarray) -> float:
    """Return the last decimal place that the times use. Six significant digits use fewer as they grow."""
    late = times[-max(len(times) // 10, 20) :].clip(-1e19, 1e19)
    places = (10.0**-digits for digits in range(7))
    return next((place for place in places if np.abs(late / place - (late / place).round()).max() < 1e-3), 0)


def _usual_rate(intervals: np.ndarray, resolution: float) -> float:
    """Return the rate between neighbouring frames, leaving out the jumps over missing rows."""
    median = float(np.quantile(intervals, 0.5, method="lower"))
    longest = 1.5 * median
    if resolution > median / 4:  # rounding alone makes some intervals a whole place longer
        longest = max(longest, float(np.quantile(intervals, 0.9, method="lower")))
    return 1 / max(float(intervals[intervals <= longest].mean()) or float(intervals.mean()), 1e-9)


def _with_missing_rows(
    steps: np.ndarray, intervals: np.ndarray, rate: float, resolution: float
) -> np.ndarray:
    """Lengthen each step whose interval is longer than rounding or jitter can explain."""
    excess = intervals * rate - steps
    least = max(0.55, resolution * rate - 1e-6)
    return steps + np.where(excess >= least, excess.round(), 0)
