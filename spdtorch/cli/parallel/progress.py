"""Which jobs of a sweep have finished, so that running it again computes only the others."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from spdtorch.cli.parallel.locks import try_lock
from spdtorch.evaluation.compare import JOB, record_job
from spdtorch.runtime.files import write_text

UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Progress:
    """Notes of where each job writes. They are kept in the ``sweep`` folder until every job has a result.

    ``recipe`` is a digest of all that decides the results: the code, the options and the data.
    """

    sweep: Path
    recipe: str

    @property
    def notes(self) -> Path:
        return self.sweep / UNFINISHED / self.recipe

    def can_resume(self) -> bool:
        """Return whether the folder holds an unfinished run of this sweep, which no command is working on."""
        if not self.notes.is_dir():
            return False
        with self.hold() as free:
            return free

    @contextmanager
    def hold(self) -> Iterator[bool]:
        """Keep other commands from resuming the sweep during the block. Yield whether it was free."""
        self.notes.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            free = True
            with suppress(OSError, NotImplementedError):  # some cluster file systems have no locks
                free = stack.enter_context(try_lock(self.notes / "lock", wait=False))
            yield free

    def record_start(self, number: int, folder: Path, overrides: list[str]) -> None:
        record_job(folder, number, overrides, "it was stopped, or is still running")
        write_text(self.notes / str(number), str(folder))

    def record_loss(self, number: int, overrides: list[str], cause: str) -> None:
        """Note why a job ended that could not say so itself."""
        if not self.is_finished(number):
            record_job(self._folder(number) or self.sweep / str(number), number, overrides, cause)

    def is_finished(self, number: int) -> bool:
        folder = self._folder(number)
        if folder is None or not (folder / "results.json").exists() or not (folder / JOB).exists():
            return False
        return json.loads((folder / JOB).read_bytes())["error"] is None

    def forget(self) -> None:
        rmtree(self.sweep / UNFINISHED, ignore_errors=True)

    def _folder(self, number: int) -> Path | None:
        note = self.notes / str(number)
        return Path(note.read_text(encoding="utf-8")) if note.exists() else None
