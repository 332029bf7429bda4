"""The pages, opened as files in a real browser whose clock the tests move."""

import json
from dataclasses import replace

import numpy as np
import pytest

from spdtorch.evaluation import evaluate
from spdtorch.io import Dataset
from spdtorch.models import Prototype
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.report import build_study, score_study, write_report, write_viewer
from spdtorch.synthetic import Walkers

playwright = pytest.importorskip("playwright.sync_api")

LABELS = ["$x^$", "</script><img src=x onerror=alert(1)>", "=1+1"]
# Keeps the dots of the last frame that had any.
WATCH = """{
  const arc = CanvasRenderingContext2D.prototype.arc;
  let fresh = true;
  CanvasRenderingContext2D.prototype.arc = function (x, y, ...rest) {
    if (fresh) { window.dots = []; fresh = false; queueMicrotask(() => (fresh = true)); }
    window.dots.push([x, y, this.fillStyle]);
    arc.call(this, x, y, ...rest);
  };
}"""


@pytest.fixture
def page(chromium):
    faults = []
    with chromium.new_context(offline=True, viewport={"width": 800, "height": 600}) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r.url))
        page.add_init_script(WATCH)
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        yield page
    assert not faults


def dots(page, after=40):
    page.clock.run_for(after)
    drawn = page.evaluate("window.dots")[-43:]
    return np.array([dot[:2] for dot in drawn]), [dot[2] for dot in drawn]


@pytest.fixture(scope="module")
def statues():
    """Short clips whose label can be seen: the further down LABELS, the broader the body."""
    walk, rng = Walkers(1).load(0), np.random.default_rng(0)
    cells = [(f"s{subject}", label) for subject in range(3) for label in LABELS]
    poses = [walk.positions[0] * [1, 1 + LABELS.index(label), 1] for _, label in cells]
    recordings = [replace(walk, positions=pose + rng.normal(0, 1, (25, 43, 3))) for pose in poses]
    return prepare(Dataset.from_recordings(recordings, *zip(*cells, strict=True)))


def test_the_viewer_plays_scrubs_and_rotates(page, tmp_path):
    page.goto(write_viewer(prepare(Walkers(1)), 0, tmp_path / "view.html").as_uri())
    start, later = dots(page, 20)[0], dots(page, 500)[0]
    assert np.abs(later - start).max() > 20
    assert float(page.inner_text("#time").split()[0]) == pytest.approx(0.5, abs=0.05)
    page.keyboard.press("Space")
    np.testing.assert_array_equal(dots(page)[0], dots(page, 300)[0])
    page.fill("#scrub", "0")
    np.testing.assert_allclose(dots(page)[0], start, atol=8)  # start was a repaint or two in
    page.mouse.move(300, 250)
    page.mouse.down()
    page.mouse.move(450, 250, steps=3)
    turned = dots(page)[0]
    assert np.abs(turned - start)[:, 0].max() > 20
    assert np.corrcoef(turned[:, 1], start[:, 1])[0, 1] > 0.99


def test_the_viewer_marks_the_torso_and_filled_gaps_on_an_upright_body(page, tmp_path):
    walk = Walkers(1).load(0)
    positions = np.nan_to_num(walk.positions[:60], nan=1)[..., [1, 2, 0]]
    positions[30:35, walk.markers.index("LFIN")] = np.nan
    names = [LABELS[1] if name == "RFIN" else name for name in walk.markers]
    prepared = prepare(
        Dataset.from_recordings([replace(walk, positions=positions, markers=names)]), Cleaning()
    )
    page.goto(write_viewer(prepared, 0, tmp_path / "view.html").as_uri())
    markers = prepared.layout.markers
    assert page.evaluate("data.markers") == list(markers)
    for frame, filled in ((29, []), (30, ["LFIN"]), (34, ["LFIN"]), (35, [])):
        page.fill("#scrub", str(frame))
        places, colours = dots(page)
        assert [name for name, colour in zip(markers, colours, strict=True) if colour == "#ff4d8d"] == filled
    assert {i for i, colour in enumerate(colours) if colour == "#ffb938"} == set(prepared.layout.torso)
    assert markers[places[:, 1].argmin()].endswith("HD")
    page.fill("#scrub", "32")
    page.dispatch_event("#points", "click")
    page.evaluate("() => { camera.line = () => console.error('a line among the point lights') }")
    assert set(dots(page)[1]) == {"#ffffff"} and page.is_disabled("#floor")


def touch(page, *steps):
    """Put fingers at each step's places in turn, and lift them."""
    session = page.context.new_cdp_session(page)
    for kind, places in zip(("touchStart", "touchMove", "touchEnd"), (*steps, []), strict=True):
        fingers = [{"x": x, "y": 250, "id": finger} for finger, x in enumerate(places)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})


def test_two_fingers_zoom_the_viewer_without_turning_it(page, tmp_path):
    page.goto(write_viewer(prepare(Walkers(1)), 0, tmp_path / "view.html").as_uri())
    azimuth = page.evaluate("camera.azimuth")
    touch(page, [350, 450], [300, 500])
    assert page.evaluate("[camera.zoom, camera.azimuth]") == pytest.approx([2, azimuth])


def watch(page):
    """Sit through a clip, and return the index of the label that it looks like."""
    page.keyboard.press("1")  # too early to count
    places = dots(page, 700)[0]
    return int(np.searchsorted([0.42, 0.7], np.ptp(places[:, 0]) / np.ptp(places[:, 1])))


def proceed(page, button=".primary:visible"):
    playwright.expect(page.locator(button)).to_be_focused(timeout=30_000)
    page.keyboard.press("Enter")


def save(page, folder):
    with page.expect_download() as download:
        proceed(page, "#save")
    download.value.save_as(folder / download.value.suggested_filename)
    assert download.value.suggested_filename in page.inner_text("#saved") and page.is_visible("#saved")


def test_scripted_participants_are_scored_by_what_they_saw(page, statues, tmp_path):
    study = build_study(statues, tmp_path / "study")
    page.goto(study.page.as_uri())
    assert page.locator("#choices span").all_text_contents() == LABELS
    page.on("dialog", lambda dialog: dialog.accept())
    for mistake in ({}, {2: 0}):
        proceed(page)
        for trial in range(9):
            if trial == 4:
                page.reload()
                assert "Welcome back" in page.inner_text("#reason")
                proceed(page)
            seen = watch(page)
            page.keyboard.press(str(1 + mistake.get(seen, seen)))
        page.reload()
        assert "1 clip was played again" in page.inner_text("#end") and not page.is_visible("#saved")
        save(page, tmp_path / "responses")
        page.keyboard.press("Tab")
        proceed(page, "#next")
    score = score_study(study.key, tmp_path / "responses", out=tmp_path / "scores")
    assert score.human.tolist() == [[6, 0, 0, 0], [0, 6, 0, 0], [3, 0, 3, 0]]
    first, second = score.answers.values()
    assert [answer.trial for answer in first] != [answer.trial for answer in second]
    assert [answer.views for answer in first] == [1, 1, 1, 1, 2, 1, 1, 1, 1]
    assert {(answer.width, answer.height) for answer in first} == {(800, 600)}
    assert "2 answers followed a replay" in str(score) and "screens of 800 x 600 pixels" in str(score)
    page.goto((tmp_path / "scores" / "study.html").as_uri())
    assert "83.3%" in page.inner_text(".tiles")


def test_a_deadline_holds_across_a_reload(page, statues, tmp_path):
    study = build_study(statues, tmp_path / "study", deadline=5)
    page.goto(study.page.as_uri())
    proceed(page)
    watch(page)
    page.clock.run_for(3000)
    page.reload()
    assert page.locator("#choices button:enabled").count() == 3
    page.clock.run_for(2100)
    assert "Time ran out" in page.inner_text("#reason")
    proceed(page)
    for _ in range(7):
        page.locator("#choices button").nth(watch(page)).dispatch_event("click")
    page.clock.run_for(6000)
    assert "Time ran out for the last clip" in page.inner_text("#end")
    save(page, tmp_path / "responses")
    human = score_study(study.key, tmp_path / "responses").human
    assert (human.trace(), human[:, -1].sum()) == (7, 2)


def test_a_second_tab_keeps_up_with_the_first(page, statues, tmp_path):
    address, other = build_study(statues, tmp_path / "study").page.as_uri(), page.context.new_page()
    page.goto(address)
    other.goto(address)
    page.dispatch_event("#start", "click")
    playwright.expect(other.locator("#reason")).to_contain_text("Welcome back", timeout=30_000)


def test_blocks_are_shuffled_whole_with_a_rest_between(page, tmp_path):
    study = build_study(prepare(Walkers(40)), tmp_path / "study", seconds=0.1)
    page.goto(study.page.as_uri())
    proceed(page)
    for _ in range(8):
        watch(page)
        page.keyboard.press("2")
    assert page.is_visible("#pause") and "Block 1 of 5" in page.inner_text("#reason")
    trials = json.loads(study.key.read_text())["trials"]
    assert len({trials[answer["trial"]]["subject"] for answer in page.evaluate("state.answers")}) == 8


def test_the_report_shows_its_figures_and_keeps_labels_as_text(page, statues, tmp_path):
    evaluation = evaluate(statues, Descriptor(), Prototype())
    page.goto(write_report(evaluation, tmp_path, {"data": {"path": LABELS[1]}}).as_uri())
    assert page.locator("#confusion tr + tr th").all_text_contents() == sorted(LABELS)
    page.evaluate("choose(0)")
    assert LABELS[0] in page.inner_text("#verdict") and LABELS[1] in page.inner_text("#probabilities")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.dispatch_event("#confusion a[download$=pdf]", "click")
    assert download.value.path().read_bytes() == (tmp_path / "figures/confusion.pdf").read_bytes()
    assert page.locator("#config td").all_text_contents() == ["data.path", LABELS[1]]
    assert f"{evaluation.balanced_accuracy:.1%}" in page.inner_text(".tiles")
