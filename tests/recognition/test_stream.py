"""A stream gives the timeline of the same frames, however they are pushed."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spdtorch.io import Dataset, Recording
from spdtorch.models import Multiview, Recogniser
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers

MARKERS = ("LASI", "RASI", "LPSI", "RPSI", "LSHO", "RSHO", "LELB", "LWRA", "LKNE", "RKNE", "LANK", "RANK")
RATE = 60


@cache
def walks():
    prepared = prepare(Walkers(15, subjects=3))
    columns = [prepared.layout.markers.index(name) for name in MARKERS]
    takes = [
        Recording(prepared.frames(i)[::2, columns].astype(float), MARKERS, RATE, "mm") for i in range(15)
    ]
    return takes, [clip.subject for clip in prepared.clips], [clip.label for clip in prepared.clips]


@cache
def trained(recentre=False, baseline=None, **cleaning):
    takes, subjects, labels = walks()
    short = [replace(take, positions=take.positions[:120]) for take in takes]
    prepared = prepare(Dataset.from_recordings(short, subjects, labels), Cleaning(**cleaning))
    return Recogniser.fit(prepared, Descriptor(), Multiview(), recentre=recentre, baseline=baseline)


def spoilt(*kinds):
    take = walks()[0][1]
    positions = take.positions[:347].copy()
    if "gaps" in kinds:
        positions[112:126, 7] = positions[175:182, 2] = np.nan  # across the ends of windows
    if "long gap" in kinds:
        positions[140:215, 8] = np.nan
    if "glitches" in kinds:
        positions[119, 7] += 900
        positions[176:184, [4, 5]] = positions[176:184, [5, 4]]
    if "late" in kinds:
        positions = np.concatenate([np.full((400, *positions.shape[1:]), np.nan), positions])
        positions[400:409, 3] = positions[-5:, 1] = np.nan
    if "posed" in kinds:
        positions[0] += 1500
    if "frozen" in kinds:
        positions[150:] = positions[150]
    if "short" in kinds:
        positions = positions[:100]
    return replace(take, positions=positions)


def streamed(recogniser, take, chunk, window=2, hop=0.5, **options):
    stream = recogniser.stream(take.markers, take.rate, window, hop, units=take.units, **options)
    parts = [stream.push(take.positions[at : at + chunk]) for at in range(0, len(take.positions), chunk)]
    return [*parts, stream.flush()]


def assert_same(parts, timeline, tolerance=1e-9):
    assert_allclose(np.concatenate([part.times for part in parts]), timeline.times, atol=1e-12)
    assert [label for part in parts for label in part.predicted] == timeline.predicted
    assert [reason for part in parts for reason in part.reasons] == timeline.reasons
    assert_allclose(np.concatenate([p.probabilities for p in parts]), timeline.probabilities, atol=tolerance)


@pytest.mark.parametrize("skeleton", [None, "common"])
@pytest.mark.parametrize(
    "kind", ["clean", "gaps", "long gap", "glitches", "late", "posed", "frozen", "short"]
)
def test_it_equals_the_timeline_in_any_chunks(kind, skeleton):
    recogniser, take = trained(skeleton=skeleton), spoilt(kind)
    timeline = recogniser.predict(take, window=2, hop=0.5)
    for chunk in (1, 37, 10_000):
        assert_same(streamed(recogniser, take, chunk), timeline)


@pytest.mark.parametrize(("window", "hop"), [(1, 2.5), (1.01, None), (3, 0.05)])
def test_any_window_and_hop(window, hop):
    take = spoilt("gaps", "glitches")
    assert_same(streamed(trained(), take, 50, window, hop), trained().predict(take, window, hop))


def test_a_jump_in_a_windows_last_frame_is_no_glitch():
    take = replace(spoilt(), positions=spoilt().positions[::2].copy(), rate=30)
    take.positions[59:, 7] += 500
    assert_same(streamed(trained(), take, 1), trained().predict(take, 2, 0.5))


def test_other_units_order_and_prefix():
    take = spoilt("gaps")
    other = Recording(take.positions[:, ::-1] / 1000, [f"Ann:{name}" for name in MARKERS[::-1]], RATE)
    assert_same(streamed(trained(), other, 20), trained().predict(take, 2, 0.5), 1e-6)


def test_frames_of_zeros_are_gaps():
    take = spoilt("gaps")
    take.positions[100:260] = np.nan
    zeros = replace(take, positions=np.where(np.isnan(take.positions[:, :1]), 0, take.positions))
    assert_same(streamed(trained(), zeros, 20), trained().predict(take, 2, 0.5))


def test_a_low_pass_filter_settles_within_the_look_ahead():
    recogniser, take = trained(lowpass=6), spoilt("gaps")
    assert_same(streamed(recogniser, take, 20), recogniser.predict(take, 2, 0.5), 1e-4)


def test_each_window_comes_a_quarter_of_a_second_after_its_end():
    *parts, _ = streamed(trained(), spoilt("gaps"), 1)
    delays = [(pushed + 1) / RATE - end for pushed, part in enumerate(parts) for _, end in part.times]
    assert_allclose(delays, [0.25] * 8)
    assert len(parts[0]) == 0 and parts[0].probabilities.shape == (0, 5) and parts[0].table()[1] == []


@pytest.mark.parametrize("options", [{"recentre": True}, {"baseline": "neutral"}])
def test_a_model_that_calibrates_takes_the_persons_reference(options):
    recogniser, take = trained(**options), spoilt("gaps")
    reference = walks()[0][4::3] if "recentre" in options else walks()[0][4]
    timeline = recogniser.predict(take, 2, 0.5, reference=reference)
    parts = streamed(recogniser, take, 45, reference=reference)
    assert_same(parts, timeline)
    assert parts[-1].references == timeline.references != {}
    with pytest.raises(OptionError, match="reference="):
        recogniser.stream(MARKERS, RATE, 2)
    frozen = replace(take, positions=take.positions[:1].repeat(200, 0))
    with pytest.raises(DataError, match="hardly moves"):
        recogniser.stream(MARKERS, RATE, 2, reference=[frozen, frozen])


@pytest.mark.parametrize("in_view", [True, False])
def test_memory_does_not_grow(in_view):
    stream, frames = trained().stream(MARKERS, RATE, 2, 4), spoilt().positions * (1 if in_view else np.nan)
    stream.push(frames)
    tracemalloc.start()
    try:
        for _ in range(30):
            stream.push(frames)
        assert tracemalloc.get_traced_memory()[0] < 6 * frames.nbytes
    finally:
        tracemalloc.stop()


def test_a_reused_buffer_and_a_second_take():
    take, buffer = spoilt("gaps"), np.empty((len(MARKERS), 3))
    stream, timeline = trained().stream(MARKERS, RATE, 2, 0.5), trained().predict(take, 2, 0.5)
    for _ in range(2):
        parts = []
        for buffer[:] in take.positions:
            parts.append(stream.push(buffer))
        assert_same([*parts, stream.flush()], timeline)
    assert len(stream.flush()) == 0


def test_mistakes_are_named():
    with pytest.raises(DataError, match="RANK"):
        trained().stream(MARKERS[:6], RATE, 2)
    with pytest.raises(OptionError, match="rate"):
        trained().stream(MARKERS, float("nan"), 2)
    with pytest.raises(OptionError, match="under 3 frames"):
        trained().stream(MARKERS, RATE, 0.01)
    stream, frames = trained().stream(MARKERS, RATE, 2), spoilt().positions
    with pytest.raises(DataError, match="12 markers"):
        stream.push(frames[:, :5])
    frames[:, 7] = np.nan
    assert len(stream.push(frames)) == 0
    with pytest.raises(DataError, match=r"gave no window.*LWRA"):
        stream.flush()
