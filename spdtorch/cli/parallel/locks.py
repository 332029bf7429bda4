"""File locks between parallel jobs, and their use to do common work only once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_MAX_CHUNKS, _MIN_CHUNK_SIZE = 64, 16


@contextmanager
def try_lock(path: Path, wait: bool) -> Iterator[bool]:
    """Lock ``path`` during the block and yield True; without ``wait``, yield False if another job holds it."""
    from filelock import FileLock, Timeout  # it loads asyncio, which single runs do not need

    lock = FileLock(path)
    with ExitStack() as stack:
        with suppress(Timeout):
            stack.enter_context(lock.acquire(blocking=wait))
        yield lock.is_locked


def run_once_across_jobs(folder: Path, count: int, work: Callable[[range], object]) -> None:
    """Return once ``work`` has covered ``range(count)``, in this job or in others that use ``folder``.

    A job first takes the chunks that are free, then waits for the rest. This only saves time, so it gives up
    on a file system that has no locks or no room for them.
    """
    size = max(_MIN_CHUNK_SIZE, -(-count // _MAX_CHUNKS))
    with suppress(OSError, NotImplementedError):
        for wait in (False, True):
            for start in range(0, count, size):
                done = folder / f"{start}.done"
                with try_lock(folder / f"{start}.lock", wait) as locked:
                    if locked and not done.exists():
                        work(range(start, min(start + size, count)))
                        done.touch()
