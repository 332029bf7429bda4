"""The run report as its readers meet it: effects, ratings, and pages on a phone."""

import csv
import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.font_manager import fontManager

from spdtorch.cli.main import main
from spdtorch.evaluation import Holdout, evaluate
from spdtorch.io import Dataset
from spdtorch.models import Prototype, Tangent
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.report import write_report
from spdtorch.synthetic import Walkers


def swingers(reaches, subjects, labels=None, **columns):
    """People who turn on the spot, and swing the left wrist along a line by so many millimetres."""
    walk, random, recordings = Walkers(1).load(0), np.random.default_rng(0), []
    time = np.arange(61) / 20
    for reach in reaches:
        positions = walk.positions[0] + random.normal(0, 0.5, (61, 43, 3))
        positions[:, walk.markers.index("LWRA"), 0] += reach * np.sin(2 * np.pi * time)
        turned = (positions[..., 0] + 1j * positions[..., 1]) * np.exp(0.3j * random.normal() * time)[:, None]
        positions[..., 0], positions[..., 1] = turned.real, turned.imag
        recordings.append(replace(walk, positions=positions, rate=20))
    dataset = Dataset.from_recordings(recordings, subjects, labels, **columns)
    return prepare(dataset, Cleaning(include=["*SI", "C7", "CLAV", "?WRA"]))


def effects_in(folder):
    rows = csv.DictReader((folder / "figures/effects.csv").read_text().splitlines())
    return {(row["target"], row["measure"]): row for row in rows}


def test_an_effect_has_its_sign_and_unit_and_owes_nothing_to_a_persons_style(tmp_path):
    # Those who swing most are sad most often, which would hide the effect if people were pooled.
    subjects = np.arange(24) // 6
    is_sad = np.arange(24) % 6 <= subjects
    reaches = 100 * 1.3**subjects * np.where(is_sad, 0.7, 1)
    run = evaluate(swingers(reaches, subjects, np.where(is_sad, "sad", "glad")), Descriptor(), Prototype())
    page = write_report(run, tmp_path, motion=False, effort=0).read_text(encoding="utf-8")
    swing = effects_in(tmp_path)["sad", "left arm swing"]
    assert float(swing["low"]) < float(swing["change"]) == pytest.approx(-0.3, abs=0.01)
    assert float(swing["usual"]) == pytest.approx(10 * 1.3**1.5 / 2**0.5, rel=0.03) and swing["unit"] == "cm"
    assert "30% less left arm swing" in page and "right arm swing" not in page.partition('id="effects"')[2]


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    energy, folder = np.random.default_rng(0).uniform(-1, 1, 24), tmp_path_factory.mktemp("rated")
    clips = swingers(100 * 2**energy, np.arange(24) // 6, ratings={"energy": energy})
    run = evaluate(clips, Descriptor(), Tangent(), permutations=19, by=["subject"])
    return run, write_report(run, folder, {"data": {"path": "takes"}})


def test_a_ratings_effect_is_for_one_standard_deviation(rated):
    run, page = rated
    change = effects_in(page.parent)["energy", "left arm swing"]["change"]
    assert float(change) == pytest.approx(2 ** run.truth.std() - 1, abs=0.01)


def test_a_report_of_ratings_shows_its_scores_and_explains_its_errors(tab, rated, tmp_path):
    run, page = rated
    tab.open(page, 390, 844)
    text = tab.run("document.body.innerText")
    assert f"r = {run.score:.2f}" in text and "p ≤ 0.050\nat most" in text and "By subject" in text
    assert tab.run("document.documentElement.scrollWidth") <= 390
    tab.click("tr[data-clip]")
    worst = np.abs(run.truth - run.predicted).argmax()
    assert f"Rated {run.truth[worst, 0]:.3g} for energy" in tab.run("byId('verdict').innerText")
    assert "left arm" in tab.run("byId('pushes').innerText")


@pytest.fixture(scope="module")
def twenty(tmp_path_factory):
    classes = np.arange(60) % 20
    clips = swingers(60 + 10 * (classes // 2), np.arange(60) // 20, [f"action {i}" for i in classes])
    run = evaluate(clips, Descriptor(), Prototype(), Holdout(["0"]))
    return run, write_report(run, tmp_path_factory.mktemp("twenty"), motion=False, effort=0)


def test_twenty_labels_on_a_phone_have_a_list_of_confusions_and_a_sign(tab, twenty):
    run, page = twenty
    tab.open(page, 390, 844)
    tab.wait("document.querySelector('.sideways').offsetHeight > 0")
    wrong = run.confusion - np.diag(run.confusion.diagonal())
    row, column = np.unravel_index(wrong.argmax(), wrong.shape)
    expected = f"{run.labels[row]} taken for {run.labels[column]}: {wrong.max()} of 2"
    assert tab.run("document.querySelector('.confusions li').innerText") == expected
    tab.open(page, 1280, 800)
    assert tab.run("document.querySelector('.sideways').offsetHeight") == 0


def test_the_mistakes_that_have_a_reason_are_marked_and_the_page_says_how_to_get_more(tab, twenty):
    tab.open(twenty[1], 1280, 800)
    rows = "[...document.querySelectorAll('tr[data-clip]')]"
    marked = tab.run(f"{rows}.map((row) => Boolean(row.querySelector('mark')))")
    assert marked == tab.run(f"{rows}.map((row) => Boolean(data.cases[row.dataset.clip].pushes))")
    assert marked[0] and not all(marked) and "report_effort=10" in tab.run("byId('mistakes').innerText")


def test_labels_that_no_font_can_draw_get_one_message_and_stay_text(tab, tmp_path, monkeypatch, caplog):
    plain = [font for font in fontManager.ttflist if "DejaVu" in font.name]
    monkeypatch.setattr(fontManager, "ttflist", plain)
    clips = swingers([50, 100] * 4, np.arange(8) // 4, ["喜び", "悲しみ"] * 4)
    with warnings.catch_warnings(action="error", category=UserWarning):
        page = write_report(evaluate(clips, Descriptor(), Prototype()), tmp_path, motion=False, effort=0)
    assert len(caplog.messages) == 1 and "install a font" in caplog.text
    tab.open(page, 1280, 800)
    assert "悲しみ" in tab.run("byId('confusion').innerText")


def test_the_panels_command_plays_its_clip_from_any_folder(tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Walkers(8, subjects=2).write("my takes, 1")
    rows = Path("my takes, 1/labels.csv").read_text().splitlines()[1:]
    table = ["file,walker,pace", *(f"{row.split(',')[0]},{i % 2},{i}" for i, row in enumerate(rows))]
    Path("my takes, 1/labels.csv").write_text("\n".join(table))
    options = [
        "data.target=pace",
        "data.columns={subject:walker}",
        "data.include=[*SI,*SHO]",
        "model=tangent",
    ]
    assert main(["evaluate", "my takes, 1", *options, "hydra.run.dir=run"]) == 0
    tab.open(tmp_path / "run/report.html", 1280, 800)
    tab.click("tr[data-clip]")
    monkeypatch.chdir("run")
    assert main([*shlex.split(tab.run("byId('command').innerText"))[1:], "out=clip.html"]) == 0
    assert tab.run("byId('name').innerText") in Path("clip.html").read_text(encoding="utf-8")
