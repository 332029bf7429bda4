"""Importing a package's public names at first use, so that light commands do not wait for torch."""

import ast
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from inspect import getsource
from typing import Any


def lazy_exports(
    package: str, subpackages: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``, which load ``subpackages`` and its names on demand.

    The names are those that it imports under ``if TYPE_CHECKING:``, so type checkers see the same list.
    """
    module = sys.modules[package]
    homes = {
        alias.name: statement.module
        for block in ast.parse(getsource(module)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }

    def load(name: str) -> Any:
        if name in subpackages:
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name]), name)
        setattr(module, name, value)
        return value

    return load, lambda: [*homes, *subpackages]
