"""Worker processes, for reading and writing files in parallel, under limits on time and memory.

Each is a fresh interpreter that imports only what it is asked to run: nothing is forked beside torch's
threads, and the caller's script is not run again, so it needs no ``__main__`` guard.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from spdtorch.runtime.errors import DataError, ResourceError

R = TypeVar("R")

# The time and memory that reading one file may take: far more than any valid file needs.
SECONDS, SECONDS_PER_BYTE = 30.0, 2e-6
MEMORY, MEMORY_PER_BYTE = 2**30, 100
_MAX_LEAKED = 2**28


class _Worker(subprocess.Popen[bytes]):
    leaked = 0


_idle: list[_Worker] = []


def isolated(size: int, function: Callable[..., R], *arguments: Any, leak: int = 0) -> R:
    """Return ``function(*arguments)`` from a worker, given the time and memory for ``size`` bytes of input.

    Calls from several threads run in parallel, and workers are kept for later calls. ``leak`` is the bytes that
    the call never frees: a worker that has lost much memory so is replaced.
    """
    request = pickle.dumps((SECONDS + SECONDS_PER_BYTE * size, size, function, arguments), protocol=5)
    worker = _take()
    try:
        assert worker.stdin and worker.stdout
        worker.stdin.write(request)
        worker.stdin.flush()
        result, error = pickle.load(worker.stdout)
    except BaseException as failure:
        _stop(worker)
        if isinstance(failure, OSError | EOFError | pickle.UnpicklingError):
            raise DataError("the reader crashed or hung on it, so it is damaged: export it again") from None
        raise
    worker.leaked += leak
    if worker.leaked > _MAX_LEAKED:
        _stop(worker)
    else:
        _idle.append(worker)
    if error is not None:
        raise error
    return result


def _take() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    worker = _Worker(
        [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C is for the caller, which then stops its workers
    )
    # Wait until the worker has started, so that a broken installation is not reported as a damaged file.
    if not (worker.stdout and worker.stdout.readline().endswith(b"ready\n")):
        _stop(worker)
        raise ResourceError(f"a worker process did not start: check that {sys.executable} imports spdtorch")
    return worker


def _stop(worker: _Worker) -> None:
    worker.kill()
    with suppress(OSError), worker:
        pass


@atexit.register
def stop_idle() -> None:
    """End the workers that are waiting for a call."""
    with suppress(IndexError):
        while True:
            _stop(_idle.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _limit_memory(size: int) -> None:
    if sys.platform == "linux":
        import resource

        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        with suppress(ValueError):  # a lower limit is already in force
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY + MEMORY_PER_BYTE * size, hard))


def serve() -> None:
    """Answer calls on standard input until it closes."""
    with (
        os.fdopen(os.dup(1), "wb") as replies,
        Path(os.devnull).open("w") as nowhere,
        suppress(EOFError, OSError),
    ):
        os.dup2(nowhere.fileno(), 1)  # what native code prints must not mix with the replies
        replies.write(b"ready\n")
        replies.flush()
        while True:
            seconds, size, function, arguments = pickle.load(sys.stdin.buffer)
            _limit_memory(size)
            # This watchdog needs no GIL, which a hung reader holds.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            try:
                reply: tuple[object, Exception | None] = (function(*arguments), None)
            except Exception as error:
                reply = (None, error)
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
