"""The command that plays a clip which the report has no room for."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spdtorch.motion import Cleaning
from spdtorch.runtime.options import flatten


def _quoted(text: str) -> str:
    """Quote a name for Hydra's grammar, unless it is plain."""
    return text if text.isalnum() else "'{}'".format(text.replace("'", r"\'"))


def _typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(_quoted(str(item)) for item in value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def view_command(config: Mapping[str, Any]) -> str:
    """Return the shell command that shows a run's tested clips, given its options. It lacks only ``clip=``.

    >>> view_command({"data": {"path": "/my takes", "include": ["arms"], "max_gap": 0.25}})
    "spdtorch view 'data.path=/my takes' 'data.include=[arms]'"
    """
    usual, data = flatten(asdict(Cleaning())) | {"skip_bad": False}, dict(config["data"])
    if path := config.get("test") or data.get("path"):
        data["path"] = Path(path).expanduser().absolute()  # the page may be opened from any folder
    options = [
        f"data.{option}={_typed(value)}"
        for option, value in flatten(data).items()
        if value not in (usual.get(option), None, [], {})
    ]
    return shlex.join(["spdtorch", "view", *options])
