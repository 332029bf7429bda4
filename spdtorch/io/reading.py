"""Choosing a file's format and reading it."""

import os
import pkgutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from spdtorch.io import formats
from spdtorch.io.estimates import check_not_flat
from spdtorch.io.physical_markers import without_computed
from spdtorch.io.recording import MAX_BYTES, NO_FRAMES, NO_MARKERS, Recording
from spdtorch.runtime.errors import DataError


@cache
def _formats() -> list[ModuleType]:
    return [import_module(f"{formats.__name__}.{m.name}") for m in pkgutil.iter_modules(formats.__path__)]


@cache
def extensions() -> tuple[str, ...]:
    """Return the extensions that some format reads, in lower case."""
    return tuple(sorted({extension for module in _formats() for extension in module.EXTENSIONS}))


@contextmanager
def blamed_on(name: object) -> Iterator[None]:
    """Put ``name`` before the message of any failure to read inside the block."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except FileNotFoundError:
        raise DataError(f"{name}: there is no such file or folder; check the path") from None
    except OSError as error:
        raise DataError(f"{name}: it cannot be read ({error.strerror or error}); check the path") from None
    except MemoryError:
        raise DataError(f"{name}: it does not fit in memory, so it is damaged or too long") from None


def first_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Return the start of a file, after refusing what cannot be data in any format."""
    try:
        status = path.stat()
    except ValueError:
        raise FileNotFoundError from None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"it is {'a directory' if path.is_dir() else 'a device or pipe'}: name a file")
    if status.st_size > limit:
        raise DataError(f"it is larger than the limit of {limit / 2**20:.0f} MiB: export it in parts")
    with path.open("rb") as file:
        head = file.read(2**16)
    if not head:
        raise DataError("it is empty: copy or export it again")
    if head.startswith(b"version https://git-lfs"):
        raise DataError("it is a Git LFS pointer, not the data: run `git lfs pull`")
    return head


def format_of(path: Path) -> ModuleType | None:
    """Return the module that reads ``path``, or None if its content does not match its extension."""
    head, suffix = first_bytes(path), path.suffix.lower()
    return next((m for m in _formats() if suffix in m.EXTENSIONS and m.recognises(head)), None)


def decode(path: Path, legacy: bool = False) -> Recording:
    """Do the work of ``read``, leaving the caller to name the file in errors.

    With ``legacy``, the computed points that models of formats 1 and 3 took for markers are kept.
    """
    module = format_of(path)
    if module is None:
        expected = " or ".join(m.NAME for m in _formats() if path.suffix.lower() in m.EXTENSIONS)
        if not expected:
            raise DataError(f"its extension is none of {', '.join(extensions())}: export one of those")
        raise DataError(f"its content is not {expected}: check the extension, or export it again")
    recording = module.read(path)
    if not len(recording.positions):
        raise DataError(NO_FRAMES)
    if not legacy:
        recording = without_computed(recording)
    if not recording.markers:
        raise DataError(NO_MARKERS)
    check_not_flat(recording.positions)
    return recording


def read(path: str | os.PathLike[str]) -> Recording:
    """Read a recording in any of the formats, or raise a ``DataError`` that names it."""
    with blamed_on(path):
        return decode(Path(path))


def originals(paths: Collection[Path]) -> list[Path]:
    """Drop each file that has a C3D of the same name beside it: capture software exports a take there."""
    takes = {(path.parent, path.stem) for path in paths if path.suffix.lower() == ".c3d"}
    return [path for path in paths if path.suffix.lower() == ".c3d" or (path.parent, path.stem) not in takes]
