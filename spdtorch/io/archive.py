"""Reading ``.npy`` and ``.npz`` content safely: headers are checked first, and nothing is unpickled."""

import lzma
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from spdtorch.io import estimates
from spdtorch.io.recording import MAX_MARKERS, mark_gaps
from spdtorch.runtime.errors import DataError, SpdtorchError

MAX_CLIPS = 2**21

_MAX_DESCRIPTION_BYTES = 2**28
_MAX_TEXTS, _MAX_TEXT_BYTES = 2**23, 2**16
_PLAIN = "USiufb"  # the kinds of array that can be read as text
# Measurements deflate about tenfold at most. Past this, the content is filler, and costs the file nothing.
_MAX_INFLATION, _SMALL_BYTES = 200, 2**25
_END = struct.Struct("<4s6xH10x")  # the last record of a zip file: its signature, and the count of members


@contextmanager
def damage_refused() -> Iterator[None]:
    """Turn the many ways in which zipfile and NumPy fail on a damaged file into a ``DataError``."""
    try:
        yield
    except SpdtorchError:
        raise
    except (
        zipfile.BadZipFile, zlib.error, tokenize.TokenError, ValueError, EOFError, RuntimeError, SyntaxError,
        TypeError, OverflowError, struct.error, lzma.LZMAError,
    ) as error:  # fmt: skip
        raise DataError(f"it is damaged or cut short ({str(error)[:80]}): copy or save it again") from None


@dataclass(frozen=True)
class ArrayHeader:
    """What an ``.npy`` header claims."""

    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def frames_and_markers(self) -> tuple[int, int]:
        """Return the size of an array of positions, after checking that it is one."""
        if len(self.shape) != 3 or self.shape[2] not in (3, 4) or self.dtype.kind not in "fiu":
            raise DataError(
                f"its positions are {self.dtype} of shape {self.shape}: save numbers as (frames, markers, 3), "
                "or as (frames, markers, 4) with a visibility; a flat 2D pose will not do"
            )
        return self.shape[0], self.shape[1]

    def read(self, file: IO[bytes]) -> np.ndarray:
        """Read the array that follows the header."""
        values = np.frombuffer(file.read(self.nbytes), self.dtype)
        return values.reshape(self.shape, order="F" if self.by_columns else "C")


def array_header(file: IO[bytes], size: int, name: str) -> ArrayHeader:
    """Read the header of an ``.npy`` stream of ``size`` bytes, and check that so much data follows."""
    version = np.lib.format.read_magic(file)
    parse = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    header = ArrayHeader(*parse(file))
    if header.dtype.hasobject:
        raise DataError(f"{name} holds pickled objects, which are never loaded: save numbers or astype(str)")
    if min(header.shape, default=0) < 0 or not header.dtype.itemsize or header.nbytes != size - file.tell():
        raise DataError(f"{name} claims shape {header.shape}, so it is damaged or cut short: save it again")
    return header


class Archive(zipfile.ZipFile):
    """An ``.npz`` file of motion."""

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.namelist()

    def check(self) -> None:
        """Refuse a damaged directory, and a file that unpacks to far more than data of its size could."""
        assert self.filename
        # No checksum covers the directory, where one wrong bit can rename an array or hide those after it.
        with Path(self.filename).open("rb") as file:
            file.seek(-_END.size, os.SEEK_END)
            signature, members = _END.unpack(file.read())
        if signature == b"PK\5\6" and members != min(len(self.infolist()), 0xFFFF):
            raise zipfile.BadZipFile("its directory lacks an array")
        for member in self.infolist():
            self.open(member).close()  # which compares the name with that in the member's own header
        size, unpacked = Path(self.filename).stat().st_size, sum(m.file_size for m in self.infolist())
        if unpacked > max(_SMALL_BYTES, _MAX_INFLATION * size):
            raise DataError(
                f"its {size:,} bytes unpack to {unpacked:,}, past the limit of {_MAX_INFLATION} times as many, "
                "so it is damaged or holds filler: save it again"
            )

    @contextmanager
    def array(self, name: str) -> Iterator[tuple[IO[bytes], ArrayHeader]]:
        """Open an array, at its first value."""
        if name not in self:
            found = ", ".join(member.removesuffix(".npy") for member in self.namelist()[:12])
            raise DataError(f"it has no array named {name}, only: {found}; save that too")
        with self.open(f"{name}.npy") as file:
            yield file, array_header(file, self.getinfo(f"{name}.npy").file_size, name)

    def values(self, name: str, kinds: str, count: int | None = None) -> np.ndarray:
        """Return a small array, flat. With ``count``, it must hold that many values, or one for all."""
        with self.array(name) as (file, header):
            if header.nbytes > _MAX_DESCRIPTION_BYTES or header.dtype.kind not in kinds:
                raise DataError(f"{name} cannot be {header.dtype} of shape {header.shape}: save it again")
            values = header.read(file).ravel()
        if count is not None and len(values) not in (1, count):
            raise DataError(f"{name} has {len(values)} values, not {count}: save it again")
        return values if count is None else np.broadcast_to(values, count)

    def texts(self, name: str, count: int | None = None) -> list[str]:
        """Return an array of text or numbers as text. NaN is blank."""
        values = self.values(name, _PLAIN, count)
        if values.size and (len(values) > _MAX_TEXTS or values.itemsize > _MAX_TEXT_BYTES):
            raise DataError(f"{name} cannot be {len(values)} texts of {values.dtype}: save it again")
        distinct = values[:1] if values.strides == (0,) else values  # one value for all is converted once
        if values.dtype.kind == "S":
            texts = [value.decode(errors="backslashreplace").strip() for value in distinct.tolist()]
        elif values.dtype.kind == "f":
            texts = [text.removesuffix(".0").replace("nan", "") for text in distinct.astype(str).tolist()]
        else:
            texts = [str(value).strip() for value in distinct.tolist()]
        return texts if distinct is values else texts * len(values)

    def per_clip(self, count: int) -> dict[str, int]:
        """Return the name and rank of each array of plain values with an entry, or a row, for each clip."""
        ranks = {}
        for name in (member.removesuffix(".npy") for member in self.namelist() if member.endswith(".npy")):
            with suppress(DataError), self.array(name) as (_, header):  # such as an array of objects
                small = header.nbytes <= _MAX_DESCRIPTION_BYTES and header.dtype.itemsize <= _MAX_TEXT_BYTES
                fits = header.shape[:1] == (count,) and len(header.shape) < 3
                if small and fits and header.dtype.kind in _PLAIN:
                    ranks[name] = len(header.shape)
        return ranks

    def markers(self) -> tuple[str, ...]:
        return tuple(self.texts("markers"))

    def rates(self, count: int) -> list[float]:
        if np.isnan(rates := self.values("rate", "fiu", count).astype(float)).any():
            raise DataError("its frame rate is not a number: export it again")
        return rates.tolist()

    def units(self) -> str | None:
        return self.texts("units", 1)[0] if "units" in self else None

    def parents(self) -> tuple[int, ...] | None:
        return tuple(self.values("parents", "iu")[: MAX_MARKERS + 1].tolist()) if "parents" in self else None


def stored_positions(stored: np.ndarray, markers: tuple[str, ...], raw: bool = True) -> np.ndarray:
    """Return stored positions as floats with NaN at gaps. A writeable ``stored`` may be reused, and changed.

    In a ``raw`` array, which ``write_packed`` did not write, (0, 0, 0) is a gap and the third axis is checked.
    """
    if len(markers) != stored.shape[1]:
        raise DataError(f"it names {len(markers)} markers and holds {stored.shape[1]}: save it again")
    with np.errstate(all="ignore"):
        dtype = np.float32 if stored.dtype == np.float32 else np.float64
        floats = np.require(stored[..., :3], dtype, ["C_CONTIGUOUS", "WRITEABLE"])
        if raw and not floats.all():
            estimates.mark_zeros(floats, markers)
        else:
            mark_gaps(floats, zeros=False)
        if raw:
            estimates.check_not_flat(floats)
        if stored.shape[2] == 4:
            estimates.hide_unseen(floats, stored[..., 3])
    return floats
