"""Declaring an option once, as an annotated argument of a constructor or field of a dataclass.

The annotation gives the accepted values and the help. The check in Python, the Hydra config, the check of the
command line and ``--help`` are all made from it.

>>> @dataclass
... class Vote:
...     k: Annotated[int, Count("how many neighbours vote", most=9)] = 1
>>> check_options(Vote(k=0), "model.")
Traceback (most recent call last):
spdtorch.runtime.errors.OptionError: model.k must be a whole number from 1 to 9, not 0
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, NamedTuple, get_args, get_origin

import numpy as np

from spdtorch.runtime.errors import OptionError

REQUIRED = "???"
"""Hydra's mark for a value that the user must give."""


def suggest(word: object, known: list[str]) -> str:
    """Return " (did you mean X?)" if something known is close to ``word``, else nothing."""
    close = get_close_matches(str(word).lower(), known, n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested dictionaries under the dotted names that the command line takes."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


@dataclass(frozen=True)
class Kind:
    """An option's help, and the values that it accepts: ``words``, and whatever a subclass adds."""

    help: str
    words: tuple[str | None, ...] = ()
    phrases: ClassVar[tuple[str, ...]] = ()

    def describe(self) -> list[str]:
        return list(self.phrases)

    def accepts(self, value: Any) -> bool:
        return False

    def __str__(self) -> str:
        *others, last = [*self.describe(), *(word or "null" for word in self.words)]
        return f"{', '.join(others)} or {last}" if others else last

    def check(self, key: str, value: Any) -> None:
        if not self.accepts(value) and not (isinstance(value, str | None) and value in self.words):
            hint = suggest(value, [word for word in self.words if word]) if isinstance(value, str) else ""
            raise OptionError(f"{key} must be {self}, not {'null' if value is None else repr(value)}{hint}")


class Choice(Kind):
    """One of the words, and nothing else."""


class Flag(Kind):
    phrases = ("true", "false")

    def accepts(self, value: Any) -> bool:
        return isinstance(value, bool | np.bool_)


@dataclass(frozen=True)
class Count(Kind):
    least: int = 1
    most: int = 10**9

    def describe(self) -> list[str]:
        return [f"a whole number from {self.least} to {self.most:,}"]

    def accepts(self, value: Any) -> bool:
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        return whole and self.least <= value <= self.most


@dataclass(frozen=True)
class Number(Kind):
    zero: bool = False
    most: float = 1e12  # no option has a use for more, and its square is still a float32

    def describe(self) -> list[str]:
        return [f"a number{', zero or more' if self.zero else ' above zero'} and {self.most:g} at most"]

    def accepts(self, value: Any) -> bool:
        real = isinstance(value, Real) and not isinstance(value, bool)
        return real and 0 <= value <= self.most and (self.zero or value > 0)


class Text(Kind):
    """Taken from the command line as it was typed."""

    phrases = ("text",)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and value != ""


class Place(Text):
    """A file or folder, in which ``~`` is the home folder."""

    phrases = ("a path",)


class Source(Place):
    """A place to read from, and so one that a sweep may list several of."""


class Names(Kind):
    phrases = ("a list of names such as [a,b] (in a YAML file, put numbers in quotes)",)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


class Device(Kind):
    phrases = ("cuda:N",)

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and value.startswith("cuda:") and value[5:].isdecimal()


class Option(NamedTuple):
    kind: Kind
    default: Any = REQUIRED


@cache  # reading the signatures would cost a quarter of a small fit, and every fit checks its options
def declared(owner: type, prefix: str = "") -> dict[str, Option]:
    """Return the options of a class by name. An argument that is not ``Annotated`` is for Python alone.

    An option accepts null if its type includes None, or if it is a tuple that is empty by default. One that is
    annotated with a dictionary of kinds is a group: each entry is an option of its own, null by default.
    """
    options = {}
    constructors = [vars(base)["__init__"] for base in reversed(owner.__mro__) if "__init__" in vars(base)]
    for argument in (each for init in constructors for each in signature(init).parameters.values()):
        if get_origin(argument.annotation) is not Annotated:
            continue
        hint, annotation, *_ = get_args(argument.annotation)
        default = REQUIRED if argument.default is argument.empty else argument.default
        if isinstance(default, tuple):
            default = list(default) or None
        nullable = default is None or type(None) in get_args(hint)
        for key, kind in flatten({argument.name: annotation}, prefix).items():
            if isinstance(kind, Kind):
                options[key] = Option(replace(kind, words=(*kind.words, None)) if nullable else kind, default)
    return options


def check_options(owner: object, prefix: str, skip: Collection[str] = ()) -> None:
    """Raise ``OptionError`` if an attribute of ``owner`` holds a value that its declaration refuses."""
    owner_class: type = type(owner)
    for name, option in declared(owner_class).items():
        if name in vars(owner) and name not in skip:
            option.kind.check(prefix + name, vars(owner)[name])
