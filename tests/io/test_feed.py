"""A table that is read while it comes gives the same rows, however its bytes arrive."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spdtorch.io.feed import Feed
from spdtorch.runtime.errors import DataError
from tests.sessions import MARKERS, RATE, session, table

TAKE = session(0, rounds=1)[0]
TIMES = np.arange(len(TAKE.positions)) / RATE


class Pipe(io.BytesIO):
    def __init__(self, lines, size, end="\n"):
        super().__init__("".join(line + end for line in lines).encode())
        self.size = size

    def read1(self, _):
        return super().read1(self.size)


def read(lines, size=10**6, rate=None, end="\n"):
    reports = []
    feed = Feed(Pipe(lines, size, end), reports.append, rate, None)
    positions, times = map(np.concatenate, zip(*feed, strict=True))
    return feed, positions, times, reports


@pytest.mark.parametrize("size", [7, 500, 10**6])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_chunks_and_line_ends(size, end):
    feed, positions, times, reports = read(["Trial 1", *table(TAKE)], size, end=end)
    assert (feed.columns.markers, feed.rate, reports) == (MARKERS, RATE, [])
    assert_allclose(positions, TAKE.positions)
    assert_allclose(times, TIMES, atol=1e-4)


@pytest.mark.parametrize("size", [50, 10**6])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda row: row[:40],
        lambda row: row + ",1",
        lambda row: row[row.index(",") :],
        lambda row: row + "x",
        lambda _: "tracking lost",
    ],
)
def test_a_malformed_row_is_reported_and_skipped(size, spoil):
    lines = table(TAKE)
    lines[5], lines[90] = spoil(lines[5]), spoil(lines[90])
    feed, positions, times, reports = read(lines, size)
    assert feed.rate == RATE and [report.partition(" was skipped: ")[0] for report in reports] == [
        "line 6",
        "line 91",
    ]
    assert_allclose(positions, np.delete(TAKE.positions, [4, 89], 0))
    assert_allclose(times, np.delete(TIMES, [4, 89]), atol=1e-4)


@pytest.mark.parametrize("ticks", [1, 1e3, 1e6])
def test_the_rate_of_a_jittery_clock_in_any_unit(ticks):
    jittered = 1.7e9 + TIMES + np.random.default_rng(0).uniform(-0.003, 0.003, len(TIMES))
    feed, _, times, _ = read(table(TAKE, jittered * ticks))
    assert feed.rate == RATE
    assert_allclose(times, jittered, rtol=0, atol=1e-3)


@pytest.mark.parametrize("size", [50, 10**6])
def test_without_times_a_skipped_row_still_leaves_a_gap(size):
    lines = [line.partition(",")[2] for line in table(TAKE)]
    lines[5] = "1,2"
    assert_allclose(read(lines, size, rate=RATE)[2], np.delete(TIMES, 4))
    with pytest.raises(DataError, match=r"data\.rate"):
        read(lines)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        (["1,2,3"] * 60, "send a header"),
        (table(TAKE)[:2], "more rows"),
        (["x" * 2**21], "megabyte"),
    ],
)
def test_input_that_is_no_feed(lines, message):
    with pytest.raises(DataError, match=message):
        read(lines)
