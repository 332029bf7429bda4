"""Importing the large libraries, which is most of a short run, with as little waste as can be."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off what the block imports, which lives to the end anyway.

    Otherwise it walks torch's and scikit-learn's objects again and again: a fifth of a short run.
    """
    known, enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > known:
            gc.freeze()
        if enabled:
            gc.enable()


class _StandIn(ModuleType):
    """Satisfies a bare ``import``, and gives way to the real module as soon as a name is asked of it."""

    def leave(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.leave()
        return getattr(import_module(self.__name__), name)


def import_estimators() -> None:
    """Import torch, and scikit-learn's base classes without ``scipy.stats``: over half of their time.

    They import it for a function that they do not call, and SciPy loads ``scipy.stats`` at first use anyway.
    """
    import_module("torch")  # first, so that its OpenMP is the one that the process uses
    stand_in = _StandIn("scipy.stats")
    sys.modules.setdefault(stand_in.__name__, stand_in)
    try:
        import_module("sklearn.base")
    finally:
        stand_in.leave()
