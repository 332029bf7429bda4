"""Protocols and scores. Names are loaded at first use, so that comparing finished runs needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spdtorch.evaluation.cross_validation import evaluate
    from spdtorch.evaluation.protocols import (
        PROTOCOLS,
        Holdout,
        KFold,
        LeaveOneSubjectOut,
        Protocol,
        WithinSubject,
    )
    from spdtorch.evaluation.results import Evaluation, format_comparison

__all__ = [
    "PROTOCOLS",
    "Evaluation",
    "Holdout",
    "KFold",
    "LeaveOneSubjectOut",
    "Protocol",
    "WithinSubject",
    "evaluate",
    "format_comparison",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (
        import_module(f"{__name__}.{module}") for module in ("protocols", "results", "cross_validation")
    )
    return next(getattr(module, name) for module in modules if hasattr(module, name))
