"""A whole data set in one ``.npz``: all frames end to end, with each clip's length, subject and label."""

import os
import shutil
import tempfile
import threading
import weakref
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from spdtorch.io.archive import Archive, damage_refused, to_recording
from spdtorch.io.dataset import Clip, Dataset
from spdtorch.io.names import marker_key, one_spelling
from spdtorch.io.reading import blamed_on, first_bytes
from spdtorch.io.recording import METRES, Recording, check_size
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.files import atomic_write

VERSION = 1
MAX_PACKED_BYTES = 2**38
_IN_MEMORY = 2**28


def is_packed(path: Path) -> bool:
    """Say whether ``path`` is an ``.npz`` of many clips."""
    if path.suffix.lower() != ".npz":
        return False
    with blamed_on(path), damage_refused():
        first_bytes(path, MAX_PACKED_BYTES)
        with Archive(path) as archive:
            return "lengths" in archive


class Packed(Dataset):
    """The clips of a packed file. Positions are unpacked once: to memory, or if large to a temporary file."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with blamed_on(path), damage_refused(), Archive(path) as archive:
            self._version = archive.values("version", "iu", 1)[0] if "version" in archive else 0
            if self._version > VERSION:
                raise DataError(f"it is in format {self._version}, from a later release: upgrade spdtorch")
            with archive.array("positions") as (_, header):
                frames, markers = header.frames_and_markers()
            lengths = archive.values("lengths", "iu").tolist()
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
            self._stamp = _stamp(archive)
        super().__init__(map(Clip, names, subjects, labels), synthetic)
        self._header, self._starts = header, np.cumsum([0, *lengths]).tolist()
        self._unpacked: dict[int, tuple[IO[bytes], threading.Lock]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_unpacked": {}}

    def key(self, index: int) -> str:
        return repr((self._stamp, index))

    def load(self, index: int) -> Recording:
        file, lock = self._open()
        frame_bytes = 3 * len(self._markers) * self._header.dtype.itemsize
        start, stop = self._starts[index : index + 2]
        with lock:
            file.seek(start * frame_bytes)
            data = file.read((stop - start) * frame_bytes)
        positions = np.frombuffer(data, self._header.dtype).reshape(stop - start, len(self._markers), 3)
        with blamed_on(self.clips[index].name):
            # write_packed stores gaps as NaN, so there a zero is a position.
            return to_recording(positions, self._markers, self._rates[index], self._units, not self._version)

    def _open(self) -> tuple[IO[bytes], threading.Lock]:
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
                        shutil.copyfileobj(source, file)
                if file.tell() != header.nbytes:
                    raise EOFError("the positions end early")
            self._unpacked.setdefault(process, (file, threading.Lock()))
        return self._unpacked[process]


def _stamp(archive: Archive) -> list[tuple[int, int]]:
    return [(member.CRC, member.file_size) for member in archive.infolist()]


def write_packed(path: str | os.PathLike[str], dataset: Dataset) -> None:
    """Pack a data set into one ``.npz``, atomically, a clip at a time.

    Clips must share their markers, which are stored in the first clip's order and units, as float64.
    """
    if not len(dataset):
        raise DataError(f"{path}: there are no clips to pack")
    lengths, rates = [], []
    with atomic_write(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as frames:
        first = dataset.load(0)
        for index, clip in enumerate(dataset.clips):
            recording = dataset.load(index) if index else first
            with blamed_on(clip.name):
                frames.write(_like(first, recording).astype("<f8").tobytes())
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
            "synthetic": dataset.synthetic,
        }
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, values in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.asarray(values), allow_pickle=False)
            with archive.open("positions.npy", "w", force_zip64=True) as member:
                shape = (sum(lengths), len(first.markers), 3)
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "<f8", "fortran_order": False, "shape": shape}
                )
                frames.seek(0)
                shutil.copyfileobj(frames, member)


def _like(first: Recording, recording: Recording) -> np.ndarray:
    """Return a recording's positions in the marker order and units of ``first``."""
    positions = recording.positions
    if not recording.rate > 0:
        raise DataError("it states no frame rate, which a packed file needs")
    if recording.markers != first.markers:
        wanted, keys = ([marker_key(name) for name in r.markers] for r in (first, recording))
        if sorted(wanted) != sorted(set(keys)) or len(keys) != len(wanted):
            odd = ", ".join(sorted(set(wanted) ^ set(keys))) or "a name is repeated"
            raise DataError(f"its markers differ from the first clip's ({odd}): pack clips that share theirs")
        positions = positions[:, [keys.index(key) for key in wanted]]
    if recording.units == first.units:
        return positions
    if recording.units not in METRES or first.units not in METRES:
        raise DataError(
            f"its units ({recording.units}) cannot be converted to the first clip's ({first.units})"
        )
    return positions * (METRES[recording.units] / METRES[first.units])
