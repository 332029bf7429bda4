"""The graph node behind ``tracing.public``. Imported only while compiling."""

from typing import Any

import torch

from spdtorch.linalg.tracing import PUBLIC


@torch.compiler.allow_in_graph
def call_in_graph(name: str, *args: Any, **kwargs: Any) -> Any:
    return PUBLIC[name](*args, **kwargs)
