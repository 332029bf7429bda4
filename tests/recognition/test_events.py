"""Finding events in whole takes, recorded or live."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spdtorch.evaluation import EventScores, Holdout, evaluate_events
from spdtorch.io import Clip, Dataset, Recording, open_dataset
from spdtorch.models import Event, Multiview, Recogniser, Timeline, fit_events
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.timelines.events import match
from spdtorch.recognition.timelines.examples import Examples
from spdtorch.runtime.errors import DataError, OptionError
from tests.sessions import MARKERS, RATE, session, write_sessions


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(write_sessions(tmp_path_factory.mktemp("sessions")))


@pytest.fixture(scope="module")
def takes(dataset):
    return prepare(dataset.uncut())


@pytest.fixture(scope="module")
def detector(takes, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    fit_events(takes, Descriptor(), Multiview()).save(path)
    return Recogniser.load(path)


@pytest.fixture(scope="module")
def of_clips(dataset):
    return Recogniser.fit(prepare(dataset), Descriptor(), Multiview())


def events_of(recogniser, take, **options):
    return recogniser.find_events(take, **options)[0].events


def assert_finds(found, true, tolerance=0.4):
    assert [event.label for event in found] == [label for *_, label in true]
    assert_allclose([event[:2] for event in found], [event[:2] for event in true], atol=tolerance)


def streamed(recogniser, take, chunk, times=None):
    """Return the events, and the seconds of the take that had been pushed when each came."""
    stream, found, moments = recogniser.stream_events(take.markers, take.rate, units="mm"), [], []
    for at in range(0, len(take.positions), chunk):
        part = slice(at, at + chunk)
        found += stream.push(take.positions[part], None if times is None else times[part])
        moments += [(at + chunk) / take.rate] * (len(found) - len(moments))
    return found + stream.flush(), moments


def test_a_new_persons_events_are_found_and_other_movements_are_not(detector):
    take, true = session(10)
    assert_finds(events_of(detector, take), true)


def test_times_are_those_of_the_take_after_a_late_start_at_another_rate(detector):
    take, true = session(11)
    hidden = np.full((5 * RATE, len(MARKERS), 3), np.nan)
    doubled = np.concatenate([hidden, take.positions]).repeat(2, 0)
    found = events_of(detector, replace(take, positions=doubled, rate=2 * RATE))
    assert_finds(found, [(start + 5, end + 5, label) for start, end, label in true])


def test_a_take_without_events_has_none(detector):
    take, true = session(10)
    for start, end, _ in true:
        take.positions[round(start * RATE) : round(end * RATE)] = take.positions[round(start * RATE)]
    assert events_of(detector, take) == []
    assert events_of(detector, replace(take, positions=take.positions[:5])) == []


def test_a_take_that_lacks_a_marker_says_so(detector):
    take, true = session(10)
    fewer = take.only([i for i, name in enumerate(MARKERS) if name != "RANK"])
    (timeline,) = detector.find_events(fewer, force=True)
    assert timeline.estimated == detector.stream_events(fewer.markers, RATE).estimated == ["RANK"]
    assert (match([Event(*event) for event in true], timeline.events) >= 0).all()
    without_kicks = take.only([i for i, name in enumerate(MARKERS) if name != "LANK"])
    assert events_of(detector, without_kicks) == []


def test_a_model_of_clips_finds_segments_and_declines_the_whole_take(of_clips):
    take, true = session(10)
    segments = events_of(of_clips, take, force=True)
    for start, end, label in true:
        assert [one.label for one in segments if one.start < (start + end) / 2 < one.end] == [label]
    assert of_clips.predict(take).reasons == ["far longer than the training clips"]


@pytest.mark.parametrize("model", ["detector", "of_clips"])
def test_the_stream_gives_the_same_events_in_any_chunks(model, request):
    recogniser, (take, _) = request.getfixturevalue(model), session(12, rounds=1)
    take.positions[40:44, 5] = take.positions[100:120] = np.nan
    expected = events_of(recogniser, take)
    assert expected
    for chunk in (1, 47, 10_000):
        found, _ = streamed(recogniser, take, chunk)
        assert_finds(found, [event[:3] for event in expected], 1e-6)
        assert_allclose([event.probability for event in found], [event.probability for event in expected])


def test_an_event_comes_within_the_longest_window_and_half_a_second(detector):
    found, moments = streamed(detector, session(10)[0], 1)
    delays = [moment - event.end for moment, event in zip(moments, found, strict=False)]
    assert len(delays) >= 3 and max(delays) <= detector.events.lengths[-1] + 0.5


def test_by_their_times_dropped_and_late_frames_are_gaps(detector):
    take, _ = session(12, rounds=1)
    count = len(take.positions)
    lost = np.r_[30:33, 70, 100:125]
    sent = np.delete(np.arange(count), lost)
    sent = np.insert(sent, sent.searchsorted(75), 70)  # it comes late
    times = 1.7e9 + (sent + np.random.default_rng(0).uniform(-0.1, 0.1, len(sent))) / RATE
    found, _ = streamed(detector, replace(take, positions=take.positions[sent]), 7, times)
    take.positions[lost] = np.nan
    assert_finds(found, [event[:3] for event in events_of(detector, take)], 1e-6)


def test_a_pause_of_a_day_costs_nothing_and_keeps_the_times(detector):
    take, true = session(10, rounds=1)
    times = np.arange(len(take.positions)) / RATE
    twice = replace(take, positions=np.tile(take.positions, (2, 1, 1)))
    found, _ = streamed(detector, twice, 100, np.r_[times, times + 86_400])
    assert_finds(found, true + [(start + 86_400, end + 86_400, label) for start, end, label in true])


def test_memory_does_not_grow_with_the_number_of_windows(of_clips):
    def peak(hop):
        tracemalloc.start()
        try:
            return len(of_clips.predict(take, 4, hop)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    take, _ = session(10, rounds=3)
    (few, least), (many, most) = peak(0.1), peak(0.03)
    assert most - least < (many - few) * take.positions[: 4 * RATE].nbytes / 5


def test_a_model_of_events_has_its_own_windows(detector):
    with pytest.raises(OptionError, match="its own windows"):
        detector.find_events(session(10)[0], window=2)


def test_a_fold_owes_nothing_to_its_test_take(takes, tmp_path):
    write_sessions(tmp_path, range(2))
    alone = fit_events(prepare(open_dataset(tmp_path).uncut()), Descriptor(), Multiview())
    (timeline,) = evaluate_events(takes, Descriptor(), Multiview(), Holdout(train=("s0", "s1"))).timelines
    expected = events_of(alone, session(2)[0])
    assert_finds(timeline.events, [event[:3] for event in expected], 1e-4)
    assert_allclose([e.probability for e in timeline.events], [e.probability for e in expected], atol=1e-4)


def test_the_hardest_background_joins_a_random_sample(takes, monkeypatch):
    examples, everything = Examples(takes, seed=0), np.ones(12, bool)
    every = examples.sample_background(everything)
    monkeypatch.setattr("spdtorch.recognition.timelines.examples._BACKGROUND_WINDOWS", 20)
    sample = examples.sample_background(everything, hardest=every[::-1])
    assert sample.tolist() == every[::-1][:10].tolist() + every[:10].tolist()


def test_one_take_is_enough_to_train_on(tmp_path):
    takes = prepare(open_dataset(write_sessions(tmp_path, [0])).uncut())
    take, true = session(10)
    found = events_of(fit_events(takes, Descriptor(), Multiview()), take)
    assert (match([Event(*event) for event in true], found) >= 0).all()


def test_whole_clips_cannot_teach_events():
    takes = [Recording(session(seed)[0].positions, MARKERS, RATE) for seed in range(2)]
    with pytest.raises(DataError, match="every clip is a whole take"):
        fit_events(prepare(Dataset.from_recordings(takes, "ab", "xy").uncut()), Descriptor(), Multiview())


def timeline(subject, true, found):
    events = tuple(Clip("take", subject, label, start=start, end=end) for start, end, label in true)
    take, found = Clip("take", subject, events=events), [Event(*event) for event in found]
    return Timeline(take, ["a", "b"], found, np.array([[0.0, 60.0]]), np.zeros((1, 2)), [""])


def test_scores_against_a_count_by_hand():
    # Ann has a hit, the same event again, and a wrong label. Eve has a hit, and too little overlap.
    ann = timeline("ann", [(1, 3, "a"), (5, 6, "b")], [(1.5, 3, "a", 0.9), (1, 2, "a", 0.6), (5, 6, "a")])
    eve = timeline("eve", [(10, 20, "b"), (30, 40, "b")], [(9, 20, "b"), (30, 32.9, "b")])
    results = EventScores([ann, eve]).results()
    expected = {
        "f1": 4 / 9,
        "precision": 0.4,
        "recall": 0.5,
        "false_alarms_per_minute": 1.5,
        "onset_error": 0.75,
    }
    assert {name: results[name] for name in expected} == pytest.approx(expected)
    assert all(
        results[f"{name}_interval"][0] <= value <= results[f"{name}_interval"][1]
        for name, value in expected.items()
    )
    assert results["per_class"]["b"] == pytest.approx(
        {"precision": 1 / 2, "recall": 1 / 3, "f1": 0.4, "events": 3}
    )
    assert EventScores([timeline("ann", [(1, 3, "a")], [])]).results()["onset_error"] is None


def test_the_table_for_elan(tmp_path):
    timeline("ann", [(1, 3725.5, "=a\tb")], [(0.0004, 59.9996, "a")]).write_elan(tmp_path / "take.txt")
    assert (tmp_path / "take.txt").read_text("utf-8").splitlines() == [
        "Tier\tBegin Time\tEnd Time\tAnnotation",
        "predicted\t00:00:00.000\t00:01:00.000\ta",
        "true\t00:00:01.000\t01:02:05.500\t'=a b",
    ]


def test_real_punches_and_kicks(real_data):
    takes = prepare(open_dataset(real_data / "precog").uncut())
    odd = tuple(sorted({clip.subject for clip in takes.clips})[::2])
    result = evaluate_events(takes, Descriptor(), Multiview(), Holdout(train=odd))
    found = [event for timeline in result.timelines for event in timeline.events]
    assert result.f1 >= 0.95
    assert np.mean([event.probability for event in found]) == pytest.approx(
        result.measure("precision")[0], abs=0.1
    )
