"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spdtorch.runtime.errors import ResourceError

PARTIAL = ".partial-"


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` if the block ends without an error.

    The temporary path has the same suffix, for writers that go by it. Missing folders are made.

    >>> with atomic_write(getfixture("tmp_path") / "scores.txt") as partial:
    ...     _ = partial.write_text("0.5", encoding="utf-8")
    """
    path = Path(path)
    partial = path.parent / f"{PARTIAL}{os.urandom(8).hex()}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise ResourceError(
            f"{path} cannot be written ({error.strerror or error}): free some space or choose another place"
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write ``text`` to ``path`` as UTF-8, atomically."""
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
