"""The pages, opened as files in a real browser whose clock the tests move."""

import json
from dataclasses import replace

import numpy as np
import pytest

from spdtorch.evaluation import evaluate
from spdtorch.io import Dataset, Recording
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


def test_the_viewer_zooms_about_the_pointer_and_pans(page, tmp_path):
    page.goto(write_viewer(prepare(Walkers(1)), 0, tmp_path / "view.html").as_uri())
    page.fill("#scrub", "0")
    box, before = page.locator("#stage").bounding_box(), dots(page)[0]
    head = before[before[:, 1].argmin()].round()
    page.mouse.move(box["x"] + head[0], box["y"] + head[1])
    page.mouse.wheel(0, -600 * np.log(4))
    while page.evaluate("camera.zoom") == 1:
        page.clock.run_for(20)
    zoomed = dots(page)[0]
    np.testing.assert_allclose(zoomed, head + 4 * (before - head), atol=4)
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(box["x"] + head[0] + 60, box["y"] + head[1] - 20, steps=2)
    page.mouse.up()
    page.keyboard.up("Shift")
    np.testing.assert_allclose(dots(page)[0], np.add(zoomed, [60, -20]), atol=1)
    for frame in range(0, 480, 60):  # the walker crosses the room
        page.fill("#scrub", str(frame))
        places = dots(page)[0]
        assert ((places > 0) & (places < [box["width"], box["height"]])).all(1).any()
    page.fill("#scrub", "0")
    page.keyboard.press("0")
    np.testing.assert_allclose(dots(page)[0], before)


def test_a_models_run_is_named_beside_the_people_with_its_markers(page, statues, tmp_path):
    takes = [Recording(statues.frames(i), statues.layout.markers, 120) for i in range(9)]
    dataset = Dataset.from_recordings(
        takes, *zip(*((c.subject, c.label) for c in statues.clips), strict=True)
    )
    few = Cleaning(include=["LFHD", "LFIN", "RFIN", "LTOE", "RTOE"])
    study = build_study(prepare(dataset, few, need_torso=False), tmp_path / "study")
    evaluate(statues, Descriptor(), Prototype()).write(tmp_path / "run")
    page.goto(study.page.as_uri())
    proceed(page)
    for _ in range(9):
        page.clock.run_for(700)
        page.keyboard.press("a")
    save(page, tmp_path / "responses")
    score = score_study(study.key, tmp_path / "responses", tmp_path / "run", tmp_path / "scores")
    page.goto((tmp_path / "scores" / "study.html").as_uri())
    for text in (page.inner_text("main"), str(score)):
        assert (
            "saw 5 markers and the model had 43" in text
            and f"prototype of the run in {tmp_path / 'run'}" in text
        )


def watch(page):
    """Sit through a clip, and return the index of the label that it looks like."""
    page.keyboard.press("a")  # too early to count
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
                assert "4 of 9 answered" in page.inner_text("#return")
                proceed(page)
            seen = watch(page)
            page.keyboard.press("abc"[mistake.get(seen, seen)])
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
    proceed(page)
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


def answer(page, count):
    for _ in range(count):
        page.keyboard.press("abc"[watch(page)])


def test_another_person_can_start_anew_and_the_first_can_still_continue(page, statues, tmp_path):
    page.goto(build_study(statues, tmp_path / "study").page.as_uri())
    proceed(page)
    answer(page, 2)
    first = page.evaluate("state.participant")
    page.reload()
    page.dispatch_event("#anew", "click")
    proceed(page, "#start")
    answer(page, 1)
    assert page.evaluate("state.participant") != first and page.evaluate("state.answers.length") == 1
    page.reload()
    page.locator("#earlier button", has_text="2 of 9").dispatch_event("click")
    assert page.evaluate("[state.participant, state.answers.length]") == [first, 2]


def test_no_answer_is_lost_between_two_tabs(page, statues, tmp_path):
    study, other = build_study(statues, tmp_path / "study", deadline=5), page.context.new_page()
    other.add_init_script(WATCH)
    page.goto(study.page.as_uri())
    # A tab that is only open writes nothing, so it cannot put back an older state.
    other.add_init_script("Storage.prototype.setItem = () => { window.wrote = true }")
    other.goto(study.page.as_uri())
    proceed(page)
    answer(page, 2)
    playwright.expect(other.locator("#return")).to_contain_text("2 of 9", timeout=30_000)
    assert not other.evaluate("window.wrote")
    third = page.context.new_page()
    third.add_init_script(WATCH)
    third.goto(study.page.as_uri())
    # Each takes over while the other plays a clip, whose deadline must then not count.
    for done, taker, left in ((2, third, page), (5, page, third)):
        playwright.expect(taker.locator("#return")).to_contain_text(f"{done} of 9", timeout=30_000)
        taker.locator("#earlier button").dispatch_event("click")
        playwright.expect(left.locator("#return")).to_be_visible(timeout=30_000)
        answer(taker, 3)
    answer(page, 1)
    page.clock.run_for(10_000)
    save(page, tmp_path / "responses")
    assert score_study(study.key, tmp_path / "responses").human.trace() == 9


@pytest.mark.parametrize(
    ("labels", "keys"), [("0 1 2", "012"), ("1 10 2", "abc"), ("a2 b1 joy", "cde"), ("B a c", "bac")]
)
def test_no_key_can_be_taken_for_another_label(page, statues, tmp_path, labels, keys):
    labels = labels.split()
    takes = [Recording(statues.frames(i), statues.layout.markers, 120) for i in range(3)]
    page.goto(
        build_study(prepare(Dataset.from_recordings(takes, "sss", labels)), tmp_path / "study").page.as_uri()
    )
    assert "".join(page.locator("#choices kbd").all_text_contents()) == keys
    proceed(page)
    page.clock.run_for(700)
    page.keyboard.press("2")
    chosen = page.evaluate("state.answers.map((answer) => data.labels[answer.choice])")
    assert chosen == (["2"] if "2" in keys else [])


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
