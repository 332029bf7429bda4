"""Every page on a desktop and on a phone held both ways, in Chromium and in Firefox."""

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

SCREENS = {"desktop": (1280, 800), "upright": (390, 720), "sideways": (844, 340)}
screens = pytest.mark.parametrize("screen", SCREENS.values(), ids=SCREENS)

# Keeps every dot's left, top, right and bottom, in pixels from the corner of the visible screen.
WATCH = """{
  window.seen = [];
  const arc = CanvasRenderingContext2D.prototype.arc;
  CanvasRenderingContext2D.prototype.arc = function (x, y, radius, ...rest) {
    const box = this.canvas.getBoundingClientRect();
    const [across, down] = [box.width / this.canvas.width, box.height / this.canvas.height];
    const [left, top] = [box.x - visualViewport.offsetLeft, box.y - visualViewport.offsetTop];
    seen.push([-radius, radius].flatMap((r) => [left + across * (x + r), top + down * (y + r)]));
    arc.call(this, x, y, radius, ...rest);
  };
}"""
# Visible text that is under 11 px as drawn, words that are broken across lines, and sideways scrolling.
FLAWS = """{
  const flaws = document.documentElement.scrollWidth > %d ? ["the page scrolls sideways"] : [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement;
    if (!node.data.trim() || !parent.checkVisibility()) continue;
    const size = parseFloat(getComputedStyle(parent).fontSize) * (parent.getScreenCTM?.().a ?? 1);
    if (size < 11) flaws.push(`${size} px: ${node.data}`);
    for (const word of parent.closest("pre") ? [] : node.data.matchAll(/[a-z]+/gi)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const side = getComputedStyle(parent).writingMode === "horizontal-tb" ? "top" : "left";
      const lines = new Set([...range.getClientRects()].map((box) => box[side]));
      if (lines.size > 1) flaws.push(`broken: ${word[0]}`);
    }
  }
  for (const image of document.images) {
    const sizes = [...atob(image.src.split(",")[1]).matchAll(/font(?:-size)?: ([\\d.]+)px/g)].map((found) => found[1]);
    const size = ((Math.min(...sizes) * 4) / 3) * (image.getBoundingClientRect().width / image.naturalWidth);
    if (!sizes.length || size < 11) flaws.push(`${size} px in ${image.alt}`);
  }
  flaws;
}"""


def names(count):
    return [f"{('disappointment', 'amusement', 'side kick', 'joy')[i % 4]} {i}" for i in range(count)]


def leaps(labels, subjects=1):
    """Quarter-second clips in which the body crosses the room and throws up a hand."""
    walk, rng = Walkers(1).load(0), np.random.default_rng(0)
    positions = walk.positions[0] + np.linspace(0, 1, 30)[:, None, None] * [2500, 2500, 0]
    positions[10:, walk.markers.index("LFIN"), 2] = 2500
    cells = [(f"s{subject}", label) for subject in range(subjects) for label in labels]
    recordings = [replace(walk, positions=positions + rng.normal(0, 1, positions.shape)) for _ in cells]
    dataset = Dataset.from_recordings(recordings, *zip(*cells, strict=True))
    return prepare(dataset, Cleaning(repair=False, include=["*SI", "*SHO", "*FIN", "*TOE", "*FHD"]))


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    return write_viewer(prepare(Walkers(1)), 0, tmp_path_factory.mktemp("viewer") / "view.html")


@pytest.fixture(scope="module")
def pages(viewer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    runs = {count: evaluate(leaps(names(count), 2), Descriptor(), Prototype()) for count in (5, 20, 45)}
    made = {count: write_report(run, folder / str(count)) for count, run in runs.items()}
    study = build_study(runs[5].prepared, folder / "study")
    answers = [{"trial": i, "choice": i % 5 or None, "milliseconds": 1, "views": 2} for i in range(10)]
    response = json.loads(study.key.read_text()) | {"participant": "p", "answers": answers}
    del response["trials"]
    (folder / "response.json").write_text(json.dumps(response))
    made["scores"] = score_study(study.key, folder / "response.json").write(folder / "scores")
    return made | {"viewer": viewer}


def within(boxes, screen):
    boxes = np.array(boxes)
    return (boxes >= 0).all() and (boxes[:, 2:] <= screen).all()


@screens
def test_text_is_legible_and_whole(tab, pages, screen):
    for name, path in pages.items():
        tab.open(path, *screen)
        assert tab.run(FLAWS % screen[0]) == [], name


def test_illegible_text_would_be_noticed(tab, pages):
    tab.open(pages[45], 390, 720)
    tab.run("document.images[0].style.width = '300px'")
    tab.run("document.querySelector('h1').style = 'font-size: 10px; width: 20px; margin-left: 500px'")
    flaws = " ".join(tab.run(FLAWS % 390))
    assert all(flaw in flaws for flaw in ("sideways", "10 px", "broken", "px in Confusion"))


@screens
def test_a_studys_clip_is_large_and_wholly_in_view_and_the_screen_is_recorded(tab, screen, tmp_path):
    tab.open(build_study(leaps(names(20)), tmp_path / "study").page, *screen)
    assert tab.run(FLAWS % screen[0]) == []
    tab.run(WATCH)
    tab.click("#start")
    for _ in range(2):
        tab.wait("!byId('question').hidden && seen.length")
        seen = np.array(tab.run("seen.splice(0)"))
        assert within(seen, screen)
        assert np.ptp(seen[:12, 1]) > 0.4 * min(screen)  # even with room left for the hand
        buttons = "choices.map((button) => button.getBoundingClientRect())"
        assert within(tab.run(f"{buttons}.map((box) => [box.left, box.top, box.right, box.bottom])"), screen)
        looks = "choices.map((b) => getComputedStyle(b)).map((s) => s.borderColor + s.background + s.outline)"
        assert len(set(tab.run(looks))) == 1
        assert tab.run(FLAWS % screen[0]) == []
        tab.click("#choices > :last-child")
    answers = tab.run("state.answers")
    assert [(one["choice"], one["width"], one["height"]) for one in answers] == [(19, *screen)] * 2


@screens
def test_a_mistake_and_a_point_of_the_map_play_in_the_report(tab, pages, screen):
    tab.open(pages[5], *screen)
    tab.run(WATCH)
    tab.click("#mistakes button")
    tab.wait("seen.length")
    assert tab.run("byId('name').textContent") == tab.run(
        "document.querySelector('#mistakes button').textContent"
    )
    assert within(tab.run("seen"), screen)
    assert (
        tab.run("panels.filter((panel) => panel.clip && panel.camera.canvas.checkVisibility()).length") == 3
    )
    assert "left arm" in tab.run("byId('pushes').innerText") and "(true)" in tab.run("byId('case').innerText")
    assert tab.run(FLAWS % screen[0]) == []
    tab.wait("time > 0")
    tab.click("#case form button")
    tab.wait("!byId('case').open")
    tab.click("#plane [data-clip='7']")
    assert tab.run("byId('case').open && byId('name').textContent") == tab.run("data.clips[7].name")


@pytest.mark.parametrize("control", ["#follow", "#scrub", "#play", "#sticks"])
def test_the_viewers_keys_work_after_a_click_on_a_control(tab, viewer, control):
    tab.open(viewer, *SCREENS["desktop"])
    tab.click(control)
    assert tab.run("document.activeElement.id") == control[1:]
    ticks = "[...document.querySelectorAll('input')].map((input) => input.checked)"
    state = f"({{ playing, turn: camera.azimuth, zoom: camera.zoom, scrollY, ticks: {ticks} }})"
    before = tab.run(state)
    for key in (" ", "ArrowRight", "="):
        tab.press(key)
    changes = {"playing": not before["playing"], "turn": pytest.approx(before["turn"] - 0.1), "zoom": 1.15}
    assert tab.run(state) == before | changes


def test_a_control_reached_by_tab_keeps_its_keys(tab, viewer):
    tab.open(viewer, *SCREENS["desktop"])
    tab.click("#torso")
    tab.press("Tab")
    tab.press(" ")
    assert tab.run("[playing, byId('axes').checked]") == [True, False]
