"""The types that an option can have. Each prints as what it accepts, and checks a value."""

import math
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from spdtorch.runtime.errors import OptionError


def suggest(word: object, known: list[str]) -> str:
    """Return " (did you mean X?)" if something known is close to ``word``, else nothing."""
    close = get_close_matches(str(word).lower(), known, n=1)
    return f" (did you mean {close[0]}?)" if close else ""


@dataclass(frozen=True)
class Kind:
    """Any value; subclasses narrow it. ``words`` are accepted besides, with None for null."""

    help: str
    words: tuple[str | None, ...] = ()

    def names(self) -> list[str]:
        return []

    def accepts(self, value: Any) -> bool:
        return False

    def __str__(self) -> str:
        *others, last = [*self.names(), *(word or "null" for word in self.words)]
        return f"{', '.join(others)} or {last}" if others else last

    def check(self, key: str, value: Any) -> None:
        if value not in self.words and not self.accepts(value):
            hint = suggest(value, [word for word in self.words if word]) if isinstance(value, str) else ""
            raise OptionError(f"{key} must be {self}, not {'null' if value is None else repr(value)}{hint}")


class Choice(Kind):
    """One of the words, and nothing else."""


class Flag(Kind):
    def names(self) -> list[str]:
        return ["true", "false"]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, bool)


@dataclass(frozen=True)
class Count(Kind):
    least: int = 1
    most: int = 10**9

    def names(self) -> list[str]:
        return [f"a whole number from {self.least} to {self.most:,}"]

    def accepts(self, value: Any) -> bool:
        return type(value) is int and self.least <= value <= self.most


@dataclass(frozen=True)
class Number(Kind):
    zero: bool = False

    def names(self) -> list[str]:
        return ["a number, zero or more" if self.zero else "a number above zero"]

    def accepts(self, value: Any) -> bool:
        return type(value) in (int, float) and 0 <= value < math.inf and (self.zero or value > 0)


class Text(Kind):
    """Taken from the command line as it was typed."""

    def names(self) -> list[str]:
        return ["text"]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and value != ""


class Place(Text):
    """A file or folder, in which ``~`` is the home folder."""

    def names(self) -> list[str]:
        return ["a path"]


class Source(Place):
    """A place to read from, and so one that a sweep may list several of."""


class Names(Kind):
    def names(self) -> list[str]:
        return ["a list of names such as [a,b] (in a YAML file, put numbers in quotes)"]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)


class Device(Kind):
    def names(self) -> list[str]:
        return ["cuda:N"]

    def accepts(self, value: Any) -> bool:
        return isinstance(value, str) and value.startswith("cuda:") and value[5:].isdecimal()
