"""From what the user typed to what Hydra's parser needs.

That parser refuses braces, accents and brackets unless they are quoted twice, and reads ``1.10`` as a number.
So the values of options that hold text are quoted here, and paths and names arrive as they were pasted.
"""

import os
import re
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from spdtorch.cli.config.options import GROUPS, kind_of
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Names, Place, Source, Text

_expand = os.path.expanduser  # Path.expanduser would raise on a file whose name merely starts with "~"
_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@-]*=")
# Under these, + and ~ may add and remove keys.
_OPEN = ("hydra", "model.", "models.", "protocols.")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"\s*({_QUOTED}|\[[^\]]*\]|[^,]*?)\s*(?:,|$)")
_ENTRY = r"\s*(\w+)\s*:\s*+(\[[^\]]*\]|[^,{}\[]++)\s*+(?:,|(?=\}))"
_INTERPOLATION = r"(?:oc\.|now:|hydra[.:]|(?:data|descriptor|model|protocol|runtime)\.|seed\})"


def is_override(argument: str) -> bool:
    """Tell ``key=value`` from a path, which may hold an ``=`` too."""
    known = key_of(argument).partition(".")[0] in GROUPS
    return bool(_OVERRIDE.match(argument)) and (known or not os.path.lexists(argument))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quote(text: str, interpolate: bool = False) -> str:
    """Return the value that Hydra reads back as ``text``, or that it expands if ``interpolate``."""
    opening = rf"(\\*)\$\{{(?!{_INTERPOLATION})" if interpolate else r"(\\*)\$\{"
    return QuotedString(re.sub(opening, r"\1\1\\${", text), Quote.single).with_quotes()


def plain(overrides: list[str]) -> list[str]:
    """Take the quotes off again where they only hinder reading."""
    return [re.sub(r"(?<=[=,[])'([\w./*-]+)'(?=[],]|$)", r"\1", override) for override in overrides]


def folder_overrides(option: str, folder: Path) -> list[str]:
    """Return the overrides that send Hydra to ``folder``."""
    overrides = [f"{option}={quote(str(folder))}"]
    # Hydra would take a "${" in the path for an interpolation when it saves its own files there.
    if "${" in str(folder.absolute()):
        overrides.append("hydra.output_subdir=null")
    return overrides


def spread(override: str) -> list[str]:
    """Turn ``data.joints={head:[A,B],neck:C}`` into one override for each entry, so that its names stay text."""
    key, _, value = override.partition("=")
    if not re.fullmatch(rf"\{{(?:{_ENTRY})+\}}", value):
        return [override]
    entries = [f"{key_of(key)}.{name}={names.strip()}" for name, names in re.findall(_ENTRY, value)]
    return (
        entries if any(isinstance(kind_of(key_of(entry)), Names | Text) for entry in entries) else [override]
    )


def protect(override: str, sweep: bool) -> str:
    """Quote the value of ``key=value`` if the option holds text. In a sweep, commas still separate values."""
    key, _, value = override.partition("=")
    if not key_of(key).startswith(_OPEN):
        if key.startswith("~"):
            raise OptionError(f"{key_of(key)} cannot be removed: give it a value, or null")
        key = key_of(key)  # with a +, Hydra would add an option that nothing reads
    kind = kind_of(key_of(key))
    if isinstance(kind, Names):
        lists = _split(value) if sweep else [value]
        return f"{key}={','.join(_names(key, names) for names in lists)}"
    if not isinstance(kind, Text):
        return f"{key}={value}"
    texts = [value]
    if sweep and isinstance(kind, Source) and not _exists(value):
        texts = _split(value) if re.match(_QUOTED, value) else _join_paths(value.split(","))
    return f"{key}={','.join(_text(text, isinstance(kind, Place)) for text in texts)}"


def _exists(path: str) -> bool:
    return os.path.lexists(_expand(path))


def _split(text: str) -> list[str]:
    return [item for item in _ITEM.findall(text) if item]


def _join_paths(pieces: list[str]) -> list[str]:
    """Undo the split at commas that are part of a path which exists."""
    paths = []
    while pieces:
        stop = next((n for n in range(len(pieces), 1, -1) if _exists(",".join(pieces[:n]))), 1)
        paths.append(",".join(pieces[:stop]))
        pieces = pieces[stop:]
    return paths


def _text(text: str, is_path: bool) -> str:
    if text == "null":
        return text
    if is_path and _exists(text):
        return quote(_expand(text))
    if re.fullmatch(_QUOTED, text):
        text = re.sub(rf"\\({text[0]})", r"\1", text[1:-1])
    return quote(_expand(text) if is_path else text, interpolate=True)


def _names(key: str, text: str) -> str:
    if text == "null":
        return text
    if text.startswith("[") != text.endswith("]"):
        raise OptionError(f"{key}={text} is not a whole list: write it without spaces, or quote the option")
    items = _split(text.removeprefix("[").removesuffix("]"))
    return f"[{','.join(item if re.fullmatch(_QUOTED, item) else quote(item) for item in items)}]"
