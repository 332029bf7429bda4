"""A data set: labelled clips whose recordings are loaded on demand."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spdtorch.io.names import folded, one_spelling
from spdtorch.io.reading import blamed_on, decode
from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or its stretch from ``start`` to ``end`` seconds. ``path`` is its own file, if any.

    Clips that were cut from one recording have the same ``take``, which is the path unless given. A clip
    whose ``take`` is empty shares its recording with no other.
    """

    name: str
    subject: str = ""
    label: str = ""
    path: Path | None = None
    start: float | None = None
    end: float | None = None
    take: str = ""

    def __post_init__(self) -> None:
        if self.path and not self.take:
            object.__setattr__(self, "take", str(self.path))

    def cut(self, recording: Recording) -> Recording:
        """Return this clip's stretch of the whole take."""
        if self.start is None and self.end is None:
            return recording
        rate, frames = recording.rate, len(recording.positions)
        if not rate > 0:
            raise DataError("start and end need a frame rate, and it states none: set data.rate")
        start, end = self.start or 0, frames / rate if self.end is None else self.end
        # Half a second is allowed, because people round the end of a take up.
        if start * rate >= frames or end > frames / rate + 0.5:
            raise DataError(f"the take lasts only {frames / rate:.2f} s: give start and end in seconds")
        return replace(recording, positions=recording.positions[round(start * rate) : round(end * rate)])


@dataclass(frozen=True, eq=False)
class Outline:
    """A recording without its positions. Each row of ``gaps`` is a marker, a start frame and a stop."""

    markers: tuple[str, ...]
    rate: float
    units: str | None
    length: int
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 3), int))


class Dataset:
    """Clips that are read from their files. Other sources override ``load`` and ``key``."""

    notes: tuple[str, ...] = ()
    packed = False
    """Whether the clips share one file, so that ``key`` costs nothing and their surveys are worth caching."""

    def __init__(self, clips: Iterable[Clip], synthetic: bool = False) -> None:
        self.clips = tuple(clips)
        self.synthetic = synthetic

    def __len__(self) -> int:
        return len(self.clips)

    def load(self, index: int) -> Recording:
        """Return a clip's recording."""
        clip = self.clips[index]
        assert clip.path is not None
        with blamed_on(clip.name):
            return clip.cut(decode(clip.path))

    def key(self, index: int) -> str:
        """Return text that changes whenever the clip's source does."""
        clip = self.clips[index]
        assert clip.path is not None
        with blamed_on(clip.name):
            status = clip.path.stat()
        # The change time also moves when a tool restores the modification time.
        return repr(
            (str(clip.path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, clip.start, clip.end)
        )

    def outline(self, index: int) -> Outline | None:
        """Describe a generated clip without making it. It must have a valid torso and no calibration pose."""
        return None

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """Return the clips at ``indices``, with the same keys."""
        return _Subset(self, list(indices))

    def rename_subjects(self, names: Mapping[str, str]) -> "Dataset":
        """Return the same clips with some subjects renamed. Subjects who get one name become one person."""
        wanted = {folded(str(old)): str(new).strip() for old, new in names.items()}
        known = {folded(clip.subject): clip.subject for clip in self.clips}
        if unknown := [str(old) for old in names if folded(str(old)) not in known]:
            found = listed(sorted(filter(None, known.values())), 30) or "none"
            raise OptionError(f"cannot rename {listed(unknown)}: the data's subjects are {found}")
        subjects = one_spelling([wanted.get(folded(clip.subject), clip.subject) for clip in self.clips])
        renamed = self.subset(range(len(self)))
        renamed.clips = tuple(replace(c, subject=s) for c, s in zip(self.clips, subjects, strict=True))
        return renamed

    @staticmethod
    def from_recordings(
        recordings: Sequence[Recording],
        subjects: Sequence[object] | None = None,
        labels: Sequence[object] | None = None,
        synthetic: bool = False,
    ) -> "Dataset":
        """Return a data set of recordings in memory, which are not copied."""
        count = len(recordings)
        subjects, labels = ([""] * count if column is None else column for column in (subjects, labels))
        if not count == len(subjects) == len(labels):
            raise DataError(f"{count} recordings have {len(subjects)} subjects and {len(labels)} labels")
        names = (f"clip {i}" for i in range(count))
        clips = map(Clip, names, one_spelling(list(map(str, subjects))), map(str, labels))
        return _InMemory(clips, synthetic, recordings)


def digest(recording: Recording) -> str:
    """Return a hash of a recording's content."""
    positions = np.ascontiguousarray(recording.positions)
    about = repr((recording.markers, recording.rate, recording.units, positions.dtype.str))
    hashed = hashlib.sha1(about.encode(), usedforsecurity=False)
    hashed.update(positions.data)
    return hashed.hexdigest()


class _InMemory(Dataset):
    def __init__(self, clips: Iterable[Clip], synthetic: bool, recordings: Sequence[Recording]) -> None:
        super().__init__(clips, synthetic)
        self._recordings = recordings

    def load(self, index: int) -> Recording:
        return self._recordings[index]

    def key(self, index: int) -> str:
        return digest(self._recordings[index])


class _Subset(Dataset):
    def __init__(self, whole: Dataset, indices: list[int]) -> None:
        super().__init__((whole.clips[index] for index in indices), whole.synthetic)
        self.notes, self.packed = whole.notes, whole.packed
        self._whole, self._indices = whole, indices

    def load(self, index: int) -> Recording:
        return self._whole.load(self._indices[index])

    def key(self, index: int) -> str:
        return self._whole.key(self._indices[index])

    def outline(self, index: int) -> Outline | None:
        return self._whole.outline(self._indices[index])
