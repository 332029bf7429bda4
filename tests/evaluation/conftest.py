import numpy as np
import pytest

from spdtorch.io import Dataset, Recording, open_dataset, write_c3d
from spdtorch.motion import Cleaning, prepare
from spdtorch.synthetic import Walkers

MARKERS = ("LASI", "RASI", "LSHO", "RSHO", "LWRA", "RANK")


@pytest.fixture(scope="session")
def prepared():
    return prepare(Walkers(30, subjects=3), Cleaning(include=list(MARKERS)))


@pytest.fixture(scope="session")
def cut_takes(tmp_path_factory):
    """Return a function from one (subject, label) a take to its clips: three a take, all much alike."""
    folder, walkers, random = tmp_path_factory.mktemp("cut"), Walkers(1), np.random.default_rng(0)
    walk = walkers.load(0)
    positions = np.nan_to_num(walk.positions[:120:4, [walk.markers.index(name) for name in MARKERS]])
    for take in range(48):
        own = np.tile(positions, (3, 1, 1)) + random.normal(0, 2, (90, 6, 3))
        own[:, 4:] += np.tile(random.normal(0, 60, (30, 2, 3)), (3, 1, 1))
        write_c3d(folder / f"{take}.c3d", Recording(own, MARKERS, 30.0, "mm"))

    def cut(takes):
        rows = [f"{i}.c3d,{s},{c},{t},{t + 1}" for i, (s, c) in enumerate(takes) for t in range(3)]
        (folder / "cuts.csv").write_text("\n".join(["file,subject,label,start,end", *rows]))
        return prepare(open_dataset(folder / "cuts.csv"), workers=1)

    return cut


@pytest.fixture(scope="session")
def wavers():
    """Return a function that makes a data set of people who stand and wave, each clip by so many millimetres."""
    walk = Walkers(1).load(0)
    pose = walk.positions[0, [walk.markers.index(name) for name in MARKERS]]

    def make(reaches, subjects, labels=None, *, frames=45, sizes=1, seed=0, **columns):
        random, recordings = np.random.default_rng(seed), []
        for reach, count, size in np.broadcast(reaches, frames, sizes):
            positions = size * pose + random.normal(0, 1, (count, 6, 3))
            wave = np.sin(np.arange(count)[:, None] / [1.5, 2, 2.5] + random.uniform(0, 6, 3))
            positions[:, 4] += reach * wave
            positions[:, 5] += 60 * wave[::-1]
            recordings.append(Recording(positions, MARKERS, 30.0, "mm"))
        return Dataset.from_recordings(recordings, subjects, labels, **columns)

    return make
