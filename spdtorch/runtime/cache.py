"""The disk cache: named arrays under a key, shared between runs and between machines.

It takes no locks. An entry appears by one rename and carries a checksum, so whatever a crash, a full disk
or a race leaves behind is either right or a miss.
"""

import dataclasses
import functools
import hashlib
import json
import logging
import math
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spdtorch.runtime.errors import OptionError, ResourceError
from spdtorch.runtime.files import PARTIAL, atomic_write

log = logging.getLogger(__name__)

_SUFFIX = ".spdcache"
_OURS = re.compile(rf"(?:[0-9a-f]{{64}}|{re.escape(PARTIAL)}[0-9a-f]+){re.escape(_SUFFIX)}")
_ALIGNMENT = 64


@functools.cache
def code_version(*names: str) -> str:
    """Return a digest of some of spdtorch's modules or packages, and of the versions of other libraries.

    A key includes this for the code that computes its entry, so that a change elsewhere keeps the entry.
    """
    digest = hashlib.sha256()
    for name in names:
        if not name.startswith("spdtorch."):
            digest.update(version(name).encode())
            continue
        path = Path(__file__).parents[1].joinpath(*name.split(".")[1:])
        for source in sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]:
            digest.update(source.read_bytes())
    return digest.hexdigest()


def _plain(part: object) -> object:
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        return [type(part).__name__, dataclasses.asdict(part)]
    if isinstance(part, np.ndarray):
        return [part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()]
    if isinstance(part, np.generic):
        return part.item()
    if isinstance(part, os.PathLike):
        return os.fspath(part)
    raise TypeError(f"a {type(part).__name__} cannot be part of a cache key")


def key(*parts: object) -> str:
    """Return the key for ``parts``: JSON values, dataclasses, paths or arrays."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def default_folder() -> Path:
    """Return ``$SPDTORCH_CACHE``, or else ``spdtorch`` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("SPDTORCH_CACHE") or Path(home, "spdtorch")).expanduser()


@dataclasses.dataclass
class _Allowance:
    """What one process may still write before it must measure the folder again."""

    room: int = 0
    last: bool = False  # no more room can be made once this is used up
    warned: bool = False
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


@functools.lru_cache(maxsize=16)
def _allowance(cache: "Cache", process: int) -> _Allowance:
    # Not a field of Cache, because a worker process unpickles a new Cache for every task.
    return _Allowance()


@dataclasses.dataclass(frozen=True)
class Cache:
    """Arrays on disk in ``folder``, up to ``max_bytes``.

    Room is made by dropping the entries that have gone unused the longest, but never one used since this
    object was made: a data set larger than the cap keeps its first part instead of evicting itself. Each
    process that writes at the same moment can pass the cap by a sixteenth.

    >>> cache = Cache(getfixture("tmp_path"))
    >>> cache.put(key("walk", 1), {"frames": np.arange(3)})
    True
    >>> cache.get(key("walk", 1))
    {'frames': array([0, 1, 2])}
    """

    folder: str | os.PathLike[str]
    max_bytes: int = 20 * 2**30
    _opened: int = dataclasses.field(default_factory=time.time_ns, init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.max_bytes > 0:
            raise OptionError(f"the cache's size must be a positive number of bytes, not {self.max_bytes}")
        object.__setattr__(self, "folder", Path(self.folder).expanduser().absolute())

    def path(self, key: str) -> Path:
        """Return the file that holds, or would hold, the entry for ``key``."""
        name = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
        return Path(self.folder, name[:2], name + _SUFFIX)

    def __contains__(self, key: str) -> bool:
        """Say whether an entry is there, and count that as a use. Only ``get`` can tell if it is undamaged."""
        path = self.path(key)
        return _touch(path) or os.access(path, os.R_OK)

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays stored under ``key``, or None if they are missing or damaged."""
        path = self.path(key)
        try:
            arrays = _decode(np.fromfile(path, np.uint8), path.name)
            if arrays is None:
                path.unlink()
                return None
        except OSError:
            return None
        _touch(path)
        return arrays

    def put(self, key: str, arrays: Mapping[str, ArrayLike]) -> bool:
        """Store ``arrays`` and return True, or return False if the cap or the disk leaves no room."""
        path = self.path(key)
        pieces = _encode(arrays, path.name)
        allowance = _allowance(self, os.getpid())
        try:
            if self._reserve(allowance, sum(map(len, pieces))):
                with atomic_write(path) as partial, partial.open("wb") as file:
                    file.writelines(pieces)
                _touch(path)
                return True
            cause = f"it has reached its cap of {self.max_bytes / 2**30:.3g} GiB, or its disk is nearly full"
        except (OSError, ResourceError) as error:
            cause = str(error.__cause__ or error)
        if not allowance.warned:
            allowance.warned = True
            log.warning("Not everything is kept in the cache %s: %s.", self.folder, cause)
        return False

    @property
    def overflowed(self) -> bool:
        """Whether this process has had to leave an entry out for lack of room."""
        return _allowance(self, os.getpid()).warned

    def _reserve(self, allowance: _Allowance, size: int) -> bool:
        with allowance.lock:
            if allowance.room < size <= self.max_bytes and not allowance.last:
                allowance.last = True  # a folder that cannot be measured or cleared is not tried again
                free, wanted = self._make_room(size)
                allowance.room, allowance.last = min(free, wanted), free < wanted
            if allowance.room < size:
                return False
            allowance.room -= size
            return True

    def _make_room(self, size: int) -> tuple[int, int]:
        """Drop old entries to free a sixteenth of the cache, or ``size``; return bytes free and wanted."""
        folder = Path(self.folder)
        folder.mkdir(parents=True, exist_ok=True)
        entries = list(_entries(folder))
        taken, disk = sum(length for _, length, _ in entries), shutil.disk_usage(folder)
        # Some of the disk is left alone, since the run's results may be bound for it too.
        limit = min(self.max_bytes, taken + disk.free - min(disk.total // 8, 2**31))
        free, wanted = limit - taken, max(size, limit // 16)
        for used, length, path in sorted(entries):
            if free >= wanted or used >= self._opened:
                break
            Path(path).unlink(missing_ok=True)
            free += length
        return free, wanted


def _entries(folder: Path) -> Iterator[tuple[int, int, str]]:
    """Yield each entry's time of last use, size and path. There may be many, for which ``Path`` is too slow."""
    for part in folder.glob("[0-9a-f][0-9a-f]"):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(part) as files:
            for file in files:
                if _OURS.fullmatch(file.name):
                    with suppress(FileNotFoundError):  # another job is making room too
                        status = file.stat()
                        yield status.st_mtime_ns, status.st_size, file.path


def _touch(path: Path) -> bool:
    # Use this machine's clock, not the file server's, because the time is compared with Cache._opened.
    now = time.time_ns()
    try:
        os.utime(path, ns=(now, now))
    except OSError:
        return False
    return True


def _encode(arrays: Mapping[str, ArrayLike], name: str) -> list[bytes]:
    """Lay an entry out: the arrays, their JSON index, its length, and a CRC that also covers ``name``."""
    pieces, index, offset = [], {}, 0
    for field, values in arrays.items():
        array = np.asarray(values)
        if array.dtype.kind not in "biufcSU":
            raise TypeError(f"the cache holds numbers and text, but {field} is of type {array.dtype}")
        index[field] = (array.dtype.str, array.shape, offset)
        padding = -array.nbytes % _ALIGNMENT
        pieces += [array.tobytes(), bytes(padding)]
        offset += array.nbytes + padding
    text = json.dumps(index).encode()
    pieces += [text, len(text).to_bytes(4, "little")]
    checksum = zlib.crc32(name.encode())
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [*pieces, checksum.to_bytes(4, "little")]


def _decode(data: np.ndarray, name: str) -> dict[str, np.ndarray] | None:
    checksum = zlib.crc32(data[:-4].data, zlib.crc32(name.encode()))
    if len(data) < 8 or checksum != int.from_bytes(data[-4:].tobytes(), "little"):
        return None
    index = json.loads(data[-8 - int.from_bytes(data[-8:-4].tobytes(), "little") : -8].tobytes())
    return {
        field: np.frombuffer(data.data, dtype, math.prod(shape), offset).reshape(shape)
        for field, (dtype, shape, offset) in index.items()
    }
