"""Importing a package's public names at first use, so that light commands do not wait for torch."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, homes: Mapping[str, str], subpackages: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return a package's ``__getattr__``, ``__dir__`` and ``__all__``.

    ``homes`` gives the names, separated by spaces, that each module of spdtorch supplies. The package imports
    the same names under ``if TYPE_CHECKING:``, for editors and type checkers.
    """
    home_of = {name: module for module, names in homes.items() for name in names.split()}

    def load(name: str) -> Any:
        if name in subpackages:
            return import_module(f"{package}.{name}")
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"spdtorch.{home_of[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load, lambda: [*home_of, *subpackages], sorted(home_of)
