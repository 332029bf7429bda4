"""A data set of emotional walks, shaped like that of Daoudi et al. and generated on demand."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np

from spdtorch.io import Clip, Dataset, Outline, Recording, write_c3d
from spdtorch.io.tables import write_table
from spdtorch.runtime.cores import core_count
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Count, check_options
from spdtorch.runtime.progress import progress
from spdtorch.synthetic.body import LEVERS, MARKERS
from spdtorch.synthetic.gait import RATE, Style, walk

EMOTIONS = {
    "anger": Style(cadence=1.6, stride=1.2, swing=1.0, elbows=1.2, spread=0.8, lean=1.2, twist=1.2, bow=0.4),
    "fear": Style(cadence=0.6, stride=-1.6, swing=-1.6, elbows=1.8, spread=-0.8, crouch=1.4, glance=1.8),
    "joy": Style(cadence=1.0, stride=0.8, swing=1.6, spread=1.0, lean=-0.8, bow=-1.0, bounce=1.8, sway=1.0),
    "neutral": Style(),
    "sadness": Style(cadence=-1.8, stride=-1.4, swing=-1.6, elbows=-1.0, lean=1.2, bow=2.2, bounce=-1.2),
}

# The spread of style about the emotion's mean: between subjects, subject-emotion pairs, and takes.
# These set how hard the set is.
_HABIT, _MANNER, _TAKE = 0.5, 0.4, 0.3
_FRAMES = 500, 900
_NOISE = 1.0  # mm, either way
_GAPS, _LONGEST_GAP = 3, 12


class Walkers(Dataset):
    """Synthetic U-shaped walks in five emotions: 43 markers at 120 Hz, with noise and short gaps.

    Clips go round the subjects and emotions in turn, so any 5 x ``subjects`` clips in a row hold every
    pair once. A clip depends on its index, ``seed`` and ``subjects`` but not on ``count``.

    >>> walkers = Walkers(count=40)
    >>> walkers.clips[1].subject, walkers.clips[1].label, walkers.load(1).positions.shape[1:]
    ('s02', 'fear', (43, 3))
    """

    def __init__(
        self,
        count: Annotated[int, Count("how many synthetic walks", most=10**7)] = 156,
        seed: Annotated[int, Count("the seed of the synthetic walks", least=0, most=2**64 - 1)] = 0,
        subjects: Annotated[int, Count("how many synthetic people")] = 8,
    ) -> None:
        self.count, self.seed, self.subjects = count, seed, subjects
        check_options(self, "data.synthetic.")
        labels, clips = list(EMOTIONS), []
        for index in range(count):
            subject, emotion = self._cell(index)
            clips.append(Clip(f"walk{index + 1:05d}", f"s{subject + 1:02d}", labels[emotion]))
        super().__init__(clips, synthetic=True)

    def _cell(self, index: int) -> tuple[int, int]:
        round_, subject = divmod(index, self.subjects)
        return subject, (round_ + subject) % len(EMOTIONS)

    def key(self, index: int) -> str:
        return f"walkers/{self.seed}/{self.subjects}/{index}"

    def outline(self, index: int) -> Outline:
        rng = np.random.default_rng([self.seed, 2, range(len(self.clips))[index]])
        frames, count = int(rng.integers(*_FRAMES)), rng.integers(_GAPS + 1)
        starts = rng.integers(1, frames - _LONGEST_GAP, count)
        stops = starts + rng.integers(2, _LONGEST_GAP + 1, count)
        gaps = np.column_stack([rng.permutation(len(MARKERS))[:count], starts, stops])
        return Outline(MARKERS, RATE, "mm", frames, gaps)

    def load(self, index: int) -> Recording:
        outline, index = self.outline(index), range(len(self.clips))[index]
        subject, emotion = self._cell(index)
        person = np.random.default_rng([self.seed, 0, subject])
        take = np.random.default_rng([self.seed, 1, index])

        build = person.uniform(0.9, 1.08) * (1 + 0.03 * person.standard_normal(LEVERS.shape[1:]))
        habit, *manners = person.standard_normal((1 + len(EMOTIONS), len(Style._fields)))
        style = person.uniform(0.7, 1.2) * take.uniform(0.7, 1.2) * np.array([*EMOTIONS.values()][emotion])
        style += _HABIT * habit + _MANNER * manners[emotion] + _TAKE * take.standard_normal(len(style))

        positions = walk(Style(*style), (LEVERS * build).astype(np.float32), outline.length, take)
        positions += (take.random(positions.shape, np.float32) - 0.5) * (2 * _NOISE)
        for marker, start, stop in outline.gaps:
            positions[start:stop, marker] = np.nan
        return Recording(positions, MARKERS, RATE, "mm")

    def write(self, folder: str | os.PathLike[str]) -> Path:
        """Write each walk as C3D into a new or empty folder, and return the path of its ``labels.csv``."""
        folder = Path(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise OptionError(f"{folder} is already in use: name a new or empty folder")

        def write(index: int) -> None:
            write_c3d(folder / f"{self.clips[index].name}.c3d", self.load(index))

        with ThreadPoolExecutor(core_count()) as threads:
            list(progress(threads.map(write, range(len(self))), "writing", len(self)))
        rows = [(f"{clip.name}.c3d", clip.subject, clip.label, "yes") for clip in self.clips]
        write_table(folder / "labels.csv", ("file", "subject", "label", "synthetic"), rows)
        return folder / "labels.csv"
