"""The timeline page, in Chromium and Firefox."""

import numpy as np
import pytest

from spdtorch.io import open_dataset
from spdtorch.models import Event, Timeline
from spdtorch.motion import prepare
from spdtorch.report import write_timelines
from tests.report.test_screens import FLAWS, WATCH, screens
from tests.sessions import MARKERS, write_sessions

STRANGE = "</script><img src=x onerror=alert(1)>"
ROWS = "[...byId('events').rows].map((row) => [...row.cells].slice(2).map((cell) => cell.textContent))"


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    return prepare(open_dataset(write_sessions(tmp_path_factory.mktemp("sessions"), range(2))).uncut())


def timeline_of(take):
    """All events but the first are found, and there is a false alarm in its place."""
    first, *others = take.events
    events = [Event(first.start + 0.1, first.end, STRANGE, 0.5)]
    events += [Event(event.start, event.end, event.label, 0.9) for event in others]
    starts, labels = np.arange(0, take.events[-1].end, 0.25), ["kick", "wave", STRANGE]
    shares = [
        [any(e.label == label and e.start < at + 0.5 < e.end for e in events) for label in labels]
        for at in starts
    ]
    return Timeline(
        take, labels, events, starts[:, None] + [0, 1], 0.9 * np.array(shares), [""] * len(starts)
    )


@pytest.fixture(scope="module")
def page(takes, tmp_path_factory):
    return write_timelines(
        takes, list(map(timeline_of, takes.clips)), tmp_path_factory.mktemp("page") / "t.html"
    )


def colour_at(tab, seconds, lane, above):
    """Return the alpha of the lanes at a time, so many pixels above a lane's lower edge."""
    place = f"(({seconds} - left) / shownSeconds()) * lanes.width, (LANE * {lane + 1} - {above}) * devicePixelRatio"
    return tab.run(f"lanes.getContext('2d').getImageData({place}, 1, 1).data[3]")


@screens
def test_it_shows_the_events_and_the_body_at_a_chosen_moment(tab, page, takes, screen):
    tab.open(page, *screen)
    assert tab.run(FLAWS % screen[0]) == []
    first, *others = takes.clips[0].events
    hits = [[event.label, "0.90", "hit"] for event in others]
    assert tab.run(ROWS) == [[first.label, "", "missed"], [STRANGE, "0.50", "false alarm"], *hits]

    wave = next(event for event in others if event.label == "wave")
    middle = (wave.start + wave.end) / 2
    tab.wait("byId('time').value")
    curve, found, true = (colour_at(tab, middle, 1, above) for above in (20, 8, 3))
    assert curve and found and true and not colour_at(tab, middle + 0.03, 0, 8)

    tab.run(WATCH)
    x, y, width = tab.run(
        "lanes.scrollIntoView(false); { const b = lanes.getBoundingClientRect(); [b.x, b.y, b.width] }"
    )
    tab.click_at(round(x + width * middle / tab.run("shownSeconds()")), round(y + 60))
    tab.wait(f"Math.abs(parseFloat(byId('time').value) - {middle}) < 0.1")
    tops = dict(zip(takes.layout.markers, (box[1] for box in tab.run("seen")[-len(MARKERS) :]), strict=True))
    assert min(tops, key=tops.get) == "RWRA"  # the hand is up


def test_an_event_in_the_list_plays_and_the_keys_step_between_events(tab, page, takes):
    tab.open(page, 1280, 800)
    tab.run("byId('take').selectedIndex = 1; byId('take').dispatchEvent(new Event('input'))")
    starts = [event.start for event in timeline_of(takes.clips[1]).events]
    for start in starts[:2]:
        tab.press(".")
        assert tab.run("time") == pytest.approx(start, abs=0.01)
    tab.click("#events tr:last-child button")
    tab.wait(f"playing && time > {starts[-1] + 0.02}")


def test_without_motion_it_holds_no_movement(tab, takes, tmp_path):
    tab.open(
        write_timelines(takes, [timeline_of(takes.clips[0])], tmp_path / "t.html", motion=False), 390, 720
    )
    assert tab.run("[byId('unplayed').hidden, 'clip' in take, byId('events').rows.length]") == [
        False,
        False,
        5,
    ]
