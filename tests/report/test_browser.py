"""The pages, opened as files in a real browser whose clock the tests move."""

import json
import shutil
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
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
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


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(offline=True, viewport={"width": 800, "height": 600}) as context:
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
    for control in ("#points", "#torso", "#axes", "#names", "#follow", "#floor"):
        page.dispatch_event(control, "click")
    assert set(dots(page)[1]) == {"#ffffff"}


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
        save(page, tmp_path / "responses")
        page.keyboard.press("Tab")
        proceed(page, "#next")
    score = score_study(study.key, tmp_path / "responses", out=tmp_path / "scores")
    assert score.human.tolist() == [[6, 0, 0, 0], [0, 6, 0, 0], [3, 0, 3, 0]]
    first, second = score.answers.values()
    assert [answer.trial for answer in first] != [answer.trial for answer in second]
    assert [answer.views for answer in first] == [1, 1, 1, 1, 2, 1, 1, 1, 1]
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
    for _ in range(8):
        page.locator("#choices button").nth(watch(page)).dispatch_event("click")
    save(page, tmp_path / "responses")
    human = score_study(study.key, tmp_path / "responses").human
    assert (human.trace(), human[:, -1].sum()) == (8, 1)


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
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 4
    assert page.locator("#config td").all_text_contents() == ["data.path", LABELS[1]]
    assert f"{evaluation.balanced_accuracy:.1%}" in page.inner_text(".tiles")
