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


def view_command(data: Mapping[str, Any]) -> str:
    """Return the shell command that shows a run's clips, given its ``data`` options. It lacks only ``clip=``.

    >>> view_command({"path": "/my takes", "include": ["arms"], "max_gap": 0.25})
    "spdtorch view 'data.path=/my takes' 'data.include=[arms]'"
    """
    usual = flatten(asdict(Cleaning())) | {"skip_bad": False}
    # The page may be opened from any folder.
    data = {**data, "path": data.get("path") and Path(data["path"]).expanduser().absolute()}
    options = [
        f"data.{option}={_typed(value)}"
        for option, value in flatten(data).items()
        if value not in (usual.get(option), None, [], {})
    ]
    return shlex.join(["spdtorch", "view", *options])
