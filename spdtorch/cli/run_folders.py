"""Where runs write, so that none overwrites another."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree

from spdtorch.runtime.errors import ResourceError

log = logging.getLogger(__name__)

HYDRA_FOLDER = ".hydra"


def claim(parent: Path, stem: str) -> Path:
    """Make a folder in ``parent`` that did not exist: ``stem``, or else ``stem-2``, ``stem-3`` and so on."""
    folder, number = parent / stem, 1
    while True:
        parent.mkdir(parents=True, exist_ok=True)
        # The parent goes missing if another run fails at this moment and clears up after itself.
        with suppress(FileExistsError, FileNotFoundError):
            folder.mkdir()
            return folder
        number += 1
        folder = parent / f"{stem}-{number}"


def set_aside(folder: Path, patterns: tuple[str, ...]) -> None:
    """Move whatever a run would overwrite in ``folder`` to a new subfolder, with the config that made it."""
    if found := [path for pattern in patterns for path in folder.glob(pattern)]:
        earlier = claim(folder, "earlier")
        for path in [*found, *folder.glob(HYDRA_FOLDER)]:
            path.rename(earlier / path.name)
        log.warning("To make room in %s, its earlier results were moved to %s.", folder, earlier)


@contextmanager
def run_folder(chosen: Path | None, root: str) -> Iterator[Path]:
    """Make the chosen folder, or else a new ``root/DATE/TIME``, and remove it if it stays empty."""
    wanted = chosen or Path(root, time.strftime("%Y-%m-%d"), time.strftime("%H-%M-%S"))
    is_new = not (chosen and chosen.exists())
    new_parents = [parent for parent in wanted.parents if not parent.exists()]
    try:
        folder = chosen or claim(wanted.parent, wanted.name)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ResourceError(
            f"the folder {wanted} cannot be made ({error.strerror}): work in another place, or name one with "
            "hydra.run.dir, or for a sweep hydra.sweep.dir"
        ) from error
    try:
        yield folder
    finally:
        with suppress(OSError):
            if is_new and all(path.name == HYDRA_FOLDER for path in folder.iterdir()):
                rmtree(folder)
                for parent in new_parents:
                    parent.rmdir()
