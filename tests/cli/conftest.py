import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from spdtorch.cli.main import main
from spdtorch.io import Recording, write_c3d
from spdtorch.synthetic import Walkers


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def folder(self):
        """The place that the command says it wrote to."""
        return Path(self.out.rpartition("Written to ")[2].strip())

    @property
    def results(self):
        assert self.status == 0, self.err
        return json.loads((self.folder / "results.json").read_text(encoding="utf-8"))

    @property
    def predictions(self):
        assert self.status == 0, self.err
        return (self.folder / "predictions.csv").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """An empty working folder, and a cache of the test's own beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("SPDTORCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "work"


@pytest.fixture
def spdtorch(capsys):
    def run(*words):
        return Outcome(main(list(map(str, words))), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def takes(tmp_path_factory):
    """Twenty short C3D files, named SUBJECT_LABEL_N, of subjects 01 to 04 and labels 1 to 5."""
    folder, walkers = tmp_path_factory.mktemp("takes"), Walkers(20, subjects=4)
    labels, lines = sorted({clip.label for clip in walkers.clips}), ["file,subject,label"]
    for index, clip in enumerate(walkers.clips):
        whole = walkers.load(index)
        kept = [whole.markers.index(name) for name in MARKERS]
        subject, label = clip.subject[1:], labels.index(clip.label) + 1
        name = f"{subject}_{label}_{index}.c3d"
        write_c3d(folder / name, Recording(whole.positions[:400:4, kept], MARKERS, 30.0, "mm"))
        lines.append(f"{name},{subject},{label}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


MARKERS = ("LASI", "RASI", "LPSI", "RPSI", "C7", "LSHO", "RSHO", "LELB", "RKNE")
