"""Protocols and scores. Names are loaded at first use, so that comparing finished runs needs no torch."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.evaluation.cross_validation import evaluate
    from spdtorch.evaluation.methods_table import format_comparison
    from spdtorch.evaluation.protocols import (
        PROTOCOLS,
        Holdout,
        KFold,
        LeaveOneSubjectOut,
        Protocol,
        WithinSubject,
    )
    from spdtorch.evaluation.results import Evaluation
    from spdtorch.evaluation.tuning import choose

__all__ = [
    "PROTOCOLS",
    "Evaluation",
    "Holdout",
    "KFold",
    "LeaveOneSubjectOut",
    "Protocol",
    "WithinSubject",
    "choose",
    "evaluate",
    "format_comparison",
]

__getattr__, __dir__ = lazy_exports(__name__)
