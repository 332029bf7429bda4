"""The values to tune over. It needs no torch, so the command line refuses a wrong grid at once."""

import itertools
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import flatten, suggest

Grid = Mapping[str, Any]
"""The values to try for each option, as in ``{"descriptor.floor": [0.01, 0.03], "model.k": [1, 3]}``."""

_MOST_COMBINATIONS = 1000


def format_options(options: Mapping[str, Any]) -> str:
    """Write options as the command line takes them.

    >>> format_options({"model.penalty": None, "descriptor.frame": "lab"})
    'model.penalty=null descriptor.frame=lab'
    """
    return " ".join(f"{key}=" + json.dumps(value, default=str).strip('"') for key, value in options.items())


def combinations(grid: Grid, known: Collection[str]) -> list[dict[str, Any]]:
    """Return every combination of the grid's values. Only the ``known`` options may be tuned.

    >>> combinations({"model": {"k": [1, 3]}}, known=["model.k"])
    [{'model.k': 1}, {'model.k': 3}]
    """
    if not isinstance(grid, Mapping):
        raise OptionError("tune takes a list for each option, as in tune.descriptor.floor=[0.01,0.03]")
    axes = {}
    for key, values in flatten(grid).items():
        if key not in known:
            raise OptionError(
                f"{key} cannot be tuned{suggest(key, list(known))}: tune takes the options of this descriptor "
                f"and model, which are {', '.join(known)}; to compare anything else, sweep it with -m"
            )
        axes[key] = values.tolist() if isinstance(values, np.ndarray) else values
        if not isinstance(axes[key], list | tuple | range) or not axes[key]:
            raise OptionError(f"tune.{key} takes a list of values in brackets, as in tune.{key}=[a,b]")
    if (count := math.prod(map(len, axes.values()))) > _MOST_COMBINATIONS:
        raise OptionError(
            f"tune has {count:,} combinations: list fewer values, for {_MOST_COMBINATIONS:,} at most"
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
