"""The manual's examples run and print what it shows, and its links and names lead somewhere."""

import ast
import json
import re
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import unquote

import pytest
import torch

from spdtorch.cli.main import main
from spdtorch.estimators import base
from spdtorch.io import Recording, write_c3d
from spdtorch.models import find_model
from spdtorch.motion import Cleaning, prepare
from spdtorch.recognition.options import MODEL_OPTIONS
from spdtorch.synthetic import Walkers
from tests.sessions import write_sessions

ROOT = Path(__file__).parents[1]
MANUALS = {name: sorted(ROOT.glob(f"docs/{name}/*.md")) for name in ("library", "motion")}
PAGES = [ROOT / "README.md", ROOT / "docs/contributing.md", *MANUALS["library"], *MANUALS["motion"]]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SOURCES = ("spdtorch", "benchmarks", "scripts", "tests")
MARKERS = ("LASI", "RASI", "LSHO", "RSHO", "LELB", "RKNE")
# Commands with these words would submit jobs, so their configs are only composed.
COMPOSED = ("slurm", "submitit")
# These need a plug-in that is not a dependency.
SKIPPED = ("hydra/sweeper=optuna",)


def over(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    """Return each block's code, after as many empty lines as give it the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, m.start(2)) + m[2] for m in BLOCK.finditer(text) if m[1] in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "console")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("spdtorch ")]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_takes(folder, names=MARKERS):
    """Write twelve short takes, named SUBJECT_LABEL_N, of subjects 01 to 03 and labels 1 and 2."""
    folder.mkdir(parents=True)
    walkers, rows = Walkers(12), ["file,subject,label"]
    for index in range(12):
        walk, subject, label = walkers.load(index), f"0{index % 3 + 1}", index % 2 + 1
        positions = walk.positions[:360:4, [walk.markers.index(name) for name in MARKERS]]
        name = f"{subject}_{label}_{index // 6 + 1}.c3d"
        write_c3d(folder / name, Recording(positions, names, 30.0, "mm"))
        rows.append(f"{name},{subject},{label}")
    (folder / "labels.csv").write_text("\n".join(rows))


def write_other_rig(folder):
    """Write four takes of one more subject as a skeleton: other names, units and frame rate."""
    folder.mkdir()
    joints = {"LeftUpLeg": "left_hip", "RightUpLeg": "right_hip", "LeftArm": "left_shoulder"}
    joints |= {"RightArm": "right_shoulder", "LeftForeArm": "left_elbow", "RightLeg": "right_knee"}
    bodies = prepare(Walkers(4, subjects=1, seed=1), Cleaning(skeleton="common"))
    columns = [bodies.layout.markers.index(joint) for joint in joints.values()]
    for index in range(4):
        take = Recording(bodies.frames(index)[:360:2, columns], tuple(joints), 60.0, "m")
        write_c3d(folder / f"ann_{index + 1}.c3d", take)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A home folder with all the data that the examples name."""
    home = tmp_path_factory.mktemp("lab")
    write_takes(home / "takes")
    write_takes(home / "walks", ("PV1", "PV2", "SL", "SR", "EL", "KR"))
    for name in ("My walks (2024)", "Études (2024)/takes", "shared/takes"):
        shutil.copytree(home / "takes", home / name)
    shutil.copytree(home / "takes", home / "new-takes", ignore=shutil.ignore_patterns("labels.csv"))
    write_other_rig(home / "other-lab")
    for name in ("take.c3d", "long-take.c3d"):
        shutil.copy(home / "takes/01_1_1.c3d", home / name)
    write_sessions(home / "sessions")
    shutil.copy(home / "sessions/s0.csv", home / "session.csv")
    return home


def respond(key_file, folder):
    """Stand in for a participant, who gives every clip the first label."""
    key = json.loads(Path(key_file).read_bytes())
    answers = [{"trial": i, "choice": 0, "milliseconds": 900, "views": 1} for i in range(len(key["trials"]))]
    Path(folder).mkdir()
    response = {"format": 1, "study": key["study"], "participant": "scripted", "answers": answers}
    Path(folder, "response.json").write_text(json.dumps(response))


@over([page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, lab, tmp_path, monkeypatch):
    shutil.copytree(lab / "sessions", tmp_path / "sessions")
    shutil.copy(lab / "session.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    # An example defines a model. A model registers once, at import, so all must be in before the copy.
    for name in MODEL_OPTIONS:
        find_model(name)
    monkeypatch.setattr(base, "MODELS", dict(base.MODELS))
    names = {"__name__": "example"}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for code in blocks(page, "python"):
            exec(compile(code, str(page), "exec"), names)


@over([page for page in PAGES if commands(page)])
def test_command_lines_run(page, lab, tmp_path, monkeypatch, capsys):
    home = shutil.copytree(lab, tmp_path / "home")
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    run, printed = "RUN", ""
    for line in commands(page):
        if any(word in line for word in SKIPPED):
            continue
        words = shlex.split(re.sub(r"(?<=[ =])/shared/", "shared/", line), comments=True)[1:]
        words = [word.replace("=RUN", f"={run}") for word in words]
        if any(word in line for word in COMPOSED):
            words += ["--cfg", "job"]
        if words[:2] == ["study", "score"]:
            respond(*words[2:4])
        status, (out, err) = main(words), capsys.readouterr()
        assert status == 0, f"{line}\n{err}"
        if words[0] == "evaluate":
            run = out.rpartition("Written to ")[2].strip()
        printed += out
    shown = "".join(blocks(page, "output")).splitlines()
    assert [line for line in shown if line not in printed] == [], printed


@over([page for page in PAGES[1:] if blocks(page, "python")])
def test_python_examples_assert_their_results(page):
    for code in blocks(page, "python"):
        assert any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(code))), code.strip()


@over(PAGES)
def test_the_names_and_source_files_that_are_mentioned_exist(page):
    for name in re.findall(r"`(spdtorch(?:\.\w+)+)", prose(page)):
        resolve_name(name)
    files = [
        f"/{path.relative_to(ROOT).as_posix()}"
        for folder in SOURCES
        for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    named = re.findall(r"`([\w/]+\.py)`", prose(page))
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@over([*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/results/*.md"))])
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path})" not in prose(PAGES[0])] == []
