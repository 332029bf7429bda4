"""A data set: labelled clips whose recordings are loaded on demand."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spdtorch.io.columns import Wanted, given, title_of
from spdtorch.io.names import folded, has_prefix, one_spelling
from spdtorch.io.reading import blamed_on, decode
from spdtorch.io.recording import Recording
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.wording import listed

STRETCH = re.compile(r"\[[\d.e+-]+ s\]$")  # how a clip is named after its take, as in walk.c3d[2-14.5 s]


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or its stretch from ``start`` to ``end`` seconds. ``path`` is its own file, if any.

    Clips that were cut from one recording have the same ``take``, which is the path unless given. A clip
    whose ``take`` is empty shares its recording with no other. In a take of several people, ``person`` is the
    prefix of the clip's own markers.

    ``ratings`` holds each rater's number for each target. If several raters gave a label, those are the ``votes``,
    and ``label`` is the commonest. ``columns`` holds what else the study says of the clip. A whole take from
    ``Dataset.uncut`` has its labelled clips as ``events``.
    """

    name: str
    subject: str = ""
    label: str = ""
    path: Path | None = None
    start: float | None = None
    end: float | None = None
    take: str = ""
    person: str = ""
    votes: tuple[str, ...] = ()
    ratings: Mapping[str, tuple[float, ...]] = field(default_factory=dict, hash=False)
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    events: tuple["Clip", ...] = ()

    def __post_init__(self) -> None:
        if self.path and not self.take:
            object.__setattr__(self, "take", str(self.path))

    @property
    def annotated(self) -> bool:
        """Whether the clip has a label or ratings to learn from."""
        return bool(self.label or self.ratings)

    def column(self, name: str, option: str = "by") -> str:
        """Return the clip's value in a column, named in any letter case by ``option``."""
        cells = {"subject": self.subject, "label": self.label, **self.columns}
        return cells[title_of(name, [*self.columns, *cells], option)]

    def cut(self, recording: Recording) -> Recording:
        """Return this clip's person and stretch of the whole take."""
        recording = self.own(recording)
        return replace(recording, positions=recording.positions[self.span(recording)])

    def own(self, recording: Recording) -> Recording:
        """Return the take without the markers of other people."""
        own = [i for i, name in enumerate(recording.markers) if self.person and has_prefix(name, self.person)]
        return recording.only(own) if own else recording

    def span(self, recording: Recording) -> slice:
        """Return this clip's frames of the whole take."""
        if self.start is None and self.end is None:
            return slice(0, len(recording.positions))
        rate, frames = recording.rate, len(recording.positions)
        if not rate > 0:
            raise DataError("start and end need a frame rate, and it states none: set data.rate")
        start, end = self.start or 0, frames / rate if self.end is None else self.end
        # Half a second is allowed, because people round the end of a take up.
        if start * rate >= frames or end > frames / rate + 0.5:
            raise DataError(f"the take lasts only {frames / rate:.2f} s: give start and end in seconds")
        return slice(round(start * rate), min(round(end * rate), frames))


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

    def whole(self, index: int) -> Recording:
        """Return the whole take that a clip was cut from, or the clip if it has no file of its own."""
        clip = self.clips[index]
        if clip.path is None:
            return self.load(index)
        with blamed_on(clip.name):
            return clip.own(decode(clip.path))

    def key(self, index: int) -> str:
        """Return text that changes whenever the clip's source does."""
        clip = self.clips[index]
        assert clip.path is not None
        with blamed_on(clip.name):
            status = clip.path.stat()
        # The change time also moves when a tool restores the modification time.
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return repr((str(clip.path), *stamp, clip.start, clip.end, clip.person))

    def outline(self, index: int) -> Outline | None:
        """Describe a generated clip without making it. It must have a valid torso and no calibration pose."""
        return None

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """Return the clips at ``indices``, with the same keys."""
        return _Subset(self, list(indices))

    def uncut(self) -> "Dataset":
        """Return a clip for each person's whole take, with the labelled clips in it as its ``events``."""
        takes: dict[object, list[int]] = {}
        for index, clip in enumerate(self.clips):
            takes.setdefault((clip.path, clip.person, clip.subject) if clip.path else index, []).append(index)
        wholes = [_whole_take([self.clips[index] for index in indices]) for indices in takes.values()]
        return _Uncut(self, [indices[0] for indices in takes.values()], wholes)

    def by_person(self, people: Sequence[Sequence[str]]) -> "Dataset":
        """Return a clip for each of the prefixes that ``people`` lists for each clip, or the clip if it lists none."""
        indices, clips = [], []
        for index, (clip, prefixes) in enumerate(zip(self.clips, people, strict=True)):
            for prefix in prefixes or [clip.person]:
                name = f"{clip.name}[{prefix}]" if len(prefixes) > 1 else clip.name
                indices.append(index)
                clips.append(replace(clip, name=name, person=prefix, subject=clip.subject or prefix))
        return _People(self, indices, clips)

    def rename_subjects(self, names: Mapping[str, str]) -> "Dataset":
        """Return the same clips with some subjects renamed. Subjects who get one name become one person."""
        wanted = {folded(str(old)): str(new).strip() for old, new in names.items()}
        known = {folded(clip.subject): clip.subject for clip in self.clips}
        if unknown := [str(old) for old in names if folded(str(old)) not in known]:
            found = listed(sorted(filter(None, known.values())), 30) or "none"
            raise OptionError(f"cannot rename {listed(unknown)}: the data's subjects are {found}")
        subjects = one_spelling([wanted.get(folded(clip.subject), clip.subject) for clip in self.clips])
        renamed = [replace(c, subject=s) for c, s in zip(self.clips, subjects, strict=True)]
        return _Subset(self, list(range(len(self))), renamed)

    @staticmethod
    def from_recordings(
        recordings: Sequence[Recording],
        subjects: Sequence[object] | None = None,
        labels: Sequence[object] | None = None,
        synthetic: bool = False,
        ratings: Mapping[str, Sequence[object]] | None = None,
        columns: Mapping[str, Sequence[object]] | None = None,
    ) -> "Dataset":
        """Return a data set of recordings in memory, which are not copied.

        ``ratings`` and ``columns`` have a value for each clip under each name. A label or a rating may be a list,
        of each rater's.
        """
        count, ratings, columns = len(recordings), ratings or {}, columns or {}
        subjects, labels = ([""] * count if column is None else column for column in (subjects, labels))
        for name, values in [("subjects", subjects), ("labels", labels), *ratings.items(), *columns.items()]:
            if len(values) != count:
                raise DataError(f"{count} recordings have {len(values)} {name}")
        wanted, clips = Wanted(bool(ratings), target=list(ratings)), []
        for i, subject in enumerate(one_spelling(list(map(str, subjects)))):
            numbers = {name: _by_rater(values[i]) for name, values in ratings.items()}
            with blamed_on(f"clip {i}"):
                said = wanted.said(_by_rater(labels[i]), numbers)
            cells = {name: str(values[i]) for name, values in columns.items()}
            clips.append(Clip(f"clip {i}", subject, columns=cells, **said))
        return _InMemory(clips, synthetic, recordings)


def _by_rater(value: object) -> list[str]:
    several = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)
    values = np.ravel(np.array(value, object)) if several else [value]
    return ["" if each is None else given(str(each)) for each in values]


def shared_columns(rows: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the columns on which the rows agree, leaving blanks aside. Others are blank."""
    values = {title: {row.get(title, "") for row in rows} - {""} for title in rows[0]}
    return {title: min(cells) if len(cells) == 1 else "" for title, cells in values.items()}


def _whole_take(clips: list[Clip]) -> Clip:
    first = clips[0]
    events = sorted((clip for clip in clips if clip.annotated), key=lambda clip: clip.start or 0)
    name, columns = STRETCH.sub("", first.name), shared_columns([clip.columns for clip in clips])
    whole = Clip(name, first.subject, path=first.path, take=first.take, person=first.person)
    return replace(whole, columns=columns, events=tuple(events))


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
    """The clips of ``source`` at ``indices``, which ``clips`` may describe anew."""

    def __init__(self, source: Dataset, indices: list[int], clips: Sequence[Clip] | None = None) -> None:
        super().__init__(clips or (source.clips[index] for index in indices), source.synthetic)
        self.notes, self.packed = source.notes, source.packed
        self._source, self._indices = source, indices

    def load(self, index: int) -> Recording:
        return self._source.load(self._indices[index])

    def key(self, index: int) -> str:
        return self._source.key(self._indices[index])

    def outline(self, index: int) -> Outline | None:
        return self._source.outline(self._indices[index])


class _Uncut(_Subset):
    def load(self, index: int) -> Recording:
        return self._source.whole(self._indices[index])

    def key(self, index: int) -> str:
        return Dataset.key(self, index) if self.clips[index].path else super().key(index)


class _People(_Subset):
    def load(self, index: int) -> Recording:
        return self.clips[index].own(super().load(index))

    def key(self, index: int) -> str:
        return super().key(index) + self.clips[index].person
