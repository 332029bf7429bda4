"""The graph node behind ``tracing.public``. Imported only while compiling."""

from pkgutil import resolve_name
from typing import Any

import torch


@torch.compiler.allow_in_graph
def call_in_graph(name: str, *args: Any, **kwargs: Any) -> Any:
    """Call the entry point ``module:name``: a graph can hold a string, but no function."""
    return resolve_name(name)(*args, **kwargs)
