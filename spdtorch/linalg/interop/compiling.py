"""The graph node behind ``tracing.public``. Imported only while compiling."""

from pkgutil import resolve_name
from typing import Any

import torch

from spdtorch.linalg.interop.tracing import call_while_tracing


@torch.compiler.allow_in_graph
def call_in_graph(name: str, *args: Any, **kwargs: Any) -> Any:
    """Call the function that ``module:name`` decorates: a graph can hold a string, but no function."""
    return call_while_tracing(resolve_name(name).__wrapped__, args, kwargs)
