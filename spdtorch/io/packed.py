"""A whole data set in one ``.npz``: all frames end to end, with each clip's length, subject and label."""

import math
import os
import re
import shutil
import tempfile
import threading
import weakref
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from spdtorch.io.archive import MAX_CLIPS, Archive, damage_refused, to_recording
from spdtorch.io.dataset import Clip, Dataset
from spdtorch.io.names import marker_key, one_spelling
from spdtorch.io.reading import blamed_on, extensions, first_bytes
from spdtorch.io.recording import METRES, Recording, check_size
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.files import atomic_write

VERSION = 1
MAX_PACKED_BYTES = 2**38
_IN_MEMORY = 2**28
_BLOCK = 2**18  # bytes copied at a time
_MIN_CLIP_BYTES = 16  # no clip of real motion packs into fewer
_STRETCH = re.compile(r"\[[\d.e+-]+ s\]$")  # how a manifest's clip is named after its take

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

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with blamed_on(path), damage_refused(), Archive(path) as archive:
            archive.check_inflation()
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
                raise DataError(
                    f"it unpacks to more than the limit of {MAX_PACKED_BYTES >> 30} GiB: split it"
                )
            count = len(lengths)
            self._markers, self._rates, self._units = archive.markers(), archive.rates(count), archive.units()
            if len(self._markers) != markers:
                raise DataError(f"it names {len(self._markers)} markers and holds {markers}: pack it again")
            self._parents = archive.parents()
            for rate in set(self._rates):  # refuses a bad rate or parents now, and not once a clip
                Recording(np.empty((0, markers, 3)), self._markers, rate, parents=self._parents)
            subjects, labels = (
                one_spelling(archive.texts(name, count), name == "label") if name in archive else [""] * count
                for name in ("subject", "label")
            )
            names = (
                archive.texts("clip", count)
                if "clip" in archive
                else [f"{path.name}#{i}" for i in range(count)]
            )
            synthetic = "synthetic" in archive and bool(archive.values("synthetic", "biu").any())
            # Without an array of takes, the names still show which clips were cut from one.
            takes = archive.texts("take", count) if "take" in archive else list(map(_take_in, names))
            self._stamp = _stamp(archive)
        clips = (
            Clip(name, subject, label, take=f"{self._path}#{take}" if take else "")
            for name, subject, label, take in zip(names, subjects, labels, takes, strict=True)
        )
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
            # write_packed stores gaps as NaN, so there a zero is a position.
            recording = to_recording(
                positions,
                self._markers,
                self._rates[index],
                self._units,
                self._parents,
                raw=not self._version,
            )
        if self._version and recording.positions.dtype != np.float64:
            return replace(recording, positions=recording.positions.astype(np.float64))
        return recording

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


def _lengths(archive: Archive, size: int) -> list[int]:
    """Return each clip's frame count, unless there are more clips than a file of ``size`` bytes can hold."""
    with archive.array("lengths") as (_, header):
        count = math.prod(header.shape)
    if count > (limit := min(MAX_CLIPS, max(2**16, size // _MIN_CLIP_BYTES))):
        raise DataError(f"it claims {count:,} clips, and the limit at its size is {limit:,}: pack it again")
    return archive.values("lengths", "iu").tolist()


def _take_in(name: str) -> str:
    """Return the file that a clip's name shows, with or without a stretch such as ``[2-14.5 s]``."""
    file = _STRETCH.sub("", name)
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
            for name, values in arrays.items():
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


def _like(first: Recording, recording: Recording) -> tuple[np.ndarray, tuple[int, ...] | None]:
    """Return a recording's positions and parents in the marker order and units of ``first``."""
    positions = recording.positions
    if not recording.rate > 0:
        raise DataError("it states no frame rate, which a packed file needs")
    parents = recording.parents
    if recording.markers != first.markers:
        wanted, keys = ([marker_key(name) for name in r.markers] for r in (first, recording))
        if sorted(wanted) != sorted(set(keys)) or len(keys) != len(wanted):
            odd = ", ".join(sorted(set(wanted) ^ set(keys))) or "a name is repeated"
            raise DataError(f"its markers differ from the first clip's ({odd}): pack clips that share theirs")
        order = [keys.index(key) for key in wanted]
        positions = positions[:, order]
        parents = parents and tuple(order.index(parents[i]) if parents[i] >= 0 else -1 for i in order)
    if recording.units == first.units:
        return positions, parents
    if recording.units not in METRES or first.units not in METRES:
        raise DataError(
            f"its units ({recording.units}) cannot be converted to the first clip's ({first.units})"
        )
    return positions * (METRES[recording.units] / METRES[first.units]), parents
