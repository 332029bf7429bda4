"""A whole data set in one ``.npz``: all frames end to end, with each clip's length, subject and label."""

import math
import os
import shutil
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.io.archive import MAX_CLIPS, Archive, damage_refused, stored_positions
from spdtorch.io.columns import Wanted, given, given_labels, given_subjects, title_of
from spdtorch.io.dataset import STRETCH, Clip, Dataset
from spdtorch.io.names import folded, marker_key, one_spelling
from spdtorch.io.reading import blamed_on, extensions, first_bytes
from spdtorch.io.recording import METRES, Recording, check_size
from spdtorch.runtime.errors import DataError, OptionError, ResourceError
from spdtorch.runtime.files import atomic_write
from spdtorch.runtime.wording import listed

VERSION = 1
MAX_PACKED_BYTES = 2**38
_IN_MEMORY = 2**28
_BLOCK = 2**18  # bytes copied at a time
_MIN_CLIP_BYTES = 16  # no clip of real motion packs into fewer
_PARTS = ("subject", "label", "take")
_OWN = {"version", "positions", "lengths", "markers", "rate", "units", "parents", "clip", "synthetic"}
_COLUMN, _BY_RATER = "column.", "_by_rater"  # before and after a column's title, in the name of its array

_Unpacked = tuple["tempfile.SpooledTemporaryFile[bytes]", threading.Lock]


def is_packed(path: Path) -> bool:
    """Say whether ``path`` is an ``.npz`` of many clips."""
    if path.suffix.lower() != ".npz":
        return False
    with blamed_on(path), damage_refused():
        first_bytes(path, MAX_PACKED_BYTES)
        with Archive(path) as archive:
            return "lengths" in archive


class Packed(Dataset):
    """The clips of a packed file. It is checked and unpacked on opening: to memory, or to a temporary file."""

    packed = True

    def __init__(self, path: Path, wanted: Wanted) -> None:
        self._path = path.absolute()
        with blamed_on(path), damage_refused(), Archive(path) as archive:
            archive.check()
            self._version = archive.values("version", "iu", 1)[0] if "version" in archive else 0
            if self._version > VERSION:
                raise DataError(f"it is in format {self._version}, from a later release: upgrade spdtorch")
            with archive.array("positions") as (_, header):
                frames, markers = header.frames_and_markers()
            lengths = _lengths(archive, path.stat().st_size)
            if sum(lengths) != frames or min(lengths, default=-1) < 0:
                raise DataError(
                    f"its lengths add up to {sum(lengths)}, but it has {frames} frames: pack it again"
                )
            check_size(frames if header.by_columns else max(lengths), markers)
            if header.nbytes > MAX_PACKED_BYTES:
                raise DataError(f"it unpacks to over the limit of {MAX_PACKED_BYTES >> 30} GiB: split it")
            count = len(lengths)
            self._markers, self._rates, self._units = archive.markers(), archive.rates(count), archive.units()
            self._parents = archive.parents()
            for rate in set(self._rates):  # refuses bad markers, rates or parents now, and not once a clip
                self._recording(np.empty((0, markers, 3)), rate)
            clips = _Listing(archive, count, raw=not self._version).clips(self._path, wanted)
            synthetic = "synthetic" in archive and bool(archive.values("synthetic", "biu").any())
            self._stamp = _stamp(archive)
        super().__init__(clips, synthetic)
        self._header, self._starts = header, np.cumsum([0, *lengths]).tolist()
        self._unpacked: dict[int, _Unpacked] = {}
        self._open()

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_unpacked": {}}

    def key(self, index: int) -> str:
        return repr((self._stamp, index))

    def load(self, index: int) -> Recording:
        file, lock = self._open()
        frame_bytes = math.prod(self._header.shape[1:]) * self._header.dtype.itemsize
        start, stop = self._starts[index : index + 2]
        positions = np.empty((stop - start, *self._header.shape[1:]), self._header.dtype)
        with lock:
            file.seek(start * frame_bytes)
            file.readinto(positions.reshape(-1).view(np.uint8).data)
        with blamed_on(self.clips[index].name):
            return self._recording(positions, self._rates[index])

    def _recording(self, stored: np.ndarray, rate: float) -> Recording:
        # write_packed stores gaps as NaN, so there a zero is a position.
        positions = stored_positions(stored, self._markers, raw=not self._version)
        positions = positions.astype(np.float64, copy=False) if self._version else positions
        return Recording(positions, self._markers, rate, self._units, self._parents)

    def _open(self) -> _Unpacked:
        process = os.getpid()  # a forked copy must not share the file's position
        if process not in self._unpacked:
            file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
            weakref.finalize(self, file.close)
            with blamed_on(self._path), damage_refused(), Archive(self._path) as archive:
                if _stamp(archive) != self._stamp:
                    raise DataError("it changed while it was being read: run again")
                if self._header.nbytes > max(_IN_MEMORY, shutil.disk_usage(tempfile.gettempdir()).free):
                    raise ResourceError(
                        f"{self._path} does not fit, unpacked, in {tempfile.gettempdir()}: set TMPDIR"
                    )
                with archive.array("positions") as (source, header):
                    if header.by_columns:
                        file.write(header.read(source).tobytes())
                    else:
                        shutil.copyfileobj(source, file, _BLOCK)
                if file.tell() != header.nbytes:
                    raise EOFError("the positions end early")
            self._unpacked.setdefault(process, (file, threading.Lock()))
        return self._unpacked[process]


class _Listing:
    """The arrays of a packed file that describe its clips. In a ``raw`` file, NA is a blank, as in a manifest."""

    def __init__(self, archive: Archive, count: int, raw: bool) -> None:
        self._archive, self._count, self._raw = archive, count, raw
        self._ranks = {name: 1 for name in _PARTS if name in archive}  # these may hold one value for all
        self._ranks |= {name: rank for name, rank in archive.per_clip(count).items() if name not in _OWN}
        columns_last = sorted(self._ranks, key=lambda name: name.startswith(_COLUMN))
        titles = {name.removeprefix(_COLUMN): name for name in columns_last}
        # An array by rater also goes by its plain title, in place of its own mean or commonest value.
        rated = {
            title.removesuffix(_BY_RATER): name for title, name in titles.items() if self._ranks[name] == 2
        }
        self._arrays, self._rated = titles, titles | rated

    def clips(self, path: Path, wanted: Wanted) -> list[Clip]:
        if unknown := sorted(wanted.columns.keys() - _PARTS):
            raise OptionError(f"a packed file has no {listed(unknown)}: leave that out of data.columns")
        count = self._count
        names = self._single("clip" if "clip" in self._archive else None) or [
            f"{path.name}#{i}" for i in range(count)
        ]
        subjects = self._single(self._array_for("subject", wanted)) or [""] * count
        subjects = one_spelling(given_subjects(subjects) if self._raw else subjects)
        # Without an array of takes, the names still show which clips were cut from one.
        takes = self._single(self._array_for("take", wanted)) or list(map(_take_in, names))
        labels = self._rows(self._array_for("label", wanted), labels=True)
        targets = [name for name in wanted.targets if wanted.labelled or self._has(name)]
        numbers = {t: self._rows(self._rated[title_of(t, self._rated, "data.target")]) for t in targets}
        # In a file of our own, the takes are only numbered.
        used = ({"subject", "label"} - wanted.columns.keys()) | (set() if self._raw else {"take"})
        carried = {name for name, rank in self._ranks.items() if rank == 1} - used
        columns = {title: self._single(name) for title, name in self._arrays.items() if name in carried}
        clips = []
        for i, (name, subject, take) in enumerate(zip(names, subjects, takes, strict=True)):
            try:
                said = wanted.said(labels[i], {target: rows[i] for target, rows in numbers.items()})
                if empty := [role for role in wanted.needed if not {"subject": subject, **said}[role]]:
                    raise DataError(f"has no {empty[0]}: save it, or name its array in data.columns")
            except DataError as error:
                raise DataError(f"clip {i}, counting from 0, {error}") from None
            cells = {title: values[i] for title, values in columns.items()}
            clips.append(Clip(name, subject, take=f"{path}#{take}" if take else "", columns=cells, **said))
        return clips

    def _has(self, title: str) -> bool:
        return folded(title) in map(folded, self._rated)

    def _array_for(self, role: str, wanted: Wanted) -> str | None:
        if role in wanted.columns and (wanted.labelled or self._has(wanted.columns[role])):
            arrays = self._rated if role == "label" else self._arrays
            return arrays[title_of(wanted.columns[role], arrays, "data.columns")]
        names = (role + _BY_RATER, role) if role == "label" else (role,)
        return next((name for name in names if name in self._ranks), None)

    def _single(self, name: str | None) -> list[str]:
        return self._archive.texts(name, self._count) if name else []

    def _rows(self, name: str | None, labels: bool = False) -> list[list[str]]:
        """Return each clip's cells in an array: one, or one for each rater."""
        if name is None:
            return [[]] * self._count
        cells = self._single(name) if self._ranks[name] == 1 else self._archive.texts(name)
        if labels:
            cells = one_spelling(given_labels(cells) if self._raw else cells, lower=True)
        else:
            cells = list(map(given, cells))
        raters = len(cells) // self._count
        return [cells[i * raters : (i + 1) * raters] for i in range(self._count)]


def _lengths(archive: Archive, size: int) -> list[int]:
    """Return each clip's frame count, unless there are more clips than a file of ``size`` bytes can hold."""
    with archive.array("lengths") as (_, header):
        count = math.prod(header.shape)
    if count > (limit := min(MAX_CLIPS, max(2**16, size // _MIN_CLIP_BYTES))):
        raise DataError(f"it claims {count:,} clips, and the limit at its size is {limit:,}: pack it again")
    return archive.values("lengths", "iu").tolist()


def _take_in(name: str) -> str:
    """Return the file that a clip's name shows, with or without a stretch such as ``[2-14.5 s]``."""
    file = STRETCH.sub("", name)
    return file if file != name or file.lower().endswith(extensions()) else ""


def _stamp(archive: Archive) -> list[tuple[int, int]]:
    return [(member.CRC, member.file_size) for member in archive.infolist()]


def write_packed(path: str | os.PathLike[str], dataset: Dataset) -> None:
    """Pack a data set into one ``.npz``, atomically, a clip at a time.

    Clips must share their markers, which are stored in the first clip's order and units. A skeleton's parents are
    kept if all clips share them. Positions are not compressed, because inflating them would slow every run. They
    are stored as float32 if that loses nothing, and are always read as float64.
    """
    if not len(dataset):
        raise DataError(f"{path}: there are no clips to pack")
    lengths, rates, skeletons, single = [], [], set(), True
    takes = {take: str(number) for number, take in enumerate(dict.fromkeys(c.take for c in dataset.clips))}
    with atomic_write(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as frames:
        first = dataset.load(0)
        for index, clip in enumerate(dataset.clips):
            recording = dataset.load(index) if index else first
            with blamed_on(clip.name):
                positions, parents = _like(first, recording)
            positions = positions.astype("<f8")
            skeletons.add(parents)
            frames.write(positions.tobytes())
            with np.errstate(over="ignore"):
                single = single and np.array_equal(positions.astype("<f4"), positions, equal_nan=True)
            lengths.append(len(recording.positions))
            rates.append(recording.rate)
        arrays = {
            "version": VERSION,
            "lengths": lengths,
            "markers": first.markers,
            "rate": rates if len(set(rates)) > 1 else rates[0],
            "units": first.units or "",
            "subject": [clip.subject for clip in dataset.clips],
            "label": [clip.label for clip in dataset.clips],
            "clip": [clip.name for clip in dataset.clips],
            "take": [takes[clip.take] if clip.take else "" for clip in dataset.clips],
            "synthetic": dataset.synthetic,
        } | ({"parents": first.parents} if first.parents and len(skeletons) == 1 else {})
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, values in (arrays | _study_arrays(dataset.clips)).items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.asarray(values), allow_pickle=False)
            with archive.open(zipfile.ZipInfo("positions.npy"), "w", force_zip64=True) as member:
                shape, dtype = (sum(lengths), len(first.markers), 3), "<f4" if single else "<f8"
                np.lib.format.write_array_header_1_0(
                    member, {"descr": dtype, "fortran_order": False, "shape": shape}
                )
                frames.seek(0)
                while block := frames.read(_BLOCK):
                    member.write(np.frombuffer(block, "<f8").astype(dtype).tobytes())


def _study_arrays(clips: Sequence[Clip]) -> dict[str, list[Any]]:
    """Return the arrays of the clips' columns, and of what each rater said."""

    def padded(rows: list[Sequence[Any]], blank: object) -> list[Any]:
        raters = max(map(len, rows))
        return [[*row, *[blank] * (raters - len(row))] for row in rows]

    titles = dict.fromkeys(title for clip in clips for title in clip.columns)
    arrays = {_COLUMN + title: [clip.columns.get(title, "") for clip in clips] for title in titles}
    for target in dict.fromkeys(target for clip in clips for target in clip.ratings):
        ratings: list[Sequence[Any]] = [clip.ratings.get(target, ()) for clip in clips]
        arrays[_COLUMN + target + _BY_RATER] = padded(ratings, math.nan)
    if any(clip.votes for clip in clips):
        arrays["label" + _BY_RATER] = padded([clip.votes or [clip.label] for clip in clips], "")
    return arrays


def _like(first: Recording, recording: Recording) -> tuple[np.ndarray, tuple[int, ...] | None]:
    """Return a recording's positions and parents in the marker order and units of ``first``."""
    if not recording.rate > 0:
        raise DataError("it states no frame rate, which a packed file needs")
    if recording.markers != first.markers:
        wanted, keys = ([marker_key(name) for name in r.markers] for r in (first, recording))
        if sorted(wanted) != sorted(set(keys)) or len(keys) != len(wanted):
            odd = ", ".join(sorted(set(wanted) ^ set(keys))) or "a name is repeated"
            raise DataError(f"its markers differ from the first clip's ({odd}): pack clips that share theirs")
        recording = recording.only([keys.index(key) for key in wanted])
    positions, parents = recording.positions, recording.parents
    if recording.units == first.units:
        return positions, parents
    if recording.units not in METRES or first.units not in METRES:
        raise DataError(
            f"its units ({recording.units}) cannot be converted to the first clip's ({first.units})"
        )
    return positions * (METRES[recording.units] / METRES[first.units]), parents
