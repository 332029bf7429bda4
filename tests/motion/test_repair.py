from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from spdtorch.io import Dataset, Recording, open_dataset, write_c3d, write_packed
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.mend import gaps, repair
from spdtorch.motion.mend.repair import LONGEST, find_glitches, marker_spread
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.runtime.cache import Cache
from spdtorch.synthetic import Walkers
from spdtorch.synthetic.body import MARKERS

RATES = 15, 30, 60, 120, 240


@cache
def _walk():
    return prepare(Walkers(count=1)).frames(0)[:361].astype(float)


def walk(rate=120):
    """Three seconds of a synthetic walk, in millimetres."""
    doubled = np.repeat(_walk(), 2, axis=0)
    return ((doubled[:-2] + doubled[1:-1]) / 2)[:: 240 // rate].copy()


def swapped(positions, names, start, stop):
    columns = [MARKERS.index(name) for name in names]
    positions[start:stop, columns] = positions[start:stop, columns[::-1]]
    return [[column, start, stop] for column in sorted(columns)]


def run(positions, rate=120, **options):
    return prepare(Dataset.from_recordings([Recording(positions, MARKERS, rate, "mm")]), Cleaning(**options))


@given(st.sampled_from(RATES), st.sampled_from([1, 1e-3]), st.integers(0, 42), st.floats(0, 1))
def test_a_spike_is_found_anywhere_at_any_rate_and_in_any_units(rate, unit, column, where):
    positions = walk(rate)
    frame = round(where * (len(positions) - 1))
    positions[frame, column] += (500, -600, 700)
    assert find_glitches(positions * unit, rate).tolist() == [[column, frame, frame + 1]]


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("pair", ["LSHO RSHO", "LPSI RPSI", "LWRA LWRB", "LKNE RKNE"])
@pytest.mark.parametrize("seconds", [0.05, 0.1, 0.2])
def test_a_swap_is_found_also_of_close_markers_and_at_the_ends(rate, pair, seconds):
    frames = round(seconds * rate)
    for start in (0, rate, 3 * rate - frames):
        positions = walk(rate)
        expected = swapped(positions, pair.split(), start, start + frames)
        assert find_glitches(positions, rate).tolist() == expected


@pytest.mark.parametrize("hidden", [[(90, 100)], [(103, 110)], [(96, 100), (103, 106)]])
def test_a_glitch_beside_or_between_gaps_is_no_anchor_for_them(hidden):
    positions = walk()
    positions[100:103, 5] += 500
    for start, stop in hidden:
        positions[start:stop, 5] = np.nan
    prepared = run(positions)
    assert prepared.repairs(0) == [(MARKERS[5], 100 / 120, 103 / 120)]
    assert_allclose(prepared.frames(0), walk(), atol=10)


@pytest.mark.parametrize("rate", RATES)
def test_fast_movement_and_noise_are_left_alone(rate):
    positions, time = walk(rate), np.arange(3 * rate) / rate
    hand = [MARKERS.index(name) for name in ("RWRA", "RWRB", "RFIN")]
    punch = 600 * np.exp(-(((time - 1) / 0.06) ** 2))  # out and back in a quarter of a second, at 8.5 m/s
    positions[:, hand, 0] += punch[:, None]
    positions += np.random.default_rng(0).normal(0, 5, positions.shape)
    assert not len(find_glitches(positions, rate))


def test_a_lasting_change_is_no_glitch():
    positions = walk()
    swapped(positions, ["LSHO", "RSHO"], 100, 200)
    assert not len(find_glitches(positions, 120))


@pytest.mark.parametrize("rate", [30, 120])
def test_a_stream_reaches_the_same_verdicts_a_quarter_second_late(rate):
    positions = walk(rate)
    swapped(positions, ["LSHO", "RSHO"], rate, round(1.2 * rate))
    positions[2 * rate, 7] += 800
    size, ahead = marker_spread(positions[0]), round(LONGEST * rate)
    whole = gaps.flags_of(find_glitches(positions, rate), len(positions), 43)
    assert whole.sum() == 1 + 2 * round(0.2 * rate)
    for frame in range(len(positions)):
        first = max(0, frame - rate)
        recent = positions[first : frame + ahead + 1]
        flags = gaps.flags_of(find_glitches(recent, rate, size), len(recent), 43)
        assert_array_equal(flags[frame - first], whole[frame])


def test_every_source_is_repaired_as_if_it_had_gaps_and_says_where(tmp_path):
    spoiled, holed = walk(), walk()
    for column, start, stop in swapped(spoiled, ["LSHO", "RSHO"], 120, 132):
        holed[start:stop, column] = np.nan
    before = spoiled.copy()
    recording = Recording(spoiled, MARKERS, 120, "mm")
    memory = Dataset.from_recordings([recording], ["ann"], ["joy"])
    write_c3d(tmp_path / "take.c3d", recording)
    write_packed(tmp_path / "set.npz", memory)
    file = open_dataset(tmp_path / "take.c3d", labelled=False)
    for dataset in (memory, open_dataset(tmp_path / "set.npz"), file, file):
        prepared = prepare(dataset, cache=Cache(tmp_path / "cache"))
        assert_allclose(prepared.frames(0), run(holed).frames(0), atol=1e-3)
        assert prepared.repairs(0) == [("LSHO", 1, 1.1), ("RSHO", 1, 1.1)]
        assert_array_equal(prepared.repaired(0), np.isnan(holed[..., 0]))
        assert "Treated 2 spike(s) or swapped marker(s) as gaps." in prepared.notes
        assert "LSHO at 1.00 s, RSHO at 1.00 s" in inspect(dataset)[0]
    assert_array_equal(spoiled, before)
    assert_array_equal(run(spoiled, repair=False).frames(0), before)


def test_repair_never_costs_a_marker_or_most_of_a_clip():
    positions = walk()[:60]
    swapped(positions, ["LSHO", "RSHO"], 0, 25)
    swapped(positions, ["LASI", "RASI"], 35, 60)
    positions[30, 20] += 900
    clean = Recording(walk(), MARKERS, 120, "mm")
    prepared = prepare(Dataset.from_recordings([clean, replace(clean, positions=positions)]))
    assert (prepared.layout.markers, prepared.lengths[1]) == (MARKERS, 60)
    assert [each.marker for each in prepared.repairs(1)] == [MARKERS[20]]


def test_a_long_take_is_searched_in_blocks_with_the_same_result(monkeypatch):
    positions = walk(30) + np.random.default_rng(0).standard_t(2, (90, 43, 3)) * 10
    whole = find_glitches(positions, 30)
    monkeypatch.setattr(repair, "_BLOCK", 1)
    assert len(whole) > 20
    assert_array_equal(find_glitches(positions, 30), whole)
