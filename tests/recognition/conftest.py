import numpy as np
import pytest

from spdtorch.io import Dataset, Recording
from spdtorch.motion import prepare
from spdtorch.synthetic import Walkers

MARKERS = ("LASI", "RASI", "LPSI", "LSHO", "RSHO", "LFHD", "LWRA", "RANK")


@pytest.fixture(scope="session")
def walks():
    """Sixty synthetic walks of four subjects, cut down to eight markers at 30 Hz and without gaps."""
    walkers = Walkers(60, subjects=4)
    prepared = prepare(walkers)
    columns = [prepared.layout.markers.index(name) for name in MARKERS]
    clips = [prepared.frames(i)[::4, columns].astype(float) for i in range(60)]
    labels, subjects = np.array([(clip.label, clip.subject) for clip in walkers.clips]).T
    return clips, labels, subjects


@pytest.fixture(scope="session")
def as_dataset(walks):
    def build(clips=walks[0], labels=walks[1], subjects=walks[2], markers=MARKERS):
        recordings = [Recording(clip, markers, 30.0) for clip in clips]
        return Dataset.from_recordings(recordings, subjects, labels, synthetic=True)

    return build


@pytest.fixture(scope="session")
def prepared(as_dataset):
    return prepare(as_dataset())
