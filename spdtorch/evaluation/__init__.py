"""Protocols and scores."""

from spdtorch.evaluation.job import evaluate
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
