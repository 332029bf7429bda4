"""Drawing a page's figures, in a second process if asked: it loads matplotlib while the first one computes."""

import gc
import io
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self


class Sketch(NamedTuple):
    """A figure to make with the function ``kind`` of ``figures``, and to save in ``folder/figures``."""

    name: str
    kind: str
    arguments: tuple[Any, ...]
    folder: Path
    synthetic: bool

    def path(self, suffix: str) -> Path:
        return self.folder / "figures" / f"{self.name}{suffix}"

    def draw(self) -> None:
        from spdtorch.report import figures, plotting

        with plotting.styled():
            figure = getattr(figures, self.kind)(*self.arguments)
            plotting.save(figure, self.path(".svg"), self.path(".pdf"), synthetic=self.synthetic)


class Painter:
    """Takes sketches, and has them saved by the time ``finish`` returns. With ``apart``, use it in ``with``."""

    def __init__(self, apart: bool = False) -> None:
        self._sketches: list[Sketch] = []
        self._process: subprocess.Popen[bytes] | None = None
        if apart:
            paths = os.pathsep.join(map(str, sys.path))
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"import {__name__} as painter; painter.serve()"],
                    stdin=subprocess.PIPE,
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": paths},
                    start_new_session=True,  # Ctrl-C is for the caller
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process and not self._sketches:
            self._process.kill()  # one that is drawing is waited for, so that it leaves no half of a file
        self._wait()

    def add(self, sketch: Sketch) -> None:
        self._sketches.append(sketch)
        if self._process and self._process.stdin:
            with suppress(OSError):
                pickle.dump(sketch, self._process.stdin)
                self._process.stdin.flush()

    def finish(self) -> dict[str, bytes]:
        """Return each figure's SVG by name. What the other process fails at is done, and raises, here."""
        if not self._wait():
            for sketch in self._sketches:
                sketch.draw()
        sketches, self._sketches = self._sketches, []
        return {sketch.name: sketch.path(".svg").read_bytes() for sketch in sketches}

    def _wait(self) -> bool:
        """End the other process, and say whether there was one that drew everything."""
        process, self._process = self._process, None
        if process is None:
            return False
        with suppress(OSError), process:
            pass
        return process.returncode == 0


def serve() -> None:
    """Draw the sketches on standard input until it closes."""
    gc.disable()  # the process lives for one page
    status = 1
    with suppress(Exception):
        import numpy as np

        from spdtorch.report import figures, plotting

        with plotting.styled():  # a rehearsal loads the writers and the font
            figure = figures.confusion(np.ones((1, 1), int), ["a"], ["a"], "")
            for kind in ("svg", "pdf"):
                figure.savefig(io.BytesIO(), format=kind)
        copies = []
        with suppress(EOFError):
            while True:
                sketch = pickle.load(sys.stdin.buffer)
                # Where forking is safe, copies of this process draw the figures side by side.
                if sys.platform != "linux":
                    sketch.draw()
                elif copy := os.fork():
                    copies.append(copy)
                else:
                    sketch.draw()
                    os._exit(0)
        status = max((os.waitpid(copy, 0)[1] != 0 for copy in copies), default=0)
    os._exit(status)  # the caller is waiting, and nothing is left to tidy
