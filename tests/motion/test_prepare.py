import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from spdtorch.io import Dataset, Recording, open_dataset, write_c3d
from spdtorch.motion import Cleaning, Layout, prepare, survey_clips
from spdtorch.motion.preparation import decoding
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers

BODY = {
    "LASI": (-12, 8, 100), "RASI": (12, 8, 100), "SACR": (0, -8, 102), "LSHO": (-20, 0, 145),
    "RSHO": (20, 0, 145), "C7": (0, -6, 152), "LKNE": (-12, 0, 50), "RKNE": (12, 0, 50),
    "LANK": (-12, 0, 8), "RANK": (12, 0, 8), "LELB": (-25, 0, 115), "RELB": (25, 0, 115),
}  # fmt: skip
NAMES = tuple(BODY)


def glide(frames=100, speed=1.0):
    """Each marker moves in a straight line, so linear interpolation is exact."""
    velocity = speed * np.linspace(0.5, 1, 36).reshape(12, 3)
    return np.array(list(BODY.values())) + np.arange(frames)[:, None, None] * velocity


def take(*gaps, names=NAMES, speed=1.0):
    positions = glide(speed=speed)
    for name, start, stop in gaps:
        positions[start:stop, slice(None) if name == "all" else NAMES.index(name)] = np.nan
    return Recording(positions[:, [NAMES.index(name) for name in names]], names, 100, "cm")


def without(*names):
    return take(names=[name for name in NAMES if name not in names])


def run(*recordings, layout=None, skip_bad=False, **options):
    return prepare(Dataset.from_recordings(recordings), Cleaning(**options), layout, skip_bad=skip_bad)


@pytest.fixture
def folder(tmp_path):
    for index in range(4):
        write_c3d(tmp_path / "takes" / f"s{index % 2}_joy_{index}.c3d", take(("LKNE", 5, 9), speed=1 + index))
    return tmp_path / "takes"


def clips_in(folder):
    return open_dataset(folder, "{subject}_{label}_*")


def test_clean_recordings_are_not_copied():
    prepared = run(recording := take())
    assert np.shares_memory(prepared.frames(0), recording.positions)
    assert (prepared.notes, prepared.lengths.tolist(), prepared.breaks(0).size) == ([], [100], 0)


@given(st.permutations(range(12)), st.sampled_from(["", "Ann:", "Ann_", "Bip01 ", "a:b:"]), st.booleans())
def test_order_case_prefix_and_units_change_nothing(order, prefix, lower):
    first = take(("LKNE", 5, 9))
    names = [prefix + (f"{NAMES[i][0]}.{NAMES[i][1:]}".lower() if lower else NAMES[i]) for i in order]
    prepared = run(first, first, Recording(first.positions[:, order] / 100, names, 100, "M"))
    assert prepared.layout.markers == NAMES
    assert_allclose(prepared.frames(2), glide())


@given(st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 99), st.integers(1, 15)), max_size=3))
def test_short_gaps_are_filled_and_the_rest_never_invented(gaps):
    recording = take(*((name, start, start + size) for name, start, size in gaps))
    hidden = np.isnan(recording.positions[..., 0])
    usable = np.ones(100, bool)
    for frame, marker in np.argwhere(hidden):
        seen = np.flatnonzero(~hidden[:, marker])
        before, after = seen[seen < frame], seen[seen > frame]
        usable[frame] &= bool(len(before) and len(after) and after[0] - before[-1] - 1 <= 8)
    rows = [row for row in range(100) if usable[row] and usable[max(row - 1, 0) : row + 2].sum() > 1]
    prepared = run(recording, layout=run(take()).layout, max_gap=0.08)
    assert_allclose(prepared.frames(0), glide()[rows])
    assert_allclose(prepared.times(0), np.array(rows) / 100)
    assert_array_equal(prepared.filled(0), hidden[rows])
    assert_array_equal(prepared.breaks(0), np.flatnonzero(np.diff(rows) > 1) + 1)
    assert prepared.lengths[0] == len(rows)
    assert_array_equal(np.isnan(recording.positions[..., 0]), hidden)  # the caller's array is untouched


def test_empty_ends_and_a_hidden_torso_are_trimmed():
    prepared = run(take(("all", 0, 10), ("LASI", 0, 13), ("all", 95, 100)))
    assert_array_equal(prepared.frames(0), glide()[13:95])
    assert prepared.layout.markers == NAMES and "Left out 3 frames" in prepared.notes[0]


def test_leaving_the_volume_costs_frames_but_no_markers():
    prepared = run(take(("all", 10, 90)))
    assert (prepared.layout.markers, prepared.breaks(0).tolist(), prepared.lengths[0]) == (NAMES, [10], 20)


@pytest.mark.parametrize("held", [1, 5])
def test_a_calibration_pose_is_dropped_and_is_no_anchor_for_a_gap(held):
    recording = take(("LKNE", held, held + 12))
    recording.positions[:held] = glide()[0] + 50
    prepared = run(recording)
    assert_array_equal(prepared.frames(0), glide()[held + 12 :])
    assert "calibration pose" in prepared.notes[0]


def test_fast_motion_and_a_small_twitch_are_no_calibration_pose():
    twitch = take(speed=0.01)
    twitch.positions[0] += 2
    assert run(take(speed=40), twitch, repair=False).lengths.tolist() == [100, 100]


def test_the_filter_removes_jitter_and_does_not_cross_a_long_gap():
    recording = take(("all", 40, 70))
    recording.positions[70:] += 1000
    recording.positions[::2] += 1
    prepared = run(recording, replace(take(), rate=10), lowpass=10)
    expected = np.concatenate([glide()[:40], glide()[70:] + 1000]) + 0.5
    assert np.abs(prepared.frames(0) - expected).max() < 0.6
    assert np.abs(prepared.frames(0) - expected)[10:30].max() < 0.02
    assert_array_equal(prepared.frames(1), glide())
    assert prepared.rates.tolist() == [100, 10]


def test_an_odd_file_may_cost_a_few_markers_and_is_named():
    prepared = run(*[take()] * 8, without("LELB"), take(("RKNE", 5, 95)))
    assert set(NAMES) - set(prepared.layout.markers) == {"LELB", "RKNE"}
    assert prepared.notes[:2] == [
        "Dropped marker LELB, which is absent or long hidden in clip 8.",
        "Dropped marker RKNE, which is absent or long hidden in clip 9.",
    ]
    assert prepared.notes[2].startswith("Kept 10 markers")


def test_one_clip_gives_up_frames_before_the_others_give_up_a_marker():
    prepared = run(*[take()] * 8, take(("RKNE", 20, 80)))
    assert (prepared.layout.markers, prepared.lengths[8]) == (NAMES, 40)


def test_marker_sets_with_nothing_in_common_are_named():
    with pytest.raises(DataError, match=r"clip 0, clip 1 .*no marker is shared"):
        run(take(), replace(take(), markers=("LFWT", "RFWT", "sacrum", *"abcdefghi")))


def test_a_very_odd_file_is_at_fault_and_costs_the_others_nothing():
    recordings = [*[take()] * 8, without("LELB", "RELB", "LKNE", "RKNE")]
    with pytest.raises(DataError, match=r"clip 8: it lacks 4 of the 12 markers.*LKNE, RKNE, LELB, RELB"):
        run(*recordings)
    prepared = run(*recordings, skip_bad=True)
    assert (prepared.layout.markers, list(prepared.skipped), len(prepared)) == (NAMES, ["clip 8"], 8)


def test_many_odd_files_together_cannot_empty_the_marker_set():
    prepared = run(*[take()] * 20, *map(without, NAMES[6:]), skip_bad=True)
    assert (len(prepared.layout.markers), len(prepared.skipped)) == (9, 3)


def test_two_marker_sets_keep_what_they_share():
    assert run(*[take()] * 6, *[take(names=NAMES[:6])] * 4).layout.markers == NAMES[:6]


def test_gaps_that_take_turns_cost_the_worst_marker():
    prepared = run(take(("LKNE", 10, 50), ("RKNE", 55, 90)))
    assert (set(NAMES) - set(prepared.layout.markers), prepared.lengths[0]) == ({"LKNE"}, 65)


def test_a_given_layout_fixes_order_and_units_and_lists_what_is_missing():
    layout = Layout.from_json(run(replace(take(names=NAMES[::-1]), units="mm")).layout.to_json())
    assert_allclose(run(take(), layout=layout).frames(0), 10 * glide()[:, ::-1])
    with pytest.raises(DataError, match=r"lacks 2 of the 12 markers.*RELB, C7"):
        run(without("C7", "RELB"), layout=layout)
    with pytest.raises(DataError, match="only 10 of its 100 frames have every marker, for long gaps in C7"):
        run(take(("C7", 5, 95)), layout=layout)


def test_markers_are_included_and_excluded_by_name():
    assert run(take(), exclude=["?kne", "l_ank"]).layout.markers == NAMES[:6] + NAMES[9:]
    assert run(take(), include=["*ASI", "sacr", "C7"], exclude="c7").layout.markers == NAMES[:3]
    with pytest.raises(OptionError, match="names LKNEE"):
        run(take(), exclude="LKNEE")


@pytest.mark.parametrize("mark", [":", "_"])
def test_one_person_is_chosen_among_people_and_props(mark):
    def scene(*people):
        names = [f"box{mark}lid", *(f"{person}{mark}{name}" for person in people for name in NAMES), "*3"]
        parts = [glide()[:, :1], *(glide() + 100 * i for i in range(len(people))), glide()[:, :1]]
        return Recording(np.concatenate(parts, axis=1), names, 100, "cm")

    assert_array_equal(run(scene("Ann")).frames(0), glide())
    assert_array_equal(run(scene("Ann", "Bob"), person="bob").frames(0), glide() + 100)
    with pytest.raises(DataError, match=r"2 people, Ann, Bob: choose one with data\.person"):
        run(scene("Ann", "Bob"))
    with pytest.raises(DataError, match="names none of its prefixes"):
        run(scene("Ann"), person="Bob")


def test_a_repeated_name_is_one_trajectory_unless_seen_twice_at_once():
    early, late = take(("C7", 50, 100)).positions, take(("C7", 0, 50)).positions[:, 5:6]
    prepared = run(Recording(np.concatenate([early, late], axis=1), [*NAMES, "c7"], 100))
    assert_array_equal(prepared.frames(0), glide())
    prepared = run(Recording(np.concatenate([glide(), late], axis=1), [*NAMES, "c7"], 100))
    assert "C7" not in prepared.layout.markers and "several markers share: C7" in prepared.notes[0]


def test_a_torso_is_named_by_role_and_checked():
    recording = replace(take(), markers=tuple("abcdefghijkl"))
    with pytest.raises(DataError, match=r"no torso is recognised.*data\.torso"):
        run(recording)
    roles = {"pelvis": ["A", "b"], "shoulders": ["d", "e"], "left": "a", "right": "b"}
    assert run(recording, torso=roles).layout.torso == (0, 1, 3, 4)
    with pytest.raises(DataError, match="degenerate"):
        run(recording, torso=roles | {"shoulders": "b"})
    with pytest.raises(DataError, match=r"data\.torso names z"):
        run(recording, torso=roles | {"left": "z"})


def test_the_torso_is_found_among_the_markers_really_seen():
    layout = run(take(*((name, 0, 100) for name in ("LSHO", "RSHO", "C7")))).layout
    assert (layout.torso, layout.upright) == ((0, 1, 2), False)
    assert_allclose((layout.weights @ np.array([BODY[name] for name in layout.markers]))[2], (24, 0, 0))


def test_bones_skip_joints_that_are_left_out():
    parents = (-1, 0, 0, 0, 0, 0, 0, 1, 6, 7, 3, 4)
    links = run(replace(take(), parents=parents), exclude="LKNE").links(0)
    assert (0, 7) in links and len(links) == 10


def test_bare_arrays_take_their_rate_and_names_from_the_options(tmp_path):
    np.save(tmp_path / "a.npy", glide())
    dataset = open_dataset(tmp_path / "a.npy", labelled=False)
    with pytest.raises(DataError, match=r"set data\.rate and data\.names"):
        prepare(dataset)
    prepared = prepare(dataset, Cleaning(rate=60, names=NAMES))
    assert (prepared.rates[0], prepared.layout.markers) == (60, NAMES)


@pytest.mark.parametrize("rate", [np.nan, 60])
def test_names_from_the_options_replace_only_numbered_markers(rate):
    numbered = tuple(f"joint{i}" for i in range(len(NAMES)))

    def frames(positions, own, given):
        dataset = Dataset.from_recordings([Recording(positions, own, rate)])
        return prepare(dataset, Cleaning(rate=60, names=given), Layout(given), need_torso=False).frames(0)

    assert_array_equal(frames(glide(), numbered, NAMES), glide())
    # A model that was trained on bare arrays keeps their names, and may meet a table in another order.
    assert_array_equal(frames(glide()[:, ::-1], NAMES[::-1], NAMES), glide())
    assert_array_equal(frames(glide()[:, ::-1], numbered[::-1], numbered), glide())


@pytest.mark.parametrize(
    "options",
    [{"max_gap": -1}, {"lowpass": 0}, {"rate": np.nan}, {"torso": {"hips": "a"}}, {"torso": {"left": "a"}}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError):
        Cleaning(**options)


def test_an_outline_spares_generating_a_clip_twice(monkeypatch):
    walkers = Walkers(count=4)
    loaded = prepare(Dataset.from_recordings([walkers.load(i) for i in range(4)]))
    with monkeypatch.context() as patch:
        patch.setattr(Walkers, "load", None)
        outlined = prepare(walkers)
    for index in range(4):
        assert_array_equal(outlined.frames(index), loaded.frames(index))


def test_every_bad_file_is_listed_at_once_or_skipped(folder):
    (folder / "s0_joy_cut.c3d").write_bytes((folder / "s0_joy_0.c3d").read_bytes()[:5000])
    (folder / "s1_joy_copy.c3d").write_bytes((folder / "s0_joy_0.c3d").read_bytes())
    write_c3d(folder / "s0_joy_gaps.c3d", take(("all", 0, 100)))
    write_c3d(folder / "s0_joy_still.c3d", replace(take(), positions=glide(1)))
    causes = (
        r"(?s)4 of 8 clips.*skip_bad.*cut\.c3d: it is cut short.*all gaps.*one frame.*same clip as s0_joy_0"
    )
    with pytest.raises(DataError, match=causes):
        prepare(clips_in(folder))
    prepared = prepare(clips_in(folder), skip_bad=True)
    assert len(prepared) == len(prepared.skipped) == 4
    text, ok = inspect(clips_in(folder))
    assert not ok and all(name in text for name in prepared.skipped)


def test_each_file_is_decoded_once_whatever_the_cache_or_options(folder, tmp_path, monkeypatch):
    decoded, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *args: decoded.append(args) or decode(*args))
    (folder / "labels.csv").write_text("file,subject,label,start,end\ns0_joy_0,a,x,0,.5\ns0_joy_0,a,y,.5,\n")
    plain = prepare(open_dataset(folder))
    assert_allclose(np.concatenate([plain.frames(0), plain.frames(1)]), glide(), rtol=1e-6)
    assert len(decoded) == 1
    cache = Cache(tmp_path / "cache")
    survey_clips(clips_in(folder).subset([1, 3]), cache=cache)
    runs = [prepare(clips_in(folder), Cleaning(exclude=names), cache=cache) for names in ((), (), "C7")]
    assert [prepared.frames(3).shape[1] for prepared in runs] == [12, 12, 11]
    assert len(decoded) == 5
    assert runs[0].key(0) == runs[1].key(0) != runs[2].key(0)


def test_workers_a_full_cache_and_pickling_change_nothing(folder, tmp_path):
    plain = prepare(clips_in(folder))
    parallel = prepare(clips_in(folder), workers=2, cache=Cache(tmp_path / "cache"))
    full = prepare(clips_in(folder), cache=Cache(tmp_path / "tiny", 1))
    for other in (parallel, full, pickle.loads(pickle.dumps(parallel))):
        assert (other.fingerprint, other.notes, other.key(2)) == (
            plain.fingerprint,
            plain.notes,
            plain.key(2),
        )
        assert_array_equal(other.frames(2), plain.frames(2))


def test_an_edited_recording_is_never_served_stale(folder, tmp_path):
    cache = Cache(tmp_path / "cache")
    before, uncached = (prepare(clips_in(folder), cache=c) for c in (cache, Cache(tmp_path / "tiny", 1)))
    write_c3d(folder / "s0_joy_0.c3d", take(speed=9))
    after = prepare(clips_in(folder), cache=cache)
    assert_allclose(after.frames(0), glide(speed=9), rtol=1e-6)
    assert before.key(0) != after.key(0) and before.fingerprint != after.fingerprint
    with pytest.raises(DataError, match="changed during the run"):
        uncached.frames(0)


def test_inspection_shows_what_was_understood(folder):
    text, ok = inspect(clips_in(folder))
    assert ok
    for fact in (
        "4 usable of 4",
        "100 Hz",
        "cm",
        "12: LASI",
        "shoulders: LSHO, RSHO",
        "LKNE (4%)",
        "s1         2    2",
    ):
        assert fact in text
    text, ok = inspect(Dataset.from_recordings([take(names=NAMES[6:])]))
    assert ok and "no torso is recognised" in text
